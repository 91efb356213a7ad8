"""Lists a published wheel's files, fetching only its directory and its RECORD."""

import zipfile
import zlib
from contextlib import closing
from pathlib import Path
from typing import IO

from cudafit.files import cache
from cudafit.index.links import IndexFile
from cudafit.index.session import Session
from cudafit.index.urls import local_path, redacted
from cudafit.model.errors import CudafitError
from cudafit.packages.distributions import installed_name, record_rows

PublishedFiles = dict[str, tuple[str, int]]
"""By its place in the site folder, each file's digest as RECORD gives it, and its CRC-32."""

_MAX_RECORD = 64 << 20


def published_files(wheel: IndexFile, session: Session) -> PublishedFiles:
    """Returns the files that an installer takes over unchanged."""
    if path := local_path(wheel.url):
        return _files_in(path, wheel)
    key = f"files {redacted(wheel.url)} {wheel.digests}"
    if (wheel.digests or session.settings.offline) and (
        kept := cache.get("wheel", key, PublishedFiles)
    ):
        return kept

    from cudafit.index.download import Download

    with closing(Download(session.client, wheel)) as download:
        files = _files_in(download.open(), wheel)
    cache.put("wheel", key, files)
    return files


def _files_in(file: Path | IO[bytes], wheel: IndexFile) -> PublishedFiles:
    """Returns the digest and the CRC of each file that an installer copies from a wheel."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            records = (m for m in members if m.filename.partition("/")[2] == "RECORD")
            texts = [archive.read(m) for m in records if m.file_size < _MAX_RECORD]
    except (OSError, zipfile.BadZipFile, zlib.error) as error:
        raise CudafitError(f"{wheel.name}: {error}") from None
    rows = (row for text in texts for row in record_rows(text.decode(errors="replace")))
    digests = {name: digest for name, digest, _ in rows}
    return {
        place: (digests.get(member.filename, ""), member.CRC)
        for member in members
        if is_taken_over(place := installed_name(member.filename))
    }


def is_taken_over(place: str) -> bool:
    """Whether an installer copies a wheel's file to this place as it is."""
    top, _, rest = place.partition("/")
    if top.endswith(".dist-info"):
        return rest == "METADATA"
    return not (top.endswith(".data") or place.endswith(".pyc") or ".." in place.split("/"))
