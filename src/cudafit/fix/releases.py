"""Other releases and builds of one package, the nearest first."""

from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudafit.facts.frameworks import families, frameworks
from cudafit.fix.change import Change
from cudafit.fix.origins import release_of
from cudafit.fix.prospect import Outcome
from cudafit.fix.solving import Solver
from cudafit.index.offers import contemporary
from cudafit.index.requirements import InstallRequest
from cudafit.model.faults import Fault, NeedsGpuBuild
from cudafit.model.target import Target
from cudafit.model.versions import dotted, parse_version
from cudafit.packages.site import Distribution
from cudafit.remedies.published import lacks_code
from cudafit.resolve.candidate import Attempt
from cudafit.resolve.rejections import cuda_rejection, is_own, one_gpu_each
from cudafit.resolve.stacks import Search
from cudafit.resolve.variants import Option, options_for

_MAX_SERIES = 4
_MAX_CONTEMPORARIES = 2


def other_releases(
    solver: Solver, now: Outcome, fault: Fault, package: Distribution
) -> Iterator[Change | None]:
    name, own = package.name, release_of(package)
    if name not in now.packages or not solver.may_move(now, name):
        return
    pages = solver.pages(now)
    versions = list(dict.fromkeys(offer.version for offer in solver.wheels_of(name, pages)))
    for build in (v for v in versions if v.public == own.public and v != own):
        yield solver.solve(now, [_exactly(name, build, versions)], moving=[name])
    if is_own(fault.cause) and (targets := _targets(now)):
        # The fault is in the wheel itself, so most releases can be ruled out without solving.
        session = now.evaluator.session.under(solver.settings(pages, [name]))
        held = [n.requirement for n in now.needs if n.name == name and n.is_met(now.packages)]
        attempt = Attempt(
            InstallRequest([Requirement(name)], held), session, now.evaluator.platform, targets
        )
        if (limits := attempt.narrowed(name, ())) is None:
            return
        newest = attempt.releases(name, limits)[0].version
        yield from _walk(solver, now, Requirement(name), [name], own, versions, newest)
    else:
        yield from _walk(solver, now, Requirement(name), [name], own, versions)


def contemporaries(
    solver: Solver, now: Outcome, supplier: Distribution, user: Distribution
) -> Iterator[Change | None]:
    """Yields the supplier's release of the day on which its user was published, then earlier ones.

    That is the release that the user's authors are likeliest to have tried.
    """
    pages = solver.pages(now)
    own = (o for o in solver.wheels_of(user.name, pages) if o.version == release_of(user))
    day = min((offer.link.uploaded for offer in own), default="")
    offers = solver.wheels_of(supplier.name, pages)
    then = contemporary(offers, day) or (day and min((o.version for o in offers), default=None))
    if not (then and solver.may_move(now, supplier.name)):
        return
    series = sorted({o.version.release[:2] for o in offers if o.version <= then}, reverse=True)
    members = _members(now, supplier) if _leader(now, supplier) else [supplier.name]
    for number in series[:_MAX_CONTEMPORARIES]:
        specifier = f"=={dotted(number)}.*,<={then.public}"
        if not SpecifierSet(specifier).contains(release_of(supplier).public):
            wants = [_copy(want, specifier) for want in _as_installed(now, supplier)]
            yield solver.solve(now, wants, moving=members)


def _as_installed(now: Outcome, package: Distribution) -> list[Requirement]:
    """Returns the requirement that brings a package in the form in which it is installed."""
    if not (leader := _leader(now, package)):
        return [Requirement(package.name)]
    members = _members(now, package)
    options = (o for o in options_for(Requirement(leader[0])) if _is_installed(o, members))
    return [option.requirement for option in options][:1]


def _is_installed(option: Option, members: list[str]) -> bool:
    extras = "".join(option.requirement.extras)
    is_other_cuda = extras[-2:].isdecimal() and extras not in "".join(members)
    is_there = option.requirement.name in members and not option.variant.page
    return is_there and not (is_other_cuda or option.variant.fallback)


def other_builds(solver: Solver, now: Outcome, package: Distribution) -> Iterator[Change | None]:
    """Of a framework, in the release that is installed."""
    if not (leader := _leader(now, package)):
        return
    name, release = leader
    targets, members = _targets(now), _members(now, package)
    possible = []
    for option in options_for(Requirement(f"{name}=={release.public}")):
        cuda = parse_version(option.variant.cuda) if option.variant.cuda else ()
        gpus = (gpu.compute for target in targets for gpu in target.gpus if gpu.compute)
        is_hopeless = any(lacks_code(option.family, cuda, release.release, gpu) for gpu in gpus)
        if not (cuda and (cuda_rejection(cuda, targets) or is_hopeless)):
            possible.append(option)
    # The build for the CUDA libraries that are there already takes the fewest changes.
    at_hand = (_as(solver, now, option, members) for option in possible if not option.variant.page)
    yield from sorted(filter(None, at_hand), key=lambda step: len(step.wheels))
    yield from (_as(solver, now, option, members) for option in possible if option.variant.page)


