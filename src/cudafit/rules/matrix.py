"""An artifact against every GPU in the tables."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec.structs import replace

from cudafit.facts.cuda import Chip, chips
from cudafit.model.arch import Capability
from cudafit.model.artifact import Artifact
from cudafit.model.findings import verdict_of
from cudafit.model.inspection import GpuRow
from cudafit.model.target import Gpu, Target
from cudafit.rules.judge import judge_each_gpu
from cudafit.rules.suppression import remaining_faults

_OLDEST_SHOWN = (3, 0)


def gpu_matrix(artifact: Artifact) -> Iterator[GpuRow]:
    """Yields the artifact's verdict on each GPU in the tables; nothing if it uses no GPU."""
    arches = [f.binary.arch for p in artifact.packages for f in p.files if f.binary.arch]
    arch = max(
        sorted(set(arches), reverse=artifact.os == "windows"), key=arches.count, default=None
    )
    # A row names no kernels, so none need be read.
    quiet = replace(artifact, kernel_names=lambda file, groups: [])
    shown = [row for row in chips().items() if _is_shown(*row, arch)]
    gpus = tuple(Gpu(name=chip.example, capability=str(capability)) for capability, chip in shown)
    judgements = judge_each_gpu(quiet, Target(gpus=gpus, arch=arch or "x86_64", os=artifact.os))
    for (capability, chip), judgement in zip(shown, judgements, strict=True):
        if not judgement.needs_gpu:
            return
        faults = remaining_faults(judgement)
        verdict = verdict_of(faults)
        causes = (f.cause for f in faults if f.severity != "note")
        yield GpuRow(
            artifact=artifact.name,
            generation=chip.generation,
            capability=str(capability),
            example=chip.example,
            verdict=verdict,
            causes=tuple(dict.fromkeys(causes)),
            oldest_driver=None if verdict == "fails" or chip.tegra else judgement.oldest_driver,
            last_driver=str(chip.last_branch) if chip.last_branch else None,
        )


def _is_shown(capability: Capability, chip: Chip, arch: str | None) -> bool:
    """Whether a chip gets a row: it is not ancient, an old alias, or a Tegra for x86-64 code."""
    is_old_name = chip.alias is not None and capability.major < Capability.parse(chip.alias).major
    return not (capability < _OLDEST_SHOWN or is_old_name or (chip.tegra and arch == "x86_64"))


def runs_on(matrix: Iterable[GpuRow]) -> Iterator[str]:
    """Yields a line for each run of GPUs on which the artifact works, with the oldest driver."""
    rows = [row for row in matrix if row.verdict in ("fits", "caveats")]
    for (verdict, driver), alike in groupby(rows, lambda row: (row.verdict, row.oldest_driver)):
        group = list(alike)
        generations = ", ".join(dict.fromkeys(row.generation for row in group))
        numbers = ", ".join(row.capability.replace(".", "") for row in group)
        how = "runs" if verdict == "fits" else "runs with caveats"
        since = f", from driver {driver}" if driver else ""
        yield f"{how} on {generations} (sm_{numbers}){since}"
