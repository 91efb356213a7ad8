"""All that the choice of a cure may go by: the fault, the machine, and the software if known."""

from dataclasses import dataclass
from functools import cached_property

from cudafit.model.artifact import Artifact, File, Package, Resolved
from cudafit.model.faults import Fault
from cudafit.model.remedies import Install, InstallMode, Manager, Remove
from cudafit.model.target import Target
from cudafit.model.versions import dotted


@dataclass(frozen=True)
class Situation:
    """A fault, with the machine and the software that it was found in."""

    fault: Fault
    target: Target
    artifact: Artifact

    @cached_property
    def package(self) -> Package:
        """The package that would fail; nameless where a log does not say."""
        return self.named(self.fault.package) or Package(name="", kind="python")

    @cached_property
    def files(self) -> list[File]:
        """The package's files that are at fault."""
        by_location = {file.location: file for file in self.package.files}
        return [by_location[culprit.location] for culprit in self.fault.files]

    @cached_property
    def wrong_copy(self) -> Resolved | None:
        """The copy of a library that the loader picked, if the fault blames one."""
        links = (link for file in self.files for link in file.links)
        return next((link for link in links if link.location in self.fault.found[:1]), None)

    @cached_property
    def python(self) -> str | None:
        """The software's Python, such as "3.11", if that is known."""
        return dotted(self.artifact.python_version) or self.artifact.asked_python

    @property
    def searches_path(self) -> bool:
        """Whether Windows would look on PATH for every DLL that is missing."""
        gaps = (gap for file in self.files for gap in file.absent if not gap.is_unseen)
        return all(gap.uses_path for gap in gaps)

    @property
    def is_from_log(self) -> bool:
        """Whether the software is known from a log alone."""
        return not (self.package.files or self.package.overwritten)

    @property
    def is_from_index(self) -> bool:
        """Whether the package is taken to be the index's. If not, that name may be a stranger's."""
        package = self.package
        was_asked = package.has_sdist is not None or self.is_from_log
        return not package.origin and (was_asked or self.artifact.installed)

    def named(self, name: str | None) -> Package | None:
        """Returns the artifact's package of this name."""
        return self.artifact.package_named(name)

    def install(
        self, manager: Manager, *specs: str, way: InstallMode = "plain", index: str | None = None
    ) -> Install:
        """Returns an install into the environment that was checked, or else the active one."""
        return Install(
            manager, specs, self.artifact.python, way, index, by_uv=is_uvs(self.artifact)
        )

    def remove(self, manager: Manager, *names: str) -> Remove:
        """Returns a removal from the environment that was checked, or else the active one."""
        return Remove(manager, names, self.artifact.python, by_uv=is_uvs(self.artifact))


def is_uvs(artifact: Artifact) -> bool:
    """Whether uv filled an environment that has no pip, so that commands must call uv."""
    by_uv = any(package.installer == "uv" for package in artifact.packages)
    return by_uv and not (artifact.package_named("pip") or artifact.image)
