"""What is to be started, and how the driver gets in. Engines and emitters only render this."""

from typing import Literal

from msgspec import Struct

from cudafit.model.errors import CudafitError

WiringMethod = Literal["cdi", "gpus", "mounts", "none"]


class CannotRunError(CudafitError):
    """The call is right, and the image, the machine or the engine does not allow it."""


class Mount(Struct, frozen=True):
    source: str
    """An absolute path, or the name of an engine's volume."""
    destination: str
    read_only: bool = True
    options: tuple[str, ...] = ()
    """Those of `docker run -v` besides ro and rw."""

    @property
    def is_named(self) -> bool:
        """Whether the source is an engine's volume, and not a path."""
        return not self.source.startswith("/")


class DeviceNode(Struct, frozen=True):
    source: str
    destination: str


class Card(Struct, frozen=True):
    """One GPU's own device, and the names by which it can be chosen: its index first."""

    names: tuple[str, ...]
    device: DeviceNode


class Wiring(Struct, frozen=True, kw_only=True):
    """How the driver and the GPUs get into the container."""

    method: WiringMethod = "none"
    chosen: tuple[str, ...] = ()
    """For the toolkit: GPUs by index or UUID. Empty for all."""
    runtime: str | None = None
    """The engine's, where the default will not do."""
    files: tuple[Mount, ...] = ()
    links: tuple[tuple[str, str], ...] = ()
    """Further paths for those files: each with the destination that it stands for."""
    controls: tuple[DeviceNode, ...] = ()
    cards: tuple[Card, ...] = ()
    variables: dict[str, str] = {}
    """Whole values, with what the image or the user had set worked in."""

    @property
    def devices(self) -> tuple[DeviceNode, ...]:
        return (*self.controls, *(card.device for card in self.cards))

    @property
    def mounts(self) -> tuple[Mount, ...]:
        """The files, each mounted under all of its names, for an engine that makes no links."""
        sources = {file.destination: file.source for file in self.files}
        return (*self.files, *(Mount(sources[real], path) for path, real in self.links))

    @property
    def cdi_names(self) -> list[str]:
        """The chosen GPUs, as CDI names them."""
        return [f"nvidia.com/gpu={name}" for name in self.chosen or ("all",)]


class Term(Struct, frozen=True):
    """One condition on a Kubernetes node's label. With no values, the label must be absent."""

    key: str
    values: tuple[str, ...] = ()


class RunPlan(Struct, frozen=True, kw_only=True):
    """All that an engine or an emitter needs to know of the image and the machine."""

    engine: str = ""
    image: str
    """As the engine names it: a reference, a root folder or a SIF file."""
    is_sif: bool = False
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    working_folder: str = "/"
    variables: dict[str, str] = {}
    """The image's own."""
    wiring: Wiring = Wiring()
    has_overlay: bool = False
    """Bubblewrap can lay a throwaway layer over the root."""
    affinity: tuple[tuple[Term, ...], ...] = ()
    """A node will do if it meets all terms of one of these."""
    gpu_resource: str = ""
    """What a Pod asks one of: a whole GPU, a MIG slice or a share. Empty for other documents."""
    remarks: tuple[str, ...] = ()
    """Lines for standard error."""

    def whole_command(self, asked: tuple[str, ...]) -> tuple[str, ...]:
        """Returns the entrypoint, followed by the user's command or else the image's."""
        return (*self.entrypoint, *(asked or self.command))
