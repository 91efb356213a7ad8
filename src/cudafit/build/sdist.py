"""Unpacks a source archive. Debian 12's Python has no tarfile filters to keep it in its folder."""

import os
import posixpath
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

from cudafit.model.errors import CudafitError


def unpack(archive: Path, into: Path) -> None:
    """Unpacks a zip or a tar as a new folder, without the one top folder that most have."""
    into.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=into.parent) as scratch:
        top = Path(scratch, "all").resolve()
        top.mkdir()
        try:
            if zipfile.is_zipfile(archive):
                _unzip(archive, top)
            else:
                _untar(archive, top)
        except (tarfile.TarError, zipfile.BadZipFile, EOFError, KeyError) as error:
            reason = str(error).splitlines()[0].rstrip(":")
            raise CudafitError(f"{archive}: not a source archive ({reason})") from None
        children = list(top.iterdir())
        is_wrapped = len(children) == 1 and children[0].is_dir() and not children[0].is_symlink()
        root = children[0] if is_wrapped else top
        root.rename(into)


def _unzip(archive: Path, top: Path) -> None:
    """Extracts a zip, and keeps its files' executable bits."""
    with zipfile.ZipFile(archive) as members:
        for member in members.infolist():
            path = Path(members.extract(member, top))
            executable_bits = (member.external_attr >> 16) & 0o111
            path.chmod(path.stat().st_mode | executable_bits)


def _untar(archive: Path, top: Path) -> None:
    """Extracts a tar, and refuses a member or a link that leads out of `top`."""
    with tarfile.open(archive) as members:
        for member in members:
            path = top / posixpath.normpath(member.name)
            ends = [path, path.parent / member.linkname] if member.issym() else [path]
            if not all(Path(os.path.realpath(end)).is_relative_to(top) for end in ends):
                raise tarfile.TarError(f"{member.name} leads out of it")
            folder = path if member.isdir() else path.parent
            folder.mkdir(parents=True, exist_ok=True)
            if member.issym():
                path.symlink_to(member.linkname)
            elif (member.isfile() or member.islnk()) and (data := members.extractfile(member)):
                with open(path, "wb") as file:
                    shutil.copyfileobj(data, file)
                path.chmod(member.mode & 0o755 | 0o600)
                # make would take generated files for stale ones.
                os.utime(path, (member.mtime, member.mtime))
