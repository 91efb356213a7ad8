"""Settles who owns a file that several packages say they installed."""

import hashlib
import re
from collections.abc import Iterable
from posixpath import basename
from typing import NamedTuple

from cudafit.files.overlay import disk_below
from cudafit.files.tree import Tree
from cudafit.model.artifact import Overwritten
from cudafit.packages.site import Distribution

_NAMED_AS_CODE = re.compile(r"\.so(\.[0-9]+)*$|\.(cubin|fatbin|ptx|dll|pyd)$")
_LEAST_PROGRAM = 12_000  # bytes; smaller files without a suffix are mostly scripts


class Claim(NamedTuple):
    """A package's record that it installed a file."""

    package: Distribution
    path: str
    sha256: str
    """In hex; empty if the package's record has none."""
    size: int | None


def settle_claims(tree: Tree, claims: Iterable[Claim]) -> None:
    """Leaves each binary with one package, and tells the others that it is overwritten or gone."""
    by_path: dict[str, list[Claim]] = {}
    for claim in claims:
        by_path.setdefault(claim.path, []).append(claim)
    for path, rivals in by_path.items():
        if _is_lost(tree, path, max(claim.size or 0 for claim in rivals)):
            # `pip install --target` moves what lies outside, and leaves RECORD as it was.
            for claim in (c for c in rivals if c.package.relative(path) != path):
                claim.package.overwritten.append(Overwritten(path, None))
        hashed = [c for c in rivals if c.sha256 and path in c.package.binaries]
        if len({claim.sha256 for claim in hashed}) > 1:
            winner = _winner(tree, path, hashed)
            for loser in hashed:
                if loser.sha256 != winner.sha256 and loser.package is not winner.package:
                    loser.package.binaries.pop(path, None)
                    loser.package.overwritten.append(Overwritten(path, winner.package.name))


def forget_losses(package: Distribution) -> None:
    """Drops the notes of missing files, for a package whose RECORD cannot be relied on."""
    package.overwritten = [lost for lost in package.overwritten if lost.by]


def _is_lost(tree: Tree, path: str, recorded_size: int) -> bool:
    """Whether a recorded library or program is gone, or a program is empty.

    Any other change of size may be strip's, patchelf's or conda's. A cut library is damaged.
    """
    name = basename(path)
    if _NAMED_AS_CODE.search(name):
        return tree.kind(path) is None
    if "." in name or name.isupper() or recorded_size < _LEAST_PROGRAM:
        return False
    return tree.kind(path) is None or (disk_below(tree) is not None and tree.size(path) == 0)


def _winner(tree: Tree, path: str, claims: list[Claim]) -> Claim:
    """Returns the claim that the file on disk matches, or else the last.

    Sizes nearly always tell, and spare hashing half a gigabyte.
    """
    size = tree.size(path)
    fitting = [claim for claim in claims if size is None or claim.size in (size, None)]
    if len(fitting) > 1 and size is not None:
        with tree.contents(path) as buffer:
            digest = hashlib.sha256(buffer).hexdigest()
        fitting = [claim for claim in fitting if claim.sha256 == digest]
    return (fitting or claims)[-1]
