"""gpu-feature: a package's own code refuses the GPU, or keeps a feature from it."""

from collections.abc import Iterator

from cudafit.facts.behaviours import behaviours_of, covers, in_words
from cudafit.model.faults import Fault, NeedsKernels
from cudafit.model.findings import Severity
from cudafit.rules.case import GpuCase


def judge_limits(case: GpuCase) -> Iterator[Fault]:
    package, gpu = case.package, case.capability
    for row in behaviours_of(package.name, package.version):
        if covers(row.gpus, gpu):
            continue
        # What a package has only for one backend, it does not pick on a GPU that is refused.
        is_slight = row.is_note or package.limit != "essential"
        severity: Severity = "note" if is_slight else "warning" if row.feature else "error"
        needs = f"{package.label} needs compute capability {in_words(row.gpus)}"
        yield Fault(
            cause="gpu-feature",
            severity=severity,
            summary=f"{needs} for {row.feature}" if row.feature else f"{needs}, and this is {gpu}",
            evidence=(f"this affects only {package.serves}",) if package.serves else (),
            wont_help="A newer driver or another build will not help: its own code sets this limit."
            if severity == "error"
            else None,
            need=NeedsKernels(is_refused=True) if severity == "error" else None,
            found=(str(gpu),),
        )


GPU_RULES = (judge_limits,)
