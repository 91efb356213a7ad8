"""The x86 properties that compilers and linkers leave in .note.gnu.property.

They are the only sound evidence in a file: AVX-512 instructions may sit behind a run-time test.
"""

import struct

from cudafit.formats.elf import Elf

_EM_X86_64 = 62
_PT_GNU_PROPERTY = 0x6474E553
_NOTE_HEADER_SIZE = 16
_PROPERTY = struct.Struct("<III")
_ISA_NEEDED, _FEATURES_USED = 0xC0008002, 0xC0010001
_REGISTERS = {0x20: 512, 0x10: 256}


def needed_level(elf: Elf) -> int:
    """Returns the x86-64 level that the file declares, from 1 to 4, or 0 if it declares none.

    glibc refuses the file on a CPU below that level.
    """
    return ((_property(elf, _ISA_NEEDED) or 0) & 0xF).bit_length()


def vector_bits(elf: Elf) -> int:
    """Returns the width of the widest vector registers that the file uses; 0 if not recorded.

    The linker keeps this property only if every object file had it.
    """
    used = _property(elf, _FEATURES_USED)
    if used is None:
        return 0
    return next((bits for flag, bits in _REGISTERS.items() if used & flag), 128)


def _property(elf: Elf, wanted: int) -> int | None:
    """Returns the value of the x86-64 property of this type, or None."""
    note = elf.segment(_PT_GNU_PROPERTY) or elf.section(".note.gnu.property")
    offset = _NOTE_HEADER_SIZE
    while note and elf.machine == _EM_X86_64 and offset + _PROPERTY.size <= min(note.size, 4096):
        kind, size, value = note.unpack(_PROPERTY, offset, "a note")
        if kind == wanted:
            return int(value)
        offset += 8 + (size + 7) // 8 * 8
    return None
