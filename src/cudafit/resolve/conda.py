"""The same search on conda-forge. A candidate is installed aside, and judged as it lies."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cudafit.checking import Assessment, open_artifacts, report_of
from cudafit.facts.cuda import toolkits
from cudafit.facts.frameworks import families
from cudafit.files.staging import scratch_folder
from cudafit.index.conda import (
    CHANNEL,
    SUBDIRS,
    UnsolvableError,
    conda_releases,
    install_conda,
    solve_conda,
    subdir_of,
    virtual_packages,
)
from cudafit.index.platform import Platform
from cudafit.inputs.request import platform_for
from cudafit.model.errors import CudafitError
from cudafit.model.faults import is_blocking
from cudafit.model.target import Target
from cudafit.model.versions import Version, dotted, leading_version
from cudafit.packages.conda import spec_name
from cudafit.remedies.windows_shells import windows_shell
from cudafit.resolve.bisection import newest_passing
from cudafit.resolve.outcome import blank, machine_findings, obstacle, with_report
from cudafit.resolve.rejections import (
    Rejection,
    assessed,
    cuda_rejection,
    is_own,
    one_gpu_each,
    rejection_of,
)
from cudafit.resolve.resolution import PassedOver, Pinned, Resolution
from cudafit.rules.case import driver_cuda

if TYPE_CHECKING:
    from rattler import RepoDataRecord

_MAX_ROUNDS = 6
_MAX_SERIES = 24

Records = list["RepoDataRecord"]


class _Trial(NamedTuple):
    records: Records
    assessments: list[Assessment]
    culprit: str = ""
    fault: Rejection | None = None


class _Installed(Struct):
    name: str
    files: list[str] = []


def resolve_conda(
    specs: Sequence[str], machines: Sequence[Target], python: str | None
) -> tuple[Resolution, Records]:
    platform = platform_for(machines, python)
    resolution = replace(blank(machines, platform), installer="conda")
    if stopped := obstacle(resolution, machines):
        return stopped, []
    search = _Search(specs, platform, one_gpu_each(machines), python is not None)
    try:
        trial = search.run()
    except UnsolvableError as error:
        for name in map(spec_name, search.specs):
            if not conda_releases(name, subdir_of(platform)):
                raise CudafitError(f"{name}: no such package on {CHANNEL}") from None
        return replace(resolution, conflicts=(str(error),), passed_over=search.passed_over), []
    resolution = replace(resolution, passed_over=search.passed_over)
    if trial.fault:
        conflict = f"no release of {trial.culprit} passes: {trial.fault.reason}"
        return replace(resolution, conflicts=(conflict,)), []
    by_name = {record.name.normalized: record for record in trial.records}
    held = [*map(spec_name, search.specs), "cuda-version"]
    pins = tuple(_exact(by_name[name]) for name in dict.fromkeys(held) if name in by_name)
    words = ["conda", "create", "-p", "./env", "--override-channels", "-c", CHANNEL, *pins]
    resolution = replace(
        resolution,
        python=dotted(leading_version(str(by_name["python"].version))[:2])
        if "python" in by_name
        else resolution.python,
        packages=tuple(map(_pinned, sorted(by_name.values(), key=lambda r: r.name.normalized))),
        pins=pins,
        command=(windows_shell().call if platform.is_windows else shlex.join)(words),
    )
    return with_report(
        resolution, report_of(trial.assessments), machine_findings(machines)
    ), trial.records


class _Search:
    def __init__(
        self, specs: Sequence[str], platform: Platform, targets: list[Target], has_python: bool
    ) -> None:
        if platform.arch not in SUBDIRS:
            raise CudafitError(f"conda packages cannot be resolved for {platform.arch}")
        self.specs = [_as_conda_names_it(spec.strip()) for spec in specs]
        self.passed_over: tuple[PassedOver, ...] = ()
        self._platform = platform
        self._targets = targets
        self._has_python = has_python
        self._trials: dict[frozenset[str], _Trial] = {}
        self._virtual = virtual_packages_of(platform, targets)

    def run(self) -> _Trial:
        asked, python = list(self.specs), f"python={dotted(self._platform.python)}"
        if "python" not in map(spec_name, self.specs) and (
            self._has_python or _version_in(self._solve(), "python")
        ):
            self.specs.append(python)
        trial = self._judge(self._solve())
        self.passed_over = tuple(self._unsolvable(asked, trial.records))
        for _ in range(_MAX_ROUNDS):
            if not trial.fault or not (older := self._without(trial)):
                break
            trial = older
        return trial

    def _solve(self, *limits: str) -> Records:
        return solve_conda([*self.specs, *limits], self._virtual, subdir_of(self._platform))

    def _unsolvable(self, asked: list[str], records: Records) -> Iterator[PassedOver]:
        """The releases that the solver itself passed over."""
        taken = {record.name.normalized: record.version for record in records}
        for spec in (spec for spec in asked if spec_name(spec) in taken):
            builds = conda_releases(spec, subdir_of(self._platform))
            newer = dict.fromkeys(
                str(b.version) for b in builds if b.version > taken[spec_name(spec)]
            )
            if newer:
                reason = "no build of it can be installed with this Python, CUDA, glibc and CPU"
                yield PassedOver(
                    name=spec_name(spec), versions=tuple(newer), cause="conflict", reason=reason
                )

    def _without(self, failed: _Trial) -> _Trial | None:
        """The newest series of the culprit with which it is no longer the culprit."""
        name = failed.culprit
        if failed.fault and failed.fault.cause == "cpu-only-build":
            return self._with_cuda(name, failed.records)
        stacks = self._older_stacks(name, failed.records)
        faults: dict[int, Rejection] = {}

        def trial(number: int) -> Rejection | None:
            tried = self._judge(stacks[number][1])
            if tried.fault and tried.culprit == name:
                faults[number] = tried.fault
            return faults.get(number)

        best = newest_passing(len(stacks), trial, lambda number: None)
        self.passed_over += tuple(
            PassedOver(
                name=name,
                versions=(_version_in(stacks[number][1], name),),
                cause=fault.cause,
                reason=fault.reason,
            )
            for number, fault in sorted(faults.items())
            if best is None or number < best
        )
        if best is None:
            return None
        self.specs += stacks[best][0]
        return self._judge(stacks[best][1])

    def _with_cuda(self, name: str, records: Records) -> _Trial | None:
        """The solver takes a CPU build over any older release. conda-forge names the others so."""
        if (spec := f"{name} * *cuda*") in self.specs:
            return None
        try:
            other = self._solve(spec)
        except UnsolvableError:
            return None
        self.specs.append(spec)
        low, high = (
            next(r.version for r in stack if r.name.normalized == name)
            for stack in (other, records)
        )
        builds = conda_releases(name, subdir_of(self._platform))
        if newer := tuple(dict.fromkeys(str(b.version) for b in builds if low < b.version <= high)):
            reason = "it has no CUDA build that can be installed here"
            row = PassedOver(name=name, versions=newer, cause="cpu-only-build", reason=reason)
            self.passed_over += (row,)
        return self._judge(other)

    def _older_stacks(self, name: str, records: Records) -> list[tuple[list[str], Records]]:
        """Solving is cheap beside installing. Builds for an older CUDA come before a downgrade."""
        stacks: list[tuple[list[str], Records]] = [([], records)]
        cuda = leading_version(_version_in(records, "cuda-version"))
        same = f"{name}=={_version_in(records, name)}"
        if cuda:
            for limit in (cuda[:2], cuda[:1]):
                limits = [same, f"cuda-version<{dotted(limit)}"]
                try:
                    stacks.append((limits, self._solve(*limits)))
                except UnsolvableError:
                    break
        while len(stacks) < _MAX_SERIES and (version := _version_in(stacks[-1][1], name)):
            limits = [f"{name}<{dotted(leading_version(version)[:2]) or 0}a0"]
            try:
                stacks.append((limits, self._solve(*limits)))
            except UnsolvableError:
                break
        return stacks

    def _judge(self, records: Records) -> _Trial:
        key = frozenset(record.file_name for record in records)
        if key not in self._trials:
            with scratch_folder() as folder:
                install_conda(records, folder / "env")
                self._trials[key] = self._examine(records, folder / "env")
        return self._trials[key]

    def _examine(self, records: Records, prefix: Path) -> _Trial:
        artifact = replace(open_artifacts([prefix])[0], name="the stack")
        assessments = assessed(artifact, self._targets)
        found = ((fault, seen) for seen in assessments for fault in seen.faults)
        unfit = (
            pair for pair in found if is_blocking(pair[0]) or pair[0].cause == "cpu-only-build"
        )
        if not (first := next(unfit, None)):
            return _Trial(records, assessments)
        fault, owners = first[0], _owners(prefix.resolve())
        own = [
            f.location
            for p in artifact.packages
            for f in p.files
            if f.owner == fault.package == p.name
        ]
        blamed = [file.location for file in fault.files if is_own(fault.cause)]
        names = (owners[path] for path in (*blamed, *own) if path in owners)
        return _Trial(
            records, assessments, next(names, spec_name(self.specs[0])), rejection_of(*first)
        )


def virtual_packages_of(platform: Platform, targets: Sequence[Target]) -> list[Any]:
    # A V100's driver may report CUDA 13, which has nothing for a V100.
    usable = [cuda for cuda in toolkits() if not cuda_rejection(cuda, targets)]
    reported: list[Version] = [cuda for target in targets if (cuda := driver_cuda(target))]
    cpus = {target.cpu for target in targets}
    cuda = min([*reported, max(usable, default=(0,))])
    cpu = (len(cpus) == 1 and cpus.pop()) or platform.arch
    return virtual_packages(platform.glibc, cuda, cpu, on_windows=platform.is_windows)


def _owners(prefix: Path) -> dict[str, str]:
    records = (
        msgspec.json.decode(path.read_bytes(), type=_Installed)
        for path in prefix.glob("conda-meta/*.json")
    )
    return {str(prefix / file): record.name for record in records for file in record.files}


def _as_conda_names_it(spec: str) -> str:
    """torch is pytorch there, and a framework's builds share one name."""
    name = spec_name(spec)
    known = (family.conda for family in families().values() if name in family.names)
    return re.sub(re.escape(name), next(filter(None, known), name), spec, count=1, flags=re.I)


def _version_in(records: Records, name: str) -> str:
    return next((str(r.version) for r in records if r.name.normalized == name), "")


def _exact(record: "RepoDataRecord") -> str:
    return f"{record.name.normalized}={record.version}={record.build}"


def _pinned(record: "RepoDataRecord") -> Pinned:
    return Pinned(
        name=record.name.normalized,
        version=str(record.version),
        file=record.file_name,
        hashes=(f"sha256:{record.sha256.hex()}",) if record.sha256 else (),
    )
