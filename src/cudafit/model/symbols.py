"""Symbol names: hashed as the loader hashes them, and demangled for people."""

import zlib
from array import array
from collections.abc import Iterable
from functools import cache


@cache
def gnu_hash(name: str) -> int:
    value = 5381
    for byte in name.encode():
        value = (value * 33 + byte) & 0xFFFFFFFF
    return value


def not_exported(names: Iterable[str], exports: Iterable[bytes]) -> list[str]:
    """Returns the names in none of these `Linkage.exports`.

    A hash collision can only hide a name.
    """
    wanted = {name: {(h := gnu_hash(name)) | 1, h & ~1} for name in names}
    sought = set().union(*wanted.values())
    # Callers pass one library's table many times, and the likeliest first.
    for table in dict.fromkeys(exports):
        if found := sought.intersection(array("I", table)):
            wanted = {name: hashes for name, hashes in wanted.items() if hashes.isdisjoint(found)}
        if not wanted:
            break
    return list(wanted)


def not_in_dll(names: Iterable[str], exports: bytes) -> list[str]:
    """Returns the names that one DLL does not export.

    Windows takes each function from the DLL that is named, and from no other.
    """
    hashes = set(array("I", exports))
    return [name for name in names if zlib.crc32(name.encode()) not in hashes]


def demangled(name: str) -> str:
    """Returns a C++ symbol's readable name, or the name itself if it is not mangled."""
    from pydemumble import demangle

    return str(demangle(name) or name)
