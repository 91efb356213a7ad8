"""Opens what the user named, as a Site."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from cudafit.files.disk import DiskTree
from cudafit.formats.binary import may_be_binary
from cudafit.images.names import split_transport
from cudafit.index.urls import redacted
from cudafit.inputs.classify import (
    CHECK,
    IN_AN_IMAGE,
    Name,
    Requirements,
    as_installs,
    classify,
    file_format,
    holds_any,
)
from cudafit.inputs.options import IndexOptions, TargetSystem
from cudafit.model.artifact import Artifact
from cudafit.model.errors import CudafitError, DamagedError, naming
from cudafit.model.text import shortened
from cudafit.packages.environment import (
    active_environment,
    environment_at,
    is_environment,
    meant_environment,
)
from cudafit.packages.local import environment_site, file_site, folder_site
from cudafit.packages.nested import nested_in, packages_zipped_in
from cudafit.packages.site import Site
from cudafit.reach.assemble import assemble


def open_artifacts(
    names: Sequence[Name], index_options: IndexOptions | None = None
) -> list[Artifact]:
    """Opens each name for this system. No name stands for the active environment."""
    system = TargetSystem(os="windows" if os.name == "nt" else "linux")
    return [each[system] for each in open_for_systems([system], names, index_options)]


def open_for_systems(
    systems: Sequence[TargetSystem], names: Sequence[Name], index_options: IndexOptions | None
) -> Iterator[dict[TargetSystem, Artifact]]:
    """Yields each artifact as every system would get it, under a name that no other has."""
    index_options = (index_options or IndexOptions()).trusting(names)
    taken: set[str] = set()
    parts: list[Name | None] = [] if names else [None]
    for given in dict.fromkeys(as_installs(names)):
        declares = False
        for opened in open_declared(given, systems, index_options):
            declares = True
            if taken.isdisjoint(own := {artifact.name for artifact in opened.values()}):
                taken |= own
                yield opened
        parts += built_parts(given) if declares else parts_of(given)
    for name in dict.fromkeys(parts):
        if differs_by_system(name):
            plain = {system: system._replace(cuda=()) for system in systems}
            each = {s: open_artifact(name, index_options, s) for s in dict.fromkeys(plain.values())}
            opened = {system: each[plain[system]] for system in systems}
        else:
            opened = dict.fromkeys(systems, open_artifact(name, index_options))
        if name is not None and any(artifact.name in taken for artifact in opened.values()):
            opened = {s: replace(a, name=redacted(os.fspath(name))) for s, a in opened.items()}
        taken.update(artifact.name for artifact in opened.values())
        yield opened


def open_site(
    name: Name | None, index_options: IndexOptions | None = None, system: TargetSystem | None = None
) -> Site:
    """Returns the site that a name stands for. None stands for the active Python environment."""
    if name is None:
        tree, environment = active_environment()
        prefix = tree.on_disk(environment.prefix)
        if not environment.site_folders:
            raise CudafitError(f"{prefix}: no Python packages here; name an environment or a file")
        return environment_site(tree, environment, prefix)
    index_options, system = index_options or IndexOptions(), system or TargetSystem()
    with naming(shown := _shown(name)):
        if (kind := classify(name, CHECK)) in ("path", "project"):
            return path_site(os.fspath(name), system.arch)
        if kind == "image" and (named := split_transport(name)):
            from cudafit.packages.image import named_site

            return named_site(shown, *named, system.arch, index_options.offline)
        from cudafit.inputs.remote import remote_site

        return remote_site(os.fspath(name), kind, index_options, system, path_site)


def open_artifact(
    name: Name | None, index_options: IndexOptions | None = None, system: TargetSystem | None = None
) -> Artifact:
    """Opens a name, and follows what its packages load. That reads more than `open_site` does."""
    if name is not None and classify(name, CHECK) == "list":
        system = system or TargetSystem()
        return next(open_declared(name, [system], index_options))[system]
    site = open_site(name, index_options, system)
    with naming(site.name if name is None else _shown(name)):
        return assemble(site)


def open_declared(
    name: Name, systems: Sequence[TargetSystem], index_options: IndexOptions | None
) -> Iterator[dict[TargetSystem, Artifact]]:
    """Yields each environment that a project declares, by system.

    Nothing, for what is no project.
    """
    if (kind := classify(name, CHECK)) in ("list", "project"):
        from cudafit.inputs.project import open_project

        yield from open_project(
            os.fspath(name), systems, index_options or IndexOptions(), kind == "list"
        )


def built_parts(name: Name) -> list[Name]:
    """Returns the packages in a project's folder, and the folder itself if it holds binaries."""
    from cudafit.projects.folders import holds_binaries

    if not os.path.isdir(name):
        return []
    return [part for part in packages_in(name) if part != name or holds_binaries(Path(name))]


