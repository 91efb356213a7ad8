"""Stand-ins for a GPU machine: a compiled driver, and a tree of /proc, /sys, /dev and /etc.

env = fake_driver(toolchain, tmp_path / "driver", [GTX_1080], driver="535.183.01", cuda="12.2")
subprocess.run(["cudafit", "check", ...], env={**os.environ, **env})
"""

import json
from pathlib import Path
from typing import NamedTuple

SOURCE = Path(__file__).with_suffix(".c")


class Card(NamedTuple):
    name: str
    capability: str
    device_id: int = 0xFFFF
    mig: int = -1
    """The number of instances; -1 with MIG mode off."""


GTX_1080 = Card("NVIDIA GeForce GTX 1080", "6.1", 0x1B80)
V100 = Card("Tesla V100-SXM2-16GB", "7.0", 0x1DB1)
A100 = Card("NVIDIA A100-SXM4-40GB", "8.0", 0x20B0)
RTX_4090 = Card("NVIDIA GeForce RTX 4090", "8.9", 0x2684)
H100 = Card("NVIDIA H100 80GB HBM3", "9.0", 0x2330)


def uuid_of(index):
    return f"GPU-{index + 10:x}932f937-d72c-4106-c12f-20bd9faed9f6"


def address_of(index):
    return f"0000:{index + 0x1A:02x}:00.0"


def fake_driver(
    toolchain,
    folder,
    cards,
    *,
    driver="580.65.06",
    cuda="13.0",
    cuda_status=0,
    nvml_status=0,
    hang_in="",
    crash_in="",
    libraries=("libcuda", "libnvidia-ml"),
):
    """Compile the libraries into `folder`, and return the variables that have them loaded."""
    folder.mkdir(parents=True, exist_ok=True)
    major, minor = map(int, cuda.split("."))
    rows = "".join(
        f'{{"{card.name}", "{uuid_of(n)}", {card.capability.replace(".", ",")}, '
        f"{n + 0x1A}, {card.mig}}},"
        for n, card in enumerate(cards)
    )
    constants = {
        "COUNT": len(cards),
        "DRIVER": driver,
        "CUDA_VERSION": major * 1000 + minor * 10,
        "CUDA_STATUS": cuda_status,
        "NVML_STATUS": nvml_status,
        "HANG_IN": hang_in,
        "CRASH_IN": crash_in,
    }
    defines = "".join(f"#define {name} {json.dumps(value)}\n" for name, value in constants.items())
    (folder / "machine.h").write_text(f"{defines}static const Gpu GPUS[16] = {{{rows}}};\n")
    for name in libraries:
        file = folder / f"{name}.so.{driver}"
        flags = ["-shared", "-fPIC", "-w", f"-Wl,-soname,{name}.so.1", f"-I{folder}"]
        toolchain.gcc(*flags, *(["-DLIBCUDA"] if name == "libcuda" else []), SOURCE, "-o", file)
        (folder / f"{name}.so.1").symlink_to(file.name)
    return {"LD_LIBRARY_PATH": str(folder)}


def fake_root(root, cards=(), *, module=None, held_by=None, devices=None, files=None):
    """A machine with these cards on its bus and, if `module` is a version, that driver loaded."""
    tree = {"etc/os-release": 'NAME="Ubuntu"\nID=ubuntu\nID_LIKE=debian\n'}
    if module:
        tree["proc/driver/nvidia/version"] = (
            f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {module}  Release Build\n"
            "GCC version:  gcc version 12.3.0\n"
        )
    if bool(module) if devices is None else devices:
        tree |= {"dev/nvidiactl": "", "dev/nvidia0": ""}
    for index, card in enumerate(cards):
        tree |= pci_device(address_of(index), 0x10DE, card.device_id)
        if module:
            tree[f"proc/driver/nvidia/gpus/{address_of(index)}/information"] = (
                f"Model: \t\t {card.name}\nIRQ:   \t\t 142\nGPU UUID: \t {uuid_of(index)}\n"
            )
    for name, text in (tree | (files or {})).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    for index in range(len(cards) if module or held_by else 0):
        link = root / f"sys/bus/pci/devices/{address_of(index)}/driver"
        link.symlink_to(f"../../drivers/{held_by or 'nvidia'}")
    return root


def pci_device(address, vendor, device, pci_class="0x030000"):
    values = {"vendor": f"{vendor:#06x}", "device": f"{device:#06x}", "class": pci_class}
    return {f"sys/bus/pci/devices/{address}/{name}": f"{text}\n" for name, text in values.items()}
