"""`check --build`: whether this shell can compile a CUDA extension for an environment."""

import os
import re
from collections.abc import Iterator

from msgspec.structs import replace

from cudafit.facts.cuda import chips, compiles_for, toolkits, toolkits_for
from cudafit.facts.frameworks import frameworks
from cudafit.model.arch import Capability
from cudafit.model.artifact import Artifact, Package
from cudafit.model.compilers import Compilers
from cudafit.model.faults import (
    Fault,
    NeedsHostCompiler,
    NeedsToolkit,
)
from cudafit.model.remedies import (
    Below,
    Remedy,
    SetVariable,
    in_shell,
    on_host,
)
from cudafit.model.target import Target
from cudafit.model.text import listing
from cudafit.model.versions import Version, dotted
from cudafit.rules.cuda_versions import driver_starts, usable_toolkits

_USUAL_HOME = "NVIDIA GPU Computing Toolkit\\CUDA" if os.name == "nt" else "/usr/local/cuda"
_NO_DRIVER_HELPS = "A newer driver will not help: nvcc is no part of the driver."


def judge_building(artifact: Artifact, target: Target, compilers: Compilers) -> Iterator[Fault]:
    """Yields the faults of the toolkit, host compiler and architectures that a build would use."""
    host = next((p for p in artifact.packages if p.framework and p.cuda[1:]), None)
    gpus = [gpu.compute for gpu in target.gpus if gpu.compute]
    wanted = host.cuda if host else _newest_for(gpus, target)
    if not (compilers.nvcc and compilers.has_headers):
        rows = (frameworks()[p.framework] for p in artifact.packages if p.framework and p.cuda)
        if not compilers.wrapped or any(row.guesses_cuda_home for row in rows):
            if not host:
                wanted = _installed_release(compilers, target) or wanted
            yield _no_toolkit(compilers, wanted)
            return
        yield _only_wrapped(compilers, compilers.wrapped)
        nvcc = compilers.other_homes[compilers.wrapped]
        compilers = replace(compilers, home=compilers.wrapped, nvcc=nvcc, has_headers=True)
    if host and compilers.nvcc != wanted:
        yield _mismatch(compilers, host, artifact)
    if target.os == "windows":
        yield from _judge_msvc(compilers)
    else:
        yield from _judge_host_compiler(compilers)
    yield from _judge_architectures(compilers, gpus, target)


def _newest_for(gpus: list[Capability], target: Target) -> Version:
    """Returns the newest toolkit that compiles for these GPUs and, if possible, fits the driver."""
    released = [version for version, kit in toolkits().items() if kit.released]
    fitting = [v for v in released if all(v in toolkits_for(gpu) for gpu in gpus)]
    return max([v for v in fitting if driver_starts(target, v)] or fitting or released)


def _installed_release(compilers: Compilers, target: Target) -> Version:
    """Returns the release of the first other toolkit here that suits the target; empty if none."""
    usable = usable_toolkits([target])
    return next((v for v in compilers.other_homes.values() if v in usable or not target.gpus), ())


def _switch_to(compilers: Compilers, home: str) -> Remedy:
    """Returns the remedy of switching to the toolkit in `home`."""
    return in_shell(
        f"Use the CUDA {dotted(compilers.other_homes[home])} in {home}",
        SetVariable("CUDA_HOME", home),
        SetVariable("PATH", Below("CUDA_HOME", "bin"), "prepend"),
    )


def _switch_to_better(compilers: Compilers, cuda: Version) -> tuple[Remedy, ...]:
    """Returns the remedy of switching to an installed toolkit nearer to `cuda`, if there is one."""
    same_major = {home: v for home, v in compilers.other_homes.items() if v[0] == cuda[0]}
    is_any_better = compilers.nvcc[:1] != cuda[:1] or not compilers.has_headers
    if not (same_major and (cuda in same_major.values() or is_any_better)):
        return ()
    home = max(same_major, key=lambda path: (same_major[path] == cuda, same_major[path]))
    return (_switch_to(compilers, home),)


def _where(compilers: Compilers) -> str:
    """Returns the line of evidence that says which toolkit builds use, and why."""
    how = {"": "the default", "PATH": "by the nvcc on PATH"}.get(compilers.home_from)
    return f"builds use {compilers.home} ({how or f'by {compilers.home_from}'})"


def _only_wrapped(compilers: Compilers, real: str) -> Fault:
    """Returns the note that the nvcc on PATH only wraps the toolkit in `real`."""
    return Fault(
        cause="toolkit-missing",
        severity="note",
        summary=f"the nvcc on PATH runs the toolkit in {real}, and CMake will find that",
        evidence=(f"a setup.py that goes by nvcc's folder would look in {compilers.home} instead",),
        remedies=(_switch_to(compilers, real),),
    )


def _no_toolkit(compilers: Compilers, wanted: Version) -> Fault:
    """Returns the fault that a build finds no working nvcc, or no headers."""
    lacks = "the CUDA headers (cuda_runtime_api.h)" if compilers.nvcc else "nvcc"
    if compilers.home:
        evidence = [f"{_where(compilers)}, which lacks {'them' if compilers.nvcc else 'it'}"]
    else:
        evidence = [f"CUDA_HOME is not set, no nvcc is on PATH, and {_USUAL_HOME} does not exist"]
    if compilers.is_stray:
        lacks = "an nvcc that can compile"
        evidence[0] = _where(compilers)
        evidence.append("its nvcc is a link or a copy, and only works from its toolkit's own bin")
    if compilers.wrapped:
        evidence.append(f"only CMake follows that nvcc to its toolkit, {compilers.wrapped}")
    builder = "the framework's cpp_extension" if compilers.wrapped else "a build"
    return Fault(
        cause="toolkit-missing",
        severity="error",
        summary=f"{builder} would not find {lacks}",
        evidence=tuple(evidence),
        wont_help=_NO_DRIVER_HELPS,
        need=NeedsToolkit(wanted),
        remedies=_switch_to_better(compilers, wanted),
    )


