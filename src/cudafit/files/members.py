"""What is learnt of an archive's members as they pass, since a stream cannot be asked later."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Literal, NamedTuple

import zstandard
from msgspec import Struct

from cudafit.files.spool import MAX_MEMBERS, spooled
from cudafit.files.tree import MAX_TEXT
from cudafit.formats.binary import (
    SNIFF_SIZE,
    foreign_binary,
    looks_binary,
    may_be_binary,
    read_binary,
)
from cudafit.model.binary import Binary
from cudafit.model.errors import DamagedError

MemberKind = Literal["file", "folder", "link", "hardlink", "special"]
LINKER_INPUTS = (".a", ".o")

_DESCRIBES = re.compile(
    r"/(METADATA|RECORD|WHEEL|PKG-INFO|control|pyvenv\.cfg|ld\.so\.(cache|conf|preload)"
    r"|[^/]*\.pth|__editable__[^/]*\.py|conda-meta/[^/]*\.json|info/index\.json"
    r"|INSTALLER|direct_url\.json|dpkg/info/[^/]*\.list|\.singularity\.d/env/[^/]*)$"
)
_SOURCE_OF_TESTS = re.compile(r"/tests?/")
_ALWAYS_KEPT_SOURCES = ("/__init__.py", "/version.py", "/build_info.py")
_OPENS_LIBRARIES = re.compile(rb"CDLL|LoadLibrary|dlopen")
_LARGEST_SOURCE = 300_000
_ROOM_FOR_SOURCES = 32 << 20
_MAX_KEPT = 256 << 20
_LONGEST_PATH = 4096  # as in Linux


class StreamedMember(NamedTuple):
    """A member as a reader meets it. Its chunks can be taken only until the next one comes."""

    name: str
    kind: MemberKind
    target: str = ""
    size: int = 0
    chunks: Iterable[bytes] = ()
    mode: int = 0o755
    mtime: float = 0


class Member(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """What is kept of an archive's member once the stream has gone by."""

    name: str
    kind: MemberKind = "file"
    target: str = ""
    size: int = 0
    binary: Binary | None = None
    packed: bytes | None = None
    """A small file that describes packages, or Python source; compressed."""


def read_members(
    passing: Iterable[StreamedMember], *, linker_inputs: bool = True
) -> Iterator[Member]:
    """Yields what is kept of each member: a binary's reading, a small text, or only its name.

    Without `linker_inputs`, object files and static libraries are not read.
    """
    compressor = zstandard.ZstdCompressor(level=1)
    kept = 0
    for count, (name, kind, target, size, chunks, _, _) in enumerate(passing, 1):
        if count > MAX_MEMBERS:
            raise DamagedError(f"it holds more than the limit of {MAX_MEMBERS:,} files")
        if max(len(name), len(target)) > _LONGEST_PATH:
            raise DamagedError(f"a path is longer than the limit of {_LONGEST_PATH} characters")
        kept += len(name) + len(target)
        if kept > _MAX_KEPT:
            raise DamagedError(f"its names and metadata pass the limit of {_MAX_KEPT >> 20} MiB")
        if kind != "file":
            yield Member(name, kind, target)
        elif (
            text := _text_to_keep(f"/{name}", size, chunks, kept < _ROOM_FOR_SOURCES)
        ) is not None:
            # The compressor's result sits in an allocation as large as its input.
            packed = bytes(memoryview(compressor.compress(text)))
            kept += len(packed)
            yield Member(name, packed=packed)
        elif (linker_inputs or not name.endswith(LINKER_INPUTS)) and (
            binary := _binary(name.rpartition("/")[2], size, iter(chunks))
        ):
            yield Member(name, size=size, binary=binary)
        else:
            yield Member(name)


def _text_to_keep(path: str, size: int, chunks: Iterable[bytes], has_room: bool) -> bytes | None:
    """Returns a member's bytes if it describes packages, or is Python source worth keeping.

    The source tells what an import loads. Past its room, only the most telling is kept.
    """
    if size <= MAX_TEXT and (path.endswith(_ALWAYS_KEPT_SOURCES) or _DESCRIBES.search(path)):
        return b"".join(chunks)
    if not path.endswith(".py") or size > _LARGEST_SOURCE or _SOURCE_OF_TESTS.search(path):
        return None
    source = b"".join(chunks)
    return source if has_room or _OPENS_LIBRARIES.search(source) else None


def _binary(name: str, size: int, chunks: Iterator[bytes]) -> Binary | None:
    """Returns a member's reading, or None if it is no binary."""
    if not may_be_binary(name) or name.startswith(".wh."):
        return None
    first = next(chunks, b"")
    if not looks_binary(name, first[:SNIFF_SIZE]):
        return foreign_binary(name, first)
    with spooled(chain([first], chunks), size) as buffer:
        return read_binary(name, buffer)
