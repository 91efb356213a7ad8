"""The published build of a framework that runs on a machine, from the tables."""

from collections.abc import Iterator
from typing import NamedTuple

from cudafit.facts.frameworks import builds, frameworks
from cudafit.facts.libraries import NEW_CUDNN, needs_old_cudnn
from cudafit.facts.project_records import Build
from cudafit.facts.releases import Release, releases, running_releases
from cudafit.model.arch import Arch, Capability
from cudafit.model.binary import FatbinEntry
from cudafit.model.remedies import Remedy, in_environment
from cudafit.model.versions import Version, dotted, leading_version, parse_version
from cudafit.remedies.situation import Situation
from cudafit.rules.case import driver_cuda
from cudafit.rules.compatibility import runs
from cudafit.rules.cuda_versions import driver_starts

OLD_CUDNN = f"nvidia-cudnn-cu12<{NEW_CUDNN}"


class _Replacement(NamedTuple):
    release: Version
    cuda: Version
    title: str
    specs: tuple[str, ...]
    index_url: str | None = None


def published_build(
    situation: Situation, framework: str, gpu: Capability | None, *, natively: bool = False
) -> tuple[Remedy, ...]:
    """The same release in another build if there is one, else the newest release that runs."""
    package, target = situation.package, situation.target
    own = leading_version(package.version)
    lacking = {
        leading_version(release.version)[:2]
        for release in releases()
        if release.framework == framework and not release.has_wheel_for(situation.python)
    }
    offers = (
        *(_from_main_index(situation, framework, gpu, natively) if gpu else ()),
        *_from_own_index(situation, framework, gpu, natively),
    )
    found = [other for other in offers if other.release == own or other.release[:2] not in lacking]
    supported = driver_cuda(target)
    if not found or target.arch != "x86_64":
        return ()
    if gpu:
        best = max(found, key=lambda other: (other.release == own, other.release[:2]))
        why = f"which runs on {gpu.sm}"
    elif supported:
        # Whatever GPU it is, a CUDA of the driver's own time knows it.
        best = min(found, key=lambda other: (other.cuda[0] != supported[0], other.cuda > supported))
        why = f"which a CUDA {dotted(supported)} driver runs"
    else:
        return ()
    # pip takes another build of the same version for one that is already there.
    removal = [situation.remove("pip", package.name)] if situation.artifact.installed else []
    # A project may prefer an older release to a second index.
    plain = [other for other in found if situation.artifact.project and not other.index_url]
    second = (
        [max(plain, key=lambda other: other.release)] if plain and gpu and best.index_url else []
    )
    return tuple(
        in_environment(
            f"Install {one.title}, {why}",
            *removal,
            situation.install("pip", *one.specs, index=one.index_url),
        )
        for one in (best, *second)
    )


def _from_main_index(
    situation: Situation, framework: str, gpu: Capability, natively: bool
) -> Iterator[_Replacement]:
    package, target = situation.package, situation.target
    driver = parse_version(target.driver) if target.driver else ()
    own = leading_version(package.version)
    for release in running_releases(framework, gpu, driver, natively=natively):
        version, cuda = leading_version(release.version), parse_version(release.cuda)
        # pip would take a release that differs only in a local label for the one that is there.
        is_same = version == own and (cuda[:1] == package.cuda[:1] or builds(framework))
        if target.os == "linux" and driver_starts(target, cuda) and not is_same:
            name = release.requirement.partition("==")[0].partition("[")[0]
            title = f"{name} {release.version}, built for CUDA {cuda[0]}"
            yield _Replacement(version, cuda, title, _requirements(release, gpu))


def _requirements(release: Release, gpu: Capability) -> tuple[str, ...]:
    """A framework whose cuDNN comes through an extra would get the newest."""
    is_free = "[" in release.requirement and bool(frameworks()[release.framework].cudnn)
    is_held = is_free and needs_old_cudnn(gpu, parse_version(release.cuda))
    return (release.requirement, OLD_CUDNN) if is_held else (release.requirement,)


def _from_own_index(
    situation: Situation, framework: str, gpu: Capability | None, natively: bool
) -> Iterator[_Replacement]:
    package = situation.package
    own = leading_version(package.version)
    for build in builds(framework):
        cuda, is_same = parse_version(build.cuda), _has_release(build, own)
        is_other = not (is_same and cuda == package.cuda[:2])
        has_code = gpu is None or _has_code(build, gpu, natively)
        if is_other and has_code and driver_starts(situation.target, cuda):
            whose = "its" if is_same else f"{framework} {build.releases[1]}'s"
            yield _Replacement(
                own if is_same else parse_version(build.releases[1]),
                cuda,
                f"{whose} CUDA {build.cuda} build",
                (f"{framework}=={dotted(own) if is_same else build.newest}",),
                build.index,
            )


def lacks_code(framework: str, cuda: Version, release: Version, gpu: Capability) -> bool:
    """Whether the tables know this build on the framework's own index, and that it would fail."""
    known = (
        b for b in builds(framework) if parse_version(b.cuda) == cuda and _has_release(b, release)
    )
    return any(not _has_code(build, gpu, natively=False) for build in known)


def _has_release(build: Build, release: Version) -> bool:
    return parse_version(build.releases[0]) <= release[:2] <= parse_version(build.releases[1])


def _has_code(build: Build, gpu: Capability, natively: bool) -> bool:
    entries = [FatbinEntry("sass", Arch(number)) for number in build.sass]
    entries += [FatbinEntry("ptx", Arch(build.ptx))] if build.ptx and not natively else []
    return any(runs(entry, gpu) for entry in entries)
