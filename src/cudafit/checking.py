"""Artifacts and targets in, a Report out."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from cudafit.cures.fix_command import with_fix_first
from cudafit.cures.proposals import propose
from cudafit.facts.causes import causes, has_trait
from cudafit.facts.cuda import toolkits_for
from cudafit.facts.frameworks import framework_of
from cudafit.host.choose import split_off_cpu_nodes, with_os
from cudafit.index.dead_hosts import giving_up_once
from cudafit.inputs.classify import Name
from cudafit.inputs.opening import open_for_systems
from cudafit.inputs.options import IndexOptions, TargetSystem
from cudafit.model.artifact import Artifact, Package
from cudafit.model.errors import CudafitError
from cudafit.model.faults import Fault
from cudafit.model.findings import Finding, Report, Result, Trial, verdict_of, worst
from cudafit.model.inspection import GpuRow
from cudafit.model.remedies import Call, Remedy, in_shell
from cudafit.model.target import Target
from cudafit.model.text import counted, listing, normalised
from cudafit.model.versions import Version
from cudafit.remedies.findings import finding_of
from cudafit.rules.case import Judgement, driver_cuda
from cudafit.rules.declared import as_declared
from cudafit.rules.gpu.use import package_uses_cuda
from cudafit.rules.judge import judge
from cudafit.rules.libraries.links import is_same_machine
from cudafit.rules.live import compare, unpredicted_failures
from cudafit.rules.matrix import gpu_matrix, runs_on
from cudafit.rules.suppression import remaining_faults

Accepted = frozenset[tuple[str, str]]

_MAX_SKIPPED = 4


class Assessment(NamedTuple):
    """One artifact on one target, before any cure is chosen."""

    artifact: Artifact
    target: Target
    judgement: Judgement
    faults: list[Fault]
    """Those that stand, the root cause first."""
    trials: Sequence[Trial] = ()


def check_artifacts(
    names: Sequence[Name],
    targets: Sequence[Target],
    ignore: Iterable[str] = (),
    index_options: IndexOptions | None = None,
    *,
    build: bool = False,
    live: bool = False,
    needs_code: bool = False,
    os_is_open: bool = True,
    on_part: Callable[[Report], None] | None = None,
) -> Report:
    """Opens each artifact, judges it on each target, and returns the report.

    With `needs_code`, a lack of GPU code is a warning. With `os_is_open`, each artifact is judged
    for the system that it is built for. `on_part` is given the report of each environment of a
    project as soon as that is judged.
    """
    accepted = parse_ignored(ignore)
    targets, gpuless = split_off_cpu_nodes(targets)
    systems = [TargetSystem(t.arch, t.glibc, _newest_cuda(t), t.os) for t in targets]
    # `fix` mends for one machine.
    remedies = with_fix_first if len(targets) == 1 else propose
    parts, waiting = [], []
    with giving_up_once():
        for opened in open_for_systems(systems, names, index_options):
            assessments = []
            for system, target in zip(systems, targets, strict=True):
                own = as_built_for(opened[system], target) if os_is_open else target
                assessments.append(assess(opened[system], own, accepted, build=build, live=live))
            if on_part and not needs_code and assessments[0].artifact.project:
                parts.append(replace(report_of(assessments, remedies), nodes_without_gpu=gpuless))
                on_part(parts[-1])
            else:
                waiting += assessments
        if waiting:
            parts.append(report_of(_guarded(waiting) if needs_code else waiting, remedies))
    results = tuple(result for part in parts for result in part.results)
    return Report(
        verdict=worst(result.verdict for result in results),
        results=results,
        findings=tuple(finding for part in parts for finding in part.findings),
        live=parts[-1].live,
        nodes_without_gpu=gpuless,
    )


def as_built_for(artifact: Artifact, target: Target) -> Target:
    """Returns the target under the system that the artifact's binaries are for."""
    files = (file for package in artifact.packages for file in package.files)
    has_binaries = any(file.binary.arch for file in files)
    return with_os(target, artifact.os) if has_binaries or artifact.installed else target


def _guarded(assessments: Sequence[Assessment]) -> Iterator[Assessment]:
    """Yields the assessments, with a lack of GPU code made a warning where some is expected.

    Beside GPU software, a pure package or the folder that holds them needs none.
    """
    has_some = any(each.judgement.needs_gpu for each in assessments)
    for each in assessments:
        is_native = any(set(p.platforms) - {"any"} for p in each.artifact.packages[:1])
        if each.target.gpus and (not has_some or (is_native and not each.artifact.installed)):
            faults = [_expected(f) if f.cause == "no-gpu-code" else f for f in each.faults]
            each = each._replace(faults=faults)
        yield each


def _expected(fault: Fault) -> Fault:
    """Returns the note that there is no GPU code as a warning."""
    why = "--strict expects GPU code where a GPU is named; --ignore no-gpu-code accepts its lack"
    return replace(fault, severity="warning", evidence=(*fault.evidence, why))


