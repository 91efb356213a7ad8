"""Artifacts that lie unpacked on this machine: a file, a folder or an environment."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from posixpath import basename, dirname

from cudafit.facts.libraries import part_names
from cudafit.files.disk import DiskTree
from cudafit.files.tree import Tree
from cudafit.loader.glibc import GlibcSearch
from cudafit.loader.search import LibrarySearch
from cudafit.loader.windows import WindowsSearch
from cudafit.model.binary import Linkage
from cudafit.model.errors import DamagedError
from cudafit.model.text import normalised
from cudafit.packages.distributions import find_distributions
from cudafit.packages.environment import Environment, editable_folders
from cudafit.packages.nested import nested_in
from cudafit.packages.site import Distribution, Site, binaries_below, main_arch, main_os
from cudafit.packages.startup import after_startup


def file_site(tree: DiskTree, path: str, name: str) -> Site:
    """Returns the site of one binary, as this shell would load it."""
    binary = tree.binary(path)
    if binary is None:
        raise DamagedError("not a binary or a package that cudafit reads")
    if binary.problem:
        raise DamagedError(binary.problem)
    # The loader would ask for these one by one. Together, they are read on two cores.
    tree.binaries(_needed_in_own_folders(tree, path, binary.linkage))
    packages = [Distribution(basename(path), dirname(path), binaries={path: binary})]
    return Site(name, _search_of_shell(tree, packages), packages)


def _needed_in_own_folders(tree: Tree, path: str, linkage: Linkage) -> list[str]:
    """Returns the libraries that a binary needs, with their parts, from its RUNPATH or RPATH."""
    names = [name for needed in linkage.needed for name in (needed, *part_names(needed))]
    own = (linkage.runpath or linkage.rpath or "").replace("$ORIGIN", dirname(path))
    folders = [folder for folder in own.split(":") if folder.startswith("/")]
    found = (tree.resolve(f"{folder}/{name}") for name in names for folder in folders)
    return [real for real in dict.fromkeys(found) if real and tree.kind(real) == "file"]


def folder_site(tree: DiskTree, folder: str, name: str) -> Site:
    """Returns the site of a folder of distributions, one Python package, or loose binaries."""
    children, nested = tree.names(folder), nested_in(Path(tree.on_disk(folder)))
    if any(child.endswith(".dist-info") for child in children):
        packages = find_distributions(tree, folder)
    elif "__init__.py" in children:
        packages = [python_package(tree, folder)]
    else:
        packages = [Distribution(basename(folder), folder, binaries=binaries_below(tree, folder))]
        has_builds = packages[0].binaries or nested.packages
        if not has_builds and any(p.endswith(".cu") for p, _ in tree.walk(folder)):
            raise DamagedError("it holds CUDA sources and no binaries; see `cudafit build`")
    return Site(name, _search_of_shell(tree, packages), packages, skipped=tuple(nested.skipped))


def environment_site(
    tree: Tree, environment: Environment, name: str, variables: Mapping[str, str] | None = None
) -> Site:
    """Returns an environment as this shell would load it. `variables` stand in for the shell's."""
    packages = environment_packages(tree, environment)
    variables = os.environ if variables is None else variables
    search: LibrarySearch = (
        _windows_search(tree, packages, environment, variables)
        if environment.on_windows
        else _linux_search(tree, packages, variables)
    )
    python = environment.python
    return Site(name, search, packages, installed=True, python=python, environment=environment)


def unmade_site(tree: Tree, environment: Environment, name: str, arch: str) -> Site:
    """Returns an environment that is on no machine yet, so that no system library is seen."""
    packages = environment_packages(tree, environment)
    search: LibrarySearch = GlibcSearch(tree, arch, system=False)
    if environment.on_windows:
        search = _windows_search(tree, packages, environment, {}, system=False)
    return Site(name, search, packages, python=environment.python, resolved=True)


def environment_packages(tree: Tree, environment: Environment) -> list[Distribution]:
    """Returns an environment's packages, editable ones and conda's too.

    As for `import`, the first package of a name hides the later ones.
    """
    packages: dict[str, Distribution] = {}
    for folder in environment.site_folders:
        found = {package.name: package for package in find_distributions(tree, folder)}
        for path in filter(None, map(tree.resolve, editable_folders(tree, folder))):
            if not path.startswith(folder + "/"):
                editable = python_package(tree, path)
                listed = found.setdefault(editable.name, editable)
                listed.folder, listed.modules = editable.folder, editable.modules
                listed.binaries.update(editable.binaries)
        packages = found | packages
    if not tree.is_folder(f"{environment.prefix}/conda-meta"):
        return list(packages.values())

    from cudafit.packages.conda import with_conda_packages

    return with_conda_packages(tree, environment.prefix, list(packages.values()))


def python_package(tree: Tree, path: str) -> Distribution:
    """Returns a package's folder, or one extension module, as a distribution with no metadata."""
    binaries = binaries_below(tree, path) if tree.is_folder(path) else tree.binaries([path])
    module = basename(path).partition(".")[0]
    package = Distribution(normalised(module), dirname(path), kind="python", binaries=binaries)
    package.modules = (module,)
    return package


def _search_of_shell(tree: DiskTree, packages: list[Distribution]) -> LibrarySearch:
    """Returns the loader's search for these packages, under this shell's variables."""
    if main_os(packages) != "windows":
        return _linux_search(tree, packages, os.environ)
    arch = main_arch(packages, "windows")
    return WindowsSearch(tree, arch, variables=os.environ, near=packages[0].folder + "/.")


def _windows_search(
    tree: Tree,
    packages: list[Distribution],
    environment: Environment,
    variables: Mapping[str, str],
    system: bool = True,
) -> WindowsSearch:
    """Returns the search for DLLs of a Windows environment, once its Python has started."""
    prefix, python = environment.prefix, environment.on_windows
    assert python is not None
    interpreters = (tree.binary(path) for path in (python.program, python.python) if path)
    arch = next((binary.arch for binary in interpreters if binary and binary.arch), None)
    search = WindowsSearch(
        tree,
        arch or main_arch(packages, "windows"),
        variables=variables,
        system=system,
        near=prefix,
        program=python.program,
        python=python.version,
    )
    if tree.is_folder(f"{prefix}/conda-meta"):
        # Conda's Python adds the first of these by itself, and activating puts all on PATH.
        folders = [
            f"{prefix}/{name}" for name in ("Library/bin", "", "Library/mingw-w64/bin", "bin")
        ]
        search = search.adding(folders[:1]).with_on_path(folders)
    return after_startup(search, prefix, environment.site_folders)


def _linux_search(
    tree: Tree, packages: list[Distribution], variables: Mapping[str, str]
) -> LibrarySearch:
    """Returns glibc's search for the packages, with this machine's working folder and CPU."""
    return GlibcSearch(
        tree,
        main_arch(packages),
        variables=variables,
        working_folder=os.getcwd(),
        cpu_levels=cpu_levels,
    )


@cache
def cpu_levels() -> list[str]:
    """Returns the glibc-hwcaps folders that this CPU qualifies for, the best first."""
    import archspec.cpu

    host = archspec.cpu.host()
    names = {ancestor.name for ancestor in (host, *host.ancestors)}
    return [f"x86-64-v{level}" for level in (4, 3, 2) if f"x86_64_v{level}" in names]
