"""Says what kind of thing a user named. It opens none, and imports little.

A new kind is a name in `InputKind`, a test in `_TESTS`, and a place in the commands that take it.
"""

import math
import os
import re
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Literal

from cudafit.images.names import split_transport
from cudafit.model.errors import CudafitError
from cudafit.model.text import normalised, requirement_name

Name = str | os.PathLike[str]
InputKind = Literal[
    "image",  # docker://ubuntu, oci:folder
    "image-path",
    "reference",  # ubuntu:24.04
    "project",  # a folder or a file that declares dependencies
    "list",  # a requirements file or a lock, here or at a URL
    "archive-url",
    "git",
    "url",
    "source-path",
    "requirement",
    "path",
]
FileFormat = Literal["conda", "tar", "sif", "wheel", "deb", "binary"]

# What each command takes. The first that fits wins, and the last takes whatever is left.
CHECK: tuple[InputKind, ...] = ("image", "list", "project", "url", "requirement", "path")
RESOLVE: tuple[InputKind, ...] = ("list", "project", "requirement")
BUILD: tuple[InputKind, ...] = ("archive-url", "git", "source-path", "requirement")
RUN: tuple[InputKind, ...] = ("image", "image-path", "reference")

# An @ before the path is a login, and one in it starts the revision.
GIT = (
    r"(?:git\+)?(?P<url>(?:\w+://[^/]*/|[\w.-]+@[\w.-]+:)[^#]+?)"
    r"(?:@(?P<revision>[\w.+/-]+))?(?:#egg=[\w.-]+)?"
)
IN_AN_IMAGE = ("oci-layout", "etc", "usr", ".singularity.d")

# These are compiled when first used, which for most commands is never.
_URL = r"(?i)https?://"
_NAME = r"\s*[A-Za-z0-9][A-Za-z0-9._-]*\s*"
_QUALIFIED = _NAME + r"(\[[^/]*\]\s*)?(@\s*[\w+]+:|[=<>!~;(][^/]*$|(?<=\])\s*$)"
_FILE_NAME = (
    r"(?i)\.(whl|so(\.[0-9]+)*|a|o|dll|pyd|exe|out|bin|cubin|fatbin|ptx|deb|rpm|conda|sif|zip|tar"
    r"|tgz|gz|bz2|xz|zst|txt|in|lock|toml|json|yml)$|^(v?env|dist)$"
)
_LOCK = r"(?i)(^|/)(uv\.lock|pylock(\.[^/]+)?\.toml)$"
_LIST = _LOCK + r"|requirements[^/]*(/[^/]*)?\.(txt|in)$"
_LIKE_AN_IMAGE_PATH = r"(?s)[./~].*|.*\.(tar(\.\w+)?|tgz|sif)"
_MAX_INSTALLS = 32
_SOURCE_ARCHIVES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")
_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh")


class ListFile(str):
    """The name of a requirements or lock file, whatever it looks like."""


class Requirements(str):
    """Several requirements that are one install."""

    each: tuple[str, ...]

    def __new__(cls, each: Sequence[str]) -> "Requirements":
        joined = super().__new__(cls, " ".join(each))
        joined.each = tuple(each)
        return joined


def as_installs(names: Sequence[Name]) -> list[Name]:
    """Joins the requirements among these names into one install, as pip would.

    Requirements of one package are compared instead: each gets an install with all the others.
    """
    asked = [name for name in dict.fromkeys(names) if classify(name, CHECK) == "requirement"]
    by_package: dict[str, list[str]] = {}
    for text in map(str, asked):
        package = requirement_name(text.strip())
        by_package.setdefault(normalised(package), []).append(text)
    if len(by_package) < 2:
        return list(names)
    if math.prod(map(len, by_package.values())) > _MAX_INSTALLS:
        raise CudafitError(f"these releases make more than the limit of {_MAX_INSTALLS} installs")
    installs = map(Requirements, product(*by_package.values()))
    before = names[: names.index(asked[0])]
    return [*before, *installs, *(name for name in names if name not in (*before, *asked))]


