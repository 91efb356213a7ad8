"""What a version such as `2.8.0+cu126` settles alone, for a wheel that could not be read."""

import re
from collections.abc import Iterator

from cudafit.facts.releases import releases
from cudafit.model.arch import Capability
from cudafit.model.artifact import Artifact
from cudafit.model.faults import Fault
from cudafit.model.findings import Cause, Severity
from cudafit.model.remedies import Remedy
from cudafit.model.target import Target
from cudafit.model.versions import Version, dotted, leading_version, parse_version
from cudafit.rules.case import driver_label
from cudafit.rules.cuda_versions import FIRST_MINOR_COMPATIBLE, driver_starts
from cudafit.rules.gpu.toolkit import has_dropped, predates

_CUDA = re.compile(r"cu(1[0-9])([0-9])?(?![0-9])")
_TORCH = re.compile(r"torch([0-9]+\.[0-9]+)")


def judge_label(name: str, version: str, artifact: Artifact, target: Target) -> Iterator[Fault]:
    """Yields the faults that a version's local label, such as `+cu126`, shows by itself."""
    for cause, severity, words in _shown_by_label(
        name, version.partition("+")[2], artifact, target
    ):
        yield Fault(
            cause=cause,
            severity=severity,
            summary=f"{name} {version} {words}",
            evidence=("its version says so; the wheel itself was not read",),
            package=name,
            remedies=(Remedy("Pin another build; `cudafit resolve` finds one that runs here"),),
        )


def _shown_by_label(
    name: str, label: str, artifact: Artifact, target: Target
) -> Iterator[tuple[Cause, Severity, str]]:
    """Yields the cause, severity and words of each fault that a local label shows."""
    if label.startswith("cpu") and target.gpus:
        yield "cpu-only-build", "warning", "is a build without GPU code, and will use the CPU only"
    torch, built_for = artifact.package_named("torch"), _TORCH.search(label)
    if torch and built_for and leading_version(torch.version)[:2] != parse_version(built_for[1]):
        yield "framework-abi", "warning", f"is built for torch {built_for[1]}, not {torch.version}"
    if not (match := _CUDA.match(label)):
        return
    cuda = tuple(int(part) for part in match.groups() if part)
    built = f"is built on CUDA {dotted(cuda)}"
    if not driver_starts(target, (cuda[0], 0) if cuda[0] >= FIRST_MINOR_COMPATIBLE else cuda):
        yield "driver-too-old", "error", f"{built}, which {driver_label(target)} cannot start"
    for gpu in dict.fromkeys(gpu.compute for gpu in target.gpus if gpu.compute):
        if has_dropped((*cuda, 0)[:2], gpu):
            yield "no-kernel-image", "error", f"{built}, which no longer supports {gpu.sm}"
        elif cuda[1:] and predates(cuda, gpu):
            # PTX could still reach the GPU, unless its builds for that CUDA are known to hold none.
            severity: Severity = "error" if _is_known_to_fail(name, cuda, gpu) else "undecided"
            yield "cuda-predates-gpu", severity, f"{built}, which is older than {gpu.sm}"


def _is_known_to_fail(name: str, cuda: Version, gpu: Capability) -> bool:
    """Whether the package has known builds for this CUDA, and none of them runs on the GPU."""
    alike = [row for row in releases() if row.package == name and row.cuda == dotted(cuda)]
    return bool(alike) and not any(str(gpu) in row.drivers for row in alike)
