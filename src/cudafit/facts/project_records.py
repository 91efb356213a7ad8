"""The tables of a project's file of facts, such as projects/torch.toml, and their fields.

Names of packages are normalised, and may be shell patterns. So may paths, which start at
site-packages.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from cudafit.model.artifact import Tool
from cudafit.model.versions import Version, parse_version

GPU_SPAN = r"([0-9]{1,2}\.[0-9])?-?([0-9]{1,2}\.[0-9])?"
_CLAUSE = r"(?:[<>]=?|[=!~]=) *[0-9][\w.*]*"
_Specifier = Annotated[str, Meta(pattern=rf"^(?:{_CLAUSE}(?:, *{_CLAUSE})*)?$")]
_Requirement = Annotated[str, Meta(pattern=rf"^[a-z0-9][a-z0-9-]*(?:{_CLAUSE}(?:,{_CLAUSE})*)?$")]

Gpus = Annotated[str, Meta(pattern=rf"^{GPU_SPAN}( {GPU_SPAN})*$")]
"""Compute capabilities: "8.9", "7.0-7.5", "8.0-" (and newer), "-7.2", or several with spaces."""


class Framework(Struct, frozen=True, forbid_unknown_fields=True):
    """`[framework]`: what the import of a GPU framework loads on Linux, and what for."""

    packages: tuple[str, ...] = ()
    """Its packages, if not all of the project's."""
    essential: tuple[str, ...] = ()
    """The files that an import loads, in order."""
    optional: dict[str, str] = {}
    """Files, each with the feature that needs it. Any other is optional if it holds kernels."""
    opener: str = "*"
    """The binary whose search path applies to `opens`."""
    opens: dict[str, str] = {}
    """NVIDIA's libraries that it loads by dlopen, each with its feature; "" if it is essential."""
    cudnn: dict[str, tuple[int, ...]] = {}
    """The major versions of cuDNN that it takes, by the first release that takes them."""
    unversioned_before: str = "0"
    """Until this release it asks for libcudnn.so and the like, with no number."""
    preloads: tuple[str, ...] = ()
    """Libraries that it loads by path from NVIDIA's wheels, ahead of any search."""
    preloads_late: bool = False
    """It preloads only after its first essential file."""
    preloads_if: dict[str, str] = {}
    """A file and a text. A release without that text preloads only what was not found."""
    loads_at_import: tuple[str, ...] | None = None
    """Those of `opens` and `preloads` that its import loads. The others wait for their first use.

    Left out, all of them are taken to be loaded for a package that is imported after it.
    """
    only_searches_before: str = "0"
    """Until this release it finds NVIDIA's wheels only through the loader's search."""
    takes_older_nvrtc_since: str = ""
    """From this release on, it loads CUDA 12's NVRTC where its own is missing."""
    toolkit_folders: bool = False
    """It also looks in CUDA_PATH, CUDA_HOME and /usr/local/cuda."""
    compiles: bool = False
    """Most of its kernels are compiled at run time."""
    gpu_plugins: tuple[str, ...] = ()
    """Packages that add the GPU to this one."""
    cpu_build_of: str | None = None
    """It also comes without GPU code. This is the project that has its GPU builds."""
    imported_after: str = ""
    """The framework that its guide says to import first, for its NVIDIA libraries."""
    variant_follows: str | None = None
    """The framework whose CUDA version picks among its libraries."""
    variant_variable: str | None = None
    """The environment variable that overrides that choice."""
    serves: str = ""
    """As another package's dependency, it is needed only for this."""
    live: str = ""
    """For `check --live`, Python that prints 42 after one operation on the GPU."""
    cuda_extra: str = ""
    """The requirement that brings its NVIDIA libraries, where its plain name does not."""
    extra_is_elsewhere: bool = False
    """That requirement is another package's, so this one does not declare the libraries."""
    libraries: tuple[str, ...] = ()
    """How the sonames that extensions link begin, besides lib<framework>."""
    guesses_cuda_home: bool = False
    """Its cpp_extension takes the folder above nvcc's for the toolkit."""
    exact_toolkit_for: dict[str, str] = {}
    """Packages that refuse an nvcc of another minor version, each with its title."""
    build_record: tuple[str, str] | None = None
    """The file in which it records its CUDA, and a pattern for the name of the value there."""
    named_for_cuda: str = ""
    """A regular expression for a package's name, whose groups are its CUDA version."""
    symbols: str = ""
    """A regular expression for the start of the names that it exports to extensions."""
    avx_since: str = ""
    """From this release its official x86-64 wheels need AVX, by its installation guide."""
    gains_from_tuning: bool = False
    """Those wheels use no more than AVX, outside the libraries that they bundle."""

    def cudnn_majors(self, release: Version) -> tuple[int, ...]:
        """Returns the major versions of cuDNN that this release can load."""
        reached = [since for since in self.cudnn if parse_version(since) <= release]
        return self.cudnn[max(reached, key=parse_version)] if reached else ()


