"""The ways to get other binaries of a package: a published build, a search, or the source."""

import dataclasses
from collections.abc import Iterator

from msgspec.structs import replace

from cudafit.cures.flags import driver_refuses, target_flags, workable
from cudafit.cures.published import OLD_CUDNN, published_build
from cudafit.cures.situation import Situation
from cudafit.cures.source_builds import rebuilds, startable_toolkits
from cudafit.facts.behaviours import refusal
from cudafit.facts.cuda import toolkits_for
from cudafit.facts.frameworks import families, frameworks
from cudafit.facts.libraries import NEW_CUDNN, needs_old_cudnn, whole_library_of
from cudafit.facts.windows import why_linux_only
from cudafit.model.arch import Capability
from cudafit.model.artifact import File, Package
from cudafit.model.faults import NeedsCuda, NeedsGlibc, NeedsGpuBuild, NeedsKernels
from cudafit.model.remedies import Call, Remedy, in_environment, in_shell, on_host
from cudafit.model.target import Target
from cudafit.model.versions import Version, dotted, parse_version
from cudafit.rules.libraries.platform import tagged_glibc


def for_code(situation: Situation, need: NeedsKernels) -> tuple[Remedy, ...]:
    """Returns the remedies for a package that lacks kernels for the GPU."""
    if need.is_refused:
        return tuple(searches(situation))
    if need.machine_code != "or-ptx":
        native = _other_build(situation, natively=True)
        if native or need.machine_code == "only":
            return native
    return _other_build(situation)


def for_driver(situation: Situation, need: NeedsCuda) -> tuple[Remedy, ...]:
    """Returns replacements that start on this driver. No one should build a framework for that."""
    package, gpu = situation.package, situation.fault.gpu
    if need.compiles_ptx:
        return _other_build(situation)
    if gpu and driver_refuses(gpu, situation.target):
        return ()
    capability = gpu.compute if gpu else None
    if package.framework and not package.conda:
        published = published_build(situation, package.framework, capability)
        is_sure = published and not situation.is_from_log  # a log does not show what else is there
        return published if is_sure else (*published, *searches(situation))
    is_possible = capability and startable_toolkits(situation, capability)
    return _other_build(situation, has_code=True) if is_possible else ()


def for_gpu(situation: Situation, need: NeedsGpuBuild) -> tuple[Remedy, ...]:
    """Returns the remedies that replace a package's CPU build with its GPU build."""
    package = situation.package
    framework = frameworks().get(package.framework or "")
    gpu = min((gpu.compute for gpu in situation.target.gpus if gpu.compute), default=None)
    if situation.target.os == "windows" and (why := why_linux_only(package.name)):
        return tuple(only_on_linux(package.name, why))
    if situation.is_from_log:
        return published_build(situation, package.framework or "", gpu)
    if not (framework and framework.cpu_build_of and gpu):
        return ()
    if package.conda:
        return (conda_search(package, situation.target),)
    gpu_package = framework.packages[1] if len(framework.packages) > 1 else framework.packages[0]
    install = situation.install("pip", gpu_package)
    fallback = in_environment("Install its GPU build, and check that", install)
    if situation.target.os == "windows":
        if package.name in install.specs:
            fallback = next(searches(situation), fallback)
        elif situation.artifact.installed:
            fallback = replace(fallback, actions=(situation.remove("pip", package.name), install))
    return published_build(situation, framework.cpu_build_of, gpu) or (fallback,)


def only_on_linux(name: str, why: str) -> Iterator[Remedy]:
    """Yields the remedy of using WSL2, for a package that has no GPU build for Windows."""
    install = Call(("wsl.exe", "--install"))
    yield on_host(f"{why}. Use {name} under WSL2, which this sets up", install, needs_reboot=True)


def for_glibc(situation: Situation, need: NeedsGlibc) -> tuple[Remedy, ...]:
    """Returns the remedies for a package that needs a newer glibc than the fault found."""
    return for_older_glibc(situation, parse_version(situation.fault.found[0]))


def for_older_glibc(situation: Situation, have: Version) -> tuple[Remedy, ...]:
    """Returns the ways to get a build of the package that runs on the glibc `have`."""
    glibc, package, target = dotted(have[:2]), situation.package, situation.target
    if package.conda:
        return (conda_search(package, target),)
    if package.kind == "python" and package.version:
        if tagged_glibc(package) <= have[:2]:
            # Its tag promises more than its binaries keep, so pip would pick it again.
            if not target.gpus:
                return (Remedy("Find a release that runs with `cudafit resolve` and --gpu"),)
            there = dataclasses.replace(situation, target=replace(target, glibc=glibc))
            return tuple(searches(there))
        summary = f"On that machine, let pip pick the newest wheel for glibc {glibc}"
        return (in_environment(summary, situation.install("pip", package.name, way="wheel-again")),)
    sysroot = "2.28" if have >= (2, 28) else "2.17"
    subdir = "linux-aarch64" if target.arch == "aarch64" else "linux-64"
    create = ("conda", "create", "-y", "-n", "old-glibc", "-c", "conda-forge")
    compiler = Call((*create, f"gxx_{subdir}", f"sysroot_{subdir}={sysroot}"))
    return (in_environment(f"Rebuild it against glibc {sysroot}, with this compiler", compiler),)


