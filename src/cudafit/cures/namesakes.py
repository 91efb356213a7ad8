"""Remedies that would fetch an installed package by its name, which a stranger may have taken."""

from msgspec.structs import replace

from cudafit.facts.project import projects_of
from cudafit.model.artifact import Artifact
from cudafit.model.remedies import Action, Call, Install, Rebuild, Remedy
from cudafit.model.text import requirement_name


def fetches_by_name(remedy: Remedy, name: str) -> bool:
    """Whether the remedy asks the user's usual index for this package."""
    return any(name in _names_asked(action) for action in remedy.actions)


def with_condition(remedy: Remedy, name: str | None, artifact: Artifact) -> Remedy:
    """Returns the remedy, with a condition if it fetches a package that may be a private one."""
    package = artifact.package_named(name)
    if not (package and artifact.installed and fetches_by_name(remedy, package.name)):
        return remedy
    # One with an origin did not come from an index, and its remedies say so themselves.
    if package.origin or package.conda or projects_of(package.name):
        return remedy
    condition = f"If {package.name} is a private package, add its --index-url"
    return replace(remedy, summary=f"{remedy.summary}. {condition}")


def _names_asked(action: Action) -> list[str]:
    """Returns the names that an action would look up on the user's usual index."""
    match action:
        case Install(manager="pip", index=None):
            requirements = action.specs
        case Rebuild(index=None):
            requirements = (action.source,)
        case Call(words=("cudafit", "resolve", *words)) if "--index-url" not in words:
            requirements = tuple(words)
        case _:
            requirements = ()
    return [requirement_name(requirement) for requirement in requirements]
