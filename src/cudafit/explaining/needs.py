"""What the tables say of the package and the library that a log names, as values for advice."""

from cudafit.cures.companions import companion_for
from cudafit.cures.published import newest_by_library
from cudafit.explaining.numbers import Values, gpu_of, version_of
from cudafit.facts.behaviours import behaviours_of, in_words, refusal
from cudafit.facts.frameworks import builds, families, framework_of
from cudafit.facts.known_packages import known_packages
from cudafit.facts.libraries import split_soname, suppliers, whole_library_of
from cudafit.facts.project_records import KnownPackage
from cudafit.facts.releases import Release, releases
from cudafit.model.versions import dotted, leading_version, parse_version

_CUDNN = "cuDNN"
# The CUDA that cuDNN 8 and 9 were most used with, where the log names none.
_USUAL_CUDA = 12
_DEFINED_IN = {
    "nvJitLink": "libnvJitLink",
    "nccl": "libnccl",
    "nvshmem": "libnvshmem_host",
    "cudnn": "libcudnn",
    "cublas": "libcublas",
    "free_gemm_select": "libcublas",
    "cusparse": "libcusparse",
    "cusolver": "libcusolver",
    "cufft": "libcufft",
    "cupti": "libcupti",
    "nvrtc": "libnvrtc",
    "cuda": "libcudart",
}


def with_needs(given: Values) -> Values:
    """Returns the values, with what the tables say of the package and the library they name."""
    values = dict(given)
    for step in (_user, _supplier, _other_release, _companion, _limits):
        values |= step(values)
    return values


def catalogued_cuda(values: Values) -> Values:
    """Returns the CUDA of the framework's release, by the catalogue, if the log gives none.

    A release without a label such as +cu126 is the main index's build, which was read.
    """
    if values.keys() & {"cuda", "cuda_tag", "windows", "conda", "amd", "jetson", "labelled"}:
        return {}
    release = _release(values.get("framework", ""), values)
    return {"cuda": release.cuda} if release else {}


def _release(framework: str, values: Values) -> Release | None:
    """Returns a catalogued release of the log's minor version, if all such have one CUDA."""
    version = leading_version(values.get(f"{framework}_version", ""))[:2]
    found = [
        release
        for release in releases()
        if release.framework == framework and leading_version(release.version)[:2] == version
    ]
    return found[0] if len({release.cuda for release in found}) == 1 else None


def _user(values: Values) -> Values:
    """Returns the values for the known package that failed: its name, kind and framework."""
    user = values.get("user", "")
    if not user and "library" in values:
        user = values.get("usual_user", "")
    if not (row := known_packages().get(user)):
        return {}
    found = {"user": user, "culprit": user, "python_environment": "yes"}
    if row.kind:
        found |= {"user_kind": row.kind, "framework": "torch"}
    if (framework := framework_of(user) or user) in families():
        found["framework"] = framework
    if row.is_optional:
        found["user_is_optional"] = "yes"
    return found | (_source(row, values) if row.kind == "source" else {})


def _source(row: KnownPackage, values: Values) -> Values:
    """Returns the values for compiling a package again, or for taking its authors' wheel."""
    version = values.get(f"{row.name}_version")
    spec = f"{row.name}=={version}" if version else row.name
    found = {
        "package": row.name,
        "source_spec": f"git+{row.repository}" if row.repository else spec,
    }
    found["build_with"] = " ".join(f"{name}={value}" for name, value in row.build_with.items())
    if row.wheels:
        found["wheels_start"], _, found["wheels_end"] = row.wheels.partition("{torch}")
        torch, tag = version_of(values, "torch_version"), values.get("cuda_tag")
        if torch and torch[1:] and tag:
            found["wheels"] = row.wheels.format(torch=f"{dotted(torch[:2])}.0+cu{tag}")
    return found


def _supplier(values: Values) -> Values:
    """Returns the values for the wheel or the Debian package that brings the library."""
    symbol = values.get("symbol", "")
    definer = next((stem for part, stem in _DEFINED_IN.items() if part in symbol), "")
    soname = values.get("soname") or values.get("library") or f"{definer}.so"
    stem, number = split_soname(soname)
    number = number.partition(".")[0]
    if not (library := whole_library_of(soname)):
        apt = suppliers()[stem].apt if stem in suppliers() else ""
        return {k: v for k, v in (("apt_package", apt), ("library_number", number)) if v}
    found = {"library_title": library.title, "library_folder": library.pip.replace("-", "_")}
    if library.title == _CUDNN and (number := number or values.get("wanted", "")[:1]):
        found |= {"cudnn": number, "next_cudnn": str(int(number) + 1)}
    own = version_of(values, "library_cuda") or version_of(values, "cuda")
    if not (own or library.own_release):
        return found
    cuda = own[0] if own else _USUAL_CUDA
    if cuda < 11 or int(found.get("cudnn", 8)) < 8:
        return found
    return found | {
        "supplier": library.pip_name(cuda),
        "supplier_spec": library.pip_requirement(cuda, number),
        "library_folder": library.wheel_folder(cuda),
    }