def _mismatch(compilers: Compilers, host: Package, artifact: Artifact) -> Fault:
    """Returns the fault that nvcc is of another CUDA than the framework `host`."""
    wanted, strict = host.cuda, frameworks()[host.framework or ""].exact_toolkit_for
    other_major = compilers.nvcc[0] != wanted[0]
    rule = f"{host.name} only warns of another minor version"
    if strict:
        rule += f", but {listing(strict.values())} refuses it"
    return Fault(
        cause="toolkit-mismatch",
        severity="error" if other_major or any(map(artifact.package_named, strict)) else "warning",
        package=host.name,
        found=(dotted(compilers.nvcc),),
        summary=f"nvcc is CUDA {dotted(compilers.nvcc)}, "
        f"and {host.label} is built with {dotted(wanted)}",
        evidence=(
            _where(compilers),
            "an extension must have the same major version" if other_major else rule,
        ),
        wont_help=_NO_DRIVER_HELPS,
        need=NeedsToolkit(wanted),
        remedies=_switch_to_better(compilers, wanted),
    )


def _judge_host_compiler(compilers: Compilers) -> Iterator[Fault]:
    """Yields a fault if there is no gcc or clang, or nvcc refuses it as too new."""
    host, kit = compilers.host, toolkits().get(compilers.nvcc)
    newest_gcc = compilers.newest_accepted.get("gcc") or (kit.gcc if kit else None)
    cuda = f"CUDA {dotted(compilers.nvcc)}"
    if host is None:
        summary = "there is no C++ compiler for nvcc to call"
    else:
        newest = newest_gcc if host.family == "gcc" else compilers.newest_accepted.get(host.family)
        if newest is None or host.version[0] <= newest:
            return
        summary = f"{cuda} accepts {host.family} up to {newest}, "
        summary += f"and {host.path} is {dotted(host.version)}"
    yield Fault(
        cause="unsupported-compiler",
        severity="warning" if host and compilers.skips_compiler_check else "error",
        summary=summary,
        wont_help="-allow-unsupported-compiler will not help for long: it only skips the check.",
        need=NeedsHostCompiler(newest_gcc, host is not None),
    )


def _judge_msvc(compilers: Compilers) -> Iterator[Fault]:
    """Yields a fault if there is no MSVC, or nvcc refuses its version."""
    host, span = compilers.host, compilers.accepted_msvc
    if host and (not span or span[0] <= host.version <= span[1]):
        return
    summary = "there is no C++ compiler for nvcc to call"
    remedy = on_host('Install Visual Studio\'s Build Tools, with "Desktop development with C++"')
    if host and span:
        summary = f"CUDA {dotted(compilers.nvcc)} accepts MSVC {dotted(span[0])} to "
        summary += f"{dotted(span[1])}, and {host.path} is {dotted(host.version)}"
        good = (cl.version for cl in compilers.other_hosts if span[0] <= cl.version <= span[1])
        remedy = on_host(
            f"Add a toolset from 14.{span[0][1]} to 14.{span[1][1]} with Visual Studio's "
            "installer, or install a CUDA toolkit of this compiler's time"
        )
        if other := next(good, None):
            remedy = Remedy(f"Build in a cmd that has run vcvars64.bat -vcvars_ver=14.{other[1]}")
    yield Fault(
        cause="unsupported-compiler",
        severity="warning" if host and compilers.skips_compiler_check else "error",
        summary=summary,
        remedies=(remedy,),
    )


def _judge_architectures(
    compilers: Compilers, gpus: list[Capability], target: Target
) -> Iterator[Fault]:
    """Yields a fault for each list of architectures that nvcc cannot compile in full."""
    nvcc = compilers.nvcc
    # What a variable asks for is built in place of the GPU's own architecture.
    asked = {name: _parse_arch_list(text) for name, text in compilers.arch_lists.items()}
    for source, wanted in (asked or {"": gpus}).items():
        if refused := [gpu for gpu in wanted if compiles_for(nvcc, gpu) is False]:
            names = listing(dict.fromkeys(gpu.sm for gpu in refused))
            newest = _newest_for(refused, target)
            remedies = _switch_to_better(compilers, newest)
            if source and (
                kept := [gpu for gpu in dict.fromkeys(wanted + gpus) if compiles_for(nvcc, gpu)]
            ):
                spelt = ";".join(str(gpu if "TORCH" in source else gpu.number) for gpu in kept)
                remedies = (
                    in_shell(f"Leave {names} out", SetVariable(source, spelt)),
                    *remedies,
                )
            yield Fault(
                cause="unsupported-arch",
                severity="error",
                summary=f"CUDA {dotted(nvcc)} cannot compile for {names}",
                evidence=(
                    f"{source} asks for that" if source else "that is the GPU's architecture",
                ),
                wont_help=_NO_DRIVER_HELPS,
                need=NeedsToolkit(newest),
                remedies=remedies,
            )


def _parse_arch_list(text: str) -> list[Capability]:
    """Returns the capabilities in a list such as `6.1;8.0+PTX`, `61;80-real` or `Pascal`."""
    numbers = [int(n.replace(".", "")) for n in re.findall(r"[0-9]{1,2}\.[0-9]|[0-9]{2,3}", text)]
    named = [c for c, chip in chips().items() if chip.generation in text and not chip.tegra]
    return [*map(Capability.of_number, numbers), *named[:1]]
