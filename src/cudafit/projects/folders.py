"""Which files of a folder declare its dependencies."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from cudafit.projects.formats import Format, format_by_name

_NOT_ITS_OWN = ("node_modules", "site-packages", "__pycache__")
_SIDE_FOLDERS = r"(?i)docs?|tests?|examples?|benchmarks?|third[_-]?party|vendor|build|dist"
# An environment, an image or a root file system is judged as what it is.
_INSTALLED = ("pyvenv.cfg", "conda-meta", "oci-layout", ".singularity.d", "repositories",
              "etc/os-release", "etc/passwd", "etc/ld.so.cache", "usr/lib", "lib64")  # fmt: skip
_BINARIES = (".cubin", ".fatbin", ".ptx", ".a", ".o", ".dll", ".pyd", ".exe")
_DEEPEST = 2
# Data sets hold millions of files, so most names are ruled out before any path is made.
_MAY_BE_BINARY = re.compile(r"\.so\b|\.(cubin|fatbin|ptx|a|o|dll|pyd|exe|out|bin)$|^\.?[^.]*$")
_MAY_DECLARE = re.compile(r"(?i)\.(txt|in|toml|lock|ya?ml|cfg)$|file|^setup\.py$")


def split_extras(name: str) -> tuple[str, tuple[str, ...]]:
    """`.[gpu]`, as pip takes it."""
    match = re.fullmatch(r"(.+)\[([\w,. -]*)\]", name)
    if not match or Path(name).exists():
        return name, ()
    return match[1], tuple(filter(None, re.split("[ ,]+", match[2])))


def declaring_files(folder: Path, deepest: float = _DEEPEST) -> dict[Path, Format]:
    """Returns the files that declare dependencies, down to this many folders below."""
    if _is_installed(folder):
        return {}
    found: dict[Path, Format] = {}
    for place, names in _walk(folder, deepest):
        if not any(re.fullmatch(_SIDE_FOLDERS, part) for part in place.relative_to(folder).parts):
            for name in filter(_MAY_DECLARE.search, names):
                is_listed = place.name == "requirements" and name.endswith((".txt", ".in"))
                kind = "requirements" if is_listed else format_by_name(name)
                found |= {place / name: kind} if kind and (place / name).is_file() else {}
    return found


def cuda_source(folder: Path) -> str | None:
    """A file that the project's build would compile with nvcc."""
    for place, names in _walk(folder):
        parts = place.relative_to(folder).parts
        if not any(re.fullmatch(_SIDE_FOLDERS, part) for part in parts[:1]):
            for name in names:
                if name.endswith(".cu"):
                    return "/".join((*parts, name))
    return None


def holds_binaries(folder: Path) -> bool:
    """Of its own, as against those of an environment inside it."""
    return any(
        is_binary(place / name)
        for place, names in _walk(folder)
        for name in filter(_MAY_BE_BINARY.search, names)
    )


def environments_in(folder: Path) -> list[Path]:
    """Returns the virtual and conda environments that lie in a folder which is not one itself."""
    if _is_installed(folder):
        return []
    below = (place / name for place, _ in _walk(folder, _DEEPEST) for name in _folders_of(place))
    return [path for path in below if _is_environment(path)]


def _folders_of(place: Path) -> list[str]:
    with os.scandir(place) as entries:
        return sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))


def _is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta"))


def _is_installed(folder: Path) -> bool:
    return any((folder / name).exists() for name in _INSTALLED) or any(folder.glob("*.dist-info"))


def is_binary(path: Path) -> bool:
    if ".so" in path.suffixes or path.suffix in _BINARIES:
        return True
    if not (path.suffix in ("", ".out", ".bin") and path.is_file() and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return file.read(4) == b"\x7fELF"


def _walk(folder: Path, deepest: float = math.inf) -> Iterator[tuple[Path, list[str]]]:
    for top, folders, names in os.walk(folder):
        place = Path(top)
        if place != folder and ("pyvenv.cfg" in names or "conda-meta" in folders):
            folders.clear()
            continue
        is_last = len(place.relative_to(folder).parts) >= deepest
        folders[:] = sorted(f for f in folders if not (is_last or f[0] == "." or f in _NOT_ITS_OWN))
        yield place, sorted(names)
