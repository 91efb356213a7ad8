"""Reads the built-in files of facts, and the user's overlays of them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from platformdirs import user_config_path

from cudafit.facts.migration import current_table
from cudafit.model.errors import CudafitError

T = TypeVar("T")

FORMAT = 1

_TABLES = Path(__file__).parent / "tables"


def overlay_folder() -> Path:
    """Returns the folder of the user's own facts."""
    return Path(os.environ.get("CUDAFIT_FACTS") or user_config_path("cudafit") / "facts")


def projects_folder() -> Path:
    """Returns the folder of the user's files for single projects, in any letter case."""
    with suppress(OSError):
        for path in sorted(overlay_folder().iterdir(), reverse=True):
            if path.name.lower() == "projects":
                return path
    return overlay_folder() / "projects"


def load_table(name: str, shape: type[T], additions: dict[str, Any] | None = None) -> T:
    """Returns `tables/<name>.toml` and any additions, under the user's file of that name."""
    table = merged(read_toml(_TABLES / f"{name}.toml"), additions or {})
    if not (overlay := overlays_in(overlay_folder()).get(name)):
        return msgspec.convert(table, shape)
    with errors_naming(overlay):
        return msgspec.convert(merged(table, current_table(name, read_overlay(overlay))), shape)


def is_table(name: str) -> bool:
    """Whether there is a built-in `tables/<name>.toml`."""
    return (_TABLES / f"{name}.toml").is_file()


def overlays_in(folder: Path) -> dict[str, Path]:
    """Returns a folder's TOML files, by their names in lower case and without the suffix."""
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        if folder == overlay_folder() and folder.suffix.lower() == ".toml":
            raise CudafitError(f"{folder}: CUDAFIT_FACTS must name a folder, not a file") from None
        # The usual folder may lie in a home that is another user's.
        if isinstance(error, PermissionError) and os.environ.get("CUDAFIT_FACTS"):
            raise CudafitError(f"{folder}: {error.strerror}") from None
        return {}
    found: dict[str, Path] = {}
    for path in map(folder.joinpath, names):
        if path.suffix.lower() == ".toml" and path.is_file() and not path.name.startswith("."):
            first = found.setdefault(path.stem.lower(), path)
            if first != path:
                raise CudafitError(f"{first} and {path.name} are the same table; keep one")
    return found


@contextmanager
def errors_naming(overlay: Path) -> Iterator[None]:
    """Turns a failure to read or apply an overlay into one error that names the file."""
    try:
        yield
    except (OSError, UnicodeDecodeError, msgspec.MsgspecError) as error:
        raise CudafitError(f"{overlay}: {error}") from None
    except RecursionError:
        raise CudafitError(f"{overlay}: it is nested too deeply") from None


def read_toml(path: Path) -> dict[str, Any]:
    return msgspec.toml.decode(path.read_text("utf-8-sig"), type=dict[str, Any])


def read_overlay(overlay: Path) -> dict[str, Any]:
    """Returns the rows of a user's file, unless its `format` is one that cudafit cannot read."""
    rows = read_toml(overlay)
    # A table called "format" is a row like any other.
    version = 1 if isinstance(rows.get("format"), dict) else rows.pop("format", 1)
    if type(version) is not int or version < 1:
        raise CudafitError(f"{overlay}: format must be a number, such as format = {FORMAT}")
    if version > FORMAT:
        raise CudafitError(f"{overlay}: facts format {version} needs a newer cudafit")
    return rows


def merged(base: dict[str, Any], overlay: dict[str, Any]) -> dict[str, Any]:
    """Returns the base with the overlay's values. Tables are merged key by key."""
    result = dict(base)
    for key, value in overlay.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_tables else value
    return result
