"""Which faults stand. This comes last, since an accepted or doubted error makes nothing moot."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from cudafit.facts.causes import has_trait, root_cause_first
from cudafit.model.faults import Fault, is_blocking
from cudafit.model.remedies import in_shell
from cudafit.model.target import Gpu
from cudafit.model.text import listing
from cudafit.rules.case import Judgement
from cudafit.rules.machine.visibility import showing_only

_NO_DRIVER_ALONE = "A newer driver alone will not help: there is no code for this GPU either."


def remaining_faults(
    judgement: Judgement, is_accepted: Callable[[Fault], bool] = lambda fault: False
) -> list[Fault]:
    """Returns the faults that stand, the root cause first.

    Accepted ones are marked as ignored, and those that a worse fault makes moot are dropped.
    """
    faults = [replace(f, ignored=True) if is_accepted(f) else f for f in judgement.faults]
    faults = [f for f in faults if not (f.package and _is_a_consequence(f, faults))]
    faults = list(_across_gpus(list(_without_moot(faults)), judgement.gpus))
    return root_cause_first(f for f in faults if f.package or not _is_a_consequence(f, faults))


def _is_a_consequence(fault: Fault, faults: Sequence[Fault]) -> bool:
    """Whether the fault only follows from another that is reported."""
    return bool(fault.follows) and any(
        (other.cause, other.follows) == (fault.follows, None)
        and (other.package == fault.package if fault.package else other.severity == "error")
        # What accepts both leaves nothing to be hidden.
        and (fault.ignored or not other.ignored)
        for other in faults
    )


def _without_moot(faults: Sequence[Fault]) -> Iterator[Fault]:
    """Yields the faults, less the lesser ones about a GPU for which there is no code.

    An error that a newer driver would cure is kept, and marked as being behind that one.
    """
    ends = [
        fault
        for fault in faults
        if has_trait(fault.cause, "ends-the-gpu") and (fault.severity == "error" or fault.in_doubt)
    ]
    for fault in faults:
        own = (end for end in ends if end.gpu == fault.gpu and fault.package)
        # A package that is accepted as it is says nothing of the others.
        end = next((e for e in own if not e.ignored or e.package == fault.package), None)
        is_error = fault.severity == "error" or fault.in_doubt
        if end and is_error and has_trait(fault.cause, "newer-driver-cures"):
            yield replace(fault, behind=end, wont_help=_NO_DRIVER_ALONE)
        elif end and fault.cause == "unreadable" and fault.package == end.package:
            continue  # whatever could not be read would not change the outcome
        elif not end or is_error or not has_trait(fault.cause, "about-the-gpu"):
            yield fault


def _across_gpus(faults: Sequence[Fault], gpus: Sequence[Gpu]) -> Iterator[Fault]:
    """Yields the faults, with those that rule out only some of the machine's GPUs as warnings.

    A fault that comes from the mix of GPUs gets the remedy of using one kind.
    """
    unfit = {_kind(f.gpu) for f in faults if f.gpu and is_blocking(f) and not f.ignored}
    for fault in faults:
        gpu = fault.gpu if is_blocking(fault) else None
        if gpu and fault.is_of_the_mix:
            why = f"it picks one build for all GPUs, by the newest; {gpu.name} alone would do"
            alone = in_shell(
                f"Show each process one kind of GPU, such as {gpu.name}",
                *showing_only([g for g in gpus if _kind(g) == _kind(gpu)]),
            )
            fault = replace(fault, evidence=(*fault.evidence, why), remedies=(alone,), need=None)
        elif gpu and (usable := [g for g in gpus if _kind(g) not in {*unfit, _kind(gpu)}]):
            names = listing(dict.fromkeys(other.name for other in usable))
            fault = replace(
                fault,
                severity="warning",
                evidence=(*fault.evidence, f"this rules out {gpu.name}, but not {names}"),
                remedies=(in_shell(f"Use only {names}", *showing_only(usable)), *fault.remedies),
            )
        yield fault


def _kind(gpu: Gpu) -> tuple[str, str | None]:
    """Returns a key that is equal for like GPUs."""
    return gpu.name, gpu.capability
