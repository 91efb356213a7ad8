"""Checks the values that describe a machine, whether they come from flags or from a file."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import get_args

from cudafit.facts.cuda import toolkits
from cudafit.facts.drivers import jetson_release, jetson_releases
from cudafit.model.errors import CudafitError
from cudafit.model.target import Gpu, Os
from cudafit.model.text import listing
from cudafit.model.versions import is_version, parse_version

_ARCHES = {"x86_64": "x86_64", "amd64": "x86_64", "x64": "x86_64"}
_ARCHES |= {"aarch64": "aarch64", "arm64": "aarch64", "sbsa": "aarch64", "ppc64le": "ppc64le"}
_SYSTEMS: dict[str, Os] = {"darwin": "macos", **{name: name for name in get_args(Os)}}


def driver_version(text: str) -> str:
    """Returns the version in text such as "R535" or "535.183.01".

    Raises an error for other text.
    """
    version = re.sub(r"^(nvidia-driver-|[rv])|(\.x+|-open|-server)+$", "", text.strip().lower())
    if is_version(version) and 100 <= parse_version(version)[0] <= 9999 and version.count(".") < 3:
        return version
    if is_version(version) and (kit := toolkits().get(parse_version(version)[:2])):
        raise CudafitError(
            f"{text!r} is a CUDA version, not a driver's; its driver branch is {kit.branch}"
        )
    raise CudafitError(f"{text!r} is not a driver version such as 535.183.01 or 535")


def jetson_cuda(text: str, gpu: Gpu) -> str:
    """Returns the CUDA version of the JetPack or L4T release that was given as a driver."""
    version = re.sub(r"^(jetpack|jp|l4t)?[ -]?[rv]?", "", text.strip().lower())
    release = jetson_release(parse_version(version)) if is_version(version) else None
    if release and gpu.capability in release.chips:
        return release.cuda
    known = (row.jetpack for row in jetson_releases().values() if gpu.capability in row.chips)
    raise CudafitError(
        f"{text!r} is no known release for {gpu.name}, whose driver comes with its system; "
        f"give the L4T version, or JetPack {listing(dict.fromkeys(known), most=8, last='or')}"
    )


def cuda_version(text: str) -> str:
    """Returns the text, stripped, if it is a version such as "12.4". Raises an error if not."""
    if not re.fullmatch(r"[0-9]{1,2}\.[0-9]{1,2}", text.strip()):
        raise CudafitError(f"{text!r} is not a CUDA version such as 12.4")
    return text.strip()


def glibc_version(text: str) -> str:
    """Returns "2.28" for text such as "glibc 2.28" or "manylinux_2_28".

    Raises an error otherwise.
    """
    match = re.fullmatch(
        r"(?:glibc[ _-]?|manylinux_)?2[._]([0-9]{1,3})(\.\d+)?", text.strip().lower()
    )
    if not match:
        raise CudafitError(f"{text!r} is not a glibc version such as 2.28")
    return f"2.{match[1]}"


def arch_name(text: str) -> str:
    """Returns the usual name of a CPU architecture, such as "x86_64" for "amd64"."""
    name = text.strip().lower().replace("-", "_").removeprefix("linux/")
    if name not in _ARCHES:
        raise CudafitError(f"{text!r} is not a CPU architecture: x86_64, aarch64 or ppc64le")
    return _ARCHES[name]


def cpu_and_arch(text: str) -> tuple[str, str]:
    """Returns archspec's name for a microarchitecture, and the architecture that it belongs to."""
    from difflib import get_close_matches

    from archspec.cpu import TARGETS

    names = {re.sub(r"[\W_]", "", name): name for name in TARGETS}
    typed = re.sub(r"[\W_]", "", text.lower()).replace("znver", "zen")
    if name := names.get(typed):
        return name, TARGETS[name].family.name
    near = [names[close] for close in get_close_matches(typed, names)]
    hint = f"did you mean {listing(near, last='or')}?" if near else "try haswell, zen3 or x86_64_v3"
    raise CudafitError(f"unknown CPU microarchitecture {text!r}; {hint}")


def label(gpus: Sequence[Gpu]) -> str:
    """Returns a name for a machine's GPUs, such as `4x GeForce GTX 1080` or `A100 + Tesla T4`."""
    counts = Counter(gpu.name.removeprefix("NVIDIA ") for gpu in gpus)
    return " + ".join(name if count == 1 else f"{count}x {name}" for name, count in counts.items())


def os_named(name: object) -> Os | None:
    """Returns the system that has this name in cudafit or in Python, or None."""
    return _SYSTEMS.get(str(name).strip().lower())
