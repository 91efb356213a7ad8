"""What the frameworks load, and which builds of them are published."""

import re
from fnmatch import fnmatchcase
from functools import cache

from msgspec import Struct

from cudafit.facts.loading import load_table
from cudafit.model.binary import Binary
from cudafit.model.versions import Version, parse_version


class Framework(Struct, frozen=True, forbid_unknown_fields=True):
    """The fields are explained in frameworks.toml."""

    packages: tuple[str, ...]
    essential: tuple[str, ...] = ()
    optional: dict[str, str] = {}
    opener: str = "*"
    opens: dict[str, str] = {}
    cudnn: dict[str, tuple[int, ...]] = {}
    unversioned_before: str = "0"
    preloads: tuple[str, ...] = ()
    preloads_late: bool = False
    preloads_if: dict[str, str] = {}
    only_searches_before: str = "0"
    takes_older_nvrtc_since: str = ""
    toolkit_folders: bool = False
    compiles: bool = False
    gpu_plugins: tuple[str, ...] = ()
    cpu_build_of: str | None = None
    imported_after: str = ""
    variant_follows: str | None = None
    variant_variable: str | None = None
    serves: str = ""
    live: str = ""
    cuda_extra: str = ""
    extra_is_elsewhere: bool = False
    libraries: tuple[str, ...] = ()
    guesses_cuda_home: bool = False
    exact_toolkit_for: dict[str, str] = {}
    build_record: tuple[str, str] | None = None
    named_for_cuda: str = ""
    symbols: str = ""
    avx_since: str = ""
    gains_from_tuning: bool = False

    def cudnn_majors(self, release: Version) -> tuple[int, ...]:
        reached = [since for since in self.cudnn if parse_version(since) <= release]
        return self.cudnn[max(reached, key=parse_version)] if reached else ()


class Build(Struct, frozen=True, forbid_unknown_fields=True):
    releases: tuple[str, str]
    cuda: str
    sass: tuple[int, ...]
    newest: str
    index: str
    ptx: int | None = None


class _Frameworks(Struct, forbid_unknown_fields=True):
    built_from_git: frozenset[str]
    frameworks: dict[str, Framework]


class _Builds(Struct, forbid_unknown_fields=True):
    builds: dict[str, dict[str, Build]]


@cache
def _table() -> _Frameworks:
    return load_table("frameworks", _Frameworks)


def frameworks() -> dict[str, Framework]:
    return _table().frameworks


def built_from_git() -> frozenset[str]:
    return _table().built_from_git


@cache
def builds(framework: str) -> tuple[Build, ...]:
    return tuple(load_table("builds", _Builds).builds.get(framework, {}).values())


def called_symbols(binary: Binary, framework: Framework) -> list[str]:
    """Returns the symbols that a binary expects this framework to define."""
    pattern = re.compile(rf"^(?:{framework.symbols}).*$", re.MULTILINE)
    return [name for group in binary.linkage.imports for name in pattern.findall(group.names)]


def matches_any(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def framework_of(package: str) -> str | None:
    """`package` is a normalised distribution name."""
    return next((n for n, row in frameworks().items() if matches_any(package, row.packages)), None)
