"""gpu-feature: a package's own code refuses the GPU, or keeps a feature from it."""

from collections.abc import Iterator

from cudafit.facts.behaviours import behaviours_of, covers, in_words
from cudafit.model.faults import Fault, NeedsKernels
from cudafit.model.findings import Severity
from cudafit.rules.case import GpuCase


def judge_limits(case: GpuCase) -> Iterator[Fault]:
    """Yields a fault for each limit in the package's facts that this GPU does not meet."""
    package, gpu = case.package, case.capability
    for row in behaviours_of(package.name, package.version):
        if covers(row.gpus, gpu):
            continue
        # What a package has only for one backend, it does not pick on a GPU that is refused.
        severity: Severity
        if row.is_note or package.limit != "essential":
            severity = "note"
        elif row.feature:
            severity = "warning"
        else:
            severity = "error"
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
