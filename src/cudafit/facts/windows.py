"""What Windows has of its own, its drivers' numbers, and how packages load their DLLs there."""

import re
from fnmatch import fnmatchcase
from functools import cache

from msgspec import Struct

from cudafit.facts.loading import load_table
from cudafit.facts.project import projects
from cudafit.facts.project_records import DllLoading
from cudafit.model.versions import Version, dotted, parse_version

_PYTHONS = re.compile(r"python(3[0-9]*)t?(_d)?\.dll", re.IGNORECASE)


class DllSupplier(Struct, frozen=True, forbid_unknown_fields=True):
    """The packages that bring a DLL."""

    pip: str = ""
    conda: str = ""


class _WindowsTable(Struct, forbid_unknown_fields=True):
    system: str
    driver: str
    visual_cpp: str
    new_mutex: str
    suppliers: dict[str, DllSupplier]
    drivers: dict[str, str]
    floors: dict[str, str]


@cache
def _table() -> _WindowsTable:
    return load_table("windows", _WindowsTable)


@cache
def _names(row: str) -> frozenset[str]:
    """Returns the stems of the DLLs that a row of the table lists."""
    return frozenset(getattr(_table(), row).split())


def _stem(dll: str) -> str:
    return dll.lower().removesuffix(".dll").removesuffix(".drv")


def is_dll(name: str) -> bool:
    return name[-4:].lower() == ".dll"


@cache
def comes_with_windows(dll: str) -> bool:
    return dll.lower().startswith(("api-ms-", "ext-ms-")) or _stem(dll) in _names("system")


@cache
def is_drivers(dll: str) -> bool:
    """Whether a DLL comes with NVIDIA's driver."""
    return is_dll(dll) and _stem(dll) in _names("driver")


@cache
def is_visual_cpp(dll: str) -> bool:
    """Whether a DLL is part of the Visual C++ runtime."""
    return is_dll(dll) and _stem(dll) in _names("visual_cpp")


@cache
def is_pythons(dll: str) -> bool:
    """Whether a DLL is the interpreter's own, as python312.dll is."""
    return _PYTHONS.fullmatch(dll) is not None


def python_of(dll: str) -> Version:
    """Returns (3, 12) for python312.dll.

    Empty for any other, and for python3.dll, which all have.
    """
    match = _PYTHONS.fullmatch(dll)
    return (3, int(match[1][1:])) if match and match[1][1:] else ()


def toolset_with_new_mutex() -> Version:
    """Returns the first MSVC toolset whose std::mutex crashes under an older C++ runtime."""
    return parse_version(_table().new_mutex)


def dll_supplier(dll: str) -> DllSupplier | None:
    return _table().suppliers.get(_stem(dll))


def released_driver(cuda: Version) -> str | None:
    """Returns the Windows driver that was released with this toolkit."""
    return _table().drivers.get(dotted(cuda[:2]))


def floor_of(cuda: Version) -> str | None:
    """Returns the oldest Windows driver that starts this CUDA runtime.

    A major version's first release may have come with an older driver than the floor.
    """
    is_first = cuda[1:2] in ((), (0,))
    own = released_driver((cuda[0], 0) if is_first else cuda)
    return own if is_first and own else _table().floors.get(str(cuda[0]), own)


def loading_of(project: str) -> DllLoading | None:
    """Returns how a project loads its DLLs, if that is known."""
    facts = projects().get(project)
    return facts.windows if facts else None


def why_linux_only(package: str) -> str | None:
    """Returns a sentence on what Windows has of a package whose GPU builds are for Linux."""
    rows = (row for facts in projects().values() for row in facts.linux_only.items())
    return next((why for pattern, why in rows if fnmatchcase(package, pattern)), None)
