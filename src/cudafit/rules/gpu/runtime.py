"""Whether the driver is new enough: driver-too-old, and minor-version compatibility."""

from collections.abc import Iterator
from typing import NamedTuple

from cudafit.facts.cuda import (
    cuda_for_compression,
    cuda_of_ptx,
    driver_floor,
    first_branch,
    paired_driver,
)
from cudafit.model.artifact import File
from cudafit.model.faults import (
    Fault,
    NeedsCuda,
    culprits,
)
from cudafit.model.findings import SEVERITIES, Severity
from cudafit.model.versions import Version, dotted, parse_version
from cudafit.rules.case import (
    GpuCase,
    doubtful,
    driver_cuda,
    driver_label,
    features,
    may_support_more,
)
from cudafit.rules.cuda_versions import driver_starts, file_cuda
from cudafit.rules.gpu.coverage import usable
from cudafit.rules.gpu.kernels import ptx_generators, ptx_needed
from cudafit.rules.gpu.toolkit import predates


class _Demand(NamedTuple):
    """Something in a file that only a new enough driver can take."""

    file: File
    cuda: Version
    """The driver must report at least this."""
    driver: str | None
    what: str


def judge_runtime(case: GpuCase) -> Iterator[Fault]:
    """Yields a fault if the driver is too old for a file's CUDA runtime or compression.

    It yields a note if the code runs only by minor-version compatibility.
    """
    target = case.target
    cuda = driver_cuda(target)
    if cuda is None:
        return
    unmet = [d for d in _runtimes(case) if not driver_starts(target, file_cuda(d.file) or d.cuda)]
    packed = [demand for demand in _compressions(case) if demand.cuda > cuda]
    found = case.by_severity((demand.file for demand in packed), of_kernels=True)
    for severity, files in case.by_severity(demand.file for demand in unmet).items():
        others = (file for file in found.get(severity, ()) if file not in files)
        found[severity] = [*files, *others]
    # Once the worst is mended, so is the rest.
    if found:
        severity = min(found, key=SEVERITIES.index)
        yield _too_old(case, severity, found[severity], [*unmet, *packed])
    newest = max((file_cuda(file) for file in case.files if file.role != "optional"), default=())
    if not found and newest[:1] == cuda[:1] and newest > cuda:
        yield Fault(
            cause="minor-version-compat",
            severity="note",
            summary=f"CUDA {dotted(newest)} code runs on this CUDA {dotted(cuda)} driver "
            "by minor-version compatibility",
            evidence=("only a call that needs a newer driver feature would fail, with error 36",),
        )


def oldest_driver(case: GpuCase) -> str | None:
    """Returns the oldest driver that is new enough for all that matters; None if unknown."""
    demands = [*_runtimes(case), *_compressions(case), *_ptx(case)]
    drivers = [
        demand.driver
        for demand in demands
        if demand.file.gpu_role != "optional" or demand.file.role != "optional"
    ]
    if None in drivers:
        return None
    branch = first_branch(case.capability)
    known = list(filter(None, drivers))
    if branch:
        known.append(str(branch))
    return max(known, key=parse_version, default=None)


def _runtimes(case: GpuCase) -> Iterator[_Demand]:
    """Yields the driver that each file's CUDA runtime needs."""
    # Of several assemblers, the oldest that knows the GPU is enough. Its output needs its driver.
    assemblers = [f for f in case.files if f.binary.compiler and f.binary.kind == "program"]
    knowing = [f for f in assemblers if not predates(f.binary.toolkit, case.capability)]
    used = min(knowing, key=lambda file: file.binary.toolkit, default=None)
    for file in case.files:
        cuda = file.binary.toolkit if file is used else file_cuda(file)
        if cuda:
            floor = driver_floor(cuda if cuda != (11,) else (11, 1), case.target.os)
            needed = (cuda[0], 0) if cuda[0] >= 11 else cuda
            yield _Demand(file, needed, floor, f"{file.name} is built on CUDA {dotted(cuda)}")


def _compressions(case: GpuCase) -> Iterator[_Demand]:
    """Yields the driver that the compression of each used group of fatbins needs."""
    for file, coverage in case.coverage:
        if coverage.state == "none":
            continue
        for group in coverage.used:
            entries = usable(group, file.binary, case.capability, case.target.jit)
            cuda, name = min(
                (cuda_for_compression(e.compression) or (), e.compression) for e in entries
            )
            if cuda:
                what = f"the GPU code of {file.name} is compressed with {name}"
                yield _Demand(file, cuda, paired_driver(cuda, case.target.os), what)


def _ptx(case: GpuCase) -> Iterator[_Demand]:
    """Yields the driver that each file's PTX needs, whether embedded or written by NVRTC."""
    for file, coverage in case.coverage:
        needed = ptx_needed(case, file, coverage)
        if needed and file.gpu_role != "optional":
            cuda = cuda_of_ptx(max(needed.values()))
            yield _Demand(file, cuda or (), paired_driver(cuda or (), case.target.os), "PTX")
    for file, isa in ptx_generators(case):
        if file.gpu_role != "optional" and (cuda := cuda_of_ptx(isa)):
            yield _Demand(file, cuda, paired_driver(cuda, case.target.os), "PTX")


def _too_old(case: GpuCase, severity: Severity, files: list[File], unmet: list[_Demand]) -> Fault:
    """Returns the driver-too-old fault for these files, by the highest of their demands."""
    target = case.target
    locations = [file.location for file in files]
    own = sorted(
        (d for d in unmet if d.file.location in locations),
        key=lambda d: locations.index(d.file.location),
    )
    demand = max(own, key=lambda d: d.cuda)
    # A driver that is offered must be enough for the PTX, too.
    enough = max(d.cuda for d in (demand, *_compressions(case), *_ptx(case)))
    wanted = f"a driver for CUDA {dotted(demand.cuda)}"
    if demand.driver and target.driver:
        wanted = f"driver {demand.driver} or newer"
    return Fault(
        cause="driver-too-old",
        severity=doubtful(severity) if may_support_more(target) and not target.cuda else severity,
        summary=f"{case.package.label} needs {wanted}",
        evidence=(
            demand.what,
            f"{driver_label(target)} supports CUDA {dotted(driver_cuda(target) or ())}",
            *features(files if severity != "error" else ()),
        ),
        wont_help="Installing a CUDA toolkit will not help: the toolkit is not the driver.",
        files=culprits(files),
        need=NeedsCuda(enough),
        found=(dotted(driver_cuda(target) or ()),),
    )


GPU_RULES = (judge_runtime,)
