"""PTX: the text that a driver compiles for the GPU it finds."""

import re

from cudafit.formats.window import Window
from cudafit.model.arch import Arch
from cudafit.model.binary import FatbinEntry
from cudafit.model.errors import DamagedError

_COMMENT = re.compile(rb"//[^\r\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_HEADER = re.compile(
    rb"\.version\s+([0-9]{1,2})\.([0-9]{1,2})\s+\.target\s+(?:sm|compute)_([0-9]{2,3})([af]?)\b"
)
_KERNEL = re.compile(rb"\.entry\s+([\w$%]+)")
_HEADER_WITHIN = 1 << 16


def read_header(data: Window) -> FatbinEntry:
    """Returns the architecture and language version that PTX text declares."""
    match = _HEADER.search(_COMMENT.sub(b" ", data.read(0, _HEADER_WITHIN)))
    if not match:
        raise DamagedError("not PTX: it does not start with .version and .target")
    return FatbinEntry(
        "ptx", Arch(int(match[3]), match[4].decode()), (int(match[1]), int(match[2]))
    )


def target_of(data: Window) -> Arch | None:
    """Returns the architecture of the `.target` line, or None if the first 4 kB have none."""
    match = _HEADER.search(_COMMENT.sub(b" ", data.read(0, 4096)))
    return Arch(int(match[3]), match[4].decode()) if match else None


def kernel_names(data: Window, most: int | None = None) -> list[str]:
    """Returns the mangled names of the kernels in PTX text, up to `most` of them."""
    names = []
    for match in _KERNEL.finditer(data.buffer, data.start, data.start + data.size):
        names.append(match[1].decode())
        if len(names) == most:
            break
    return names
