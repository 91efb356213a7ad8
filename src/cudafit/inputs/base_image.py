"""The image that a Dockerfile or a service starts from."""

import re
from posixpath import basename, dirname
from typing import NamedTuple

from msgspec.structs import replace

from cudafit.files.grafted import GraftedTree
from cudafit.files.tree import Tree
from cudafit.images.names import DEFAULT_REGISTRY, parse_reference
from cudafit.model.errors import CudafitError
from cudafit.model.image import Image
from cudafit.model.text import normalised
from cudafit.model.versions import Version, leading_version
from cudafit.packages.environment import environment_of
from cudafit.packages.rootfs import root_site
from cudafit.packages.site import Distribution
from cudafit.projects.instructions import expanded
from cudafit.projects.stack import Container

# The python3 of each distribution, by the words that tags use for it.
_PYTHONS = {
    r"18\.04|bionic": 6, r"20\.04|focal": 8, r"22\.04|jammy": 10, r"24\.04|noble": 12,
    r"bullseye|debian:11|(ubi|rockylinux:?)9": 9, r"bookworm|debian:12": 11,
    r"trixie|debian:13": 13,
}  # fmt: skip
_HOLDS_NO_FRAMEWORK = re.compile(
    r"(^|/)nvidia/cuda\b|miniconda|miniforge|mambaforge|micromamba|astral-sh/uv|prefix-dev/pixi|distroless"
)


class Base(NamedTuple):
    tree: Tree
    image: Image
    packages: list[Distribution]
    python: str | None
    site_folder: str | None

    @property
    def glibc(self) -> Version:
        folders = ("/lib64", "/usr/lib", f"/lib/{self.image.arch}-linux-gnu")
        paths = filter(None, (self.tree.resolve(f"{folder}/libc.so.6") for folder in folders))
        names = (
            n for b in self.tree.binaries(list(paths)).values() for n in b.linkage.version_defs
        )
        return max((leading_version(name.removeprefix("GLIBC_"))[:2] for name in names), default=())

    @property
    def python_version(self) -> Version:
        found = re.search(r"/python(3\.[0-9]+)", self.site_folder or "")
        return leading_version(found[1]) if found else ()

    def without(self, names: set[str]) -> GraftedTree:
        tree = GraftedTree()
        tree.graft(self.tree)
        for package in (package for package in self.packages if package.name in names):
            for path in package.binaries:
                tree.remove(path)
            for name in self.tree.names(package.folder):
                if normalised(name.partition("-")[0]) == package.name and name.endswith("-info"):
                    tree.remove(f"{package.folder}/{name}")
        return tree


def open_base(container: Container, arch: str, offline: bool) -> Base:
    from cudafit.images.registry import open_in_registry

    if not container.base or "$" in container.base:
        raise CudafitError(container.problem or "its name depends on a value that is not given")
    image, tree = open_in_registry(parse_reference(container.base), arch, offline)
    image = started_as(container, image)
    site = root_site(tree, container.base, image)
    folders = environment_of(tree, site.python, image.variables).site_folders if site.python else []
    pythons = [package for package in site.packages if package.kind == "python"]
    return Base(tree, image, pythons, site.python, next(iter(folders), None))


def started_as(container: Container, image: Image) -> Image:
    own = {name: expanded(value, image.variables) for name, value in container.variables.items()}
    command = container.command or image.command
    return replace(image, variables=image.variables | own, command=command)


def is_official(name: str) -> bool:
    """Docker's own images, such as `python` and `postgres`, hold no CUDA."""
    try:
        reference = parse_reference(name)
    except CudafitError:
        return False
    return reference.registry == DEFAULT_REGISTRY and dirname(reference.repository) == "library"


def holds_no_framework(name: str) -> bool:
    return is_official(name) or bool(_HOLDS_NO_FRAMEWORK.search(name))


def python_by_name(name: str) -> Version:
    if found := re.search(r"(?:python:?|py)(3\.[0-9]+)", basename(name)):
        return leading_version(found[1])
    return next(((3, minor) for words, minor in _PYTHONS.items() if re.search(words, name)), ())