class DllLoading(Struct, frozen=True, forbid_unknown_fields=True):
    """`[windows]`: how the project loads its DLLs. The first four fields are as in `Framework`."""

    essential: tuple[str, ...] = ()
    optional: dict[str, str] = {}
    opener: str = "*"
    opens: dict[str, str] | None = None
    """Left out, those of `[framework]` apply."""
    adds: tuple[str, ...] = ()
    """The folders that it gives to os.add_dll_directory.

    They start with {site}, {prefix}, a {VARIABLE}, or {toolkit} for its own CUDA's toolkit.
    """
    loads_all: str = ""
    """It loads each of these files at import."""
    loads_all_if: tuple[str, str] | None = None
    """It does so only if this file of its has a match for this regular expression."""
    by_itself: str = ""
    """Its own code loads these files with LoadLibrary, which searches PATH and no added folder."""
    finds: tuple[str, ...] = ()
    """Where else it gets NVIDIA's DLLs: "wheels", "torch" (once imported), "PATH", "CUDA_PATH"."""
    on_request: str = ""
    """It takes them from wheels and torch only after this call."""
    on_request_since: str = "0"
    """The first release that has that call."""
    libraries: tuple[str, ...] = ()
    """How the names of the DLLs that extensions link begin."""


class Variant(Struct, frozen=True, forbid_unknown_fields=True):
    """One form in which a framework is published. What it runs on is read from its wheels."""

    requirement: str
    extras_since: str = "0"
    """The first release that has the requirement's extras."""
    cuda: str = ""
    """Lets it be skipped unread where the driver or the GPU rules out this CUDA."""
    page: str = ""
    """Its list of files, below the family's site."""
    suffix: str = ""
    """How its versions end, on a page that several variants share."""
    listed: str = ""
    """The package on that page, if it is not the one that is asked for."""
    constraints: tuple[str, ...] = ()
    """Requirements that its metadata omits."""
    fallback: bool = False
    """It takes CUDA from the system, so it is tried only if no other brings its own."""
    os: str = ""
    """It is only for this system."""
    cpu_on_windows: bool = False
    """An index's Windows wheels have no CUDA, unless their versions say so, as in +cu126."""


class Family(Struct, frozen=True, forbid_unknown_fields=True):
    """`[family]`: the forms in which a framework is published."""

    variants: dict[str, Variant]
    """The preferred first."""
    names: tuple[str, ...] = ()
    """Asking for one of these means any variant. By default they are the project's names."""
    conda: str = ""
    """What to ask conda-forge for."""
    follows: bool = False
    """The variants also apply where it is only another package's dependency."""
    site: str = ""
    """The project's own download site. CUDAFIT_INDEX_<PROJECT> replaces it."""
    companions: tuple[str, ...] = ()
    """The packages that the site builds once for each variant, beside the framework."""
    repeats_releases: bool = False
    """The site has no release that is newer than the main index's."""
    usual_variant: str = ""
    """The variant that runs on most GPUs, which is advised where the GPU is not known."""
    variant_for_old_gpus: str = ""
    """The variant to advise beside that one, for the GPUs before Turing."""
    older_cuda: dict[str, str] = {}
    """The CUDA of the main index's builds up to each series, for those before releases.toml."""
    floors: dict[str, str] = {}
    """For a package that its newer releases use, a release that old projects can use too."""


class Build(Struct, frozen=True, forbid_unknown_fields=True):
    """`[builds.NAME]`: what a variant's x86-64 wheels hold, so that it can be advised unread."""

    releases: tuple[str, str]
    """The oldest and the newest minor release."""
    sass: tuple[int, ...]
    """The architectures with machine code."""
    ptx: int | None = None
    """The oldest architecture with PTX."""
    variant: str = ""
    """The family's variant, from which the next two fields follow."""
    cuda: str = ""
    index: str = ""
    newest: str = ""
    """Its last release, as `==` takes it. By default, any of the newest minor release."""