def _newest_cuda(target: Target) -> Version:
    """Returns the newest CUDA that a target runs. An open driver is taken to know its GPUs."""
    lasts = (max(toolkits_for(gpu.compute), default=()) for gpu in target.gpus if gpu.compute)
    return driver_cuda(target) or min(lasts, default=())


def check_opened(
    pairs: Iterable[tuple[Artifact, Target]],
    accepted: Accepted = frozenset(),
    *,
    build: bool = False,
    live: bool = False,
) -> Report:
    """Returns the report on artifacts that are open already, each with its target."""
    return report_of(assess(*pair, accepted, build=build, live=live) for pair in pairs)


def assess(
    artifact: Artifact,
    target: Target,
    accepted: Accepted = frozenset(),
    *,
    build: bool = False,
    live: bool = False,
) -> Assessment:
    """Runs the rules on one artifact and one target. `accepted` are the faults to ignore."""
    # On Windows, containers run under WSL2.
    if artifact.os == "linux" and (artifact.image or artifact.project):
        target = with_os(target, "linux") if target.os == "windows" else target
    judgement = judge(artifact, target)
    if artifact.project:
        judgement = as_declared(judgement, artifact, artifact.project, target)
    found = [*judgement.faults, *_about_the_whole(artifact, target, judgement)]
    trials = (
        _try_live(artifact, target, remaining_faults(judgement._replace(faults=found)))
        if live
        else []
    )
    found += unpredicted_failures(trials)
    if build:
        # Compiling needs no GPU.
        found = [fault for fault in found if fault.cause not in ("no-gpu", "no-gpu-code")]
        found += _judge_compilers(artifact, target)
    faults = remaining_faults(
        judgement._replace(faults=found), lambda fault: _is_accepted(fault, accepted)
    )
    return Assessment(artifact, target, judgement, faults, trials)


def report_of(
    assessments: Iterable[Assessment],
    remedies: Callable[[Fault, Target, Artifact], Iterable[Remedy]] = propose,
) -> Report:
    """Returns the public report. `remedies` chooses the cures of each fault."""
    results, findings = [], []
    trials: list[Trial] = []
    for artifact, target, judgement, faults, tried in assessments:
        findings += _each_cause_once(
            [
                finding_of(fault, target, artifact, remedies(fault, target, artifact))
                for fault in faults
            ]
        )
        trials += tried
        capabilities = dict.fromkeys(gpu.capability for gpu in target.gpus if gpu.capability)
        results.append(
            Result(
                artifact=artifact.name,
                target=target.name,
                verdict=verdict_of(faults),
                capabilities=tuple(capabilities),
                driver=target.driver,
                oldest_driver=judgement.oldest_driver,
                requirements=tuple(premise.text for premise in judgement.premises),
                nodes=target.nodes.names if target.nodes else (),
                files=tuple(artifact.project.texts) if artifact.project else (),
            )
        )
    verdict = worst(result.verdict for result in results)
    return Report(
        verdict=verdict, results=tuple(results), findings=tuple(findings), live=tuple(trials)
    )


def _try_live(artifact: Artifact, target: Target, faults: list[Fault]) -> list[Trial]:
    """Runs a kernel and the real imports, and returns each beside what the files predicted."""
    from cudafit.host.trials import run_trials, try_import

    def is_tried(package: Package) -> bool:
        """Whether it holds GPU code, or is chosen software with native code or a framework."""
        is_required = any(package.name in other.requires for other in artifact.packages)
        has_framework = any(map(framework_of, package.requires))
        is_native = any(file.binary.kind in ("module", "library") for file in package.files)
        is_chosen = (has_framework or is_native) and not is_required
        return bool(package.framework or package_uses_cuda(package) or is_chosen)

    probe = target.probe if is_same_machine(artifact, target) else None
    is_here = artifact.installed and artifact.host and artifact.python
    if not is_here or (artifact.os == "windows") != (os.name == "nt"):
        raise CudafitError(f"{artifact.name}: --live needs an environment of this machine")
    blamed = {fault.package for fault in faults if fault.severity == "error"}
    tried = (p for p in artifact.packages if is_tried(p) or p.name in blamed)
    trials = list(run_trials(artifact)) if probe and probe.system == "Linux" else []
    trials += (trial for package in tried if (trial := try_import(artifact, package)))
    if not any(fault.cause == "no-gpu" for fault in faults) and not target.gpus:
        faults = [*faults, _no_gpu(artifact, target)]
    return list(compare(trials, faults))


def _judge_compilers(artifact: Artifact, target: Target) -> Iterator[Fault]:
    """Yields the faults that this shell's compilers would meet in building an extension."""
    from cudafit.host.compilers import find_build_compilers
    from cudafit.rules.building import judge_building

    if (target.os == "windows") != (os.name == "nt"):
        raise CudafitError("--build asks this shell's compilers, which build for another system")
    prefix = Path(artifact.python).parent.parent if artifact.python else None
    return judge_building(artifact, target, find_build_compilers(os.environ, prefix))


