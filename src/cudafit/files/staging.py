"""The one way of writing: make the new thing beside its place, then swap it in.

Wherever a run is stopped, the place holds the old thing or the new one, whole. What a killed run
leaves is swept by the next one that writes in the same folder.
"""

import errno
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cudafit.files.locks import hold

ASIDE = ".cudafit-unfinished-"

# What a scratch folder may hold. PLACE says where OLD came from.
_LOCK, _NEW, _OLD, _PLACE = "lock", "new", "old", "place"
_DAY = 24 * 3600


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yields an empty, private folder in `parent`, or else among the temporary files."""
    with _locked_folder(parent or Path(tempfile.gettempdir())) as aside:
        (aside / _NEW).mkdir()
        yield aside / _NEW


@contextmanager
def staged(place: Path) -> Iterator[Path]:
    """Yields a path to make a file or folder at. It takes `place` if the block ends well.

    Whatever was there is removed: a link itself, and never what it leads to.
    """
    place = place.absolute()
    # Folders above it are made last, so that a failure leaves none behind.
    with _locked_folder(next(above for above in place.parents if above.exists())) as aside:
        new = aside / _NEW
        yield new
        place.parent.mkdir(parents=True, exist_ok=True)
        if _is_folder(new) and os.path.lexists(place):
            (aside / _PLACE).write_bytes(os.fsencode(place))
            place.rename(aside / _OLD)
        new.replace(place)


def write_file(place: Path, data: bytes) -> None:
    """Writes a file so that it appears whole, or not at all."""
    with staged(place) as new:
        new.write_bytes(data)


@contextmanager
def staged_into(folder: Path) -> Iterator[Path]:
    """Yields an empty folder. If the block ends well, its files join those of `folder`.

    Each replaces the file or link of its name. None moves if a file and a folder share a name.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with scratch_folder(folder) as new:
        yield new
        for source, place in list(_moves(new, folder)):
            if _is_folder(source) and place.is_symlink():
                place.unlink()
            source.replace(place)


def _moves(new: Path, folder: Path) -> Iterator[tuple[Path, Path]]:
    """Yields the renames that merge `new` into `folder`. Raises if something is in the way."""
    for source in sorted(new.iterdir()):
        place = folder / source.name
        if _is_folder(source) and _is_folder(place):
            yield from _moves(source, place)
        elif place.is_symlink() or not place.exists() or (source.is_file() and place.is_file()):
            yield source, place
        else:
            raise FileExistsError(errno.EEXIST, "it is in the way; move it", str(place))


def discard(folder: Path) -> None:
    """Removes a folder, so that no half of it is ever found under its name."""
    with scratch_folder(folder.parent) as scratch:
        folder.rename(scratch / folder.name)


def sweep(parent: Path) -> None:
    """Removes what killed runs left in a folder, and puts back what they had moved away."""
    for aside in parent.glob(f"{ASIDE}*"):
        with suppress(OSError):
            status, lock = aside.lstat(), aside / _LOCK
            is_mine = os.name == "nt" or status.st_uid == os.getuid()
            if not (is_mine and stat.S_ISDIR(status.st_mode)):
                continue
            if lock.exists() and lock.stat().st_size:
                with hold(lock, wait=False):
                    _clear(aside)
                _remove_if_empty(aside)
            elif time.time() - status.st_mtime > _DAY:  # else its run may be about to lock it
                _clear(aside)
                _remove_if_empty(aside)


@contextmanager
def _locked_folder(parent: Path) -> Iterator[Path]:
    """Yields a new, locked folder in `parent`, and removes it after the block."""
    sweep(parent)
    aside = Path(tempfile.mkdtemp(prefix=ASIDE, dir=parent))
    with hold(aside / _LOCK) as lock:
        try:
            lock.write(b"held")
            yield aside
        finally:
            with suppress(OSError):
                try:
                    _clear(aside)
                except KeyboardInterrupt:
                    _clear(aside)
                    raise
                finally:
                    lock.close()
                    _remove_if_empty(aside)


def _clear(aside: Path) -> None:
    """Empties a scratch folder but for its lock, after putting back what a swap had moved away."""
    if os.path.lexists(aside / _OLD) and os.path.lexists(aside / _NEW):
        # The swap was cut short, so this is the only copy.
        place = Path(os.fsdecode((aside / _PLACE).read_bytes()))
        if os.path.lexists(place):
            raise FileExistsError(place)
        (aside / _OLD).rename(place)
    for name in (_OLD, _NEW, _PLACE):
        remove(aside / name)


def _remove_if_empty(aside: Path) -> None:
    """Removes a scratch folder that holds only its lock.

    The lock goes last, since it is what lets a later run sweep the rest.
    """
    if set(os.listdir(aside)) <= {_LOCK}:
        (aside / _LOCK).unlink(missing_ok=True)
        aside.rmdir()


def remove(path: Path) -> None:
    """Removes whatever is there, read-only folders too. Only for what cudafit made or set aside."""
    if not _is_folder(path):
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        path.chmod(0o700)
        for parent, folders, _ in os.walk(path):
            for folder in filter(_is_folder, (Path(parent, name) for name in folders)):
                folder.chmod(0o700)
        shutil.rmtree(path)


def _is_folder(path: Path) -> bool:
    """Whether a path is a folder, and not a link to one."""
    return path.is_dir() and not path.is_symlink()
