"""Toolkits, drivers and chips: which goes with which."""

from functools import cache
from typing import Annotated

from msgspec import Meta, Struct

from cudafit.facts import windows
from cudafit.facts.loading import load_table
from cudafit.model.arch import Capability
from cudafit.model.target import Os
from cudafit.model.versions import Version, parse_version

_ToolkitVersion = Annotated[str, Meta(pattern=r"^[0-9]{1,2}\.[0-9]{1,2}$")]
_CapabilityText = Annotated[str, Meta(pattern=r"^[0-9]{1,2}\.[0-9]$")]
_Driver = Annotated[str, Meta(pattern=r"^[0-9]{3,4}(\.[0-9]{1,3}){0,2}$")]

FIRST_CUDA_ON_CONDA = (12, 0)
SYSROOTS = ((2, 17), (2, 28))
"""The glibc versions that a build links against. The first is the oldest that conda-forge has."""
OLDEST_SYSROOT = SYSROOTS[0]


class Toolkit(Struct, frozen=True, forbid_unknown_fields=True):
    """A release of the CUDA toolkit. The fields are explained in cuda.toml."""

    driver: _Driver
    floor: _Driver
    ptx: _ToolkitVersion
    oldest: int
    newest: int
    gcc: int | None = None
    released: bool = True

    @property
    def branch(self) -> int:
        """The branch of the driver that was released with it."""
        return parse_version(self.driver)[0]


class Chip(Struct, frozen=True, forbid_unknown_fields=True):
    """A compute capability's row. The fields are explained in cuda.toml."""

    generation: str
    since: _ToolkitVersion
    example: str = ""
    last_branch: int | None = None
    tegra: bool = False
    shares_from: _ToolkitVersion | None = None
    alias: _CapabilityText | None = None


class _CudaTable(Struct, forbid_unknown_fields=True):
    date: str
    toolkits: dict[_ToolkitVersion, Toolkit]
    chips: dict[_CapabilityText, Chip]
    compression: dict[str, _ToolkitVersion]


@cache
def _table() -> _CudaTable:
    return load_table("cuda", _CudaTable)


def tables_date() -> str:
    return _table().date


@cache
def toolkits() -> dict[Version, Toolkit]:
    """Returns the toolkits by CUDA version, oldest first."""
    rows = {parse_version(version): row for version, row in _table().toolkits.items()}
    return dict(sorted(rows.items()))


@cache
def chips() -> dict[Capability, Chip]:
    """Returns the chips by compute capability, lowest first."""
    rows = {Capability.parse(text): row for text, row in _table().chips.items()}
    return dict(sorted(rows.items()))


@cache
def cuda_of_driver(driver: Version) -> Version:
    """Returns the CUDA version that a driver reports; a lower bound for a branch past the tables.

    Windows numbers run ahead within a branch, so the nearest lower branch is right for them too.
    """
    reached = [version for version, kit in toolkits().items() if kit.branch <= driver[0]]
    return max(reached, default=(0, 0))


def driver_is_past_tables(driver: Version) -> bool:
    """Whether a driver's branch is newer than any in the tables."""
    # Branches are five apart; the numbers between belong to Windows.
    return driver[0] >= max(kit.branch for kit in toolkits().values()) + 5


def paired_driver(cuda: Version, os: Os = "linux") -> str | None:
    """Returns the driver that was released with this toolkit."""
    if not (kit := toolkits().get(cuda)):
        return None
    if os == "windows":
        return windows.released_driver(cuda) or str(kit.branch)
    return kit.driver


def driver_floor(cuda: Version, os: Os = "linux") -> str | None:
    """Returns the oldest driver that starts this CUDA runtime. `(12,)` stands for any 12.x."""
    if os == "windows" and (floor := windows.floor_of(cuda)):
        return floor
    if kit := toolkits().get(cuda[:2]):
        return kit.floor
    same_major = [kit for version, kit in toolkits().items() if version[0] == cuda[0]]
    if not same_major:
        return None
    return same_major[0 if len(cuda) == 1 else -1].floor


def ptx_of_cuda(cuda: Version) -> Version:
    """Returns the newest PTX ISA that a driver reporting this CUDA version is known to compile."""
    reached = [parse_version(kit.ptx) for version, kit in toolkits().items() if version <= cuda[:2]]
    return max(reached, default=(0, 0))


def cuda_of_ptx(isa: Version) -> Version | None:
    """Returns the first CUDA version that knows this PTX ISA."""
    return next((v for v, kit in toolkits().items() if parse_version(kit.ptx) >= isa), None)


def cuda_for_compression(name: str) -> Version | None:
    """Returns the oldest CUDA whose driver unpacks fatbins that are compressed this way."""
    version = _table().compression.get(name)
    return parse_version(version) if version else None


def first_branch(capability: Capability) -> int | None:
    """Returns the oldest driver branch that knows this chip."""
    chip = chips().get(capability)
    kit = toolkits().get(parse_version(chip.since)) if chip else None
    return kit.branch if kit else None


def toolkits_for(capability: Capability) -> list[Version]:
    """Returns the released toolkits that compile for this chip, oldest first."""
    if not (chip := chips().get(capability)):
        return []
    since = parse_version(chip.since)
    return [
        version
        for version, kit in toolkits().items()
        if kit.released and version >= since and kit.oldest <= capability.number
    ]


def compiles_for(cuda: Version, capability: Capability) -> bool | None:
    """Whether a toolkit compiles for a chip. None where either is newer than the tables."""
    chip = chips().get(capability)
    known = [version for version in toolkits() if version <= cuda]
    if known and capability.number < toolkits()[max(known)].oldest:
        return False
    if chip and cuda < parse_version(chip.since):
        return False
    return True if chip and cuda in toolkits() else None
