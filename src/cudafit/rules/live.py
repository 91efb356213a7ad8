"""Sets what really happened beside what the files predicted."""

import shlex
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from cudafit.facts.causes import has_trait
from cudafit.model.faults import (
    Fault,
)
from cudafit.model.findings import Trial
from cudafit.model.remedies import (
    Run,
    in_shell,
)


def compare(trials: Sequence[Trial], faults: Sequence[Fault]) -> Iterator[Trial]:
    """Yields each trial, marked with whether its outcome agrees with the predicted faults."""
    for trial in trials:
        if trial.package:
            yield _compared_import(trial, faults)
            continue
        relevant = [
            fault
            for fault in faults
            if fault.package in (None, trial.name) or has_trait(fault.cause, "of-the-machine")
        ]
        doomed = any(
            f.severity == "error" or f.cause in ("no-gpu", "cpu-only-build") for f in relevant
        )
        # A fault of another package may be what this one stumbled over.
        unsure = any(f.severity == "undecided" for f in relevant) or (
            not trial.passed and any(f.severity == "error" for f in faults)
        )
        if unsure and not doomed:
            yield replace(trial, agrees=None)
        else:
            yield replace(trial, agrees=trial.passed != doomed)


def _compared_import(trial: Trial, faults: Sequence[Fault]) -> Trial:
    """Returns an import's trial, marked with whether it agrees with the faults of loading.

    An import needs no GPU, so no other fault predicts its failure.
    """
    errors = [fault for fault in faults if fault.severity == "error"]
    own = (fault for fault in errors if fault.package == trial.package)
    is_doomed = any(has_trait(fault.cause, "stops-import") for fault in own)
    # Another fault, or one of another package, may be what this one stumbled over.
    if not trial.is_conclusive or (errors and not is_doomed and not trial.passed):
        return trial
    return replace(trial, agrees=trial.passed != is_doomed)


def unpredicted_failures(trials: Sequence[Trial]) -> Iterator[Fault]:
    """Yields a fault for each trial that failed where the files predicted a pass.

    The reverse yields nothing: one operation that passes does not outweigh a fault.
    """
    for trial in trials:
        if trial.agrees is False and not trial.passed:
            yield Fault(
                cause="live-failure",
                severity="error",
                summary=f"{trial.name} failed when it was tried, though its files show no reason",
                package=trial.package,
                evidence=(trial.detail,),
                wont_help="Reinstalling is unlikely to help: the files are in order.",
                remedies=(in_shell("Have the failure explained", Run(_explain(trial))),),
            )


def _explain(trial: Trial) -> str:
    """Returns the shell command that passes a trial's error to `cudafit explain`."""
    return f"printf '%s\\n' {shlex.quote(trial.detail)} | cudafit explain"
