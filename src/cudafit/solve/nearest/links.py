"""Steps that show an installed library to the loader, so that the user need set no variable."""

from collections.abc import Iterator
from posixpath import basename, dirname, join, normpath, relpath

from cudafit.cures.situation import Situation
from cudafit.facts.libraries import whole_library_of
from cudafit.model.artifact import File, PlaceKind
from cudafit.model.faults import NeedsLibrary
from cudafit.model.text import normalised
from cudafit.packages.site import Site
from cudafit.rules.libraries.links import other_copies
from cudafit.solve.change import Change
from cudafit.solve.inventory import Inventory

_OWN_FOLDERS = (PlaceKind.RPATH, PlaceKind.RUNPATH)


def library_links(
    site: Site, inventory: Inventory, situation: Situation, need: NeedsLibrary
) -> Change:
    """Returns the step that links each missing library into a folder that the package searches."""
    name, links = situation.package.name, dict[str, tuple[str, str]]()
    own = {dirname(path) for path, owner in site.owners.items() if owner.name == name}
    for absent in (gap for file in situation.files for gap in file.absent):
        searched = (normpath(place.folder) for place in absent.tried if place.kind in _OWN_FOLDERS)
        real = filter(None, map(site.tree.resolve, searched))
        inside = (path for path in real if path.startswith(inventory.prefix + "/"))
        folder = max(inside, key=own.__contains__, default=None)
        copy = next(other_copies(situation.artifact, absent.soname), None)
        if not (absent.soname in need.sonames and folder and copy):
            continue
        for file_name, path in _with_its_parts(site, copy, absent.soname):
            if not site.tree.kind(link := join(folder, file_name)):
                links.setdefault(link, (relpath(path, folder), name))
    return Change(links=links)


def _with_its_parts(site: Site, copy: File, soname: str) -> Iterator[tuple[str, str]]:
    """Yields the name and path of a library and its parts, which it seeks beside the link."""
    yield soname, copy.location
    if not whole_library_of(soname):
        return
    for path, owner in site.owners.items():
        is_beside = owner.name == copy.owner and dirname(path) == dirname(copy.location)
        if is_beside and ".so" in basename(path):
            yield basename(path), path


def dll_folders(inventory: Inventory, situation: Situation, need: NeedsLibrary) -> Change:
    """Returns the step that has a Windows Python add each missing DLL's folder as it starts."""
    links = {}
    for name in need.sonames:
        copy = next(other_copies(situation.artifact, name), None)
        if copy and copy.location.startswith(inventory.prefix + "/"):
            folder = dirname(copy.location)
            label = normalised(relpath(folder, inventory.folders[0]).replace("/", "-")).strip("-")
            file = join(inventory.folders[0], f"cudafit-{label}.pth")
            links[file] = (relpath(folder, inventory.prefix), situation.package.name)
    return Change(links=links)
