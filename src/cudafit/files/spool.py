"""Gives random access to one member of a compressed archive at a time."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from cudafit.formats.window import Buffer
from cudafit.model.errors import CudafitError, DamagedError

CHUNK = 1 << 20
MAX_MEMBER = 16 << 30
MAX_MEMBERS = 2_000_000

_IN_MEMORY = 8 << 20
# Real binaries shrink 2 to 20 times. Small archives of sparse data may do far better.
_MAX_EXPANSION = 200
_EXPANSION_IS_FREE_UP_TO = 256 << 20


def refuse_bombs(packed: int, unpacked: int) -> None:
    """Raises DamagedError if an archive expands further than real software does."""
    if unpacked > _EXPANSION_IS_FREE_UP_TO + _MAX_EXPANSION * packed:
        raise DamagedError(f"it expands more than {_MAX_EXPANSION} times, which is past the limit")


@contextmanager
def spooled(chunks: Iterable[bytes], size: int) -> Iterator[Buffer]:
    """Yields a member's chunks as one buffer: in memory or, if it is large, in a nameless file.

    An ELF file's index is at its end, so it must be held whole.
    """
    if size > MAX_MEMBER:
        raise DamagedError(f"a member is larger than the limit of {MAX_MEMBER >> 30} GiB")
    if size <= _IN_MEMORY:
        yield b"".join(chunks)
        return
    with tempfile.TemporaryFile() as file:
        write_aside(file, chunks, size)
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as buffer:
            yield buffer


def write_aside(file: IO[bytes], chunks: Iterable[bytes], size: int | None = None) -> None:
    """Fills a temporary file, and says what to do if there is no room for it."""
    for chunk in chunks:
        try:
            file.write(chunk)
            file.flush()
        except OSError as error:
            room = f"{size >> 20} MiB free" if size else "more room"
            advice = f"set TMPDIR to a folder with {room}"
            raise CudafitError(f"{tempfile.gettempdir()}: {error.strerror}; {advice}") from None
