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
    """Those that a device link made."""
    wrappers = file.section(".nvFatBinSegment") or Window(b"")
    rows = wrappers.table(_WRAPPER, 0, wrappers.size // _WRAPPER.size, "a fatbin's wrapper")
    pointers = (
        pointer or _relocated(file, wrappers.start + number * _WRAPPER.size + 8)
        for number, (magic, version, pointer) in enumerate(rows)
        if (magic, version) == _LINKED_WRAPPER
    )
    return [fatbin_at(file.at_address(pointer, "a fatbin")) for pointer in pointers if pointer]


def linked_pointers(wrappers: Window) -> list[int]:
    """Where those lie in a DLL, whose linker leaves zeros between the wrappers."""
    start, pointers, at = struct.pack("<4sI", *_LINKED_WRAPPER), [], -1
    while (at := wrappers.find(start, at + 1)) >= 0:
        pointers.append(wrappers.unpack(_WRAPPER, at, "a fatbin's wrapper")[2])
    return pointers


def summarised(
    data: Window, groups: gpu_code.Groups, parts: Sequence[CodeGroup], linked: Sequence[Fatbin]
) -> Iterator[CodeGroup]:
    """Those that a device link made are kept apart, and get the PTX of their `parts`."""
    offsets = {one[0].offset for one in linked if one}
    for entries, fatbins in groups.items():
        for is_linked in (False, True):
            if alike := [one for one in fatbins if (one[0].offset in offsets) == is_linked]:
                (group,) = gpu_code.summarise(data, {entries: alike})
                yield with_ptx_of(parts, group) if is_linked else group


def with_ptx_of(parts: Sequence[CodeGroup], linked: CodeGroup) -> CodeGroup:
    """The link needs PTX for every part that its kernels use, and which those are is not known."""
    each = [[entry for entry in part.entries if entry.kind == "ptx"] for part in parts]
    held = list(filter(None, each))
    if not held:
        return linked
    common = set.intersection(*map(set, held))
    portable = [[entry for entry in entries if not entry.arch.suffix] for entries in held]
    if all(portable):
        oldest = list(map(min, portable))
        common.add(FatbinEntry("ptx", max(e.arch for e in oldest), max(e.isa for e in oldest)))
    return replace(linked, link_ptx=tuple(sorted(common)), link_is_whole=all(each))


def _relocated(file: Elf, position: int) -> int:
    """Some linkers leave a pointer zero, and its value in the table of relocations."""
    offset, table = position - file.data.start, file.section(".rela.dyn")
    for segment in file.segments:
        if table and 0 <= (inside := offset - segment.offset) < segment.size:
            address, at = struct.pack("<Q", segment.address + inside), -1
            while (at := table.find(address, at + 1)) >= 0:
                if at % _RELOCATION.size == 0:
                    return int(table.unpack(_RELOCATION, at, "a relocation")[0])
    return 0
