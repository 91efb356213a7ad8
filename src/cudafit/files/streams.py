"""Decompression of a whole stream, told by its first bytes and held to the limits."""

import bz2
import io
import lzma
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, Protocol, cast

import zstandard
from isal import igzip, isal_zlib

from cudafit.files.progress import Advance
from cudafit.files.spool import CHUNK, refuse_bombs
from cudafit.model.errors import DamagedError


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def _zstd(stream: IO[bytes]) -> Readable:
    return zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True)


_OPENERS: dict[bytes, Callable[[Any], Readable]] = {
    b"\x1f\x8b": igzip.open,
    b"\x28\xb5\x2f\xfd": _zstd,
    b"\xfd7zXZ": lzma.open,
    b"BZh": bz2.open,
}
INFLATE_ERROR = cast(type[Exception], isal_zlib.error)  # its stub calls it an instance
_FAILURES = (EOFError, OSError, lzma.LZMAError, zstandard.ZstdError, INFLATE_ERROR)


def is_compressed(head: bytes) -> bool:
    return head.startswith(tuple(_OPENERS))


class Watched(io.RawIOBase):
    """Reads at most `size` bytes of a stream, and shows each piece to `watch`."""

    def __init__(self, stream: Readable, size: int, watch: Callable[[bytes], None]) -> None:
        self._stream = stream
        self._left = size
        self._watch = watch

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(min(len(buffer), self._left))
        self._left -= len(data)
        self._watch(data)
        buffer[: len(data)] = data
        return len(data)


class _Unpacked:
    """A decompressed stream that raises DamagedError if it is corrupt, or expands too far."""

    def __init__(self, stream: Readable, packed_size: int) -> None:
        self._stream = stream
        self._packed_size = packed_size
        self._size = 0

    def read(self, size: int, /) -> bytes:
        try:
            data = self._stream.read(size)
        except _FAILURES as error:
            raise DamagedError(f"truncated or corrupt archive ({error})") from None
        self._size += len(data)
        refuse_bombs(self._packed_size, self._size)
        return data


@contextmanager
def decompressed(stream: Readable, size: int, advance: Advance) -> Iterator[Readable]:
    """Yields a stream of the next `size` bytes, unpacked.

    After the block they are read to their end, where the checksum is.
    """
    packed = io.BufferedReader(Watched(stream, size, lambda data: advance(len(data))), CHUNK)
    head = packed.peek(8)
    opener = next((_OPENERS[magic] for magic in _OPENERS if head.startswith(magic)), None)
    plain = _Unpacked(opener(packed) if opener else packed, size)
    yield plain
    while plain.read(CHUNK):
        pass
