"""What /proc, /sys, /dev and /etc say about a machine. All of it works without a driver."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from cudafit.facts.drivers import gpu_of_tegra

NVIDIA = 0x10DE
_OTHER_VENDORS = {0x1002: "AMD", 0x8086: "Intel"}
_DISPLAY_CLASS, _ACCELERATOR_CLASS = "0x03", "0x12"
DRIVER_VERSION = r"[0-9]{3,4}\.[0-9]{1,3}(?:\.[0-9]{1,3})?"


class PciDevice(NamedTuple):
    address: str
    vendor: int
    device: int
    driver: str | None

    @property
    def foreign_name(self) -> str:
        """The name to show for another vendor's card."""
        return f"{_OTHER_VENDORS[self.vendor]} GPU ({self.vendor:04x}:{self.device:04x})"


class MachineFiles:
    """A machine's files, below a root so that any tree can stand in for one."""

    def __init__(self, root: Path, environ: Mapping[str, str]) -> None:
        self.root = root
        self.environ = environ

    def path(self, name: str) -> Path:
        return self.root / name.lstrip("/")

    def has(self, name: str) -> bool:
        return os.path.exists(self.path(name))

    def text(self, name: str) -> str:
        """Returns a file's text; empty if it is absent or unreadable, as in a container's /proc."""
        try:
            return self.path(name).read_text("utf-8", errors="replace")
        except OSError:
            return ""

    def names_in(self, folder: str) -> list[str]:
        """Returns the sorted names in a folder; empty if it cannot be listed."""
        try:
            return sorted(os.listdir(self.path(folder)))
        except OSError:
            return []

    def kernel_module(self) -> str | None:
        """Returns the version of NVIDIA's loaded kernel module, or None."""
        banner = self.text("/proc/driver/nvidia/version").partition("\n")[0]
        found = re.search(
            rf"\b{DRIVER_VERSION}\b", f"{banner} {self.text('/sys/module/nvidia/version')}"
        )
        return found[0] if found else None

    def pci_gpus(self) -> list[PciDevice]:
        """Returns the NVIDIA, AMD and Intel GPUs on the PCI bus."""
        gpus = []
        for address in self.names_in("/sys/bus/pci/devices"):
            folder = f"/sys/bus/pci/devices/{address}"
            ids = re.findall(r"0x[0-9a-f]{4}\b", self.text(f"{folder}/vendor"))
            if not ids or (vendor := int(ids[0], 16)) not in (NVIDIA, *_OTHER_VENDORS):
                continue
            # AMD's Instinct cards are accelerators, but so is an Intel laptop's NPU.
            classes = (
                (_DISPLAY_CLASS,) if vendor == 0x8086 else (_DISPLAY_CLASS, _ACCELERATOR_CLASS)
            )
            device = re.match(r"0x[0-9a-f]{4}", self.text(f"{folder}/device"))
            if device and self.text(f"{folder}/class").startswith(classes):
                link = self.path(f"{folder}/driver")
                driver = Path(os.readlink(link)).name if os.path.islink(link) else None
                gpus.append(PciDevice(address, vendor, int(device[0], 16), driver))
        return gpus

    def driver_gpus(self) -> dict[str, dict[str, str]]:
        """Returns the fields that the kernel module reports for each GPU, by PCI address."""
        folder = "/proc/driver/nvidia/gpus"
        return {
            address: dict(
                re.findall(r"(?m)^(.+?):[ \t]+(.*)", self.text(f"{folder}/{address}/information"))
            )
            for address in self.names_in(folder)
        }

    def device_files(self) -> Literal["usable", "missing", "denied"]:
        """Returns whether the driver's device files are usable, missing or denied to this user."""
        nodes = self.names_in("/dev")
        needed = [node for node in nodes if node in ("dxg", "nvmap")]  # WSL2, Jetson
        if not needed:
            if "nvidiactl" not in nodes or not any(re.fullmatch(r"nvidia\d+", n) for n in nodes):
                return "missing"
            needed = ["nvidiactl"]
        return (
            "usable" if os.access(self.path(f"/dev/{needed[0]}"), os.R_OK | os.W_OK) else "denied"
        )

    def missing_devices(self) -> tuple[str, ...]:
        """Returns the device files that CUDA needs and /dev lacks."""
        nodes = [re.sub(r"^nvidia\d+$", "nvidiaN", node) for node in self.names_in("/dev")]
        if "dxg" in nodes or "nvmap" in nodes:  # WSL2, Jetson
            return ()
        needed = ("nvidiactl", "nvidiaN", "nvidia-uvm")
        return tuple(f"/dev/{node}" for node in needed if node not in nodes)

    def is_wsl(self) -> bool:
        return (
            self.has("/dev/dxg") or "microsoft" in self.text("/proc/sys/kernel/osrelease").lower()
        )

    def is_container(self) -> bool:
        marks = ("/.dockerenv", "/run/.containerenv", "/.singularity.d")
        variables = ("container", "KUBERNETES_SERVICE_HOST", "APPTAINER_CONTAINER", "ENROOT_PID")
        return (
            any(map(self.has, marks))
            or any(name in self.environ for name in variables)
            or self.text("/proc/1/comm").strip() == "bwrap"
            or bool(
                re.search("docker|kubepods|libpod|containerd|/lxc", self.text("/proc/1/cgroup"))
            )
        )

    def distribution(self) -> tuple[str, ...]:
        """Returns the words of ID and then of ID_LIKE, from os-release."""
        release = self.text("/etc/os-release") or self.text("/usr/lib/os-release")
        fields = dict(re.findall(r"""(?m)^(ID|ID_LIKE)=["']?([\w .-]*)""", release))
        return tuple(f"{fields.get('ID', '')} {fields.get('ID_LIKE', '')}".split())

    def l4t(self) -> str | None:
        """Returns a Jetson's release of Linux, such as "36.4.3", or None."""
        found = re.search(
            r"R(\d+) \(release\), REVISION: (\d+(\.\d+)?)", self.text("/etc/nv_tegra_release")
        )
        return f"{found[1]}.{found[2]}" if found else None

    def tegra_gpu(self) -> str | None:
        """Returns the name of the Jetson that the device tree describes, or None."""
        chips = re.findall(r"nvidia,(tegra\d+)", self.text("/proc/device-tree/compatible"))
        return gpu_of_tegra(chips[0]) if chips else None

    def board(self) -> str:
        """Returns the board's name from the device tree; empty if there is none."""
        return self.text("/proc/device-tree/model").strip("\0\n ")
