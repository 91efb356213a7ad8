"""What packages demand in their own code. The fields are explained in packages.toml."""

from functools import cache
from typing import Annotated

from msgspec import Meta, Struct

from cudafit.facts.frameworks import matches_any
from cudafit.facts.loading import load_table
from cudafit.model.arch import Capability
from cudafit.model.artifact import Tool
from cudafit.model.versions import leading_version

_SPAN = r"([0-9]{1,2}\.[0-9])?-?([0-9]{1,2}\.[0-9])?"
Gpus = Annotated[str, Meta(pattern=rf"^{_SPAN}( {_SPAN})*$")]


class KernelChoice(Struct, frozen=True, forbid_unknown_fields=True):
    files: str
    gpus: Gpus = "-"
    instead_of: str = ""
    by_newest_gpu: bool = False


class Demands(Struct, frozen=True, forbid_unknown_fields=True):
    names: tuple[str, ...]
    source: str
    since: str = "0"
    before: str = ""
    gpus: Gpus = "-"
    feature: str = ""
    is_note: bool = False
    chooses: tuple[KernelChoice, ...] = ()
    generates: bool = False
    needs_exact_chip: bool = False
    tools: tuple[Tool, ...] = ()
    unless: str = ""
    goes_with: str = ""
    cuda_parts: int = 0
    needs_build: str = ""
    insists: dict[str, int] = {}
    assumes: tuple[str, ...] = ()
    opens: tuple[str, ...] = ()
    cudnn: str = ""
    prebuilt: str = ""
    prebuilt_for: tuple[str, ...] = ()
    has_gpu_builds: str = ""
    numpy_serves: str = ""
    imports: tuple[str, ...] = ()
    import_is_sound: bool = False
    lists_names_in: tuple[str, ...] = ()
    unlisted_names: tuple[str, ...] = ()


class _Table(Struct, forbid_unknown_fields=True):
    packages: dict[str, Demands]


@cache
def _rows() -> tuple[Demands, ...]:
    return tuple(load_table("packages", _Table).packages.values())


@cache
def _named(name: str) -> list[Demands]:
    return [row for row in _rows() if matches_any(name, row.names)]


def demands_of(name: str, version: str) -> list[Demands]:
    """A release that is not known is taken for the newest."""
    release = (*leading_version(version), 0, 0) if version else (9999,)
    return [
        row
        for row in _named(name)
        if leading_version(row.since) <= release
        and not (row.before and release >= leading_version(row.before))
    ]


def refusal(name: str, version: str, gpu: Capability) -> Demands | None:
    """The row by which the whole package refuses this GPU."""
    rows = demands_of(name, version)
    return next((row for row in rows if not (row.feature or covers(row.gpus, gpu))), None)


def covers(gpus: str, gpu: Capability) -> bool:
    for span in gpus.split():
        low, dash, high = span.partition("-")
        if leading_version(low) <= gpu <= (leading_version(high if dash else low) or gpu):
            return True
    return False


def in_words(gpus: str) -> str:
    spans = (span.partition("-") for span in gpus.split())
    return " or ".join(
        f"{low} to {high}" if low and high else f"{low} or newer" if dash and low else
        f"{high} or older" if dash else low
        for low, dash, high in spans
    )  # fmt: skip
