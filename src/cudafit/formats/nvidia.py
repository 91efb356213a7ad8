"""Traces of NVIDIA's libraries: stubs, the release of cuDNN's parts, and names for dlopen."""

import re

from cudafit.formats.elf import Elf
from cudafit.formats.linkage import Dynamic
from cudafit.model.binary import Linkage
from cudafit.model.versions import Version

_MAX_STUB_SIZE = 2 << 20
_STUB_TEXTS = (b"You are running using the stub version of", b"is a stub library that is attached")
# The driver's stub says nothing: its hundreds of functions each return an error, and call nothing.
_MIN_STUB_FUNCTIONS = 100
_MAX_BYTES_PER_STUB_FUNCTION = 32

_MATH = "libcu(?:blas|dnn|fft|rand|solver|sparse)"
_OPENED = re.compile(rf"{_MATH}\.so\.[0-9]{{1,2}}(?=\0)".encode())
_MAX_NAME = 24
# Each library reads its own settings, so their names are in it alone.
_OWN_VARIABLES = (b"CUBLAS_LOGINFO_DBG", b"CUSPARSE_LOG_LEVEL", b"CUDNN_LOGDEST_DBG")

_CUDNN_PART = re.compile(r"libcudnn_(\w+)\.so\.([0-9]{1,2})")
# An x86-64 compare with a constant, or a store of one to the stack.
_CONSTANT = re.compile(rb"\x48(?:\x3d|\x81[\xf8-\xff]|\xc7(?:\x85|\x84\x24)....)(...\0)", re.DOTALL)


def is_stub(elf: Elf, linkage: Linkage) -> bool:
    """Whether the file is one of NVIDIA's stubs, which only stand in for a library at link time."""
    if elf.data.size > _MAX_STUB_SIZE or not (linkage.soname or "").startswith(("libcu", "libn")):
        return False
    if any(elf.data.find(text) >= 0 for text in _STUB_TEXTS):
        return True
    code, functions = elf.section(".text"), len(linkage.exports) // 4
    return (
        code is not None
        and not linkage.imports
        and functions >= _MIN_STUB_FUNCTIONS
        and code.size <= functions * _MAX_BYTES_PER_STUB_FUNCTION
        and elf.data.find(b"dlopen\0") < 0
    )


def is_math_library(linkage: Linkage) -> bool:
    return re.match(_MATH, linkage.soname or "") is not None


def bundles_math_library(elf: Elf, linkage: Linkage) -> bool:
    """Whether one of NVIDIA's libraries is linked into it, with kernels for other GPUs."""
    constants = elf.section(".rodata")
    if constants is None or is_math_library(linkage):
        return False
    return any(constants.find(text) >= 0 for text in _OWN_VARIABLES)


def opened_libraries(elf: Elf, linkage: Linkage) -> tuple[str, ...]:
    """Returns the math libraries that the file may load with dlopen, and does not link.

    They are those whose sonames are among its constants.
    """
    constants, found = elf.section(".rodata"), set()
    if constants is None or is_math_library(linkage):
        return ()
    at = -1
    while (at := constants.find(b"libcu", at + 1)) >= 0:
        if match := _OPENED.match(constants.read(at, _MAX_NAME)):
            found.add(match[0].decode())
    linked = {re.split("[-.]", name)[0] for name in linkage.needed}
    return tuple(sorted(name for name in found if name.partition(".")[0] not in linked))


def cudnn_release(dynamic: Dynamic, linkage: Linkage) -> Version:
    """Returns the release of a part of cuDNN; empty for any other file, or if it is not found.

    Each part compares the others' version with its own, in cudnnOpsVersionCheck and the like.
    """
    if not (part := _CUDNN_PART.fullmatch(linkage.soname or "")):
        return ()
    code = dynamic.function(f"cudnn{part[1].title().replace('_', '')}VersionCheck".encode())
    major = int(part[2])
    for match in _CONSTANT.finditer(code):
        found, rest = divmod(int.from_bytes(match[1], "little"), 10000 if major >= 9 else 1000)
        if found == major:
            return major, *divmod(rest, 100)
    return ()
