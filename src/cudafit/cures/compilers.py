"""Where to get a toolkit, and a host compiler that it accepts."""

from collections.abc import Iterator

from cudafit.cures.repairs import reinstall
from cudafit.cures.situation import Situation
from cudafit.facts.cuda import FIRST_CUDA_ON_CONDA
from cudafit.facts.frameworks import frameworks
from cudafit.model.faults import NeedsHostCompiler, NeedsToolkit, NeedsTools
from cudafit.model.remedies import (
    Below,
    Install,
    Remedy,
    Run,
    SetVariable,
    in_environment,
    in_shell,
    on_host,
)
from cudafit.model.versions import dotted
from cudafit.rules.cuda_versions import usable_toolkits


def for_toolkit(situation: Situation, need: NeedsToolkit) -> Iterator[Remedy]:
    """Yields the ways to install a CUDA toolkit without its driver."""
    version = dotted(need.release)
    if situation.target.os == "windows":
        yield on_host(f"Install CUDA {version} from NVIDIA's toolkit archive, without its driver")
        return
    if need.release >= FIRST_CUDA_ON_CONDA:
        home = f'"$HOME/cuda-{version}"'
        specs = (f"cuda-version={version}", "cuda-nvcc", "cuda-libraries-dev")
        yield in_shell(
            f"Get CUDA {version} from conda-forge",
            Install("conda", specs, aside=Below("HOME", f"cuda-{version}")),
            Run(f'export CUDA_HOME={home} CUDA_INC_PATH="$(echo {home}/targets/*/include)"'),
        )
    yield on_host(
        f"Install CUDA {version} from NVIDIA's repository, without its driver",
        Install("apt", (f"cuda-toolkit-{version.replace('.', '-')}",)),
        SetVariable("CUDA_HOME", f"/usr/local/cuda-{version}"),
    )


def for_host_compiler(situation: Situation, need: NeedsHostCompiler) -> Iterator[Remedy]:
    """Yields the ways to install a GCC that nvcc accepts."""
    major = f"-{need.newest_gcc}" if need.newest_gcc and need.has_one else ""
    spec = f"gxx={need.newest_gcc}" if need.newest_gcc else "gxx"
    yield in_shell(
        "Get a GCC that it accepts from conda-forge",
        Install("conda", (spec,), aside=Below("HOME", f"gcc{major}")),
        SetVariable("PATH", Below("HOME", f"gcc{major}/bin"), "prepend"),
        SetVariable("CC", "gcc"),
        SetVariable("CXX", "g++"),
    )
    yield on_host(
        "Or from apt",
        Install("apt", (f"g++{major}",)),
        SetVariable("CC", f"gcc{major}"),
        *(SetVariable(name, f"g++{major}") for name in ("CXX", "CUDAHOSTCXX", "NVCC_CCBIN")),
    )


def for_tools(situation: Situation, need: NeedsTools) -> Iterator[Remedy]:
    """Yields the ways to install the compilers and headers that a package calls as it runs."""
    package, names = situation.package, set(need.names)
    framework = frameworks().get(package.framework or "")
    if framework and names & {"ptxas", "libdevice"}:
        if framework.compiles:
            yield reinstall(situation, package)
        elif package.cuda:
            wheel = f"nvidia-cuda-nvcc=={package.cuda[0]}.*"
            if package.cuda < (13,):
                wheel = "nvidia-cuda-nvcc-cu12"
            yield in_environment("Install NVIDIA's compiler wheel", situation.install("pip", wheel))
    if "nvcc" in names:
        hosts = (other.cuda for other in situation.artifact.packages if other.framework)
        usable = usable_toolkits([situation.target])[-1:]
        if release := next((cuda for cuda in (*hosts, *usable) if cuda[1:]), None):
            yield from for_toolkit(situation, NeedsToolkit(release))
    from_apt = {"cc": "gcc", "python-headers": f"python{situation.python or 3}-dev"}
    if specs := [spec for tool, spec in from_apt.items() if tool in names]:
        install = Install("apt", tuple(specs))
        yield in_environment("On Debian or Ubuntu, install what it lacks", install, needs_root=True)
