"""What a backend answers: a change of packages, or the conflict that rules one out."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from cudafit.index.conda import CondaFile
from cudafit.index.selection import ResolvedFile
from cudafit.model.remedies import SetVariable


@dataclass(frozen=True)
class Conflict:
    """No set of packages meets what was asked."""

    reason: str


@dataclass(frozen=True)
class Change:
    """All that would differ from a site. It is false if no file would."""

    wheels: dict[str, ResolvedFile | None] = field(default_factory=dict)
    """By package. None removes it."""
    records: dict[str, CondaFile | None] = field(default_factory=dict)
    """The same for conda's packages."""
    links: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For each new symbolic link, its target and the package that it is made for.

    On Windows each is a .pth file, whose target is a folder of DLLs.
    """
    variables: tuple[SetVariable, ...] = ()
    """The user's to set. The rest of the change is judged as if they were."""
    pages: tuple[str, ...] = ()
    """Lists of files beside the index, such as PyTorch's for one CUDA."""
    why: dict[str, str] = field(default_factory=dict)
    """The reason for each package that it touches."""
    chosen: tuple[str, ...] = ()
    """The packages that were picked for their own sake. The others follow from these."""

    @classmethod
    def adding(cls, wheels: Iterable[ResolvedFile], conda: Iterable[CondaFile] = ()) -> "Change":
        """Returns the change that installs these files."""
        return cls({file.name: file for file in wheels}, {file.name: file for file in conda})

    def __bool__(self) -> bool:
        return bool(self.wheels or self.records or self.links)

    @property
    def new_wheels(self) -> list[ResolvedFile]:
        return [file for file in self.wheels.values() if file]

    @property
    def new_conda_files(self) -> list[CondaFile]:
        return [file for file in self.records.values() if file]

    @property
    def key(self) -> object:
        """A value that is equal for changes with the same result, whatever their reasons."""
        wheels = frozenset((file.version, file.name, file.wheel) for file in self.new_wheels)
        conda = frozenset(file.link.name for file in self.new_conda_files)
        touched = frozenset(self.wheels), frozenset(self.records), frozenset(self.links)
        return wheels, conda, touched, self.variables

    @property
    def shell_variables(self) -> dict[str, str]:
        """This shell's variables, once those of the change are set."""
        variables = dict(os.environ)
        for setting in self.variables:
            before = variables.pop(setting.name, "")
            if setting.mode == "drop":
                kept = (p for p in before.split(os.pathsep) if p.rstrip("\\/") != setting.value)
                variables[setting.name] = os.pathsep.join(kept)
            elif setting.mode != "unset":
                rest = [before] if setting.mode == "prepend" and before else []
                variables[setting.name] = os.pathsep.join([str(setting.value), *rest])
        return variables

    def then(self, step: "Change") -> "Change":
        """Returns this change followed by another, as one."""
        return Change(
            self.wheels | step.wheels,
            self.records | step.records,
            self.links | step.links,
            (*self.variables, *step.variables),
            tuple(dict.fromkeys((*step.pages, *self.pages))),
            self.why | step.why,
            tuple(dict.fromkeys((*self.chosen, *step.chosen))),
        )

    def because(self, reason: str) -> "Change":
        """Returns the change, with this reason for each package that has none yet."""
        names = (*self.wheels, *self.records)
        return replace(self, why=dict.fromkeys(names, reason) | self.why)