def parts_of(name: Name) -> list[Name]:
    """Returns what is judged for a name that declares nothing. An environment in it counts."""
    from cudafit.projects.folders import environments_in

    environments = environments_in(Path(name)) if os.path.isdir(name) else []
    return [*environments, *built_parts(name)] if environments else packages_in(name)


def _shown(name: Name) -> str:
    """Returns a name as reports show it, without any login."""
    if not split_transport(name):
        if isinstance(name, Requirements):
            return shortened(redacted(name))
        return redacted(os.fspath(name))
    # The @ before a digest ends no login.
    front, *digest = os.fspath(name).rsplit("@sha256:", 1)
    return "@sha256:".join([redacted(front), *digest])


def packages_in(name: Name) -> list[Name]:
    """Returns the packages in a folder such as dist/, and the folder if it may hold binaries.

    Any other name stands for itself.
    """
    if not os.path.isdir(name):
        return [name]
    packages, skipped = nested_in(Path(name))
    holds_more = bool(skipped) or any(
        child.is_dir() or (may_be_binary(child.name) and child not in packages and _is_code(child))
        for child in Path(name).iterdir()
        if not child.name.startswith(".")
    )
    return [*packages, name] if holds_more or not packages else [*packages]


def _is_code(path: Path) -> bool:
    tree, inside = DiskTree.around(path.resolve())
    return tree.kind(inside) == "file" and tree.binary(inside) is not None


def differs_by_system(name: Name | None) -> bool:
    """Whether the target's CPU or glibc chooses what is opened."""
    return name is not None and (
        classify(name, CHECK) not in ("path", "project")
        or os.path.exists(Path(name, "oci-layout"))
        or ".tar" in Path(name).suffixes[-2:]
    )


def path_site(name: str, arch: str = "x86_64") -> Site:
    """Returns the site of whatever is at a path: an image, an environment, a folder or a file."""
    os.stat(name)
    # An environment's python is only a link to one outside, which has none of its packages.
    path = meant_environment(Path(name).absolute()).resolve()
    tree, inside = DiskTree.around(path)
    if path.is_dir():
        if holds_any(path, (*IN_AN_IMAGE, "repositories")) or any(path.glob("lib*/ld-*.so*")):
            from cudafit.packages.image import folder_image_site

            if site := folder_image_site(path, name, arch):
                return site
        if is_environment(tree, inside):
            return environment_site(tree, environment_at(tree, inside, os.environ), name)
        return folder_site(tree, inside, name)
    if not path.is_file():
        raise DamagedError("not a regular file or a folder")
    match file_format(path):
        case "conda":
            from cudafit.packages.conda import conda_site

            return conda_site(path)
        case "tar" | "sif" as found:
            from cudafit.packages.image import sif_site, tar_site

            return tar_site(path, name, arch) if found == "tar" else sif_site(path, name)
        case "wheel":
            from cudafit.packages.wheel import wheel_site

            site = wheel_site(path)
            if path.suffix.lower() != ".whl":
                site.skipped = packages_zipped_in(path)
            return site
        case "deb":
            from cudafit.packages.deb import deb_site

            return deb_site(path)
    return file_site(tree, inside, name)
