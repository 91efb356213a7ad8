"""NVIDIA's libraries: their sonames in each CUDA release, and who ships them."""

import re
from functools import cache

from msgspec import Struct

from cudafit.facts.cuda import toolkits
from cudafit.facts.frameworks import framework_of
from cudafit.facts.loading import load_table
from cudafit.facts.windows import is_dll, is_drivers, is_visual_cpp
from cudafit.model.arch import Capability
from cudafit.model.binary import Binary
from cudafit.model.versions import Version, dotted, parse_version

# auditwheel and torchvision put a hash in the names of the libraries that they bundle.
_SONAME = re.compile(r"(.+?)(?:[-.][0-9a-f]{8})*\.so(?:\.([0-9.]+))?")
_DLL = re.compile(
    r"([a-z]\w*?)(?:64)?(?:_([0-9]+)(?:_0|(?:\.[0-9]){2})?)?(?:[-.][0-9a-f]{8,32})*\.dll"
)
_DRIVER = re.compile(r"(libcuda|libcudadebugger|libnvcuvid|libnvoptix|libnvidia-[\w-]+)\.so\b")

# Every Linux system that runs Python has these (PEP 599).
_EVERYWHERE = (
    "ld-linux", "libc.", "libm.", "libdl.", "librt.", "libpthread.", "libutil.", "libresolv.",
    "libnsl.", "libmvec.", "libgcc_s.", "libstdc++.", "libz.", "libpython",
)  # fmt: skip

# Wheels may count on these too (PEP 599), though a slim image lacks them.
_USUAL = (
    "libX11.", "libXext.", "libXrender.", "libICE.", "libSM.", "libGL.", "libxcb.", "libexpat.",
    "libglib-2.0.", "libgobject-2.0.", "libgthread-2.0.", "libatomic.", "libanl.", "libcrypt.",
)  # fmt: skip

# cublas64_92.dll is of CUDA 9.2, and cublas64_12.dll of CUDA 12.
_FIRST_WITH_MINOR = 65

_FIRST_WITHOUT_SUFFIX = 13

# It dropped the GPUs before Turing, in its CUDA 12 builds too.
NEW_CUDNN = "9.11"
_FIRST_GPU_OF_NEW_CUDNN = Capability(7, 5)


class NvidiaLibrary(Struct, frozen=True, forbid_unknown_fields=True):
    """One of NVIDIA's libraries. The fields are explained in libraries.toml."""

    title: str
    pip: str
    conda: str
    apt: str
    sonames: dict[str, str] | None = None
    since: str = "0"
    own_release: bool = False
    kernels: bool = True
    feature: str = ""
    seldom: bool = False
    opens: dict[str, tuple[str, ...]] = {}
    spare: tuple[str, ...] = ()
    opened_by_any_use: tuple[str, ...] = ()

    def pip_name(self, cuda_major: int) -> str:
        """Returns its wheel's name. From CUDA 13 on, the toolkit's own wheels have no suffix."""
        is_bare = cuda_major >= _FIRST_WITHOUT_SUFFIX and not self.own_release
        return f"nvidia-{self.pip}" + ("" if is_bare else f"-cu{cuda_major}")

    def pip_requirement(self, cuda_major: int, soname_number: str) -> str:
        """Returns the requirement for the wheel that has this library under this soname."""
        name = self.pip_name(cuda_major)
        # Otherwise the name settles it. A soname of 0 says nothing of the release.
        is_ambiguous = self.own_release or cuda_major >= _FIRST_WITHOUT_SUFFIX
        return f"{name}=={soname_number}.*" if is_ambiguous and soname_number.strip("0") else name

    def wheel_folder(self, cuda_major: int) -> str:
        """Returns the folder below site-packages/nvidia that its wheel fills."""
        is_shared = cuda_major >= _FIRST_WITHOUT_SUFFIX and not self.own_release
        return f"cu{cuda_major}" if is_shared else self.pip.replace("-", "_")

    def is_among(self, requires: tuple[str, ...]) -> bool:
        """Whether one of these Python packages brings it."""
        return any(n == "cuda-toolkit" or n.startswith(f"nvidia-{self.pip}") for n in requires)


class Supplier(Struct, frozen=True, forbid_unknown_fields=True):
    """The packages that bring a library which is not NVIDIA's."""

    pip: str = ""
    conda: str = ""
    apt: str = ""
    title: str = ""

    @property
    def is_frameworks(self) -> bool:
        """Whether the library comes with a framework's own package."""
        return framework_of(self.pip) is not None


class _LibrariesTable(Struct, forbid_unknown_fields=True):
    libraries: dict[str, NvidiaLibrary]
    suppliers: dict[str, Supplier]


@cache
def _table() -> _LibrariesTable:
    return load_table("libraries", _LibrariesTable)


def libraries() -> dict[str, NvidiaLibrary]:
    """Returns NVIDIA's libraries by the stem of their sonames, such as `libcublas`."""
    return _table().libraries


def needs_old_cudnn(gpu: Capability, cuda: Version) -> bool:
    """Whether software for CUDA 12 must stay below `NEW_CUDNN` on this GPU."""
    return gpu < _FIRST_GPU_OF_NEW_CUDNN and cuda[:1] == (12,)


