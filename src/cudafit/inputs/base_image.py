"""The image that a Dockerfile or a service starts from."""

import dataclasses
import re
from posixpath import basename, dirname
from typing import NamedTuple

from msgspec.structs import replace

from cudafit.images.names import DEFAULT_REGISTRY, parse_reference
from cudafit.model.errors import CudafitError
from cudafit.model.image import Image
from cudafit.model.versions import Version, leading_version
from cudafit.packages.environment import environment_of
from cudafit.packages.rootfs import root_site
from cudafit.packages.site import Distribution, Site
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
    """A base image that was opened."""

    site: Site
    """Its environment is that of the Python which the image starts, if it has one."""

    @property
    def packages(self) -> list[Distribution]:
        """Its Python distributions."""
        return [package for package in self.site.packages if package.kind == "python"]

    @property
    def glibc(self) -> Version:
        """The version of its glibc. Empty if none is found."""
        tree = self.site.tree
        folders = ("/lib64", "/usr/lib", f"/lib/{self.site.search.arch}-linux-gnu")
        paths = filter(None, (tree.resolve(f"{folder}/libc.so.6") for folder in folders))
        names = (n for b in tree.binaries(list(paths)).values() for n in b.linkage.version_defs)
        return max((leading_version(name.removeprefix("GLIBC_"))[:2] for name in names), default=())


def open_base(container: Container, arch: str, offline: bool) -> Base:
    """Reads a container's base image from its registry."""
    from cudafit.images.registry import open_in_registry

    if not container.base or "$" in container.base:
        raise CudafitError(container.problem or "its name depends on a value that is not given")
    image, tree = open_in_registry(parse_reference(container.base), arch, offline)
    image = started_as(container, image)
    site = root_site(tree, container.base, image)
    environment = environment_of(tree, site.python, image.variables) if site.python else None
    if environment and environment.site_folders:
        return Base(dataclasses.replace(site, image=image, environment=environment))
    return Base(dataclasses.replace(site, image=image, packages=[]))


def started_as(container: Container, image: Image) -> Image:
    """Returns the image with the container's own variables and command."""
    own = {name: expanded(value, image.variables) for name, value in container.variables.items()}
    command = container.command or image.command
    return replace(image, variables=image.variables | own, command=command)


def is_official(name: str) -> bool:
    """Whether an image is one of Docker's own, such as `python`. Those hold no CUDA."""
    try:
        reference = parse_reference(name)
    except CudafitError:
        return False
    return reference.registry == DEFAULT_REGISTRY and dirname(reference.repository) == "library"


def holds_no_framework(name: str) -> bool:
    """Whether an image's name is that of a kind which comes with no GPU framework."""
    return is_official(name) or bool(_HOLDS_NO_FRAMEWORK.search(name))


def python_by_name(name: str) -> Version:
    """Returns the Python that an image's name suggests. Empty if it suggests none."""
    if found := re.search(r"(?:python:?|py)(3\.[0-9]+)", basename(name)):
        return leading_version(found[1])
    return next(((3, minor) for words, minor in _PYTHONS.items() if re.search(words, name)), ())
