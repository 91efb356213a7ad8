"""Locks that end with their process, and so tell what is in use from what was left."""

import os
import sys
from pathlib import Path
from typing import IO

_LOCKFILE_FAIL_AT_ONCE, _LOCKFILE_EXCLUSIVE = 1, 2


def hold(path: Path, *, shared: bool = False, wait: bool = True) -> IO[bytes]:
    """Locks a file, which is made if need be, until the result is closed.

    Without `wait`, raises BlockingIOError unless the lock is known to be this caller's alone.
    """
    while True:
        file = open(path, "a+b", buffering=0)  # noqa: SIM115
        try:
            if not _lock(file, shared, wait) and not wait:
                raise BlockingIOError
            # Its last holder may have removed it.
            if path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return file
        except BaseException:
            file.close()
            raise
        file.close()


def _lock(file: IO[bytes], shared: bool, wait: bool) -> bool:
    """Takes the lock, and returns whether it did. False too where the file system has no locks."""
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        # A byte far past the end, since a locked one could not be read.
        place = (ctypes.c_uint64 * 4)(0, 0, 1 << 40, 0)
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
        flags = 0 if shared else _LOCKFILE_EXCLUSIVE
        if not wait:
            flags |= _LOCKFILE_FAIL_AT_ONCE
        return bool(ctypes.WinDLL("kernel32").LockFileEx(handle, flags, 0, 1, 0, place))
    import fcntl

    try:
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(file, kind if wait else kind | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