def suppliers() -> dict[str, Supplier]:
    """Returns the suppliers of other libraries, by the stem of their sonames."""
    return _table().suppliers


@cache
def split_soname(soname: str) -> tuple[str, str]:
    """Returns a library's stem and its number.

    Both libcudart-9335f6a2.so.11.0 and cudart64_110.dll give `libcudart` and `11.0`.
    """
    if is_dll(soname):
        return _split_dll(soname.lower())
    match = _SONAME.fullmatch(soname)
    return (match[1], match[2] or "") if match else (soname, "")


def _split_dll(name: str) -> tuple[str, str]:
    """Returns the stem and the number that one of NVIDIA's DLLs has on Linux. Others stay whole."""
    match = _DLL.fullmatch(name)
    head, underscore, part = f"lib{match[1] if match else ''}".partition("_")
    stem = next((known for known in libraries() if known.lower() == head), None)
    if not (match and stem) or (part and not libraries()[stem].opens):
        return name, ""
    number = int(match[2] or 0)
    if number >= _FIRST_WITH_MINOR:
        major, minor = divmod(number, 10)
        if major > 99:  # CUPTI is numbered by year
            return stem, ""
        return stem, str(major) if major >= 12 else f"{major}.{minor}"
    return stem + underscore + part, match[2] or ""


def dll_named(soname: str) -> str:
    """Returns what one of NVIDIA's libraries is called on Windows."""
    stem, number = split_soname(soname)
    name, digits = stem.removeprefix("lib"), number.replace(".", "")
    if name in ("nvrtc", "nvJitLink"):
        digits += "_0" if "." in number else "0_0"
    bits = "" if name == "nvJitLink" else "64"
    return f"{name}{bits}_{digits}.dll"


@cache
def library_of(soname: str | None) -> NvidiaLibrary | None:
    """Returns the NVIDIA library that has this soname or DLL name."""
    return libraries().get(split_soname(soname or "")[0])


def comes_with_driver(soname: str | None) -> bool:
    return bool(_DRIVER.match(soname or "")) or is_drivers(soname or "")


def is_everywhere(soname: str) -> bool:
    """Whether a library is a C or C++ runtime, or another that any Linux with Python has."""
    return soname.startswith(_EVERYWHERE) or is_visual_cpp(soname)


def is_usual(soname: str) -> bool:
    """Whether wheels may count on this library, though a slim image lacks it."""
    return soname.startswith(_USUAL)


def may_be_the_systems(soname: str) -> bool:
    """Whether the system could supply a library. A framework's own comes only with its package."""
    supplier = suppliers().get(split_soname(soname)[0])
    return not (supplier and supplier.is_frameworks)


def is_cuda_driver(soname: str) -> bool:
    return soname.startswith("libcuda.so") or soname == "nvcuda.dll"


def soname_in(stem: str, cuda: Version) -> str | None:
    """Returns a toolkit library's soname in this CUDA release. None if none is known."""
    library = libraries()[stem]
    if library.sonames is None or not parse_version(library.since) <= cuda:
        return None
    number = library.sonames.get(dotted(cuda[:2])) or library.sonames.get(str(cuda[0]))
    if not number and cuda[0] > max(toolkits())[0]:
        return None
    return f"{stem}.so.{number or dotted(cuda[:2])}"


@cache
def toolkits_with(soname: str) -> tuple[Version, ...]:
    """Returns the CUDA releases that ship this soname, oldest first."""
    stem, number = split_soname(soname)
    if stem not in libraries():
        return ()
    plain = f"{stem}.so.{number}"
    return tuple(v for v, kit in toolkits().items() if kit.released and soname_in(stem, v) == plain)


@cache
def cuda_of_soname(soname: str) -> Version:
    """Returns the oldest CUDA that ships a soname: `(9, 0)`, `(12,)` for any 12.x, or `()`."""
    if releases := toolkits_with(soname):
        return releases[0] if releases[0][0] < 11 else releases[0][:1]
    # The runtime's soname has always begun with its major version, so a future one will too.
    stem, number = split_soname(soname)
    major = number.partition(".")[0]
    return (int(major),) if stem == "libcudart" and 0 < len(major) < 3 else ()


def whole_library_of(name: str) -> NvidiaLibrary | None:
    """Returns the library that this is, or is a part of, as libcudnn_ops.so.9 is of cuDNN."""
    return library_of(name) or libraries().get(split_soname(name)[0].partition("_")[0])


def part_names(soname: str) -> list[str]:
    """Returns the sonames of the parts that a library such as cuDNN may open on Linux."""
    library, number = library_of(soname), split_soname(soname)[1]
    entries = library.opens.get(number, ()) if library else ()
    return [f"{entry.lstrip('?')}.so.{number}" for entry in entries]


def touches_gpu(binary: Binary) -> bool:
    """Whether a binary holds kernels, a CUDA runtime or a compiler, or links NVIDIA's libraries."""
    return bool(binary.judged_code or binary.runtime or binary.compiler) or any(
        library_of(name) or is_cuda_driver(name)
        for name in (*binary.linkage.needed, *binary.linkage.delayed)
    )
