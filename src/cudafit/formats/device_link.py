"""Device-linked GPU code (-rdc, -dlto), whose PTX stays behind in the objects' own fatbins.

Where the linked fatbin has no machine code for a GPU, the driver compiles and links that PTX.
"""

import struct
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from cudafit.formats import gpu_code
from cudafit.formats.elf import Elf
from cudafit.formats.fatbin import Fatbin, fatbin_at
from cudafit.formats.window import Window
from cudafit.model.binary import CodeGroup, FatbinEntry

_WRAPPER = struct.Struct("<4sIQ8x")
_LINKED_WRAPPER = (b"\xb1\x43\x62\x46", 2)
_RELOCATION = struct.Struct("<16xQ")


def linked_fatbins(file: Elf) -> list[Fatbin]:
    """Returns the fatbins of an ELF file that a device link made."""
    wrappers = file.section(".nvFatBinSegment") or Window(b"")
    rows = wrappers.table(_WRAPPER, 0, wrappers.size // _WRAPPER.size, "a fatbin's wrapper")
    pointers = (
        pointer or _relocated(file, wrappers.start + number * _WRAPPER.size + 8)
        for number, (magic, version, pointer) in enumerate(rows)
        if (magic, version) == _LINKED_WRAPPER
    )
    return [fatbin_at(file.at_address(pointer, "a fatbin")) for pointer in pointers if pointer]


def linked_pointers(wrappers: Window) -> list[int]:
    """Returns the addresses of a DLL's device-linked fatbins.

    The wrappers are searched for, since a DLL's linker leaves zeros between them.
    """
    start = struct.pack("<4sI", *_LINKED_WRAPPER)
    pointers = []
    at = -1
    while (at := wrappers.find(start, at + 1)) >= 0:
        pointers.append(wrappers.unpack(_WRAPPER, at, "a fatbin's wrapper")[2])
    return pointers


def summarised(
    data: Window, groups: gpu_code.Groups, parts: Sequence[CodeGroup], linked: Sequence[Fatbin]
) -> Iterator[CodeGroup]:
    """Yields a CodeGroup for each group of fatbins.

    Device-linked fatbins form groups of their own, which get the PTX of the relocatable `parts`.
    """
    offsets = {one[0].offset for one in linked if one}
    for entries, fatbins in groups.items():
        for is_linked in (False, True):
            if alike := [one for one in fatbins if (one[0].offset in offsets) == is_linked]:
                (group,) = gpu_code.summarise(data, {entries: alike})
                yield with_ptx_of(parts, group) if is_linked else group


def with_ptx_of(parts: Sequence[CodeGroup], linked: CodeGroup) -> CodeGroup:
    """Returns the device-linked group with the PTX that the driver could link from its parts.

    The link needs PTX for every part that its kernels use, and which those are is not known.
    """
    ptx_by_part = [[entry for entry in part.entries if entry.kind == "ptx"] for part in parts]
    with_ptx = list(filter(None, ptx_by_part))
    if not with_ptx:
        return linked
    common = set.intersection(*map(set, with_ptx))
    portable = [[entry for entry in entries if not entry.arch.suffix] for entries in with_ptx]
    if all(portable):
        oldest = list(map(min, portable))
        common.add(FatbinEntry("ptx", max(e.arch for e in oldest), max(e.isa for e in oldest)))
    return replace(linked, link_ptx=tuple(sorted(common)), link_is_whole=all(ptx_by_part))


def _relocated(file: Elf, position: int) -> int:
    """Returns the value that a relocation gives the pointer at this position, or 0.

    Some linkers leave the pointer itself zero.
    """
    offset, table = position - file.data.start, file.section(".rela.dyn")
    for segment in file.segments:
        if table and 0 <= (inside := offset - segment.offset) < segment.size:
            address, at = struct.pack("<Q", segment.address + inside), -1
            while (at := table.find(address, at + 1)) >= 0:
                if at % _RELOCATION.size == 0:
                    return int(table.unpack(_RELOCATION, at, "a relocation")[0])
    return 0