def _other_release(values: Values) -> Values:
    """Returns the values for a release of the package that does without the missing library."""
    user = values.get("user", "")
    if user not in known_packages() or user == "torch":
        return {}
    is_cudnn = "cudnn" in values
    asked = version_of(values, "cudnn" if is_cudnn else "library_cuda")
    if not asked:
        return {}
    # Where the log shows torch's CUDA, that is the one whose libraries are there.
    have = () if is_cudnn else (version_of(values, "cuda") or ())[:1]
    offers = newest_by_library(user, cudnn=is_cudnn)
    others = [n for n in offers if n and n != asked[0] and have in ((), (n,))]
    # A package too old for any release that is known would be replaced, not repaired.
    if not others or asked[0] not in offers:
        return {}
    number = max(others) if is_cudnn else min(others, key=lambda n: abs(n - _USUAL_CUDA))
    title = _CUDNN if is_cudnn else "CUDA"
    return {
        "other_release": offers[number],
        "other_release_for": f"{title} {number}",
        "library_release": f"{title} {dotted(asked)}",
        "other_release_is": "newer" if number > asked[0] else "older",
    }


def _companion(values: Values) -> Values:
    """Returns the values for torch's index, and the companion's release that goes with torch."""
    row, torch = known_packages().get(values.get("user", "")), version_of(values, "torch_version")
    found = _torch_for_gpu(values) | _torch_for_old_machine(values)
    if tag := values.get("cuda_tag") or values.get("framework_cuda", "").replace(".", ""):
        found["torch_index"] = f"{families()['torch'].site}/cu{tag}"
    if row and row.kind == "companion" and torch and torch[1:]:
        found["companion"] = companion_for(row.name, torch)
    return found


def _torch_for_gpu(values: Values) -> Values:
    """Returns the values for the CUDA build of torch that most GPUs run, and the others' build."""
    family = families()["torch"]
    own, usual = (version_of(values, "torch_version") or ())[:2], family.usual_variant
    rows = [row for row in builds("torch") if row.variant == usual]
    stays = any(parse_version(r.releases[0]) <= own <= parse_version(r.releases[1]) for r in rows)
    spec = f"torch=={values['torch_version']}" if stays else "torch"
    return {
        "usual_torch": spec,
        "usual_torchvision": companion_for("torchvision", own if stays else ()),
        "usual_torchaudio": companion_for("torchaudio", own if stays else ()),
        "usual_index": f"{family.site}/{usual}",
        "usual_build": usual,
        "old_build": family.variant_for_old_gpus,
    }


def _torch_for_old_machine(values: Values) -> Values:
    """Returns the values for a build of torch that suits, where the usual one does not."""
    arch, driver_cuda = int(values.get("arch", 0)), version_of(values, "driver_cuda")
    # With no pin, pip takes each variant's last release.
    by_age = sorted(builds("torch"), key=lambda build: parse_version(build.releases[1]))
    last = {build.variant: build for build in by_age}
    suited = [
        build
        for build in last.values()
        if not arch or min(build.sass) <= arch
        if not driver_cuda or parse_version(build.cuda)[0] <= driver_cuda[0]
    ]
    if not suited or last[families()["torch"].usual_variant] in suited:
        return {}
    best = max(suited, key=lambda build: parse_version(build.cuda))
    return {"suited_build": best.variant, "suited_index": best.index}


def _limits(values: Values) -> Values:
    """Returns the values for the GPUs that the package takes, and the builds that it has."""
    user, gpu = values.get("user", ""), gpu_of(values)
    version = values.get(f"{user}_version", "")
    found = {"python_environment": "yes"} if values.keys() & {"framework", "python"} else {}
    if gpu and gpu.compute and user and (row := refusal(user, version, gpu.compute)):
        found["user_takes"] = in_words(row.gpus)
    rows = behaviours_of(user, version) if user else []
    if way := next((row.has_gpu_builds for row in rows if row.has_gpu_builds), ""):
        found["gpu_build"] = way
    release = _release(values.get("framework", ""), values)
    is_that_build = release and release.cuda == values.get("cuda")
    if gpu and release and is_that_build and gpu.capability in release.drivers:
        found["framework_has_code"] = f"{release.package} {values[f'{release.framework}_version']}"
    return found