class CudaRelease(Struct, frozen=True, forbid_unknown_fields=True):
    """A requirement for the releases that take one major version of CUDA, and of cuDNN."""

    spec: str
    cuda: int
    cudnn: int = 0


class Pairing(Struct, frozen=True, forbid_unknown_fields=True):
    """A companion's release for torch 2.N is major.(N + offset)."""

    major: int
    offset: int
    open_from: int
    """From this minor version on, a release also serves every later torch."""

    def releases_for(self, torch_minor: int) -> str:
        """Returns the specifier of the companion's releases for torch 2.`torch_minor`."""
        minor = torch_minor + self.offset
        if minor >= self.open_from:
            return f">={self.major}.{self.open_from}"
        return f"=={self.major}.{minor}.*"


class KnownPackage(Struct, frozen=True, forbid_unknown_fields=True):
    """`[package]`: how to know the project in a traceback, and which release to advise.

    `explain` puts only these packages into a command, since an index's package with the name of
    some other folder may be a stranger's.
    """

    modules: tuple[str, ...]
    """Its folders in site-packages, its extension modules, and the wrappers that load it."""
    source: str
    name: str = ""
    """The package to install. By default, the project's name."""
    builds: tuple[CudaRelease, ...] = ()
    """The newest first."""
    kind: Literal["companion", "source"] | None = None
    """A companion is published for each torch release. Source is compiled against the user's."""
    paired: Pairing | None = None
    repository: str = ""
    """Its source, where the index has none that builds, or another project under its name."""
    build_with: dict[str, str] = {}
    """The variables without which its setup.py downloads a wheel, or compiles no kernels."""
    wheels: str = ""
    """Its authors' page of wheels. `{torch}` stands for a version such as 2.4.0+cu121."""
    is_optional: bool = False
    """Most programs that use it also run without it."""


class KernelChoice(Struct, frozen=True, forbid_unknown_fields=True):
    """Files that are on a package's default path on some GPUs, and are never chosen on others."""

    files: str
    gpus: Gpus = "-"
    instead_of: str = ""
    """On those GPUs, these other files are not loaded."""
    by_newest_gpu: bool = False
    """It picks once for the process, by the machine's newest GPU."""


class Behaviour(Struct, frozen=True, forbid_unknown_fields=True):
    """`[behaviours.NAME]`: a limit or a habit in the project's code that its binaries do not show.

    Every row that names a package and covers its release applies.
    """

    source: str
    """Where this was read."""
    names: tuple[str, ...] = ()
    """Its packages, if not all of the project's."""
    since: str = "0"
    before: str = ""
    """The first release to which it no longer applies."""
    gpus: Gpus = "-"
    """The GPUs that it accepts."""
    feature: str = ""
    """Only this feature is refused on other GPUs, or needs the `tools`."""
    is_note: bool = False
    """Hardly anyone misses that feature."""
    chooses: tuple[KernelChoice, ...] = ()
    generates: bool = False
    """It makes its kernels as it runs, so it uses the GPU though its files hold none."""
    needs_exact_chip: bool = False
    """It asks its run-time compiler for the very chip, and does not fall back to PTX."""
    tools: tuple[Tool, ...] = ()
    """What it calls as it runs."""
    unless: str = ""
    """Beside this package it needs no tools."""
    goes_with: str = ""
    """The framework whose release it pins, and whose CUDA it compares with its own at import."""
    cuda_parts: int = 0
    """How many parts of that CUDA version must agree."""
    needs_build: str = ""
    """The file that it loads for torch's very CUDA, such as {cuda} = 128. No other will do."""
    insists: dict[str, int] = {}
    """Packages whose requirement its import enforces, each with the version's parts that count."""
    assumes: tuple[str, ...] = ()
    """Such requirements that it forgot to declare."""
    opens: tuple[str, ...] = ()
    """The libraries that it opens by name, and without which it does nothing on a GPU."""
    cudnn: str = ""
    """The oldest cuDNN that it accepts, or "required" for the oldest that it requires."""
    prebuilt: str = ""
    """The URL of the wheel that its setup.py fetches for the installed {cuda} and {torch}."""
    prebuilt_for: tuple[str, ...] = ()
    """The CUDA releases of those wheels, where {cuda} is a major and a minor version."""
    has_gpu_builds: str = ""
    """Where a release holds no GPU code, how to get one that does."""
    numpy_serves: str = ""
    """It goes on under a NumPy that it was not compiled for, and loses only this."""
    imports: tuple[str, ...] = ()
    """The modules that its users import, where that is not just the one it is named for."""
    import_is_sound: bool = False
    """Its Python is too large to follow, and is taken to import without an error."""
    module_imports: dict[str, tuple[str, ...]] = {}
    """Where the import is sound: what some modules import that the package need not require."""
    lists_names_in: tuple[str, ...] = ()
    """The files of its folder that, together, mention every name that it has."""
    unlisted_names: tuple[str, ...] = ()
    """Patterns for the names that it may have although those files do not mention them."""


