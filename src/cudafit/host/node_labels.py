"""What GPU Feature Discovery's labels say about a Kubernetes node."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from cudafit.host import values
from cudafit.host.gpu_names import recognise
from cudafit.host.inventory import UNNAMED
from cudafit.model.arch import Capability
from cudafit.model.errors import CudafitError
from cudafit.model.target import Gpu, Nodes, Target
from cudafit.model.text import printable

ARCH = "kubernetes.io/arch"
MAJOR, MINOR = "nvidia.com/gpu.compute.major", "nvidia.com/gpu.compute.minor"
DRIVER_BRANCH = "nvidia.com/cuda.driver-version.major"

_PRODUCT = "nvidia.com/gpu.product"
# Each is a version's parts. The present names come first, and the deprecated ones last.
_DRIVER = (
    ("nvidia.com/cuda.driver-version.full",),
    tuple(f"nvidia.com/cuda.driver-version.{part}" for part in ("major", "minor", "revision")),
    tuple(f"nvidia.com/cuda.driver.{part}" for part in ("major", "minor", "rev")),
)
_CUDA = (
    ("nvidia.com/cuda.runtime-version.full",),
    ("nvidia.com/cuda.runtime-version.major", "nvidia.com/cuda.runtime-version.minor"),
    ("nvidia.com/cuda.runtime.major", "nvidia.com/cuda.runtime.minor"),
)
_SIGNS_OF_A_GPU = (
    "nvidia.com/gpu.present",
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
    *(f"feature.node.kubernetes.io/pci-{c}10de.present" for c in ("", "0300_", "0302_")),
)
_OF_THE_GPU = (_PRODUCT, MAJOR, MINOR, *(key for keys in (*_DRIVER, *_CUDA) for key in keys))
_KEYS = (ARCH, *_OF_THE_GPU, *_SIGNS_OF_A_GPU)

_Found = dict[str, str | None]
_Fields: Any = msgspec.defstruct(
    "Fields",
    [(f"label{n}", str | None, msgspec.field(default=None, name=k)) for n, k in enumerate(_KEYS)],
    frozen=True,
    gc=False,
)


class Labels(_Fields):  # type: ignore[misc]
    """Only the labels that a verdict depends on, so that like nodes compare equal."""


def target_of_labels(labels: Labels, offers_gpu: bool) -> Target:
    """Returns the target that a node's labels describe, without any node's name."""
    found: _Found = dict(zip(_KEYS, msgspec.structs.astuple(labels), strict=True))
    arch = _checked(values.arch_name, found[ARCH]) or printable(found[ARCH] or "x86_64")
    signs = (found[key] not in (None, "false") for key in (*_OF_THE_GPU, *_SIGNS_OF_A_GPU))
    if not (offers_gpu or any(signs)):
        return Target(arch=arch)
    product = printable(found[_PRODUCT] or UNNAMED)
    model = recognise(product.removesuffix("-SHARED")) if found[_PRODUCT] else None
    capability = _checked(
        lambda text: str(Capability.parse(text)), f"{found[MAJOR]}.{found[MINOR]}"
    )
    if model:
        gpu = Gpu(name=model.name, capability=capability or model.capability, kind=model.kind)
    else:
        gpu = Gpu(name=product, capability=capability)
    driver, driver_keys = _version(found, _DRIVER)
    cuda, cuda_keys = _version(found, _CUDA)
    driver = _checked(values.driver_version, driver)
    used = (ARCH, _PRODUCT, MAJOR, MINOR, *driver_keys, *cuda_keys)
    nodes = Nodes(names=(), labels=tuple((key, found[key]) for key in used))
    return Target(
        name=product.removeprefix("NVIDIA-"),
        gpus=(gpu,),
        driver=driver,
        cuda=_checked(values.cuda_version, cuda),
        arch=arch,
        nodes=nodes,
    )


def _version(found: _Found, spellings: tuple[tuple[str, ...], ...]) -> tuple[str | None, list[str]]:
    """Returns the version in the first spelling that is there, and every label that was tried."""
    asked: list[str] = []
    for keys in spellings:
        asked += keys
        if all(found[key] for key in keys[:2]):
            return ".".join(filter(None, map(found.get, keys))), asked
    return None, asked


def _checked(check: Callable[[str], str], text: str | None) -> str | None:
    """Returns a label's checked value, or None if the label is missing or makes no sense."""
    with suppress(CudafitError):
        return check(text) if text else None
    return None
