"""The compilers that a build started from this shell would pick."""

from msgspec import Struct

from cudafit.model.versions import Version


class HostCompiler(Struct, frozen=True, kw_only=True):
    """A C++ compiler that nvcc could call."""

    path: str
    family: str
    """"gcc", "clang" or "msvc"."""
    version: Version


class Compilers(Struct, frozen=True, kw_only=True):
    """The CUDA toolkit and the C++ compiler that a build would use, and the others at hand."""

    home: str | None = None
    home_from: str = ""
    """What pointed there: a variable's name, "PATH", or empty for the default folder."""
    nvcc: Version = ()
    """Empty if the folder holds no nvcc that works."""
    has_headers: bool = False
    is_stray: bool = False
    """Its nvcc is a link or a copy, which finds neither the headers nor its own tools."""
    wrapped: str | None = None
    """If `home` lacks something: the one of `other_homes` that the nvcc on PATH really runs."""
    newest_accepted: dict[str, int] = {}
    """By compiler family, as this nvcc's own header enforces."""
    other_homes: dict[str, Version] = {}
    """The complete toolkits at hand, the likeliest first."""
    host: HostCompiler | None = None
    other_hosts: tuple[HostCompiler, ...] = ()
    """The other installed releases of MSVC, the newest first."""
    accepted_msvc: tuple[Version, Version] | None = None
    """The oldest and the newest that this nvcc's header lets through."""
    skips_compiler_check: bool = False
    arch_lists: dict[str, str] = {}
    """Variables that name architectures to build for."""
