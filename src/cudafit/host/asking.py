"""Runs `child.py` against the driver's libraries, under a time limit."""

import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

DriverLibrary = Literal["cuda", "nvml"]

_CHILD = Path(__file__).with_name("child.py")
_GRACE = 1.0


class ReportedGpu(Struct, frozen=True):
    """A GPU as CUDA or NVML reports it. None is what the library did not say."""

    name: str | None = None
    capability: str | None = None
    index: int | None = None
    uuid: str | None = None
    pci_address: str | None = None
    mig: tuple[str, ...] | None = None


class DriverAnswer(Struct, frozen=True):
    """What a library said before it finished, hung or crashed."""

    path: str | None = None
    load_error: str | None = None
    status: int | None = None
    cuda: int | None = None
    driver: str | None = None
    devices: tuple[ReportedGpu, ...] = ()
    interrupted: str | None = None


def ask(
    libraries: Iterable[DriverLibrary], environ: Mapping[str, str], seconds: float
) -> dict[DriverLibrary, DriverAnswer]:
    """Returns the answer of each of the driver's libraries, waiting at most `seconds`.

    Each is asked in a process of its own, all at once, so that one's hang does not delay the other.
    """
    deadline = time.monotonic() + seconds
    children = {
        library: subprocess.Popen(
            [sys.executable, str(_CHILD), library],
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        for library in libraries
    }
    try:
        return {library: _collect(child, deadline) for library, child in children.items()}
    finally:
        for child in children.values():
            child.kill()


def _collect(child: "subprocess.Popen[bytes]", deadline: float) -> DriverAnswer:
    """Returns what a child process has answered by the deadline, and kills it if it is late."""
    try:
        return _parse(child.communicate(timeout=deadline - time.monotonic())[0], "crashed")
    except subprocess.TimeoutExpired:
        fate = "hung" if child.poll() is None else "crashed"
        child.kill()
    try:
        return _parse(child.communicate(timeout=_GRACE)[0], fate)
    except subprocess.TimeoutExpired as stuck:  # inside the kernel, where no signal reaches it
        return _parse(stuck.output or b"", fate)


def _parse(output: bytes, fate: str) -> DriverAnswer:
    """Returns the answer in a child's JSON lines. `fate` says how it ended, if it ended early."""
    facts: dict[str, Any] = {"step": "starting Python", "devices": []}
    for line in output.splitlines():
        with suppress(msgspec.DecodeError, UnicodeDecodeError):  # the library may print too
            facts.update(msgspec.json.decode(line, type=dict[str, Any]))
        if device := facts.pop("device", None):
            facts["devices"].append(device)
    if step := facts.pop("step"):
        facts["interrupted"] = f"{fate} in {step}"
    return msgspec.convert(facts, DriverAnswer)
