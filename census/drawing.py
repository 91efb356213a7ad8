"""Draws installs that nobody chose: a package, a release, a framework and a NumPy."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import count, product
from random import Random

from census.installer import PYTHON, InstallerError, resolved
from census.records import Install
from census.subjects import frameworks, package_lists, subject_named
from cudafit.index.offers import installable
from cudafit.index.platform import Platform
from cudafit.index.selection import Resolver
from cudafit.inputs.options import IndexOptions
from cudafit.inputs.remote import open_session
from cudafit.model.versions import parse_version

_NUMPYS = ("numpy<2", "numpy>=2")
_MAX_RELEASES = 30
_SECOND_PACKAGE = 0.15
# In the rest, the framework and NumPy are installed whatever the package requires.
_CAREFUL = 0.65


def draw_install(seed: int, number: int, unseen: str | None) -> Install:
    """Returns the install of this number. With `unseen`, every third is from that list alone."""
    names = _names(unseen, number)
    for attempt in count():
        random = Random(f"{seed} {number} {attempt}")
        # The lists are walked in a shuffled order, so that every package is drawn.
        turn = number // 3 if unseen and number % 3 == 0 else number
        shuffled = Random(f"{seed} {turn // len(names)}").sample(names, len(names))
        name = shuffled[turn % len(names)] if attempt < 6 else random.choice(names)
        if install := _drawn(number, name, _names(unseen, 1), random):
            return install
    raise AssertionError


def _names(unseen: str | None, number: int) -> list[str]:
    lists = package_lists()
    if unseen and number % 3 == 0:
        return list(lists[unseen])
    earlier = [name for name in lists if name == "open" or (unseen and name < unseen)]
    return [package for name in earlier for package in lists[name]]


def _drawn(number: int, name: str, others: list[str], random: Random) -> Install | None:
    weights = [row.weight for row in frameworks().values()]
    framework = subject_named(name).beside or random.choices(list(frameworks()), weights)[0]
    subjects = [name]
    if random.random() < _SECOND_PACKAGE:
        fitting = [o for o in others if o != name and subject_named(o).beside in ("", framework)]
        subjects.append(random.choice(fitting))
    if not all(map(_releases, subjects)):
        return None
    packages = [f"{subject}=={random.choice(_releases(subject))}" for subject in subjects]
    for asked, forced in _ways(packages, framework, random):
        try:
            pins = resolved(asked, overrides=_overriding(asked[-2:]) if forced else ())
        except InstallerError:
            continue
        return Install(
            number=number,
            subjects=(*subjects, framework),
            asked=tuple(asked),
            forced=forced,
            pins=" ".join(pins),
        )
    return None


def _ways(packages: list[str], framework: str, random: Random) -> Iterator[tuple[list[str], bool]]:
    """Yields requirements to try in turn, each with whether they are to be forced."""
    releases = frameworks()[framework].releases
    pairs = list(product(random.sample(releases, len(releases)), random.sample(_NUMPYS, 2)))
    for pair in pairs if random.random() < _CAREFUL else pairs[:1]:
        yield [*packages, *pair], False
    yield [*packages, *pairs[0]], True


def _overriding(requirements: list[str]) -> list[str]:
    """Returns the overrides that put these in place of whatever the others require."""
    framework, numpy = requirements
    return [framework, "numpy==1.26.4" if re.search("<", numpy) else numpy]


@cache
def _releases(name: str) -> list[str]:
    """Returns the latest releases that have a wheel for this machine."""
    platform = Platform(parse_version(PYTHON), "x86_64", (2, 36))
    offers = installable(Resolver(open_session(IndexOptions()), platform).offered(name), platform)
    wheels = [o for o in offers if o.tags and not (o.version.is_prerelease or o.link.yanked)]
    native = [offer for offer in wheels if not offer.link.name.endswith("-any.whl")]
    return list(dict.fromkeys(str(offer.version) for offer in native or wheels))[:_MAX_RELEASES]
