"""Asks one of the driver's libraries what it knows. Run as a script, in a process of its own.

A broken driver may hang or crash its caller, so each answer is printed at once, as a JSON line.
"""

import ctypes
import json
import os
import sys
import uuid
from collections.abc import Callable
from typing import Any

_COMPUTE_MAJOR, _COMPUTE_MINOR = 75, 76


def say(**facts: object) -> None:
    """Prints these facts at once, as one JSON line."""
    # The leading newline ends whatever the library itself may have printed.
    os.write(1, f"\n{json.dumps(facts)}\n".encode())


def ask_cuda() -> None:
    """Prints libcuda's path, its CUDA version, the status of cuInit, and each GPU."""
    say(step="loading libcuda")
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        say(path=_path_of(cuda), step="cuDriverGetVersion")
        version = ctypes.c_int()
        if cuda.cuDriverGetVersion(ctypes.byref(version)) == 0:
            say(cuda=version.value)
    except (OSError, AttributeError) as error:
        say(load_error=str(error))
        return
    say(step="cuInit")
    status = cuda.cuInit(0)
    say(status=status, step="listing the GPUs")
    count = ctypes.c_int()
    if status == 0 and cuda.cuDeviceGetCount(ctypes.byref(count)) == 0:
        for ordinal in range(count.value):
            device = ctypes.c_int()
            if cuda.cuDeviceGet(ctypes.byref(device), ordinal) == 0:
                say(device=_cuda_device(cuda, device))


def _path_of(cuda: ctypes.CDLL) -> str | None:
    """Returns the library's path as the loader found it, before links are followed."""
    if sys.platform == "win32":
        name, handle = ctypes.create_unicode_buffer(32768), ctypes.c_void_p(cuda._handle)
        ctypes.WinDLL("kernel32").GetModuleFileNameW(handle, name, len(name))
        return name.value
    info = (ctypes.c_char_p * 4)()  # Dl_info begins with the file's name
    found = ctypes.CDLL(None).dladdr(cuda.cuInit, info)
    return os.path.abspath(os.fsdecode(info[0])) if found and info[0] else None


def _cuda_device(cuda: ctypes.CDLL, device: ctypes.c_int) -> dict[str, object]:
    """Returns the name, PCI address, UUID and capability of a GPU, as far as CUDA tells them."""
    facts: dict[str, object] = {}
    text = ctypes.create_string_buffer(256)
    for key, function in (("name", "cuDeviceGetName"), ("pci_address", "cuDeviceGetPCIBusId")):
        if getattr(cuda, function)(text, len(text) - 1, device) == 0:
            facts[key] = text.value.decode(errors="replace")
    # Unlike its _v2, this gives a MIG instance its whole GPU's UUID. Old drivers lack it.
    if hasattr(cuda, "cuDeviceGetUuid") and cuda.cuDeviceGetUuid(text, device) == 0:
        facts["uuid"] = f"GPU-{uuid.UUID(bytes=text.raw[:16])}"
    major, minor = ctypes.c_int(), ctypes.c_int()
    failed = cuda.cuDeviceGetAttribute(ctypes.byref(major), _COMPUTE_MAJOR, device)
    failed |= cuda.cuDeviceGetAttribute(ctypes.byref(minor), _COMPUTE_MINOR, device)
    if not failed:
        facts["capability"] = f"{major.value}.{minor.value}"
    return facts


def ask_nvml() -> None:
    """Prints the status of nvmlInit, the driver's version, and each GPU."""
    import pynvml as nvml

    def optional(function: Callable[..., Any], *args: object) -> Any:
        """Returns an NVML call's result, or None on an error.

        WSL2, Jetson and old drivers answer only some calls.
        """
        try:
            answer = function(*args)
        except nvml.NVMLError:
            return None
        return answer.decode(errors="replace") if isinstance(answer, bytes) else answer

    def mig_instances(handle: object) -> list[str] | None:
        """Returns the UUIDs of a GPU's MIG instances, or None if MIG mode is off."""
        modes = optional(nvml.nvmlDeviceGetMigMode, handle)  # the current one, and the pending one
        if not modes or not modes[0]:
            return None
        slots = range(optional(nvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0)
        instances = (optional(nvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, n) for n in slots)
        return [optional(nvml.nvmlDeviceGetUUID, one) or "MIG-" for one in instances if one]

    say(step="nvmlInit")
    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        say(status=error.value)
        return
    say(status=0, step="listing the GPUs")
    say(driver=optional(nvml.nvmlSystemGetDriverVersion))
    for index in range(optional(nvml.nvmlDeviceGetCount) or 0):
        if not (handle := optional(nvml.nvmlDeviceGetHandleByIndex, index)):
            continue
        capability = optional(nvml.nvmlDeviceGetCudaComputeCapability, handle)
        pci = optional(nvml.nvmlDeviceGetPciInfo, handle)
        try:
            name = optional(nvml.nvmlDeviceGetName, handle)
        except UnicodeDecodeError:  # driver 555 on WSL2 returns garbage
            name = None
        device = {
            "index": index,
            "name": name,
            "uuid": optional(nvml.nvmlDeviceGetUUID, handle),
            "capability": capability and "{}.{}".format(*capability),
            "pci_address": pci and os.fsdecode(pci.busId),
            "mig": mig_instances(handle),
        }
        say(device=device)


if __name__ == "__main__":
    if sys.platform == "win32":
        ctypes.WinDLL("kernel32").SetErrorMode(3)  # a crash opens no window
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    {"cuda": ask_cuda, "nvml": ask_nvml}[sys.argv[1]]()
    say(step=None)
    os._exit(0)  # unloading a driver can take as long as starting it
