"""Finds the sets of libraries of which a package loads just one, such as one per CUDA version."""

import re
from collections import defaultdict

from cudafit.model.versions import Version, leading_version
from cudafit.packages.site import Distribution, Site

_TOKEN = re.compile(
    r"(?<![a-z0-9])(?:cuda_?v?[0-9][0-9._]*[0-9x](?:_nocublaslt)?|cu[0-9]{2,3}|sm_?[0-9]{2,3}[af]?"
    r"|(?:no)?avx(?:2|512)?)(?![a-z0-9])"
)
_TORCH = re.compile(r"torch[_-]?([12])\.?([0-9]{1,2})(?:\.([0-9]))?(?![0-9])")
_CUDA_NUMBER = re.compile(r"cu(?:da)?_?v?(1[0-9]|[89])\.?([0-9])?(?![0-9])")


def find_variants(package: Distribution) -> dict[str, str]:
    """Returns the variant of each file that has one, such as "cuda124", by path.

    A variant is what tells a file's path from its siblings'.
    """
    tokens = {}
    siblings = defaultdict(set)
    for path, binary in package.binaries.items():
        relative = package.relative(path).lower()
        if binary.kind != "program" and (found := _TOKEN.findall(relative)):
            tokens[path] = " ".join(dict.fromkeys(found))
            pattern = re.sub(r"\.(so|dll)\b.*", "", _TOKEN.sub("*", relative))
            siblings[pattern].add(tokens[path])
    real = {token for family in siblings.values() if len(family) > 1 for token in family}
    return {path: token for path, token in tokens.items() if token in real}


def chosen_variants(site: Site, package: Distribution, variants: set[str]) -> set[str]:
    """Returns the variants that may be loaded here, going by the CUDA of the framework."""
    framework = package.framework
    versions = {v: cuda for v in variants if (cuda := _cuda_version(v))}
    asked = site.search.variables.get((framework and framework.variant_variable) or "", "")
    names = [framework.variant_follows] if framework else package.requires
    leaders = (p for p in site.packages if p.name in names and p.framework and p.cuda)
    wanted = _cuda_version(f"cuda{asked}") or next((leader.cuda for leader in leaders), ())
    same_major = [cuda for cuda in versions.values() if cuda[:1] == wanted[:1]]
    if not same_major:
        return variants
    # The exact version, else the nearest lower one, else the nearest higher.
    best = max((cuda for cuda in same_major if cuda <= wanted), default=min(same_major))
    return {variant for variant in variants if versions.get(variant, best) == best}


def for_other_torches(site: Site, package: Distribution) -> set[str]:
    """Returns its files that are named for another torch, if it has builds for several."""
    have, named = _torch_release(site), _torch_builds(package)
    return {path for path, version in named.items() if have and version != have[: len(version)]}


def oldest_torch_if_too_new(site: Site, package: Distribution) -> Version:
    """Returns the oldest torch that it has a build for, if all its files are for later ones."""
    have, named = _torch_release(site), _torch_builds(package)
    oldest = min(named.values(), default=())
    return oldest if () < have < oldest and named.keys() == package.binaries.keys() else ()


def _torch_release(site: Site) -> Version:
    return next((leading_version(p.version) for p in site.packages if p.name == "torch"), ())


def _torch_builds(package: Distribution) -> dict[str, Version]:
    """Returns the torch that each file is named for, if the package has builds for several."""
    matches = ((path, _TORCH.search(package.relative(path))) for path in package.binaries)
    named = {path: tuple(map(int, filter(None, m.groups()))) for path, m in matches if m}
    return named if len(set(named.values())) > 1 else {}


def _cuda_version(variant: str) -> Version:
    """Returns the CUDA version that a variant starts with; empty if it has none."""
    match = _CUDA_NUMBER.match(variant)
    return tuple(map(int, filter(None, match.groups()))) if match else ()
