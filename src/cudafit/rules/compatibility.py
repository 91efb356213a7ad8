"""Which entry of a fatbin runs on which GPU.

Sources: the CUDA Programming Guide's appendix on compute capabilities, and for Tegra chips
DEVICE_REQUIREMENT in PyTorch.
"""

from functools import cache

from cudafit.facts.cuda import chips
from cudafit.model.arch import Arch, Capability
from cudafit.model.binary import FatbinEntry
from cudafit.model.versions import Version, parse_version


@cache
def runs(entry: FatbinEntry, gpu: Capability, toolkit: Version = ()) -> bool:
    """Whether the GPU can take this entry, whatever the driver."""
    chip = chips().get(gpu)
    names = [gpu, Capability.parse(chip.alias)] if chip and chip.alias else [gpu]
    if entry.kind == "ptx" and not entry.arch.suffix:
        return any(entry.arch.capability <= name for name in names)
    if entry.kind not in ("sass", "ptx"):
        return False
    return entry.arch.capability in names or _within_family(entry.arch, gpu, toolkit)


def _within_family(arch: Arch, gpu: Capability, toolkit: Version) -> bool:
    """Whether code for an earlier chip of the GPU's own generation runs on it."""
    built_for = arch.capability
    if arch.suffix == "a" or built_for.major != gpu.major or built_for.minor > gpu.minor:
        return False
    built, chip = chips().get(built_for), chips().get(gpu)
    if built and built.tegra:
        return False
    if chip and chip.tegra:
        return chip.shares_from is not None and toolkit >= parse_version(chip.shares_from)
    return True
