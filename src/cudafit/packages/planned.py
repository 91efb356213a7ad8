"""Wheels that are not installed yet, as they would lie together."""

from collections.abc import Sequence
from itertools import chain

from cudafit.catalogue.borrowing import note_borrowed
from cudafit.catalogue.lookup import catalogued_wheel
from cudafit.catalogue.trimming import needs_exports
from cudafit.facts.behaviours import behaviours_of
from cudafit.facts.python import COMES_WITH_SOME_ENVIRONMENTS
from cudafit.files.progress import reading
from cudafit.files.zip_reading import Archive
from cudafit.index.links import IndexFile
from cudafit.index.platform import Platform
from cudafit.index.prebuilt import wheel_at
from cudafit.index.selection import ResolvedFile
from cudafit.index.session import Session
from cudafit.index.urls import local_path
from cudafit.model.binary import Binary
from cudafit.model.text import counted
from cudafit.model.versions import Version, dotted, leading_version, parse_version
from cudafit.packages.declared import needs
from cudafit.packages.remote_wheel import read_wheel
from cudafit.packages.site import Distribution, Site
from cudafit.packages.wheel import wheels_site

# Each needs room in the temporary folder for itself and its largest libraries.
_WHEELS_AT_ONCE = 3
_TORCH_WITH_NEW_ABI = (2, 7)


def site_of(
    name: str,
    files: Sequence[ResolvedFile],
    session: Session,
    platform: Platform,
    resolved: bool,
    beside: Sequence[Binary] = (),
) -> Site:
    """Returns the files as they would be installed together. `beside` is as in `read_wheels`."""
    links = [chosen.wheel for chosen in files if chosen.wheel]
    site = wheels_site(name, read_wheels(links, session, beside))
    fetched = [
        chosen._replace(wheel=chosen.wheel or _prebuilt(chosen, site, session, platform))
        for chosen in files
    ]
    if fetched != list(files):
        return site_of(name, fetched, session, platform, resolved, beside)
    site.chosen_for = platform.python
    site.unbuilt = [
        Distribution(chosen.name, "/", chosen.version, "python", problem=chosen.problem or "")
        for chosen in files
        if not chosen.wheel
    ]
    by_name = {chosen.name: chosen for chosen in files}
    for package in (*site.packages, *site.unbuilt):
        if chosen := by_name.get(package.name):
            package.has_sdist, package.is_asked = chosen.has_sdist, chosen.is_asked
    is_a_listing = _lists_everything(site, platform)
    site.resolved = resolved or is_a_listing
    if is_a_listing:
        # As in `pip freeze`, the dependencies are named too, so a name is no sign of a wish.
        for package in site.packages:
            package.is_asked = False
    return site


def _lists_everything(site: Site, platform: Platform) -> bool:
    """Whether several packages were named, and among them all that they require."""
    packages = {package.name: package for package in (*site.packages, *site.unbuilt)}
    if len(packages) < 2 or not all(package.is_asked for package in packages.values()):
        return False
    required = {need.name for need in needs(packages, platform)}
    return required <= {*packages, *COMES_WITH_SOME_ENVIRONMENTS, "wheel"}


def _prebuilt(
    chosen: ResolvedFile, site: Site, session: Session, platform: Platform
) -> IndexFile | None:
    """Returns the wheel that this source's setup.py would fetch for the stack's torch."""
    rows = behaviours_of(chosen.name, chosen.version) if chosen.source else ()
    template = next((row.prebuilt for row in rows if row.prebuilt), "")
    torch = next((package for package in site.packages if package.name == "torch"), None)
    if not (template and torch and torch.cuda):
        return None
    release = leading_version(torch.version)[:2]
    url = template.format(
        version=chosen.version,
        cuda=_cuda_in_name(torch.cuda, [text for row in rows for text in row.prebuilt_for]),
        torch=dotted(release),
        abi=str(release >= _TORCH_WITH_NEW_ABI).upper(),
        python="".join(map(str, platform.python[:2])),
        arch=site.search.arch,
    )
    return wheel_at(url, session)


def _cuda_in_name(cuda: Version, built_for: Sequence[str]) -> str:
    """Returns how a prebuilt wheel's name spells the CUDA: `12`, or in older releases `122`."""
    same_major = [own for own in map(parse_version, built_for) if own[0] == cuda[0]]
    if not same_major:
        return str(cuda[0])
    major, minor = cuda[:2] if cuda[:2] in same_major else same_major[-1]
    return f"{major}{minor}"


def read_wheels(
    links: Sequence[IndexFile], session: Session, beside: Sequence[Binary] = ()
) -> list[tuple[str, Archive]]:
    """Returns the wheels' readings in the order of installing, with the files' names.

    What was asked for comes last, and wins. `beside` are installed binaries that may call these.
    """
    sizes = [link.size for link in links if not local_path(link.url)]
    total = sum(filter(None, sizes)) if all(sizes) else None
    what = links[0].name if len(links) == 1 else counted(len(links), "wheel")
    order = sorted(links, key=lambda link: -(link.size or 0))
    with reading(f"Reading {what}", total) as advance:
        read = session.each(lambda link: read_wheel(link, session, advance), order, _WHEELS_AT_ONCE)
    archives = dict(zip(order, read, strict=True))
    for link, archive in archives.items():
        source = catalogued_wheel(archive.reading)
        readings = (other.reading for other in read if other is not archive)
        others = chain(beside, *(each.binaries.values() for each in readings))
        if source and needs_exports(link.name, archive.reading, others):
            with reading(f"Reading {link.name}", link.size) as advance:
                archives[link] = read_wheel(link, session, advance, in_full=True)
        elif source and source != link.name:
            note_borrowed(link.name, source)
    return [(link.name, archives[link]) for link in reversed(links)]
