"""Finds the holes that an interrupted copy leaves. Zeros often parse, as holding nothing."""

import re

from cudafit.formats import ar, elf, fatbin
from cudafit.formats.window import Window
from cudafit.model.errors import DamagedError

_CONTROL = re.compile(rb"[\x01-\x1f]")
_OBJECT_NAME = re.compile(r".*\.o|/[0-9]+")
_NOT_CODE = re.compile(rb'//[^\r\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"', re.DOTALL)
_DEFINITION = re.compile(rb"\.(entry|func|global|const|shared)\b")
_MAX_PADDING = 64
_MAX_PTX = 16 << 20
_PTX, _SASS = 1, 2


def require_whole(name: str, data: Window) -> None:
    """Raises DamagedError if a file that parsed without an error is cut short or partly zeros."""
    head = data.read(0, len(ar.MAGIC))
    if head.startswith(elf.MAGIC):
        require_whole_elf(data)
    elif head == ar.MAGIC:
        for member_name, member in ar.members(data):
            if member.read(0, 4) == elf.MAGIC:
                require_whole_elf(member)
            elif member.read(0, 4) == bytes(4) and _OBJECT_NAME.fullmatch(member_name):
                raise _zeroed("an object in it")
    elif head.startswith(fatbin.MAGIC):
        _require_last_entry(data)
    elif name.endswith(".ptx") and data.size <= _MAX_PTX:
        require_whole_ptx(data)
        code = _NOT_CODE.sub(b" ", data.read())
        last = code.rstrip().rpartition(b"\n")[2].strip()
        is_open = any(code.count(opening) != code.count(end) for opening, end in (b"{}", b"()"))
        if is_open or not (last.endswith((b"}", b";")) or last.startswith(b".file")):
            raise DamagedError("truncated: the PTX ends before its functions do")
        if not _DEFINITION.search(code):
            raise DamagedError("truncated or empty: the PTX defines nothing")


def require_whole_elf(data: Window) -> None:
    """Raises DamagedError if a part that an ELF file needs is zeros or garbled."""
    if not elf.is_64_bit_little_endian(data):
        return
    file = elf.Elf(data)
    if file.section_names is None:
        if file.type == elf.ET_REL or file.machine == elf.EM_CUDA:
            raise _zeroed("the ELF section table")
    elif file.has_blank_section():
        raise _zeroed("the ELF section table")
    elif file.machine == elf.EM_CUDA and _CONTROL.search(file.section_names.read()):
        # Packed GPU code has no checksum, and a hole in it unpacks to nonsense.
        raise DamagedError("corrupt: the names in its GPU code are garbled")
    if not file.machine:
        raise _zeroed("the ELF header")
    if any(section.size and section.is_blank() for section in file.sections(".nv_fatbin")):
        raise _zeroed("its GPU code")
    dynamic = file.segment(elf.PT_DYNAMIC)
    if dynamic and file.machine != elf.EM_CUDA and dynamic.is_blank():
        raise _zeroed("the dynamic section")


def require_whole_ptx(data: Window) -> None:
    """Raises DamagedError if PTX has NULs other than those that end and pad it."""
    end = data.find(b"\0")
    if end >= 0 and data.size - end > _MAX_PADDING:
        raise _zeroed("the PTX")


def _require_last_entry(data: Window) -> None:
    """Raises DamagedError unless a fatbin file has a last entry that is whole.

    A fatbin has no table at its end that would show the loss.
    """
    payloads = [payload for one in fatbin.read_fatbins(data) for payload in one]
    if not payloads:
        raise DamagedError("truncated or empty: the fatbin has no entries")
    last = payloads[-1]
    plain = fatbin.unpack(data, last) if last.kind in (_PTX, _SASS) else None
    if plain and last.kind == _PTX:
        require_whole_ptx(plain)
    elif plain:
        require_whole_elf(plain)


def _zeroed(what: str) -> DamagedError:
    """Returns the error for a part of a file that is all zeros."""
    return DamagedError(f"corrupt: there are zeros in place of {what}, as after an unfinished copy")
