"""Which GPUs CUDA_VISIBLE_DEVICES leaves, for when the driver can't be asked."""

import re
from collections.abc import Mapping, Sequence

from cudafit.model.target import Gpu


def visible_positions(gpus: Sequence[Gpu], environ: Mapping[str, str]) -> set[int]:
    """Returns the positions in `gpus` of those that CUDA_VISIBLE_DEVICES leaves visible.

    `gpus` are in PCI order. In doubt, a GPU counts as visible.
    """
    everything = set(range(len(gpus)))
    if (setting := environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return everything
    # CUDA counts the fastest GPU first, and only the driver knows which that is.
    pci_order = environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({g.name for g in gpus}) == 1
    visible: set[int] = set()
    seen: set[str] = set()
    for entry in (entry.strip() for entry in setting.split(",")):
        if number := re.match(r"\+?([0-9]{1,9})", entry):  # as strtoul reads it
            index = int(number[1])
            entry = str(index)
            if index >= len(gpus):
                break
            named = {index} if pci_order else everything
        else:
            named = _by_uuid(gpus, entry)
        if not named:
            break
        if entry in seen:
            return set()
        seen.add(entry)
        visible |= named
    return visible


def _by_uuid(gpus: Sequence[Gpu], entry: str) -> set[int]:
    """Returns the positions of the GPUs that a UUID, or the start of one, may name."""
    entry = entry.lower()
    if entry.startswith("mig-gpu-"):  # before driver 470: MIG-GPU-<uuid>/<instance>/<instance>
        entry = entry.removeprefix("mig-").partition("/")[0]
    if not entry.startswith(("gpu-", "mig-")):
        return set()
    named = {
        position
        for position, gpu in enumerate(gpus)
        if any(name.lower().startswith(entry) for name in (gpu.uuid or "", *(gpu.mig or ())))
    }
    if named:
        return named if len(named) == 1 else set()
    # Without NVML neither MIG instances nor, perhaps, UUIDs are known, so the entry may be valid.
    instances_unknown = entry.startswith("mig-") and all(gpu.mig is None for gpu in gpus)
    return {n for n, gpu in enumerate(gpus) if gpu.uuid is None or instances_unknown}
