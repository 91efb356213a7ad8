"""How much of a binary's GPU code one GPU can load, and whether the rest was meant for it.

A library such as cuBLASLt holds *general* code, built for every GPU it supports, beside
*specialised* code that it picks at run time. Only the general code decides. The two are told
apart by sorting the fatbins into tiers, by the set of GPUs that can load them.
"""

from collections import defaultdict
from functools import cache
from typing import Literal, NamedTuple

from cudafit.facts.cuda import chips
from cudafit.model.arch import Capability
from cudafit.model.binary import Binary, CodeGroup, FatbinEntry
from cudafit.model.target import Jit
from cudafit.model.versions import Version
from cudafit.rules.compatibility import runs

Extent = Literal["whole", "part", "unclear", "none"]

# An accident, such as one stale object or foreign library, makes two tiers. A design makes more.
_TIERS_OF_A_DESIGN = 3


class Coverage(NamedTuple):
    """How much of a binary's GPU code one GPU can load."""

    state: Extent
    missing: tuple[CodeGroup, ...] = ()
    """The groups that this GPU lacks and, for all that can be told, needs."""
    used: tuple[CodeGroup, ...] = ()
    """The groups that it can load and will need."""


class _Tier(NamedTuple):
    """The groups of fatbins that load on the same set of GPUs."""

    gpus: frozenset[Capability]
    groups: tuple[CodeGroup, ...]

    @property
    def fatbins(self) -> int:
        return count(self.groups)

    @property
    def size(self) -> int:
        return sum(group.size for group in self.groups)

    @property
    def generations(self) -> int:
        return len({gpu.major for gpu in self.gpus})

    @property
    def is_one_generation(self) -> bool:
        return self.generations <= 1


def count(groups: tuple[CodeGroup, ...]) -> int:
    """Returns the number of fatbins with kernels in these groups."""
    return sum(group.with_kernels for group in groups)


def usable(
    group: CodeGroup, binary: Binary, gpu: Capability, jit: Jit = "auto"
) -> list[FatbinEntry]:
    """Returns the entries that the driver would choose among: machine code if there is any."""
    entries = [entry for entry in _offered(group, jit) if runs(entry, gpu, binary.toolkit)]
    return [entry for entry in entries if entry.kind == "sass"] or entries


def _offered(group: CodeGroup, jit: Jit) -> list[FatbinEntry]:
    """Returns the entries that the driver may take under this setting, on any GPU."""
    banned = {"auto": "", "forced": "sass", "disabled": "ptx"}[jit]
    offered = group.entries
    if group.link_is_whole:
        offered += group.link_ptx
    return [entry for entry in offered if entry.kind != banned]


def assess(binary: Binary, gpu: Capability, jit: Jit = "auto", picks: bool = False) -> Coverage:
    """Returns how much of the binary's code the GPU can load, and what it lacks and needs.

    `picks` says that the library is known to pick its kernels by GPU.
    """
    # Link-time code is compiled by nvJitLink while the program runs, for whatever GPU is there.
    groups = tuple(g for g in binary.judged_code if any(e.kind != "lto" for e in g.entries))
    if binary.bundles and (own := _own_code(groups, binary, gpu, jit)):
        groups = own
    loadable = tuple(group for group in groups if usable(group, binary, gpu, jit))
    missing = tuple(group for group in groups if group not in loadable)
    if not loadable:
        opaque = not groups or any(e.kind == "other" for g in groups for e in g.entries)
        opaque |= jit != "disabled" and any(runs(e, gpu) for g in groups for e in g.link_ptx)
        return Coverage("unclear" if opaque else "none", missing or binary.judged_code)
    if picks:
        loadable = _without_spare_ptx(loadable, binary, gpu, jit)
    if not missing:
        return Coverage("whole", used=loadable)
    portable = [g for g in groups if not g.is_specialised]
    tiers = _tiers(portable, binary, gpu, jit)
    if not tiers:
        return Coverage("whole", used=loadable)
    general = _general_tier(tiers, gpu)
    if general and gpu not in general.gpus:
        state = _without_general(general, tiers, loadable, gpu)
        if picks and state != "none" and count(loadable) > 1:
            return Coverage("whole", used=loadable)
        return Coverage(state, missing, loadable)
    # The code for `a` and `f` targets counts as one more tier.
    all_tiers = len(tiers) + 1 if len(portable) < len(groups) else len(tiers)
    is_design = all_tiers >= _TIERS_OF_A_DESIGN
    needed = tuple(
        group
        for tier in tiers
        if gpu not in tier.gpus and not (picks or (is_design and _is_specialised(tier, tiers, gpu)))
        for group in tier.groups
    )
    used = loadable
    if general and (picks or is_design):
        used = tuple(group for group in loadable if group in general.groups)
    return Coverage("part" if needed else "whole", needed, used)


