"""Who supplies a library: pip, conda or apt."""

import dataclasses
from collections.abc import Iterator

from msgspec.structs import replace

from cudafit.cures.builds import for_driver, for_gpu
from cudafit.cures.drivers import driver_remedies
from cudafit.cures.repairs import for_framework, reinstall
from cudafit.cures.situation import Situation, is_uvs
from cudafit.facts.behaviours import behaviours_of
from cudafit.facts.frameworks import frameworks
from cudafit.facts.libraries import (
    NvidiaLibrary,
    cuda_of_soname,
    split_soname,
    suppliers,
    toolkits_with,
    whole_library_of,
)
from cudafit.model.artifact import Package
from cudafit.model.faults import NeedsCuda, NeedsGpuBuild, NeedsMatchingBuild
from cudafit.model.remedies import (
    Below,
    Call,
    InSite,
    Install,
    Remedy,
    SetVariable,
    in_environment,
    in_shell,
    search_first,
)
from cudafit.model.versions import Version, dotted
from cudafit.rules.case import driver_cuda, driver_label
from cudafit.rules.cuda_versions import FIRST_MINOR_COMPATIBLE, driver_starts
from cudafit.rules.gpu.use import package_uses_cuda


def supplies(situation: Situation, soname: str) -> Iterator[Remedy]:
    """Yields the ways to install a library, the least invasive first."""
    is_conda = situation.artifact.is_conda
    if library := whole_library_of(soname):
        yield from _of_nvidia(situation, library, soname)
    elif supplier := suppliers().get(split_soname(soname)[0]):
        if there := situation.named(supplier.pip):
            # It is installed, so a plain install would do nothing: this build lacks the library.
            yield from other_build_of(situation, there)
        elif supplier.pip and not (situation.package.conda and supplier.conda and is_conda):
            yield in_environment(f"Install {supplier.pip}", situation.install("pip", supplier.pip))
        if supplier.conda and is_conda:
            install = situation.install("conda", supplier.conda)
            yield in_environment("Install it with conda", install)
        if supplier.apt:
            yield _apt(supplier.apt)
    else:
        summary = "Find the package that supplies it, and install that"
        yield in_shell(summary, Call(("apt-file", "search", soname)))


def other_build_of(situation: Situation, supplier: Package) -> Iterator[Remedy]:
    """Yields the remedies for a library that its installed supplier lacks.

    They take a matching release or, where the supplier is a CPU build, its GPU build.
    """
    if package_uses_cuda(supplier):
        yield from for_framework(situation, NeedsMatchingBuild(supplier.name))
    else:
        fault = replace(situation.fault, package=supplier.name, files=())
        yield from for_gpu(dataclasses.replace(situation, fault=fault), NeedsGpuBuild())


def _of_nvidia(situation: Situation, library: NvidiaLibrary, soname: str) -> Iterator[Remedy]:
    """Yields the ways to get one of NVIDIA's libraries, or software that does without it."""
    package = situation.package
    number = split_soname(soname)[1]
    shipped_in = cuda_of_soname(soname)
    is_own = shipped_in[:1] <= package.cuda[:1] and _ships(soname, package.cuda)
    cuda = package.cuda if is_own else shipped_in
    if cuda and not driver_starts(situation.target, cuda):
        yield from _beyond_the_driver(situation, cuda)
        return
    if host := _framework_of_another_cuda(situation, cuda):
        # With its library it would load, and then fail against the framework.
        yield from for_framework(situation, NeedsMatchingBuild(host.name))
        return
    is_old = not cuda or cuda[0] < FIRST_MINOR_COMPATIBLE
    rival = None if is_old else _installed_wheel(situation, library, cuda)
    if rival and _would_replace(situation, rival, library, number, cuda):
        yield from _install_apart(situation, rival, library, number, cuda)
        return
    if package.conda or (situation.artifact.is_conda and package.kind != "python") or is_old:
        yield _from_conda(situation, library, number, cuda)
    elif own := _own_requirement(package, library):
        summary = f"Install the NVIDIA libraries that {package.name} asks for"
        yield in_environment(summary, situation.install("pip", own))
    elif package.kind == "python":
        yield _from_wheel(situation, library, number, cuda)
    if not is_old:
        stem = library.apt.replace("{soname}", number)
        release = f"-{cuda[0]}" if library.own_release else f"-{cuda[0]}-{(*cuda, 0)[1]}"
        yield _apt(stem if stem[-1].isdigit() else stem + release, " from NVIDIA's repository")


