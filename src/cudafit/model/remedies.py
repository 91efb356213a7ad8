"""Cures as data. They become text for one kind of shell only when a report is made."""

from typing import Literal

from msgspec import Struct

from cudafit.model.text import requirement_name

Manager = Literal["pip", "conda", "apt"]
InstallMode = Literal[
    "plain", "upgrade", "again", "from-source", "source-again", "wheel-again", "editable"
]
"""`again` replaces the files of a package that is there; the last four are pip's alone."""


class Below(Struct, frozen=True):
    """A folder below the one that a variable, such as HOME, names."""

    variable: str
    path: str


class InSite(Struct, frozen=True):
    """A folder below an interpreter's site-packages."""

    python: str
    path: str


VariableValue = str | Below | InSite


class Install(Struct, frozen=True):
    """The action of installing packages with pip, conda or apt."""

    manager: Manager
    specs: tuple[str, ...]
    python: str | None = None
    """The environment's interpreter; None for the active one."""
    way: InstallMode = "plain"
    index: str | None = None
    aside: Below | None = None
    """A new folder or conda environment for them, which leaves the user's as it is."""
    asks: bool = False
    """Nothing is known of the environment, so the manager is called as users call it."""
    pages: tuple[str, ...] = ()
    """Lists of files beside the index."""
    by_uv: bool = False
    """uv made the environment, and gave it no pip."""

    @property
    def names(self) -> list[str]:
        """The packages that the specs are about."""
        return [requirement_name(spec) for spec in self.specs]


class Remove(Struct, frozen=True):
    """The action of uninstalling packages."""

    manager: Manager
    names: tuple[str, ...]
    python: str | None = None
    asks: bool = False
    by_uv: bool = False


class SetVariable(Struct, frozen=True):
    """The action of setting, unsetting or editing an environment variable."""

    name: str
    value: VariableValue = ""
    mode: Literal["set", "unset", "prepend", "drop"] = "set"
    """The last two add a folder to a search path, and take one off it."""


class ChangeDriver(Struct, frozen=True):
    """The action of installing another branch of NVIDIA's driver."""

    branch: int
    distribution: str | None
    """A row of `installers` in drivers.toml; None where it is installed by hand."""
    is_open: bool = True
    """Whether the open kernel modules drive every GPU that is kept."""


class Rebuild(Struct, frozen=True):
    """The action of running `cudafit build` on a source."""

    source: str
    flags: tuple[str, ...]
    index: str | None = None


class Call(Struct, frozen=True):
    """A program and its arguments, which any shell can be given."""

    words: tuple[str, ...]
    as_root: bool = False


class Run(Struct, frozen=True):
    """Text for a POSIX shell, with every value from outside quoted."""

    command: str


class Rewrite(Struct, frozen=True):
    """A line of a project's file, as it should read. No shell is given it."""

    file: str
    line: int
    text: str


Action = Rewrite | Install | Remove | SetVariable | ChangeDriver | Rebuild | Call | Run


class Remedy(Struct, frozen=True):
    """One way to cure a fault: a sentence, and the actions that carry it out."""

    summary: str
    actions: tuple[Action, ...] = ()
    """In order. With none, the summary is plain advice."""
    where: Literal["environment", "shell", "host", "project"] = "shell"
    """A change to the environment goes into an image's recipe; the others stay outside it."""
    needs_root: bool = False
    needs_reboot: bool = False


def in_environment(summary: str, *actions: Action, needs_root: bool = False) -> Remedy:
    """Returns a remedy that changes what is installed."""
    return Remedy(summary, actions, "environment", needs_root)


def in_shell(summary: str, *actions: Action) -> Remedy:
    """Returns a remedy that is carried out in the user's shell."""
    return Remedy(summary, actions)


def on_host(summary: str, *actions: Action, needs_reboot: bool = False) -> Remedy:
    """Returns a remedy for the machine's administrator, which needs root."""
    return Remedy(summary, actions, "host", True, needs_reboot)


def unset(*names: str) -> tuple[SetVariable, ...]:
    """Returns the actions that unset these variables."""
    return tuple(SetVariable(name, mode="unset") for name in names)


def search_first(folder: VariableValue) -> SetVariable:
    """Returns the action that puts a folder at the front of LD_LIBRARY_PATH."""
    return SetVariable("LD_LIBRARY_PATH", folder, "prepend")