def classify(name: Name, kinds: Sequence[InputKind]) -> InputKind:
    """Returns the first of `kinds` that fits a name, or else the last."""
    if isinstance(name, Requirements):
        return "requirement"
    return next((kind for kind in kinds[:-1] if _TESTS[kind](name, os.fspath(name))), kinds[-1])


def file_format(path: Name) -> FileFormat:
    """Returns a file's format by its first bytes, or by its suffix for a clearer error."""
    with open(path, "rb") as file:
        head = file.read(512)
    suffix = os.path.splitext(path)[1].lower()
    if suffix == ".conda":
        return "conda"
    if head.startswith(_COMPRESSED) or head[257:262] == b"ustar":
        return "tar"
    if head[32:41] == b"SIF_MAGIC" or head.startswith(b"hsqs"):
        return "sif"
    if head.startswith(b"PK") or suffix == ".whl":
        return "wheel"
    is_deb = head.startswith(b"!<arch>" if suffix == ".deb" else b"!<arch>\ndebian-binary")
    return "deb" if is_deb else "binary"


def holds_any(folder: Name, names: Sequence[str]) -> bool:
    return any(os.path.lexists(os.path.join(folder, name)) for name in names)


def _is_image_path(name: Name, text: str) -> bool:
    # Not just any folder: a project's is often named like its image.
    is_there = os.path.isfile(text) or holds_any(text, (*IN_AN_IMAGE, "manifest.json"))
    return is_there or bool(re.fullmatch(_LIKE_AN_IMAGE_PATH, text))


def _is_list(name: Name, text: str) -> bool:
    """Whether a name is that of a requirements file or a lock, here or at a URL."""
    if isinstance(name, ListFile):
        return True
    is_file = _is_path(name, text) and not os.path.isdir(text)
    return bool((is_file or re.match(_URL, text)) and re.search(_LIST, _without_query(text)))


def _is_project(name: Name, text: str) -> bool:
    """Whether a name is that of a folder or a file that declares dependencies."""
    from cudafit.projects.folders import declaring_files, split_extras
    from cudafit.projects.formats import format_by_name, format_on_disk

    path = split_extras(text)[0]
    if path != text and not re.search(r"^\.|/|\.(toml|lock|ya?ml)$", path):
        return False  # jax[cuda12], beside a folder named jax
    if os.path.isdir(path):
        return bool(declaring_files(Path(path)))
    if os.path.isfile(path):
        return format_on_disk(path) is not None
    own = _without_query(path).rpartition("/")[2]
    return bool(("." in own or own == "Dockerfile") and format_by_name(own))


def _is_requirement(name: Name, text: str) -> bool:
    """Whether a name reads as a requirement. What looks like a mistyped path goes to no index."""
    is_bare = re.fullmatch(_NAME, text) and not re.search(_FILE_NAME, text)
    return not _is_path(name, text) and bool(is_bare or re.match(_QUALIFIED, text))


def _is_archive_url(name: Name, text: str) -> bool:
    return "://" in text and text.partition("#")[0].endswith(_SOURCE_ARCHIVES)


def _is_source_path(name: Name, text: str) -> bool:
    return os.path.exists(text or ".") or "/" in text or text.endswith(_SOURCE_ARCHIVES)


def _is_path(name: Name, text: str) -> bool:
    """Whether a name was given as a path object, or exists on disk."""
    return not isinstance(name, str) or os.path.lexists(text)


def _without_query(text: str) -> str:
    return text.partition("?")[0] if re.match(_URL, text) else text


_TESTS: dict[InputKind, Callable[[Name, str], object]] = {
    "image": lambda name, _: split_transport(name),
    "image-path": _is_image_path,
    "project": _is_project,
    "list": _is_list,
    "archive-url": _is_archive_url,
    "git": lambda name, text: not _is_path(name, text) and re.fullmatch(GIT, text),
    "url": lambda _, text: re.match(_URL, text),
    "source-path": _is_source_path,
    "requirement": _is_requirement,
}