def _framework_of_another_cuda(situation: Situation, cuda: Version) -> Package | None:
    """Returns the framework that the package extends, if that is of another major CUDA."""
    package = situation.package
    hosts = map(situation.named, package.requires if cuda and not package.framework else ())
    rows = behaviours_of(package.name, package.version)
    extended = {row.goes_with for row in rows} | _linked_frameworks(package)
    others = (h for h in hosts if h and h.name in extended and h.cuda and h.cuda[0] != cuda[0])
    return next(others, None)


def _linked_frameworks(package: Package) -> set[str]:
    """Returns pip's names for the suppliers of the libraries that a package links."""
    needed = (name for file in package.files for name in file.binary.linkage.needed)
    return {row.pip for name in needed if (row := suppliers().get(split_soname(name)[0]))}


def _installed_wheel(situation: Situation, library: NvidiaLibrary, cuda: Version) -> Package | None:
    """Returns the installed wheel that an install of this library would write over.

    cuDNN and NCCL keep their paths for every CUDA.
    """
    majors = (cuda[0], *(range(11, 20) if library.own_release else ()))
    found = (situation.named(library.pip_name(major)) for major in majors)
    return next(filter(None, found), None) if situation.artifact.installed else None


def _would_replace(
    situation: Situation, rival: Package, library: NvidiaLibrary, number: str, cuda: Version
) -> bool:
    """Whether to install the library would do nothing, or take another package's away."""
    others = (p for p in situation.artifact.packages if p.name != situation.package.name)
    is_needed = any(rival.name in other.requires for other in others)
    is_other = rival.name != library.pip_name(cuda[0]) or not _is_release(rival, library, number)
    return is_needed if is_other else _is_altered(situation, rival)


def _is_release(wheel: Package, library: NvidiaLibrary, number: str) -> bool:
    """Whether a wheel has the library under this number. Only cuDNN's can have another."""
    return library.title != "cuDNN" or wheel.version.startswith(f"{number}.")


def _is_altered(situation: Situation, wheel: Package) -> bool:
    """Whether the copy at fault is this wheel's own, in the very release that a package pins."""
    link, pin = situation.wrong_copy, f"{wheel.name}=={wheel.version}"
    lines = (line.replace(" ", "") for p in situation.artifact.packages for line in p.requirements)
    is_pinned = any(line.partition(";")[0] == pin for line in lines)
    return bool(link and link.owner == wheel.name and is_pinned)


def _install_apart(
    situation: Situation, rival: Package, library: NvidiaLibrary, number: str, cuda: Version
) -> Iterator[Remedy]:
    """Yields the remedy that installs a library in a folder of its own, or restores `rival`."""
    if _is_altered(situation, rival):
        yield reinstall(situation, rival)
        return
    name, folder = library.pip_name(cuda[0]), f"{library.pip}-{number}-cu{cuda[0]}"
    spec = f"{name}=={number}.*" if number.strip("0") else name
    yield in_environment(
        f"Install {library.title} {number} apart, since {rival.name} has its place",
        Install(
            "pip",
            (spec,),
            situation.artifact.python,
            aside=Below("HOME", folder),
            by_uv=is_uvs(situation.artifact),
        ),
        search_first(Below("HOME", f"{folder}/nvidia/{library.wheel_folder(cuda[0])}/lib")),
    )


