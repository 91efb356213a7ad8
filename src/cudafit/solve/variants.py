"""Turns a request for a framework into requests for each of its published forms."""

import os
from collections.abc import Iterable, Sequence
from copy import copy
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from cudafit.facts.frameworks import families, family_of
from cudafit.facts.project_records import Variant
from cudafit.index.links import IndexFile
from cudafit.index.offers import offers
from cudafit.index.selection import Resolver
from cudafit.index.session import Session
from cudafit.index.urls import as_url, redacted
from cudafit.model.errors import CudafitError

_OFF = ("off", "none", "0")


class Option(NamedTuple):
    """One way to meet one requirement."""

    requirement: Requirement
    family: str = ""
    label: str = ""
    variant: Variant = Variant("")


class VariantPages(NamedTuple):
    """What makes the solver take an option's own files."""

    pages: tuple[str, ...] = ()
    constraints: tuple[Requirement, ...] = ()


def followed(requirements: Iterable[Requirement]) -> list[str]:
    """Returns the frameworks that are not asked for, and whose variants matter in a dependency."""
    asked = {family_of(requirement.name) for requirement in requirements}
    return [f.names[0] for name, f in families().items() if f.follows and name not in asked]


def options_for(asked: Requirement) -> list[Option]:
    """Returns an option for each variant that a requirement allows, or else one for itself."""
    if asked.url or not (name := family_of(asked.name)):
        return [Option(asked)]
    family, options = families()[name], []
    has_chosen = any("cuda" in extra for extra in asked.extras)
    for label, variant in family.variants.items():
        own = Requirement(variant.requirement)
        if asked.name not in (*family.names, own.name):
            continue
        if has_chosen and not (own.extras and own.extras <= asked.extras):
            continue
        requirement = copy(asked)
        requirement.name = own.name
        requirement.extras = asked.extras | own.extras
        requirement.specifier = asked.specifier & own.specifier
        options.append(Option(requirement, name, label, variant))
    return options or [Option(asked)]


class Sites:
    """The frameworks' own download sites."""

    def __init__(self, session: Session) -> None:
        self._session = session.impatient()
        self._is_off = session.settings.no_index
        self._failures: dict[str, str] = {}

    @property
    def unreachable(self) -> tuple[str, ...]:
        """A line for each site that failed, with the variable that replaces it."""
        failures = sorted(self._failures.items())
        firsts = (
            (family, next((text for page, text in failures if page.startswith(site)), ""))
            for family in families()
            if (site := self._site(family))
        )
        return tuple(
            f"{text}; set {_variable(family)} to a mirror, or to off"
            for family, text in firsts
            if text
        )

    def sources(self, options: Sequence[Option], main: Resolver) -> list[VariantPages | None]:
        """Returns each option's pages and constraints; None for one that has no files."""
        return self._session.each(lambda option: self._source(option, main), options, 16)

    def _site(self, family: str) -> str:
        """Returns the URL of a family's site. Empty if it has none, or it is turned off."""
        site = os.environ.get(_variable(family), "").strip() or families()[family].site
        is_off = self._is_off or not site or site.lower() in _OFF
        return "" if is_off else as_url(site, Path.cwd()).rstrip("/")

    def _page(self, option: Option, project: str) -> str:
        return f"{self._site(option.family)}/{option.variant.page.format(project=project)}"

    def _source(self, option: Option, main: Resolver) -> VariantPages | None:
        """Returns the pages that list an option's builds, and constraints against all others."""
        if not self._site(option.family):
            return None
        family = families()[option.family]
        pages: list[str] = []
        constraints = list(map(Requirement, option.variant.constraints))
        for project in (option.variant.listed or option.requirement.name, *family.companions):
            page = self._page(option, project)
            listed = {offer.version for offer in offers(project, self._links(page))}
            own = {version for version in listed if str(version).endswith(option.variant.suffix)}
            if not own and not pages:
                return None
            if own:
                # The solver sees the main index's releases too, and the page's other builds.
                others = listed | {offer.version for offer in main.offered(project)}
                unwanted = sorted({v.public for v in others} - {v.public for v in own})
                pages.append(page)
                constraints.append(Requirement(project + ",".join(f"!={v}" for v in unwanted)))
        return VariantPages(tuple(pages), tuple(constraints))

    def _links(self, page: str) -> list[IndexFile]:
        """Returns a page's files. A failure is noted, and gives none."""
        try:
            return [] if page in self._failures else self._session.flat_page(page)
        except CudafitError as error:
            # Buckets say 403 for what they lack.
            if getattr(error, "status", None) != 403:
                self._failures[page] = redacted(str(error))
            return []


def _variable(family: str) -> str:
    return f"CUDAFIT_INDEX_{family.upper()}"
