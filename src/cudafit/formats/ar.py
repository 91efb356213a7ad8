"""The `ar` archive, which wraps both static libraries and Debian packages."""

from collections.abc import Iterator

from cudafit.formats.window import Window
from cudafit.model.errors import DamagedError

MAGIC = b"!<arch>\n"

_HEADER_SIZE = 60


def members(data: Window) -> Iterator[tuple[str, Window]]:
    """Yields the name and contents of each member.

    GNU's long names, which only objects have, stay as `/offset`.
    """
    offset = len(MAGIC)
    while offset < data.size:
        header = data.part(offset, _HEADER_SIZE, "an archive member's header").read()
        size_text = header[48:58].strip()
        if header[58:] != b"`\n" or not size_text.isdigit():
            raise DamagedError("corrupt: an archive member has no valid header")
        size = int(size_text)
        name = header[:16].decode("ascii", "replace").rstrip(" /")
        yield name, data.part(offset + _HEADER_SIZE, size, "an archive member")
        offset += _HEADER_SIZE + size + size % 2
