"""On Windows, a step that has Python show an installed DLL's folder to the loader as it starts."""

from posixpath import dirname, join, relpath

from cudafit.fix.change import Change
from cudafit.fix.prospect import Outcome
from cudafit.model.faults import NeedsLibrary
from cudafit.model.text import normalised
from cudafit.rules.libraries.links import other_copies


def shown_folders(now: Outcome, package: str, need: NeedsLibrary) -> Change:
    inventory, links = now.evaluator.inventory, {}
    for name in need.sonames:
        copy = next(other_copies(now.seen.artifact, name), None)
        if copy and copy.location.startswith(inventory.prefix + "/"):
            folder = dirname(copy.location)
            label = normalised(relpath(folder, inventory.folders[0]).replace("/", "-")).strip("-")
            file = join(inventory.folders[0], f"cudafit-{label}.pth")
            links[file] = (relpath(folder, inventory.prefix), package)
    return Change(links=links)
