"""glibc's ld.so.cache: where ldconfig last saw each library."""

import struct
from typing import NamedTuple

from cudafit.formats.window import Window

_MAGIC = b"glibc-ld.so.cache1.1"
_HEADER = struct.Struct("<20xI24x")
_ENTRY = struct.Struct("<4xII4xQ")
_MAX_PATH = 4096


class LdCacheEntry(NamedTuple):
    """One copy of a library that ld.so.cache lists."""

    path: str
    needs_cpu_features: bool


def read_ld_cache(data: bytes) -> dict[str, list[LdCacheEntry]]:
    """Returns the listed copies of each soname, in the cache's order.

    The older table, which comes first before glibc 2.32, is skipped.
    """
    start = data.find(_MAGIC)
    if start < 0:
        return {}
    cache = Window(data, start)
    (count,) = cache.unpack(_HEADER, 0, "the header of ld.so.cache")
    libraries: dict[str, list[LdCacheEntry]] = {}
    for name, path, features in cache.table(_ENTRY, _HEADER.size, count, "ld.so.cache"):
        found = LdCacheEntry(cache.string(path, _MAX_PATH), bool(features))
        libraries.setdefault(cache.string(name, _MAX_PATH), []).append(found)
    return libraries