def other_framework_releases(
    solver: Solver, now: Outcome, fault: Fault, package: Distribution
) -> Iterator[Change | None]:
    if not (leader := _leader(now, package)):
        return
    (name, release), members = leader, _members(now, package)
    if not all(solver.may_move(now, member) for member in members):
        return
    if (is_own(fault.cause) or isinstance(fault.need, NeedsGpuBuild)) and _targets(now):
        yield from _searched(solver, now, name, members)
        return
    for option in options_for(Requirement(name)):
        if _is_installed(option, members):
            offers = solver.wheels_of(option.requirement.name, ())
            versions = list(dict.fromkeys(offer.version for offer in offers))
            yield from _walk(solver, now, option.requirement, members, release, versions)


def _searched(solver: Solver, now: Outcome, name: str, members: list[str]) -> Iterator[Change]:
    """`resolve` finds the newest that runs. If the rest cannot follow, the next older one."""
    evaluator = now.evaluator
    # Those that cannot follow have their say at once.
    held = [
        Requirement(f"{need.name}{need.specifier}")
        for need in now.needs
        if need.name in members and need.holder not in members and need.is_met(now.packages)
        if need.specifier and not solver.may_move(now, need.holder)
    ]
    ceiling = ""
    for _ in range(_MAX_SERIES):
        wanted = InstallRequest([Requirement(name + ceiling)], held)
        if not (
            answer := Search(wanted, evaluator.session, evaluator.platform, _targets(now)).run()
        ):
            return
        (option, *_), files = answer.candidate.options, {c.name: c for c in answer.stack.files}
        found = Version(files[option.requirement.name].version)
        want = _copy(option.requirement, f"=={found}")
        limits = [Requirement(f"{n}<={files[n].version}") for n in answer.stack.limited & {*files}]
        limits = [limit for limit in limits if "+" not in str(limit)]
        limits += answer.candidate.attempt.wanted.constraints
        pages = answer.candidate.pages
        if step := solver.solve(
            now, [want], moving=members, replacing=members, limits=limits, pages=pages
        ):
            yield step
        ceiling = f"<{found.major}.{found.minor}"


def _as(solver: Solver, now: Outcome, option: Option, members: list[str]) -> Change | None:
    pages: tuple[str, ...] = ()
    limits: Sequence[Requirement] = ()
    if option.variant.page:
        if not (source := solver.sites.sources([option], solver.resolver(()))[0]):
            return None
        pages, limits = source
    return solver.solve(
        now, [option.requirement], moving=members, replacing=members, limits=limits, pages=pages
    )


def _walk(
    solver: Solver,
    now: Outcome,
    want: Requirement,
    moving: list[str],
    own: Version,
    versions: Sequence[Version],
    ceiling: Version | None = None,
) -> Iterator[Change | None]:
    """The next series, then down from the newest. uv passes over those whose pins rule them out."""

    def solved(specifier: str) -> tuple[Change | None, Version | None]:
        step = solver.solve(now, [_copy(want, specifier)], moving=moving)
        chosen = step and step.wheels.get(want.name)
        return step, Version(chosen.version) if chosen else None

    usable = [v for v in versions if not v.is_prerelease and (not ceiling or v <= ceiling)]
    newer = [v for v in usable if v.release > own.release]
    older = [v for v in usable if v.release < own.release]
    if newer:
        nearest = min(newer)
        yield solved(f">={nearest.public},=={nearest.major}.{nearest.minor}.*")[0]
    for side in filter(None, (newer, older)):
        floor, top = f">={min(side).public}", f"<={max(side).public}"
        for _ in range(_MAX_SERIES):
            step, found = solved(f"{floor},{top}")
            if not found:
                break
            yield step
            is_own_series = found.release[:2] == own.release[:2]
            top = f"<{found.public}" if is_own_series else f"<{found.major}.{found.minor}"


def _leader(now: Outcome, package: Distribution) -> tuple[str, Version] | None:
    """The name under which its family is asked for, and the release of it that is installed."""
    if not (family := families().get(_family(package))):
        return None
    named = (now.packages[name] for name in family.names if name in now.packages)
    return family.names[0], release_of(
        package if package.cuda and not _is_part(package) else next(named, package)
    )


def _is_part(package: Distribution) -> bool:
    return bool(package.framework and package.framework.extra_is_elsewhere)


def _members(now: Outcome, package: Distribution) -> list[str]:
    family = _family(package)
    names = families()[family].names
    return [name for name, p in now.packages.items() if _family(p) == family or name in names]


def _family(package: Distribution) -> str:
    name = package.framework_name or package.name
    return (name in frameworks() and frameworks()[name].cpu_build_of) or name


def _targets(now: Outcome) -> list[Target]:
    return one_gpu_each([now.evaluator.target])


def _copy(requirement: Requirement, specifier: str) -> Requirement:
    copy = Requirement(str(requirement))
    copy.specifier &= specifier
    return copy


def _exactly(name: str, version: Version, others: Sequence[Version]) -> Requirement:
    """`==2.8.0` lets 2.8.0+cpu through."""
    twins = (v for v in others if v.public == version.public and v.local and not version.local)
    return Requirement(",".join([f"{name}=={version}", *(f"!={twin}" for twin in twins)]))