def _beyond_the_driver(situation: Situation, cuda: Version) -> Iterator[Remedy]:
    """Yields older software or a newer driver, for a library whose CUDA would not start."""
    target, gpu = situation.target, situation.fault.gpu
    need = NeedsCuda((cuda[0], 0) if cuda[0] >= FIRST_MINOR_COMPATIBLE else cuda)
    fault = replace(situation.fault, need=need)
    older = for_driver(dataclasses.replace(situation, fault=fault), need)
    supported = driver_cuda(target) or ()
    limit = dotted(supported[:1] if supported >= (FIRST_MINOR_COMPATIBLE,) else supported)
    why = f"{driver_label(target)} cannot run the CUDA {dotted(cuda[:1])} that it asks for"
    yield from older or [Remedy(f"Use a build of the software for CUDA {limit}: {why}")]
    yield from driver_remedies(target, gpu, cuda=need.cuda)


def _ships(soname: str, cuda: Version) -> bool:
    """Whether this CUDA release ships a soname. True for one that the tables do not know."""
    releases = toolkits_with(soname)
    return not releases or cuda[:2] in releases


def _own_requirement(package: Package, library: NvidiaLibrary) -> str | None:
    """Returns the framework's requirement whose own pins bring the right release of the library."""
    framework = frameworks().get(package.framework or "")
    is_its = framework and (library.is_among(package.requires) or framework.extra_is_elsewhere)
    if not (framework and is_its and package.files):
        return None
    name = package.name
    if framework.cuda_extra:
        name = framework.cuda_extra.format(name=package.name, cuda=package.cuda[0])
    return f"{name}=={package.version}"


def _from_wheel(situation: Situation, library: NvidiaLibrary, number: str, cuda: Version) -> Remedy:
    """Returns the remedy that installs NVIDIA's wheel, and shows its folder to the loader."""
    name, folder = library.pip_name(cuda[0]), f"nvidia/{library.wheel_folder(cuda[0])}"
    install = situation.install("pip", library.pip_requirement(cuda[0], number))
    python = situation.artifact.python or "python"
    if situation.artifact.os != "windows":
        first = search_first(InSite(python, f"{folder}/lib"))
        return in_environment(f"Install {name}, and put it on the search path", install, first)
    folder += "/bin/x86_64" if folder.endswith(f"/cu{cuda[0]}") else "/bin"
    if not situation.searches_path:
        return in_environment(f"Install {name}, and give {folder} to os.add_dll_directory", install)
    first = SetVariable("PATH", InSite(python, folder), "prepend")
    return in_environment(f"Install {name}, and put it on PATH", install, first)


def _from_conda(situation: Situation, library: NvidiaLibrary, number: str, cuda: Version) -> Remedy:
    """Returns the remedy that gets a library from conda-forge, into the environment or apart."""
    version = dotted(cuda[:2] if cuda[:1] < (FIRST_MINOR_COMPATIBLE,) else cuda[:1])
    is_split = cuda[:1] > (FIRST_MINOR_COMPATIBLE,)
    toolkit = "cuda-version" if is_split else "cudatoolkit"
    specs = [f"{toolkit}={version}"] if cuda else []
    if library.own_release or is_split or not cuda:
        is_numbered = library.own_release and number.strip("0")
        specs.append(f"{library.conda}={number}" if is_numbered else library.conda)
    if situation.artifact.is_conda:
        install = situation.install("conda", *specs)
        return in_environment(f"Install {library.title} with conda", install)
    folder = f"cuda-{version or 'libraries'}"
    return in_environment(
        f"Get {library.title} from conda-forge",
        Install("conda", tuple(specs), aside=Below("HOME", folder)),
        search_first(Below("HOME", f"{folder}/lib")),
    )


def _apt(name: str, origin: str = "") -> Remedy:
    """Returns the remedy that installs a Debian package."""
    summary = f"On Debian or Ubuntu, install it{origin}"
    return in_environment(summary, Install("apt", (name,)), needs_root=True)
