"""Finds the driver's own files and devices below a root.

It follows the NVIDIA Container Toolkit's rule: every `*.so.<version>` beside libcuda. No stub and
no toolkit library is named like that.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from posixpath import basename, dirname, join
from typing import NamedTuple

from cudafit.files.disk import DiskTree
from cudafit.host.libraries import DEFAULT_FOLDERS, DRIVER_FOLDERS, LIBCUDA, in_compat_folder
from cudafit.host.system import DRIVER_VERSION, MachineFiles
from cudafit.model.text import listing
from cudafit.model.versions import parse_version
from cudafit.run.paths import on_disk
from cudafit.run.plan import CannotRunError, Card, DeviceNode

_VERSIONED = re.compile(rf"libcuda\.so\.({DRIVER_VERSION})")
_UNVERSIONED = "libnvidia-nvvm70.so."  # the one of the driver's that lacks its version
DRIVER_PROGRAMS = (
    "nvidia-smi",
    "nvidia-debugdump",
    "nvidia-cuda-mps-control",
    "nvidia-cuda-mps-server",
)
_PROGRAM_FOLDERS = ("/usr/bin", "/bin", "/usr/sbin", "/usr/local/bin", "/run/opengl-driver/bin")
_CONTROLS = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools")
_MIG_ADMINISTRATION = ("nvidia-cap1", "nvidia-cap2")
_WSL_LIBRARIES, _WSL_STORE = "/usr/lib/wsl/lib", "/usr/lib/wsl/drivers"


class HostDriver(NamedTuple):
    """The files of one driver that a container needs."""

    version: str | None
    """None under WSL2, whose files carry none."""
    libraries: dict[str, tuple[str, ...]]
    """Each file on disk, with its own name and then the others that it is loaded by."""
    programs: dict[str, str]
    """Each file on disk, by the name that it is called by."""
    folders: dict[str, str]
    """Those on disk that must keep their path inside."""


def places(root: str) -> list[str]:
    """Returns the folders on disk that may hold libcuda. A root may also be just that folder."""
    cache = Path(on_disk(root, "/etc/ld.so.cache"))
    listed = cache.read_bytes().decode(errors="replace").split("\0") if cache.is_file() else []
    known = [dirname(s[s.index("/") :]) for s in listed if s.endswith(f"/{LIBCUDA}")]
    # Some clusters keep the driver off the system's path, and have a module add it.
    shown = os.environ.get("LD_LIBRARY_PATH", "").split(":") if root == "/" else []
    known += [folder for folder in shown if folder.startswith("/")]
    loose = () if root == "/" else ("/", "/lib64", "/cuda-compat", "/compat")
    # On the machine itself, a compat folder holds another driver's libraries.
    usual = [
        f for f in (*DEFAULT_FOLDERS, *DRIVER_FOLDERS, *known) if not in_compat_folder(f + "/_")
    ]
    return list(dict.fromkeys(on_disk(root, folder) for folder in (*usual, *loose)))


def find_driver(root: str, wanted: str | None, running: str | None) -> HostDriver | None:
    """Returns the driver below a root, or None if there is no libcuda.

    `wanted` is a version or a branch that it must have, and `running` is the kernel module's.
    Raises CannotRunError unless exactly one fits.
    """
    if os.path.exists(on_disk(root, f"{_WSL_LIBRARIES}/{LIBCUDA}")):
        return _of_wsl(root)
    found: dict[str, str] = {}
    for folder in places(root):
        for name in _names(folder):
            if (match := _VERSIONED.fullmatch(name)) and _file(root, folder, name):
                found.setdefault(match[1], folder)
    if not found:
        return None
    asked = parse_version(wanted) if wanted else ()
    fitting = [version for version in found if parse_version(version)[: len(asked)] == asked]
    if running in fitting:
        fitting = [running]
    if len(fitting) != 1:
        advice = "choose one with --driver-root and --driver" if fitting else f"none is {wanted}"
        raise CannotRunError(f"{root} holds the libcuda of {listing(found)}; {advice}")
    return _of_folder(root, found[fitting[0]], fitting[0])


def _of_folder(root: str, folder: str, version: str) -> HostDriver | None:
    """Returns the driver of this version whose libraries are in this folder."""
    tree = DiskTree()
    libraries: dict[str, tuple[str, ...]] = {}
    for name in _names(folder):
        is_drivers = name.endswith(f".so.{version}") or name.startswith(_UNVERSIONED)
        path = _file(root, folder, name) if is_drivers else None
        if path and (binary := tree.binary(path)) and not (binary.stub or binary.problem):
            soname = basename(binary.linkage.soname or name)
            # Programs that bypass the runtime open the name that is meant for the linker.
            others = [soname, "libcuda.so"] if soname == LIBCUDA else [soname]
            libraries[path] = tuple(dict.fromkeys([*libraries.get(path, ()), name, *others]))
    if not any(LIBCUDA in names for names in libraries.values()):
        raise CannotRunError(f"{folder}/libcuda.so.{version} is a stub or damaged, and no driver")
    folders = [*(on_disk(root, f) for f in _PROGRAM_FOLDERS), folder, join(dirname(folder), "bin")]
    programs = {
        name: path
        for f in reversed(folders)
        for name in DRIVER_PROGRAMS
        if (path := _file(root, f, name))
    }
    return HostDriver(version, libraries, programs, {})


def _of_wsl(root: str) -> HostDriver:
    """Returns WSL2's driver, with Windows' driver store, to which its libraries forward by path."""
    folder = on_disk(root, _WSL_LIBRARIES)
    files = {name: path for name in _names(folder) if (path := _file(root, folder, name))}
    libraries: dict[str, tuple[str, ...]] = {}
    for name, path in files.items():
        if ".so" in name:
            libraries[path] = (*libraries.get(path, ()), name)
    programs = {name: path for name, path in files.items() if name in DRIVER_PROGRAMS}
    kept = {on_disk(root, path): path for path in (_WSL_LIBRARIES, _WSL_STORE)}
    return HostDriver(
        None, libraries, programs, {f: to for f, to in kept.items() if os.path.isdir(f)}
    )


def _names(folder: str) -> list[str]:
    return MachineFiles(Path("/"), {}).names_in(folder)


def _file(root: str, folder: str, name: str) -> str | None:
    """Returns the real path of a file in a folder, or None.

    Links are followed within the root, as Debian's alternatives need.
    """
    path = on_disk(root, join(folder.removeprefix(root.rstrip("/")), name))
    return path if os.path.isfile(path) else None


def running_version(root: str) -> str | None:
    """Returns the version of the loaded kernel module, or None."""
    return _root_or_machine(root, "/proc/driver/nvidia/version").kernel_module()


def _root_or_machine(root: str, *marks: str) -> MachineFiles:
    """Returns the root's files if it has one of these paths, and else the machine's.

    A driver's root has its own /dev and /proc, or leaves them to the machine.
    """
    own = MachineFiles(Path(root), {})
    return own if any(map(own.has, marks)) else MachineFiles(Path("/"), {})


def find_devices(root: str) -> tuple[list[DeviceNode], list[Card]]:
    """Returns the devices that all GPUs share, and each GPU's own."""
    system = _root_or_machine(root, "/dev/nvidiactl", "/dev/dxg")
    caps = [f"nvidia-caps/{name}" for name in system.names_in("/dev/nvidia-caps")]
    shared = ["dxg", *_CONTROLS, *(cap for cap in caps if basename(cap) not in _MIG_ADMINISTRATION)]
    nodes = {
        name: DeviceNode(str(system.path(f"/dev/{name}")), f"/dev/{name}")
        for name in (*shared, *system.names_in("/dev"))
        if system.has(f"/dev/{name}")
    }
    cards = [Card(names, nodes[node]) for node, names in _cards(root, list(nodes)) if node in nodes]
    return [nodes[name] for name in shared if name in nodes], cards


def _cards(root: str, nodes: list[str]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yields each GPU's device name, with its index and, if known, its UUID.

    Indexes count in the order of the bus, which need not be that of the devices' numbers.
    """
    gpus = _root_or_machine(root, "/proc/driver/nvidia/gpus").driver_gpus()
    numbered = [f"nvidia{gpus[at].get('Device Minor', '').strip()}" for at in sorted(gpus)]
    uuids = {
        node: gpus[at].get("GPU UUID", "") for node, at in zip(numbered, sorted(gpus), strict=True)
    }
    present = sorted((n for n in nodes if re.fullmatch(r"nvidia\d+", n)), key=lambda n: int(n[6:]))
    # nvidia-smi counts only the GPUs that it can open.
    usable = [node for node in numbered if node in present] or present
    for index, node in enumerate(usable):
        uuid = uuids.get(node, "").strip()
        has_uuid = re.fullmatch(r"GPU-[0-9a-f-]+", uuid)
        yield node, (str(index), uuid) if has_uuid else (str(index),)