def conda_search(package: Package, target: Target, *beside: Package) -> Remedy:
    """Returns the remedy that runs `cudafit resolve --conda` for these packages.

    pip would write over what conda installed, and leave the rest of that stack behind.
    """
    names = [_on_conda_forge(each) for each in (package, *beside)]
    summary = f"Find conda-forge's newest {names[0]} that runs there, with dependencies to match"
    words = ("cudafit", "resolve", "--conda", *names, *target_flags([target]))
    return in_shell(summary, Call(words))


def searches(situation: Situation) -> Iterator[Remedy]:
    """Yields the remedy that runs `cudafit resolve` for the package, if it may be published."""
    package, artifact, target = situation.package, situation.artifact, situation.target
    family = families().get(package.framework or "")
    is_published = package.version or (situation.is_from_log and family and target.gpus)
    if package.conda:
        yield conda_search(package, target)
    elif package.kind == "python" and is_published:
        name = family.names[0] if family else package.name
        words = ["cudafit", "resolve", name, *target_flags([target])]
        python = situation.python if artifact.installed else artifact.asked_python
        if python:
            words += ["--python", python]
        if artifact.index_url:
            words += ["--index-url", artifact.index_url]
        summary = f"Find the newest {name} that runs there, with dependencies to match"
        if not (family or situation.is_from_index):
            summary = f"Only if the index's {name} is the same project, find a release that runs"
        yield in_shell(summary, Call(tuple(words)))


def _on_conda_forge(package: Package) -> str:
    """Returns the name to ask conda-forge for.

    CuPy's files are cupy-core's, but its libraries come with cupy.
    """
    framework = frameworks().get(package.framework or "")
    gpu_project = framework.cpu_build_of if framework else None
    family = families().get(gpu_project or package.framework or "")
    if family and family.conda:
        return family.conda
    return (package.conda or package).name


def _other_build(
    situation: Situation, *, natively: bool = False, has_code: bool = False
) -> tuple[Remedy, ...]:
    """Returns replacements that have code for this GPU and, if any does, start on this driver."""
    card, package, files = situation.fault.gpu, situation.package, situation.files
    if not (card and (gpu := card.compute)):
        return ()
    if driver_refuses(card, situation.target):
        situation = dataclasses.replace(situation, target=workable(situation.target))
    only_cudnn = bool(files) and all(file.name.startswith(("libcudnn", "cudnn")) for file in files)
    if only_cudnn and needs_old_cudnn(gpu, package.cuda):
        return (_old_cudnn(situation, gpu),)
    if package.conda and (package.kind == "python" or all(whole_library_of(f.name) for f in files)):
        return (conda_search(package, situation.target),)
    # The tables judge a framework's kernels, and not a compiler that it loads.
    if package.framework in families() and not (files and all(f.binary.compiler for f in files)):
        published = published_build(situation, package.framework, gpu, natively=natively)
        if natively:
            return published
        if published:
            return (*published, *searches(situation))
    if situation.is_from_log:
        return tuple(searches(situation))
    if files and all(file.owner == package.name and whole_library_of(file.name) for file in files):
        return tuple(_nvidia_library(situation, files[0], gpu))
    # Neither its source's limits nor a compiler that it brings change with a rebuild.
    if refusal(package.name, package.version, gpu) or all(f.binary.compiler for f in files):
        return tuple(searches(situation))
    if not situation.is_from_index and package.framework not in families():
        return (*rebuilds(situation, gpu, has_code), *searches(situation))
    return (*searches(situation), *rebuilds(situation, gpu, has_code))


def _old_cudnn(situation: Situation, gpu: Capability) -> Remedy:
    """Returns the remedy that installs the last cuDNN with code for an old GPU."""
    owners = (situation.named(file.owner) for file in situation.files)
    install = situation.install("pip", OLD_CUDNN)
    if any(owner and owner.conda for owner in owners):
        install = situation.install("conda", f"cudnn<{NEW_CUDNN}")
    return in_environment(f"Install the last cuDNN with code for {gpu.sm}", install)


def _nvidia_library(situation: Situation, file: File, gpu: Capability) -> Iterator[Remedy]:
    """Yields the remedy for one of NVIDIA's own wheels: that of another CUDA, or a newer one."""
    library = whole_library_of(file.name)
    majors = [kit[0] for kit in startable_toolkits(situation, gpu) or toolkits_for(gpu)]
    if not (library and majors):
        return
    name = library.pip_name(majors[-1])
    if majors[-1] >= 11 and (majors[-1],) != situation.package.cuda[:1]:
        summary = f"Use {library.title} for CUDA {majors[-1]}, with software built for that CUDA"
        yield in_environment(summary, situation.install("pip", name))
    else:
        newer = situation.install("pip", name, way="upgrade")
        yield in_environment(f"Install a newer {library.title}", newer)
