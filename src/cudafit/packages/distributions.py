"""The Python distributions in a site folder, each with the binaries that it installed."""

import base64
import csv
import json
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from posixpath import join

from cudafit.files.tree import Tree
from cudafit.formats.binary import may_be_binary
from cudafit.index.urls import redacted
from cudafit.model.artifact import DirectUrl
from cudafit.model.binary import Binary
from cudafit.model.text import normalised
from cudafit.packages.claims import Claim, forget_losses, settle_claims
from cudafit.packages.site import Distribution, possible_binaries_below

_HEADER = re.compile(r"^([\w-]+):[ \t]*(.*?)\r?$", re.MULTILINE)
_BLANK_LINE = re.compile(r"\r?\n\r?\n")
_MODULE_ENDING = re.compile(r"/__init__\.[^/]*$|\.[^/]*$")
_REQUIREMENT_NAME = re.compile(r"[\w.-]+")
_SOURCE_URL = re.compile(
    r"(?:source(?:[ _-]?code)?|repository|code|git(?:hub|lab)) *, *(https?://[\w./~+-]{1,200})$",
    re.IGNORECASE,
)
_FORGE_URL = re.compile(
    r"(?:home[ _-]?page *, *)?(https?://git(?:hub|lab)\.com/[\w./-]{1,200})", re.IGNORECASE
)


def headers(text: str | None) -> dict[str, list[str]]:
    """Returns the `Key: value` lines that open METADATA, WHEEL and Debian's control file.

    The keys are in lower case.
    """
    fields: dict[str, list[str]] = {}
    for key, value in _HEADER.findall(_BLANK_LINE.split((text or "").lstrip(), 1)[0]):
        fields.setdefault(key.lower(), []).append(value.strip())
    return fields


def find_distributions(tree: Tree, folder: str) -> list[Distribution]:
    """Returns the distributions in a site folder, each with its binaries.

    Binaries that no distribution lists are grouped by the top folder that they are in.
    """
    listed_at = possible_binaries_below(tree, folder)
    unclaimed = tree.binaries(sorted(listed_at))
    binaries = dict(unclaimed)
    packages: dict[str, Distribution] = {}
    claims = []
    repeated: list[Distribution] = []
    for name in tree.names(folder):
        if name.endswith((".dist-info", ".egg-info")):
            package = read_metadata(tree, folder, name)
            package.installer = (tree.text(join(folder, name, "INSTALLER")) or "").strip()
            # uv marks every package so.
            package.is_asked = package.installer == "pip" and bool(
                tree.resolve(join(folder, name, "REQUESTED"))
            )
            package.origin = _origin(tree.text(join(folder, name, "direct_url.json")))
            if package.name in packages:
                repeated.append(packages[package.name])
            package = packages.setdefault(package.name, package)
            rows = (tree.text(join(folder, name, "RECORD")) or "").splitlines()
            package.modules = top_modules(row.partition(",")[0] for row in rows)
            for claim in recorded_claims(tree, package, name):
                path = claim.path
                if binary := binaries.get(path) or _binary_outside(tree, path, folder):
                    package.binaries[path] = binary
                    unclaimed.pop(path, None)
                claims.append(claim)
    settle_claims(tree, claims)
    for package in repeated:  # one of the records is left from another release
        forget_losses(package)
    for path, binary in unclaimed.items():
        top = listed_at[path].removeprefix(folder.rstrip("/") + "/").partition("/")[0]
        name = normalised(top.partition(".")[0] or top)
        stray = Distribution(name, folder, kind="python", modules=(top.partition(".")[0],))
        packages.setdefault(name, stray).binaries[path] = binary
    return list(packages.values())


def top_modules(paths: Iterable[str]) -> tuple[str, ...]:
    """Returns the topmost modules among a distribution's files, below any namespace packages."""
    tops: list[str] = []
    files = (installed_name(path) for path in paths if path.endswith((".py", ".so", ".pyd")))
    names = {_MODULE_ENDING.sub("", file).replace("/", ".") for file in files}
    for name in sorted(names):
        is_module = all(map(str.isidentifier, name.split(".")))
        if is_module and not (tops and name.startswith(tops[-1] + ".")):
            tops.append(name)
    return tuple(top for top in tops if "libs" not in top.split(".")[1:2])


