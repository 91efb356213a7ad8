"""Reads an image's layers into one tree, checking their digests and keeping what was read."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from io import BufferedReader
from typing import NamedTuple

from cudafit.files import cache
from cudafit.files.layers import ArchiveSource, LayeredTree
from cudafit.files.members import Member, StreamedMember, read_members
from cudafit.files.progress import Advance, reading
from cudafit.files.span import Span
from cudafit.files.spool import CHUNK
from cudafit.files.streams import Readable, Watched, decompressed
from cudafit.files.tar import passing
from cudafit.images.documents import MAX_LAYERS, confirm, hasher
from cudafit.model.errors import CudafitError, DamagedError
from cudafit.model.image import Image

_LAYERS_AT_ONCE = 3
_ENDLESS = 1 << 62


class Layer(NamedTuple):
    fetch: Callable[[Advance], Span]
    size: int
    key: str | None
    """Settles its contents, for the cache."""
    digest: str | None = None
    """Of its bytes as they are stored."""
    diff_id: str | None = None
    """Of its bytes once they are unpacked."""
    release: Callable[[], None] = lambda: None
    """Says that it will hardly be fetched again."""
    is_remote: bool = False
    """Its bytes are counted twice: as they arrive, and as they are read."""


class ImageFiles(NamedTuple):
    image: Image
    tree: LayeredTree


def read_layers(layers: Sequence[Layer]) -> LayeredTree:
    if len(layers) > MAX_LAYERS:
        raise DamagedError(f"it has more than the limit of {MAX_LAYERS} layers")
    tree = LayeredTree()
    stopped = threading.Event()
    total = sum(layer.size << layer.is_remote for layer in layers) or None
    with reading("Reading layers", total) as show, ThreadPoolExecutor(_LAYERS_AT_ONCE) as pool:

        def advance(size: int) -> None:
            if stopped.is_set():
                raise CudafitError("stopped")
            show(size)

        try:
            # Only a few listings wait in memory for their turn.
            ahead = [pool.submit(_members, x, advance) for x in layers[: 2 * _LAYERS_AT_ONCE]]
            for position, layer in enumerate(layers, len(ahead)):
                origin = ArchiveSource(partial(layer_passing, layer), layer.key)
                tree.lay_layer(ahead.pop(0).result(), origin)
                ahead += [pool.submit(_members, x, advance) for x in layers[position:][:1]]
        finally:
            stopped.set()
            pool.shutdown(cancel_futures=True)
    return tree


def layer_passing(layer: Layer) -> Generator[StreamedMember, None, None]:
    return passing(partial(_unpacked, layer, lambda _: None))


def _members(layer: Layer, advance: Advance) -> list[Member]:
    if layer.key and (kept := cache.get("layer", layer.key, list[Member])) is not None:
        advance(layer.size << layer.is_remote)
        return kept
    members = list(read_members(passing(partial(_unpacked, layer, advance)), linker_inputs=False))
    if layer.key:
        cache.put("layer", layer.key, members)
    if not any(member.binary and member.binary.code for member in members):
        layer.release()
    return members


@contextmanager
def _unpacked(layer: Layer, advance: Advance) -> Iterator[Readable]:
    span = layer.fetch(advance).part()
    with (
        _checked(span, layer.digest, blames_digest=True) as packed,
        decompressed(packed, span.size, advance) as plain,
        _checked(plain, layer.diff_id, blames_digest=False) as stream,
    ):
        yield stream


@contextmanager
def _checked(stream: Readable, digest: str | None, blames_digest: bool) -> Iterator[Readable]:
    """Stored bytes are cheap to hash to their end, to name the cause of whatever else broke."""
    if digest is None:
        yield stream
        return
    hashed = hasher(digest)
    watched = BufferedReader(Watched(stream, _ENDLESS, hashed.update), CHUNK)

    def finish() -> None:
        while watched.read(CHUNK):
            pass
        confirm(digest, hashed)

    try:
        yield watched
    except DamagedError:
        if blames_digest:
            finish()
        raise
    finish()
