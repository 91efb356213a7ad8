"""A plan as data: all that would differ from the environment on disk."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from cudafit.index.selection import ResolvedFile
from cudafit.model.remedies import SetVariable

if TYPE_CHECKING:
    from rattler import RepoDataRecord


@dataclass(frozen=True)
class Change:
    wheels: dict[str, ResolvedFile | None] = field(default_factory=dict)
    """By package. None removes it."""
    records: "dict[str, RepoDataRecord | None]" = field(default_factory=dict)
    """The same for conda's packages."""
    links: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For each new symbolic link, its target and the package that it is made for.

    On Windows each is a .pth file, whose target is a folder of DLLs.
    """
    variables: tuple[SetVariable, ...] = ()
    """The user's to set. The rest of the plan is judged as if they were."""
    pages: tuple[str, ...] = ()
    """Lists of files beside the index, such as PyTorch's for one CUDA."""
    why: dict[str, str] = field(default_factory=dict)
    chosen: tuple[str, ...] = ()
    """The packages that were picked for their own sake. The others follow from these."""

    def __bool__(self) -> bool:
        return bool(self.wheels or self.records or self.links)

    @property
    def key(self) -> object:
        wheels = ((name, c and c.wheel and c.wheel.url) for name, c in self.wheels.items())
        records = ((name, record and record.file_name) for name, record in self.records.items())
        return frozenset(wheels), frozenset(records), frozenset(self.links), self.variables

    def then(self, step: "Change") -> "Change":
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
        """For each package that it touches and has no reason for yet."""
        names = (*self.wheels, *self.records)
        return replace(self, why=dict.fromkeys(names, reason) | self.why)