def _own_code(
    groups: tuple[CodeGroup, ...], binary: Binary, gpu: Capability, jit: Jit
) -> tuple[CodeGroup, ...]:
    """Returns the project's own code in a file that bundles a math library; empty if unclear.

    A project's objects come before the libraries that it links, which pick by GPU.
    """
    portable = [group for group in groups if not group.is_specialised]
    tiers = _tiers(portable, binary, gpu, jit)
    return tiers[0].groups if tiers and not tiers[0].is_one_generation else ()


def _without_spare_ptx(
    loadable: tuple[CodeGroup, ...], binary: Binary, gpu: Capability, jit: Jit
) -> tuple[CodeGroup, ...]:
    """Returns only the groups with machine code, if they hold at least half of the fatbins.

    In a library that picks by GPU, the PTX in the others is then for other GPUs.
    """
    native = tuple(g for g in loadable if usable(g, binary, gpu, jit)[0].kind == "sass")
    return native if 2 * count(native) >= count(loadable) else loadable


def _tiers(groups: list[CodeGroup], binary: Binary, gpu: Capability, jit: Jit) -> list[_Tier]:
    """Returns the groups sorted into tiers, by the GPUs that can load them."""
    tiers = defaultdict(list)
    for group in groups:
        gpus = frozenset().union(*(_cards_for(e, binary.toolkit) for e in _offered(group, jit)))
        if usable(group, binary, gpu, jit):
            gpus |= {gpu}
        tiers[gpus].append(group)
    return [_Tier(gpus, tuple(members)) for gpus, members in tiers.items()]


@cache
def _cards_for(entry: FatbinEntry, toolkit: Version) -> frozenset[Capability]:
    """Returns the GPUs in the tables that can take an entry, less Tegra's."""
    cards = (capability for capability, chip in chips().items() if not chip.tegra)
    return frozenset(card for card in cards if runs(entry, card, toolkit))


def _general_tier(tiers: list[_Tier], gpu: Capability) -> _Tier | None:
    """Returns the tier with most of the code, else the widest; None if each GPU has its own."""
    is_design = len(tiers) >= _TIERS_OF_A_DESIGN
    narrow = [tier for tier in tiers if tier.is_one_generation]
    shared = [t for t in tiers if t not in narrow] if is_design and len(narrow) > 1 else tiers
    for tier in shared:
        # Hundreds of tiny helpers for some GPUs do not make those the library's general code.
        is_bulk = not is_design or 2 * tier.size > sum(other.size for other in tiers)
        if is_bulk and _is_majority(tier, tiers):
            return tier
    if not shared and any(gpu in tier.gpus for tier in tiers):
        return None
    return max(shared or tiers, key=lambda tier: (tier.generations, gpu in tier.gpus))


def _is_majority(tier: _Tier, tiers: list[_Tier]) -> bool:
    return 2 * tier.fatbins > sum(other.fatbins for other in tiers)


def _without_general(
    general: _Tier, tiers: list[_Tier], loadable: tuple[CodeGroup, ...], gpu: Capability
) -> Extent:
    """Returns the extent for a GPU that loads some fatbins, but not the general code."""
    if not _is_majority(general, tiers):
        return "part"
    if all(other < gpu for other in general.gpus):
        return "none"
    # Code may leave out older GPUs on purpose, for want of a feature, and be guarded at run time.
    if count(loadable) > 1 and 10 * count(loadable) >= general.fatbins:
        return "part"
    return "unclear" if general.is_one_generation else "none"


def _is_specialised(tier: _Tier, tiers: list[_Tier], gpu: Capability) -> bool:
    """Whether a tier that the GPU cannot load looks meant for other GPUs, and so is not missed.

    It does if it has code for a newer GPU, for one generation alone, or a counterpart for this GPU.
    """
    needs_newer_gpu = any(other > gpu for other in tier.gpus)
    has_counterpart = any(gpu in other.gpus and not other.gpus & tier.gpus for other in tiers)
    return needs_newer_gpu or tier.is_one_generation or has_counterpart