class Advisory(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """`[advisories.NAME]`: releases that are broken, although nothing in their files shows it.

    The rows are model-labelled from their sources, and none was reproduced on a GPU. A range covers
    what its sources support, so a fault may reach further. The fields from `gpus` to `arch` are
    conditions, and all that a row gives must hold.
    """

    names: tuple[str, ...] = ()
    """Its packages, if not all of the project's."""
    releases: _Specifier
    """A PEP 440 specifier that is bounded above."""
    gpus: Gpus = "-"
    gpu_names: tuple[str, ...] = ()
    """Whole words of the GPU's name, any one of which matches."""
    drivers: _Specifier = ""
    beside: tuple[_Requirement, ...] = ()
    """Requirements that are all installed and met."""
    python: _Specifier = ""
    os: str = ""
    arch: str = ""
    feature: str = ""
    """Completes "this affects only ...". Left out, ordinary use on a GPU fails."""
    symptom: str
    """Completes "<package> <version> ..."."""
    messages: tuple[str, ...] = ()
    """Literal pieces of a log that shows the fault."""
    cures: tuple[_Requirement, ...] = ()
    """Alternatives, the best first. Each ends the fault once it is met."""
    driver_cure: str = ""
    """The first driver that is free of the fault."""
    variables: dict[str, str] = {}
    """Environment variables that the sources confirm as a way around it."""
    source: str
    """The thread or page where this was read."""


class AdviceRow(Struct, frozen=True, forbid_unknown_fields=True):
    """`[fixes.NAME]`: a cure that `explain` offers where a signature or a cause names it.

    It is offered only if the log gave all of its {values}. It does what `remove`, `pip`, `conda`,
    `apt`, `set` and `unset` say, in that order.
    """

    summary: str = ""
    ahead_of: str = ""
    """It is also offered wherever this other row is named, and comes first."""
    remove: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    upgrade: bool = False
    index: str = ""
    page: str = ""
    """pip's --find-links."""
    compiles: bool = False
    """pip builds the package from source, with the variables that force its setup.py to."""
    conda: tuple[str, ...] = ()
    apt: tuple[str, ...] = ()
    set: dict[str, str] = {}
    unset: tuple[str, ...] = ()
    command: str = ""
    """Text for a POSIX shell, in place of those. `python` and `pip` become the log's own."""
    linux_only: bool = False
    needs_root: bool = False
    needs_reboot: bool = False
    proposed: bool = False
    """It stands for the builds and libraries that `check` would offer for this fault."""
    driver: str = ""
    """The value that names the oldest driver to install."""
    framework: str = ""
    """It is only for a log of this framework."""
    unless: str | tuple[str, ...] = ()
    """Values that must not be known. "proposed" is known once that row has offered something."""
    when: dict[str, str] = {}
    """Values, each with a shell pattern that it must fit, or several that "|" parts.

    After "!", the value must not fit, and need not be known.
    """
    not_in_wsl: bool = False
    """It concerns Linux's driver, which WSL, Windows, Colab and Kaggle do not let one touch."""
    any_vendor: bool = False
    """It also serves an AMD GPU. Other rows do so only with `when = { amd = "*" }`."""


class ProjectFacts(Struct, frozen=True, forbid_unknown_fields=True):
    """All that cudafit knows of one project beyond its files."""

    names: tuple[str, ...] = ()
    """The packages under which it is published."""
    role: Literal["nvidia-library", "cuda-support"] | None = None
    """Set for packages that come with a framework, and that users seldom choose."""
    built_from_git: tuple[str, ...] = ()
    """The names for which a build recipe knows the repository, so that they need no sdist."""
    linux_only: dict[str, str] = {}
    """Packages whose GPU builds are for Linux only, each with what Windows has."""
    framework: Framework | None = None
    windows: DllLoading | None = None
    family: Family | None = None
    builds: dict[str, Build] = {}
    """The preferred first."""
    package: KnownPackage | None = None
    behaviours: dict[str, Behaviour] = {}
    advisories: dict[str, Advisory] = {}
    fixes: dict[str, AdviceRow] = {}
