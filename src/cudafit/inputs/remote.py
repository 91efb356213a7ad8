"""Software that is not downloaded yet: a requirement, a URL, a requirements file or a lock."""

import atexit
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from cudafit.catalogue.lookup import catalogued_wheel
from cudafit.catalogue.trimming import needs_exports
from cudafit.facts.behaviours import behaviours_of
from cudafit.facts.python import COMES_WITH_SOME_ENVIRONMENTS
from cudafit.files.progress import reading
from cudafit.files.staging import scratch_folder
from cudafit.files.zip_reading import Archive
from cudafit.index.links import IndexFile
from cudafit.index.platform import Platform
from cudafit.index.prebuilt import wheel_at
from cudafit.index.requirements import InstallRequest, parse_requirement
from cudafit.index.selection import ResolvedFile, Resolver
from cudafit.index.session import Session
from cudafit.index.settings import Settings, user_settings, with_named_logins
from cudafit.index.urls import as_url, local_path, redacted
from cudafit.inputs.classify import InputKind, Requirements
from cudafit.inputs.options import IndexOptions, TargetSystem, note_borrowed
from cudafit.model.binary import Binary
from cudafit.model.errors import CudafitError, DamagedError
from cudafit.model.text import counted, listing
from cudafit.model.versions import Version, dotted, leading_version, parse_version
from cudafit.packages.declared import needs
from cudafit.packages.environment import active_environment, active_site_dirs
from cudafit.packages.remote_wheel import read_wheel
from cudafit.packages.site import Distribution, Site
from cudafit.packages.wheel import wheels_site

# Each needs room in the temporary folder for itself and its largest libraries.
_WHEELS_AT_ONCE = 3
_PYTHON_TAG = re.compile(r"\.cpython-(3[0-9]+)")
_TORCH_WITH_NEW_ABI = (2, 7)
_PYTHON = re.compile(r"(?:c?python|py)?\s*([23]\.[0-9]{1,2}(?:\.[0-9]{1,2})?)", re.IGNORECASE)


def remote_site(
    name: str,
    kind: InputKind,
    index_options: IndexOptions,
    system: TargetSystem,
    open_file: Callable[[str], Site],
) -> Site:
    """`open_file` opens a download that is not a wheel."""
    site = _open(name, kind, index_options, system, open_file)
    site.asked_python = index_options.python and dotted(python_version(index_options.python)[:2])
    site.index_url = (
        redacted(index_options.index_url) if index_options.index_url else site.index_url
    )
    return site


def _open(
    name: str,
    kind: InputKind,
    index_options: IndexOptions,
    system: TargetSystem,
    open_file: Callable[[str], Site],
) -> Site:
    glibc = parse_version(system.glibc)[:2] if system.glibc else ()
    platform = Platform(python_version(index_options.python), system.arch, glibc, system.os)
    session = open_session(index_options)
    if kind == "url":
        return _open_url(name, session, open_file)
    texts = name.each if isinstance(name, Requirements) else (name,)
    wanted = InstallRequest([parse_requirement(text.strip(), Path.cwd()) for text in texts])
    if not (files := Resolver(session, platform).files(wanted, index_options.dependencies)):
        raise DamagedError(f"its marker rules out {platform}")
    asked = [chosen for chosen in files[: len(texts)] if chosen.is_asked or not texts[1:]]
    label = listing((f"{chosen.name} {chosen.version}".strip() for chosen in asked), most=3)
    return site_of(label, files, session, platform, index_options.dependencies)


def open_session(index_options: IndexOptions, from_file: Settings | None = None) -> Session:
    index = index_options.index_url and as_url(index_options.index_url, Path.cwd())
    flags = Settings(index=index or None, offline=index_options.offline)
    own = user_settings(trusted=index_options.trusting([index_options.index_url]).trusted)
    return Session(with_named_logins(own.overlaid(from_file or Settings()).overlaid(flags)))


def site_of(
    name: str, files: Sequence[ResolvedFile], session: Session, platform: Platform, resolved: bool
) -> Site:
    """The files as they would be installed together."""
    links = [chosen.wheel for chosen in files if chosen.wheel]
    site = wheels_site(name, read_wheels(links, session))
    fetched = [
        chosen._replace(wheel=chosen.wheel or _prebuilt(chosen, site, session)) for chosen in files
    ]
    if fetched != list(files):
        return site_of(name, fetched, session, platform, resolved)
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


def _prebuilt(chosen: ResolvedFile, site: Site, session: Session) -> IndexFile | None:
    """The wheel that this source's setup.py would fetch for the stack's torch."""
    rows = behaviours_of(chosen.name, chosen.version) if chosen.source else ()
    template = next((row.prebuilt for row in rows if row.prebuilt), "")
    torch = next((package for package in site.packages if package.name == "torch"), None)
    python = _PYTHON_TAG.search(" ".join(torch.binaries)) if template and torch else None
    if not (python and torch and torch.cuda):
        return None
    release = leading_version(torch.version)[:2]
    url = template.format(
        version=chosen.version,
        cuda=_cuda_in_name(torch.cuda, [text for row in rows for text in row.prebuilt_for]),
        torch=dotted(release),
        abi=str(release >= _TORCH_WITH_NEW_ABI).upper(),
        python=python[1],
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
    """In the order of installing, where what was asked for comes last and wins.

    `beside` are installed binaries, which may call on these.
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


def _open_url(url: str, session: Session, open_file: Callable[[str], Site]) -> Site:
    link = IndexFile.of_url(session.logins.learn(as_url(url, Path.cwd())))
    if link.is_wheel:
        wheels = read_wheels([replace(link, insists=bool(link.digests))], session)
        return wheels_site(None, wheels)

    from cudafit.index.download import Download

    # Kernel names are read on demand, so the file must outlive this call.
    atexit.register((until_exit := ExitStack()).close)
    folder = until_exit.enter_context(scratch_folder())
    path = Path(folder, re.sub(r"[^\w.+-]", "_", link.name).strip(".") or "download")
    with (
        reading(f"Fetching {link.name}", None) as advance,
        closing(Download(session.client, link, advance)) as download,
        open(path, "wb") as file,
    ):
        if link.digests:
            link.verify(download.open())
        shutil.copyfileobj(download.open(), file, 1 << 20)
    site = open_file(str(path))
    if site.name == str(path):
        site.name = redacted(url)
    return site


def python_version(asked: str | None) -> Version:
    """By default the active environment's, since that is where pip would install."""
    if asked is not None:
        if not (match := _PYTHON.fullmatch(asked.strip())):
            raise CudafitError(f"--python takes a version such as 3.11, not {asked!r}")
        return parse_version(match[1])
    with suppress(CudafitError):
        if (windows := active_environment()[1].on_windows) and windows.version:
            return windows.version
    for folder in active_site_dirs():
        if match := _PYTHON.match(folder.parent.name):
            return parse_version(match[1])
    return sys.version_info[:2]
