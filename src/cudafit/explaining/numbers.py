"""The versions and names that a log gives, and what the tables make of them."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from cudafit.explaining.scanner import Sighting
from cudafit.facts.advice import advice
from cudafit.facts.cuda import (
    chips,
    cuda_of_driver,
    cuda_of_ptx,
    driver_floor,
    toolkits,
    toolkits_for,
)
from cudafit.facts.libraries import toolkits_with
from cudafit.host.gpu_names import recognise
from cudafit.model.arch import Capability
from cudafit.model.symbols import demangled
from cudafit.model.target import Gpu, Target
from cudafit.model.text import listing, printable
from cudafit.model.versions import Version, dotted, parse_version
from cudafit.rules.cuda_versions import driver_starts

Values = dict[str, str]

# What holds for the whole log, wherever it was read. The rest belongs to its own message.
_SHARED = (
    *("driver", "driver_cuda", "cuda", "cuda_tag", "toolkit", "framework_cuda", "last_branch"),
    *("gpu", "arch", "capability", "archs", "framework", "torch_version", "windows"),
    *(
        "amd",
        "gfx",
        "usual_user",
        "gpu_works",
        "framework_is_cpu",
        "is_compiling",
        "mmcv_spec",
        "is_installing",
    ),
)
_LONGEST_NAME = 120
_DLL = re.compile(r"(\w+?)(?:64)?_(\d\d?)(\d?)(?:_0)?\.dll")


def values_of_log(sightings: Sequence[Sighting], target: Target | None) -> Values:
    """Returns the values that hold for the whole log. A target only fills their gaps."""
    values: Values = {}
    for sighting in sightings:
        for key, value in sighting.match.values:
            if key in _SHARED and not (key == "driver" and parse_version(value)[0] < 100):
                values.setdefault(key, value)
    if target and not values.keys() & {"driver", "driver_cuda"}:
        values |= _nonempty(driver=target.driver, driver_cuda=target.cuda)
    if target and not values.keys() & {"gpu", "arch", "capability"}:
        kinds = {(gpu.name, gpu.capability) for gpu in target.gpus}
        if len(kinds) == 1:
            name, capability = kinds.pop()
            values |= _nonempty(gpu=printable(name), capability=capability)
    return values


def worked_out(given: Values) -> Values:
    """Returns the values, with all that follows from them by the tables."""
    values = dict(given)
    for step in (
        _gpu_values,
        _soname_values,
        _library_values,
        _driver_values,
        _cuda_values,
        _asked_arch_values,
        _gcc_values,
        _name_values,
    ):
        values |= step(values)
    return values


def gpu_of(values: Values) -> Gpu | None:
    """Returns the GPU that a log's values describe. None if they give no compute capability."""
    if "capability" not in values:
        return None
    model = recognise(values.get("gpu", ""))
    name = values.get("gpu", f"an sm_{values['capability'].replace('.', '')} GPU")
    return Gpu(name=name, capability=values["capability"], kind=model.kind if model else None)


def version_of(values: Values, key: str) -> Version | None:
    return parse_version(values[key]) if key in values else None


def _nonempty(**values: str | None) -> Values:
    return {key: value for key, value in values.items() if value}


