"""Which GPUs and drivers the catalogued releases run on, and what the catalogue is to hold."""

from functools import cache

from msgspec import Struct

from cudafit.facts.loading import load_table
from cudafit.model.arch import Capability
from cudafit.model.versions import Version, at_least, leading_version, parse_version


class Release(Struct, frozen=True, forbid_unknown_fields=True):
    """One framework wheel, judged apart from its dependencies."""

    framework: str
    package: str
    version: str
    requirement: str
    """What installs it with its NVIDIA libraries."""
    cuda: str
    drivers: dict[str, str]
    """The oldest driver, by the capability of each GPU that it runs on."""
    by_jit: tuple[str, ...] = ()
    """Those of the capabilities for which it has only PTX."""
    pythons: tuple[str, ...] = ()

    def has_wheel_for(self, python: str | None) -> bool:
        """Whether the release has a wheel for this Python. True where either is not known."""
        return not (python and self.pythons) or python in self.pythons


class Selection(Struct, frozen=True, forbid_unknown_fields=True):
    """The wheels that the catalogue is to hold. The fields are explained in catalogue.toml."""

    pythons: tuple[str, ...]
    releases: tuple[str, ...]
    libraries_of: tuple[str, ...] = ()
    stacks: tuple[str, ...] = ()


class _ReleasesTable(Struct, forbid_unknown_fields=True):
    releases: dict[str, Release] = {}


@cache
def releases() -> tuple[Release, ...]:
    return tuple(load_table("releases", _ReleasesTable).releases.values())


def running_releases(
    framework: str, gpu: Capability, driver: Version, *, natively: bool = False
) -> list[Release]:
    """Returns a framework's releases that run on this GPU and driver, the newest first.

    An empty driver rules out none. `natively` leaves out those with only PTX for the GPU.
    """
    found = [
        release
        for release in releases()
        if release.framework == framework
        and (oldest := release.drivers.get(str(gpu)))
        and at_least(driver, parse_version(oldest))
        and not (natively and str(gpu) in release.by_jit)
    ]
    return sorted(found, key=lambda r: (leading_version(r.version), r.package), reverse=True)


def selection() -> Selection:
    """Returns what the shipped catalogue is to hold."""
    return load_table("catalogue", Selection)
