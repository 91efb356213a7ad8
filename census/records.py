"""What is kept of each install: its pins, and what really happened in it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from census.subjects import FOLDER

Stage = Literal["import", "use", "gpu"]


class Outcome(Struct, kw_only=True, omit_defaults=True):
    """What one package did, in a process of its own."""

    failed_at: Stage | None = None
    error: str = ""
    raised_in: str = ""
    """The innermost file of the environment in the traceback."""
    misfit: str = ""
    """An error that is no failure: the census's lines do not suit the release, or need a GPU."""
    loaded: dict[str, str] = {}
    """The folder of each library that was loaded, with the stems of its libraries."""
    later: dict[str, str] = {}
    """The package's other libraries that do not load afterwards, each with the loader's error."""
    essential: dict[str, bool] = {}
    """For some of its loaded libraries, whether it fails once that one is hidden."""


class Install(Struct, kw_only=True, omit_defaults=True):
    number: int
    subjects: tuple[str, ...]
    """The drawn package, perhaps a second one, and last the framework."""
    asked: tuple[str, ...]
    forced: bool = False
    """The requirements conflict. The framework and NumPy were installed over the package's own."""
    pins: str
    outcomes: dict[str, Outcome] = {}
    problem: str = ""
    """Why there is no truth: the install or the oracle itself did not work."""

    @property
    def failures(self) -> dict[str, Outcome]:
        return {name: outcome for name, outcome in self.outcomes.items() if outcome.failed_at}

    @property
    def has_truth(self) -> bool:
        is_untried = any(o.misfit.startswith("import") for o in self.outcomes.values())
        return bool(self.failures or (self.outcomes and not is_untried))

    @property
    def framework_pin(self) -> str:
        return self.asked[-2]


def truths_file(draw: str) -> Path:
    return FOLDER / "truths" / f"{draw}.jsonl"


def read_installs(draw: str) -> list[Install]:
    """Returns the installs of a draw, in order. A later line replaces an earlier of its number."""
    path = truths_file(draw)
    lines = path.read_bytes().splitlines() if path.exists() else []
    installs = (msgspec.json.decode(line, type=Install) for line in lines)
    by_number = {install.number: install for install in installs}
    return [by_number[number] for number in sorted(by_number)]


def all_installs() -> list[Install]:
    return [i for path in sorted(FOLDER.glob("truths/*.jsonl")) for i in read_installs(path.stem)]


def append_install(draw: str, install: Install) -> None:
    with truths_file(draw).open("ab") as file:
        file.write(msgspec.json.encode(install) + b"\n")


def write_installs(draw: str, installs: Iterable[Install]) -> None:
    aside = truths_file(draw).with_suffix(".part")
    aside.write_bytes(b"".join(msgspec.json.encode(install) + b"\n" for install in installs))
    aside.replace(truths_file(draw))
