"""What one file holds, as read from its bytes and whatever surrounds it."""

from typing import Literal

from msgspec import Struct

from cudafit.model.arch import Arch
from cudafit.model.versions import Version

EntryKind = Literal["sass", "ptx", "lto", "other"]
BinaryKind = Literal["program", "library", "module", "object", "gpu-code", "damaged"]
"""A module is a Python extension; an object (or a static archive) is input to a later link."""

NumpyUse = Literal["", "c-api", "pybind11"]
"""Under NumPy 2, NumPy 1's C interface refuses to start, and old pybind11 misreads arrays."""

CUT_SHORT = "truncated or corrupt: an ELF segment runs past the end"
"""The one problem that is sure to stop the loader. Others may only stop cudafit."""


class FatbinEntry(Struct, frozen=True, array_like=True, order=True):
    """One of the alternatives in a fatbin. The driver loads one of them."""

    kind: EntryKind
    arch: Arch
    isa: Version = ()
    """The version of the PTX language; empty for other kinds."""
    compression: str = ""


class CodeGroup(Struct, frozen=True, array_like=True):
    """Fatbins that offer the same entries, and so load on the same machines."""

    entries: tuple[FatbinEntry, ...]
    fatbins: int
    with_kernels: int
    size: int = 0
    """Unpacked bytes of one entry of each fatbin with kernels."""
    sample: tuple[str, ...] = ()
    """A few of its kernels' names, mangled."""
    link_ptx: tuple[FatbinEntry, ...] = ()
    """For device-linked code, the PTX of its parts, which the driver can compile and link."""
    link_is_whole: bool = True
    """False if some part has none. The link then fails only if a kernel uses that part."""

    @property
    def is_specialised(self) -> bool:
        """Whether every entry is for an `a` or `f` target.

        Code for `sm_90a` alone cannot have been meant for any other GPU.
        """
        return all(entry.arch.suffix for entry in self.entries)


class SymbolImports(Struct, frozen=True, array_like=True):
    """Symbols that must be found at load time, all under one version name or none."""

    library: str
    version: str
    names: str
    """Separated by newlines: an image holds millions of them."""


class Linkage(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a binary tells the loader: its name, the libraries that it needs, and its symbols."""

    soname: str | None = None
    interpreter: str | None = None
    needed: tuple[str, ...] = ()
    """For a DLL, these and its own name are in lower case; `imports` keeps their spelling."""
    rpath: str | None = None
    runpath: str | None = None
    skips_default_folders: bool = False
    version_needs: dict[str, tuple[str, ...]] = {}
    """Symbol versions, by the library that must define them."""
    version_defs: tuple[str, ...] = ()
    imports: tuple[SymbolImports, ...] = ()
    """Less what the C and C++ runtimes and Python supply."""
    exports: bytes = b""
    """The GNU hash of each exported name, as 32-bit words. The lowest bit means nothing.

    A DLL has no such table, and gets each name's CRC-32.
    """
    delayed: tuple[str, ...] = ()
    """The DLLs that it loads when it first calls them."""
    forwards: dict[str, str] = {}
    """Exports that another DLL answers, each as "dll.function"."""


class Binary(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The reading of one file: its kind, its linkage and its GPU code."""

    kind: BinaryKind
    problem: str | None = None
    system: str = "Linux"
    arch: str | None = None
    """The CPU architecture; None for bare GPU code."""
    linkage: Linkage = Linkage()
    code: tuple[CodeGroup, ...] = ()
    """What the driver can load."""
    relocatable: tuple[CodeGroup, ...] = ()
    """Input to the device link."""
    bundles: bool = False
    """One of NVIDIA's math libraries is linked into it, after its own code."""
    toolkit: Version = ()
    """The newest CUDA that compiled its GPU code or, for a compiler, the one it belongs to."""
    static_runtime: bool = False
    runtime: Version = ()
    """The CUDA runtime that it contains, or is."""
    compiler: bool = False
    """It compiles kernels while a program runs, as NVRTC and ptxas do."""
    loads_modules: bool = False
    """It hands GPU code to the driver itself."""
    opens: tuple[str, ...] = ()
    """Libraries with kernels that it names without linking them, sorted."""
    other_vendor: str | None = None
    stub: bool = False
    """It only stands in for a library at link time."""
    release: Version = ()
    """For a part of cuDNN, the release whose other parts it insists on."""
    cpu_level: int = 0
    """The x86-64 level that it tells the loader it needs; 0 if it does not say."""
    vector_bits: int = 0
    """The widest vector registers in its code, where the assembler recorded that."""
    executable_stack: bool = False
    """It asks the loader for a stack from which code can run."""
    numpy_1: NumpyUse = ""
    """How it uses NumPy, if it was compiled for NumPy 1 alone."""
    oldest_numpy: Version = ()
    """The oldest NumPy under which it starts, where its code says."""
    file_version: Version = ()
    """From a DLL's version resource."""
    linker: Version = ()
    """The release of the linker that made a DLL, which for Microsoft's is the toolset's."""

    @property
    def is_specialised(self) -> bool:
        """Whether it has kernels, and all of them are for `a` or `f` targets only."""
        return bool(self.judged_code) and all(group.is_specialised for group in self.judged_code)

    @property
    def judged_code(self) -> tuple[CodeGroup, ...]:
        """The groups with kernels that will reach a GPU, now or once the file is linked."""
        groups = self.code + self.relocatable if self.kind == "object" else self.code
        return tuple(group for group in groups if group.with_kernels)
