"""Wires a driver into a container by plain mounts, as the toolkit would with its hooks."""

from collections.abc import Mapping, Sequence
from posixpath import dirname

from cudafit.model.image import DEFAULT_PATH, DriverCopy
from cudafit.model.target import Gpu
from cudafit.model.text import listing
from cudafit.run.driver import HostDriver
from cudafit.run.plan import CannotRunError, Card, DeviceNode, Mount, Wiring

LIBRARIES, PROGRAMS = "/run/cudafit/lib", "/run/cudafit/bin"


def by_mounts(
    driver: HostDriver,
    devices: tuple[Sequence[DeviceNode], Sequence[Card]],
    chosen: Sequence[str],
    gpus: Sequence[Gpu],
    variables: Mapping[str, str],
    compat: DriverCopy | None,
) -> Wiring:
    """Returns the wiring that mounts the driver's files and the chosen GPUs' devices.

    `variables` are the container's so far. `compat` is the image's own driver, if it is usable.
    """
    files = [Mount(path, f"{LIBRARIES}/{names[0]}") for path, names in driver.libraries.items()]
    files += [Mount(path, f"{PROGRAMS}/{name}") for name, path in driver.programs.items()]
    files += [Mount(path, destination) for path, destination in driver.folders.items()]
    links = [
        (f"{LIBRARIES}/{other}", f"{LIBRARIES}/{own}")
        for own, *others in driver.libraries.values()
        for other in others
    ]
    # An empty entry would stand for the working folder, so none is added.
    path = [
        dirname(compat.location) if compat else None,
        LIBRARIES,
        variables.get("LD_LIBRARY_PATH"),
    ]
    added = {"LD_LIBRARY_PATH": ":".join(filter(None, path))}
    if driver.programs:
        added["PATH"] = f"{PROGRAMS}:{variables.get('PATH') or DEFAULT_PATH}"
    controls, cards = devices
    is_wsl = driver.version is None
    if chosen and not is_wsl:
        cards = list(dict.fromkeys(_card(name, cards, gpus) for name in chosen))
    # Neither WSL2's GPUs nor MIG's instances have a device that stands for them alone.
    if chosen and (is_wsl or any(name.startswith("MIG-") for name in chosen)):
        if not is_wsl and any(name.isdigit() for name in chosen):
            raise CannotRunError("--device: beside a MIG instance, name each GPU by its UUID")
        added |= {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": ",".join(chosen)}
    return Wiring(
        method="mounts",
        files=tuple(files),
        links=tuple(links),
        controls=tuple(controls),
        cards=tuple(cards),
        variables=added,
    )


def is_named(gpu: Gpu, name: str) -> bool:
    """Whether `name` is the GPU's index, or the start of its UUID or a MIG instance's."""
    uuids = (gpu.uuid or "", *(gpu.mig or ()))
    return name == str(gpu.index) or any(uuid.startswith(name) for uuid in uuids)


def _card(name: str, cards: Sequence[Card], gpus: Sequence[Gpu]) -> Card:
    """Returns the one card that a value of --device names. Raises CannotRunError otherwise."""
    # The driver's own count is the better one: a scheduler may have closed some GPUs to this job.
    uuid = next((gpu.uuid for gpu in gpus if gpu.uuid and is_named(gpu, name)), name)
    for wanted in (uuid, name):
        named = [
            card
            for card in cards
            if wanted in card.names or any(own.startswith(wanted) for own in card.names[1:])
        ]
        if len(named) == 1:
            return named[0]
    known = listing((" = ".join(card.names) for card in cards), most=8) or "no GPU device"
    raise CannotRunError(f"--device {name}: no such GPU; there is {known}")