def read_metadata(tree: Tree, folder: str, info: str) -> Distribution:
    """Returns the distribution that a .dist-info or .egg-info describes, without its files."""
    text = tree.text(join(folder, info, "METADATA")) or tree.text(join(folder, info, "PKG-INFO"))
    fields = headers(text)
    stem, _, version = info.rpartition(".")[0].partition("-")
    requirements = tuple(fields.get("requires-dist", ()))
    requires = map(_REQUIREMENT_NAME.match, requirements)
    tags = headers(tree.text(join(folder, info, "WHEEL"))).get("tag", [])
    return Distribution(
        name=normalised(fields.get("name", [stem])[0]),
        version=fields.get("version", [version])[0],
        folder=folder,
        kind="python",
        requires=tuple(dict.fromkeys(normalised(match[0]) for match in requires if match)),
        requirements=requirements,
        platforms=tuple(dict.fromkeys(tag.rpartition("-")[2] for tag in tags)),
        repository=_repository(fields),
    )


def _origin(direct_url: str | None) -> DirectUrl | None:
    """Returns where a package came from, given the text of its direct_url.json."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        fields = json.loads(direct_url or "{}")
        url = redacted(fields["url"])
        if repository := fields.get("vcs_info"):
            url = f"{repository['vcs']}+{url}@{repository['commit_id']}"
        if subdirectory := fields.get("subdirectory"):
            url += f"#subdirectory={subdirectory}"
        return DirectUrl(url, fields.get("dir_info", {}).get("editable") is True)
    return None


def _repository(fields: dict[str, list[str]]) -> str:
    """Returns the URL of the source repository that the metadata names, or an empty text."""
    urls = [*fields.get("project-url", []), *fields.get("home-page", [])]
    matches = (pattern.match(url) for pattern in (_SOURCE_URL, _FORGE_URL) for url in urls)
    return next((match[1] for match in matches if match), "")


def recorded_claims(tree: Tree, package: Distribution, info: str) -> Iterator[Claim]:
    """Yields a claim for each file in a distribution's RECORD that may be a binary."""
    lines = (tree.text(join(package.folder, info, "RECORD")) or "").splitlines()
    likely = (line for line in lines if may_be_binary(line.partition(",")[0].rpartition("/")[2]))
    for name, digest, size in record_rows("\n".join(likely)):
        path = posixpath.normpath(join(package.folder, installed_name(name)))
        yield Claim(package, tree.resolve(path) or path, in_hex(digest), size)


def record_rows(text: str) -> Iterator[tuple[str, str, int | None]]:
    """Yields the name, the digest and the size of each file in a RECORD."""
    for line in text.splitlines():
        if line and "\0" not in line:
            fields = next(csv.reader([line[:8192]])) if '"' in line else line.split(",")
            name, digest, size, *_ = [*fields, "", ""]
            yield name, digest, int(size) if size.isdecimal() else None


def in_hex(digest: str) -> str:
    """Returns a RECORD's SHA-256 in hexadecimal. Empty for any other digest."""
    method, _, encoded = digest.partition("=")
    try:
        return base64.urlsafe_b64decode(encoded + "==").hex() if method == "sha256" else ""
    except ValueError:
        return ""


def installed_name(name: str) -> str:
    """Returns where a wheel's member goes, relative to the site folder."""
    return re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", name) if ".data/" in name else name


def _binary_outside(tree: Tree, path: str, folder: str) -> Binary | None:
    """Returns the reading of a binary that a wheel put outside the site folder, as in bin/."""
    is_outside = not path.startswith(folder.rstrip("/") + "/")
    return tree.binary(path) if is_outside and tree.kind(path) == "file" else None