def parse_ignored(specs: Iterable[str]) -> Accepted:
    """Returns the values of --ignore, each CAUSE or CAUSE:PACKAGE, as pairs."""
    accepted = set()
    for spec in specs:
        cause, _, package = (part.strip() for part in spec.lower().partition(":"))
        if cause not in causes():
            close = listing(get_close_matches(cause, causes()), last="or")
            raise CudafitError(
                f"no cause is called {cause!r}" + (f"; try {close}" if close else "")
            )
        accepted.add((cause, normalised(package)))
    return frozenset(accepted)


def _is_accepted(fault: Fault, accepted: Accepted) -> bool:
    return bool({(fault.cause, ""), (fault.cause, normalised(fault.package or ""))} & accepted)


def _about_the_whole(artifact: Artifact, target: Target, judgement: Judgement) -> Iterator[Fault]:
    """Yields the faults of no one package: a stopped fix, unread files, no GPU or no GPU code."""
    if artifact.has_stopped_fix:
        yield _stopped_fix(artifact)
    if artifact.skipped:
        yield _skipped(artifact.skipped, has_gpu_code=judgement.needs_gpu)
    if judgement.needs_gpu and not target.gpus:
        yield _no_gpu(artifact, target)
    elif not (judgement.needs_gpu or artifact.skipped) and all(
        f.severity == "note" for f in judgement.faults
    ):
        yield _no_gpu_code(artifact)


def _stopped_fix(artifact: Artifact) -> Fault:
    undo = Call(("cudafit", "fix", artifact.name, "--undo"))
    return Fault(
        cause="stopped-fix",
        severity="warning",
        summary="a `cudafit fix` is under way here or was stopped, so packages may lack files",
        remedies=(in_shell("Take it back, but for what was installed since", undo),),
    )


def _skipped(skipped: Sequence[str], has_gpu_code: bool) -> Fault:
    """Returns the fault for unread files. With no other GPU code, the verdict is open."""
    return Fault(
        cause="unreadable",
        severity="note" if has_gpu_code else "undecided",
        summary=f"{counted(len(skipped), 'thing')} in it may hold GPU code, and went unread",
        evidence=tuple(skipped[:_MAX_SKIPPED]),
        details=tuple(skipped) if skipped[_MAX_SKIPPED:] else (),
        remedies=(
            Remedy("Check each by its own name, after unpacking or restoring it if need be"),
        ),
    )


def _no_gpu_code(artifact: Artifact) -> Fault:
    required = {name for package in artifact.packages for name in package.requires}
    absent = sorted(filter(framework_of, required - {p.name for p in artifact.packages}))
    is_partial = absent and not (artifact.installed or artifact.resolved)
    return Fault(
        cause="no-gpu-code",
        severity="note",
        summary="it holds no GPU code; any that it generates as it runs is not judged",
        evidence=(f"nor is {listing(absent)}, which it may require",) if is_partial else (),
    )


def _no_gpu(artifact: Artifact, target: Target) -> Fault:
    """Returns the fault for GPU software on a machine without a GPU, with the GPUs it runs on."""
    probe = target.probe
    summary = "it needs an NVIDIA GPU, and the machine has none"
    if probe and probe.system not in ("Linux", "Windows"):
        summary = f"it needs an NVIDIA GPU, and cudafit does not look for one on {probe.system}"
    others = listing(dict.fromkeys(probe.other_gpus)) if probe else ""
    matrix = list(gpu_matrix(artifact))
    return Fault(
        cause="no-gpu",
        severity="undecided",
        summary=summary,
        evidence=(*([f"not judged: {others}"] if others else []), *runs_on(matrix)),
        remedies=(Remedy(f"Name the machine it is for: add {_example_flags(matrix, target)}"),),
    )


def _example_flags(matrix: Sequence[GpuRow], target: Target) -> str:
    """Returns flags that name a GPU that it runs on: the H100 if that will do, else the newest."""
    rows = [row for row in matrix if row.verdict in ("fits", "caveats")]
    if not rows:
        return "--gpu and --driver"
    best = max(reversed(rows), key=lambda row: (row.verdict == "fits", row.capability == "9.0"))
    arch = "" if target.arch == "x86_64" else f" --arch {target.arch}"
    return f"--gpu and --driver, such as --gpu sm_{best.capability.replace('.', '')}{arch}"


def _each_cause_once(findings: list[Finding]) -> list[Finding]:
    """Merges the findings of a cause that is said only once, and names the other packages."""
    firsts: dict[object, Finding] = {}
    others: dict[object, list[str]] = {}
    # A fault of the package alone was found once for each kind of GPU.
    for finding in dict.fromkeys(findings):
        is_shared = has_trait(finding.cause, "said-once") and finding.package is not None
        key = (finding.cause, finding.ignored) if is_shared else finding
        if firsts.setdefault(key, finding).package != finding.package and finding.package:
            others.setdefault(key, []).append(finding.package)
        elif firsts[key] is not finding:
            firsts.setdefault(finding, finding)
    return [
        replace(
            first,
            evidence=(*first.evidence, f"this also affects {listing(dict.fromkeys(others[key]))}"),
        )
        if key in others
        else first
        for key, first in firsts.items()
    ]
