"""NVIDIA's container for GPU code. The format is undocumented; see docs/architecture.md."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from cudafit.formats.window import Window
from cudafit.model.arch import Arch
from cudafit.model.binary import EntryKind, FatbinEntry
from cudafit.model.errors import DamagedError

MAGIC = b"\x50\xed\x55\xba"

_HEADER = struct.Struct("<4sHHQ")
_ENTRY = struct.Struct("<H2xIQI4xHHI8xQQQ")
_KINDS: dict[int, EntryKind] = {1: "ptx", 2: "sass", 8: "lto"}
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_COMPRESSIONS = {0x1000: "zlib", 0x2000: "lz4", 0x8000: "zstd"}
_NOT_PADDING = re.compile(rb"[^\0]")
_MAX_ENTRIES = 4096
_LZ4_BEST_RATIO = 255
_ZSTD_BLOCK = 256 << 10

MAX_UNPACKED = 256 << 20
"""Larger entries are taken to hold kernels, unseen."""


class Payload(NamedTuple):
    """An entry's header as stored, and where its bytes lie."""

    kind: int
    offset: int
    size: int
    packed_size: int
    minor: int
    major: int
    arch: int
    flags: int
    key: int
    unpacked_size: int

    @property
    def compression(self) -> str:
        return next((name for bit, name in _COMPRESSIONS.items() if self.flags & bit), "")

    @property
    def entry(self) -> FatbinEntry:
        """The record of this entry, without its place in the file."""
        kind = _KINDS.get(self.kind, "other")
        suffix = next((letter for bit, letter in _SUFFIXES.items() if self.flags & bit), "")
        isa = (self.major, self.minor) if kind == "ptx" else ()
        return FatbinEntry(kind, Arch(self.arch, suffix), isa, self.compression)

    def with_arch(self, arch: Arch) -> "Payload":
        """Returns a copy whose header names this architecture."""
        bit = next((bit for bit, letter in _SUFFIXES.items() if letter == arch.suffix), 0)
        return self._replace(arch=arch.number, flags=self.flags & ~sum(_SUFFIXES) | bit)


Fatbin = list[Payload]


def read_fatbins(data: Window) -> Iterator[Fatbin]:
    """Yields each of a run of fatbins with zeros between them, as in a section or .fatbin file."""
    offset = 0
    end = data.start + data.size
    while found := _NOT_PADDING.search(data.buffer, data.start + offset, end):
        fatbin, offset = _read_fatbin(data, found.start() - data.start)
        yield fatbin


def fatbin_at(data: Window) -> Fatbin:
    """Returns the fatbin at the start of `data`."""
    return _read_fatbin(data, 0)[0]


def search_fatbins(data: Window) -> Iterator[Fatbin]:
    """Yields the fatbins that lie among other data, where the magic number may occur by chance."""
    offset = data.find(MAGIC)
    while offset >= 0:
        try:
            fatbin, offset = _read_fatbin(data, offset)
        except DamagedError:
            offset += len(MAGIC)
        else:
            yield fatbin
        offset = data.find(MAGIC, offset)


def _read_fatbin(data: Window, offset: int) -> tuple[Fatbin, int]:
    """Returns the fatbin at this offset, and the offset of its end."""
    magic, version, header_size, size = data.unpack(_HEADER, offset, "a fatbin header")
    if magic != MAGIC or header_size < _HEADER.size:
        raise DamagedError("corrupt: GPU code does not start with a fatbin header")
    if version != 1:
        raise DamagedError(f"fatbin format {version} is not one that cudafit reads")
    data.require(offset + header_size, size, "a fatbin")
    at = data.start + offset + header_size
    end = at + size
    payloads: Fatbin = []
    while at < end:
        if at + _ENTRY.size > end or len(payloads) == _MAX_ENTRIES:
            raise DamagedError("corrupt: a fatbin's entries do not add up")
        kind, skip, length, packed, *rest = _ENTRY.unpack_from(data.buffer, at)
        at += skip
        if skip < _ENTRY.size or at + length > end or packed > length:
            raise DamagedError("corrupt: a fatbin entry runs past the end")
        if kind in _KINDS and not 10 <= rest[2] < 1000:
            raise DamagedError("corrupt: a fatbin entry names no architecture")
        payloads.append(Payload(kind, at, length, packed, *rest))
        at += length
    return payloads, end - data.start


def unpacked_size(payload: Payload) -> int:
    return payload.unpacked_size if payload.packed_size else payload.size


def unpack(data: Window, payload: Payload, enough: int = MAX_UNPACKED) -> Window | None:
    """Returns the entry's decompressed bytes, or None if they are scrambled, zlib or too large.

    Where the compression allows it, unpacking stops after `enough` bytes.
    """
    compression = payload.compression
    if payload.key or compression == "zlib" or unpacked_size(payload) > MAX_UNPACKED:
        return None
    if not compression:
        return Window(data.buffer, payload.offset, payload.size)
    packed = Window(data.buffer, payload.offset, payload.packed_size or payload.size)
    if compression == "zstd":
        plain = _unzstd(packed.read(0, enough + _ZSTD_BLOCK), min(payload.unpacked_size, enough))
    else:
        plain = _unlz4(packed.read(), min(payload.unpacked_size, MAX_UNPACKED))
    if not plain:
        raise DamagedError(f"corrupt: {compression}-compressed GPU code does not unpack")
    return Window(plain)


def _unzstd(packed: bytes, size: int) -> bytes:
    """Returns the first `size` decompressed bytes; empty if they are corrupt or fewer."""
    import zstandard

    # Piece by piece, so that memory follows what is really there, not what a header claims.
    reader = zstandard.ZstdDecompressor().stream_reader(packed)
    pieces = []
    try:
        while size and (piece := reader.read(min(size, _ZSTD_BLOCK))):
            pieces.append(piece)
            size -= len(piece)
    except zstandard.ZstdError:
        return b""
    return b"" if size else b"".join(pieces)


def _unlz4(packed: bytes, size: int) -> bytes:
    """Returns a decompressed block of at most `size` bytes; empty if it is corrupt."""
    import lz4.block

    try:
        return bytes(lz4.block.decompress(packed, min(size, _LZ4_BEST_RATIO * len(packed))))
    except lz4.block.LZ4BlockError:
        return b""