def _major_minor(text: str) -> str:
    """Returns `12.8` for `12.8.93`, and for the 12080 of CUDA's own API."""
    version = parse_version(text)
    if version[0] >= 1000:
        version = (version[0] // 1000, version[0] % 1000 // 10)
    return dotted(version[:2])


def _capability_of(arch: str) -> Capability:
    return Capability.of_number(int(arch.lower().rstrip("af")))


def _toolkit_range(capability: Capability) -> str | None:
    """Returns the toolkits that compile for a chip as a phrase, such as "11.8 or newer"."""
    if not (versions := toolkits_for(capability)):
        return None
    first, last = dotted(versions[0]), dotted(versions[-1])
    return f"{first} or newer" if versions[-1] == max(toolkits()) else f"{first} to {last}"


def _old_conda_spec(package: str, release: str) -> str | None:
    """Returns the spec of an old release of a conda package, if it was published."""
    return f"{package}={release}" if release in advice().old_conda_releases[package] else None


def _toolkit_spec(cuda: Version) -> str | None:
    """Returns conda-forge's spec for a toolkit. The package was renamed with CUDA 12."""
    if cuda >= (12,):
        return f"cuda-toolkit={dotted(cuda)}"
    return _old_conda_spec("cudatoolkit-dev", dotted(cuda))


def _gcc_values(values: Values) -> Values:
    """Returns the conda spec of the newest GCC that nvcc accepts."""
    if not (gcc := version_of(values, "newest_gcc")):
        return {}
    old = _old_conda_spec("gxx_linux-64", dotted(gcc))
    return _nonempty(gcc_spec=f"gxx_linux-64={dotted(gcc)}" if gcc >= (9,) else old)


def _gpu_values(values: Values) -> Values:
    """Returns the GPU's capability, architecture, toolkits and last driver branch."""
    if "arch" in values:
        capability = _capability_of(values["arch"])
    elif "capability" in values:
        capability = Capability.parse(values["capability"])
    elif (model := recognise(values.get("gpu", ""))) and model.capability:
        capability = Capability.parse(model.capability)
    else:
        return {}
    chip, last_branch = chips().get(capability), values.get("last_branch")
    if not last_branch and chip and chip.last_branch:
        last_branch = str(chip.last_branch)
    return _nonempty(
        capability=str(capability),
        arch=str(capability.number),
        gpu_toolkits=_toolkit_range(capability),
        last_branch=last_branch,
        gpu_is_before_maxwell="yes" if capability.number < 50 else None,
    )


def _soname_values(values: Values) -> Values:
    """Returns the library's name as the tables know it: libcudart.so.11.0 for cudart64_110.dll."""
    name = values.get("library", "")
    if dll := _DLL.fullmatch(name):
        stem, major, minor = dll.groups()
        # cudart64_90.dll is CUDA 9.0's.
        if int(major) >= 50:
            major, minor = major[0], major[1:]
        name = f"lib{stem}.so.{major}.{minor}" if minor else f"lib{stem}.so.{major}"
    stem, _, number = name.partition(".so.")
    short = f"{stem}.so.{number.partition('.')[0]}"
    is_short = stem.startswith("libcudnn") or (toolkits_with(short) and not toolkits_with(name))
    return _nonempty(soname=short if number and is_short else name)


def _library_values(values: Values) -> Values:
    """Returns the CUDA that the library belongs to, and its wheel or its old conda package."""
    name = values.get("soname", "")
    for glob, library in advice().libraries.items():
        if fnmatchcase(name, glob):
            return {"library_cuda": library.cuda, "library_wheel": library.wheel}
    # A soname that several major releases share names none.
    majors = {release[0] for release in toolkits_with(name)}
    if len(majors) == 1 and min(majors) >= 11:
        return {"library_cuda": str(min(majors))}
    # Up to CUDA 10, the toolkit's sonames ended in its version.
    stem, _, suffix = name.partition(".so.")
    old = {dotted(version) for version in toolkits() if version < (11,)}
    if stem.startswith(("libcu", "libnpp", "libnvrtc")) and suffix in old:
        spec = _old_conda_spec("cudatoolkit", suffix)
        return _nonempty(library_cuda=suffix, library_before_wheels=suffix, cudatoolkit_spec=spec)
    return {}


def _driver_values(values: Values) -> Values:
    """Returns the newest CUDA that the driver supports."""
    if "driver_cuda" in values:
        return {"driver_cuda": _major_minor(values["driver_cuda"])}
    driver = version_of(values, "driver")
    cuda = cuda_of_driver(driver) if driver else (0, 0)
    return {"driver_cuda": dotted(cuda)} if any(cuda) else {}


def _cuda_values(values: Values) -> Values:
    """Returns the CUDA that the software and its toolkit have, and the drivers that it needs."""
    found: Values = {
        key: _major_minor(values[key]) for key in ("toolkit", "framework_cuda") if key in values
    }
    if framework := found.get("framework_cuda"):
        found |= _nonempty(framework_toolkit_spec=_toolkit_spec(parse_version(framework)))
    if ptx := version_of(values, "ptx"):
        cuda = cuda_of_ptx(ptx[:2])
    elif tag := values.get("cuda_tag"):
        cuda = divmod(int(tag), 10)
    else:
        cuda = None
    if "cuda" in values and not ptx:
        cuda = parse_version(_major_minor(values["cuda"]))
    if (known := version_of(values, "known_ptx")) and "driver_cuda" not in values:
        found |= _nonempty(driver_cuda=dotted(cuda_of_ptx(known[:2]) or ()))
    if not cuda:
        return found
    kit = toolkits().get(cuda)
    driver_cuda = version_of(values | found, "driver_cuda")
    starts = driver_cuda is None or driver_starts(Target(cuda=dotted(driver_cuda)), cuda)
    # A driver that starts this runtime and still fails lacks a feature of the newer one.
    needed = kit.driver if kit and driver_cuda and starts else driver_floor(cuda)
    return found | _nonempty(
        cuda=dotted(cuda),
        needed_driver=values.get("needed_driver") or needed,
        paired_driver=kit.driver if kit else None,
        floor_driver=driver_floor(cuda) if starts and cuda >= (11,) else None,
    )


def _asked_arch_values(values: Values) -> Values:
    """Returns the architecture that a build asked for, and the toolkits that have it."""
    if "asked_capability" in values:
        arch = str(Capability.parse(values["asked_capability"]).number)
    elif not (arch := values.get("asked_arch", "")):
        return {}
    capability = _capability_of(arch)
    # The nearest toolkit that has it: the last before it was dropped, or the first to add it.
    versions = toolkits_for(capability)
    dropped = versions and versions[-1] != max(toolkits())
    spec = None
    if versions:
        spec = _toolkit_spec(versions[-1] if dropped else versions[0])
    return _nonempty(
        asked_arch=arch,
        asked_toolkits=_toolkit_range(capability),
        asked_toolkit_spec=spec,
        asked_is_dropped="yes" if dropped else None,
        gpu_is_asked="yes" if str(capability) == values.get("capability") else None,
    )


def _name_values(values: Values) -> Values:
    """Returns the names to show: the extension's package, the demangled symbol, the libraries."""
    extension = values.get("extension", "")
    packages = (name for glob, name in advice().extensions.items() if fnmatchcase(extension, glob))
    package = next(packages, None)
    symbol = demangled(values["symbol"]) if "symbol" in values else ""
    if len(symbol) > _LONGEST_NAME:
        symbol = f"{symbol[:_LONGEST_NAME]}..."
    return _nonempty(
        package=package,
        source_spec=package,
        symbol_name=printable(symbol),
        libraries=values.get("libraries") or listing([values.get("library", "")]),
    )
