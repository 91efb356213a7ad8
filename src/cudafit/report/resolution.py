"""A Resolution for a terminal, and as the files that installers read."""

import json
from collections.abc import Iterator

from cudafit.model.text import counted, listing, printable
from cudafit.report.printing import print_blocks
from cudafit.report.terminal import finding_blocks
from cudafit.resolve.resolution import PassedOver, Resolution

_INDENT = "    "
_MAX_PASSED_OVER = 12
_LIKE_PIP = "unsafe-best-match"
_HEADLINES = {
    "fits": "{what} will run on {where}",
    "caveats": "{what} will run on {where}, with caveats",
    "fails": "{what} will not run on {where}",
    "unknown": "cudafit cannot tell whether {what} will run on {where}",
}


def print_resolution(resolution: Resolution, *, stderr: bool = False) -> None:
    shown = [finding for finding in resolution.findings if finding.severity != "note"]
    blocks = [
        list(map(printable, _headline(resolution))),
        list(map(printable, _next_step(resolution))),
        *finding_blocks(shown),
        list(map(printable, _passed_over(resolution.passed_over))),
        list(map(printable, _notes(resolution))),
    ]
    print_blocks(filter(None, blocks), stderr=stderr)


def _headline(resolution: Resolution) -> Iterator[str]:
    where = f"{listing(resolution.targets)} under Python {resolution.python}"
    if resolution.packages:
        names = (pin.replace("==", "=").split("=")[:2] for pin in resolution.pins)
        what = listing(" ".join(name) for name in names)
        yield _HEADLINES[resolution.verdict].format(what=what, where=where)
    else:
        yield f"Nothing {'fits' if resolution.verdict == 'fails' else 'was chosen for'} {where}"
    yield from (_INDENT + line for line in (*resolution.conflicts, *resolution.requirements))


def _next_step(resolution: Resolution) -> Iterator[str]:
    if resolution.environment:
        packages = counted(len(resolution.packages), "package")
        yield f"Installed {packages} in {resolution.environment}"
    elif resolution.command:
        yield _INDENT + resolution.command
    for fix in resolution.fixes:
        marks = " (needs root)" if fix.needs_root else ""
        yield f"fix:  {fix.summary}{marks}"
        yield from [f"      {fix.command}"] if fix.command else []


def _passed_over(rows: tuple[PassedOver, ...]) -> Iterator[str]:
    shown = rows[:_MAX_PASSED_OVER]
    labels = [" ".join(filter(None, [row.name, _span(row), _variant(row)])) for row in shown]
    yield from ["Passed over:"] if rows else []
    for label, row in zip(labels, shown, strict=True):
        presumed = f" ({len(row.unread)} of {len(row.versions)} not read)" if row.unread else ""
        yield f"{_INDENT}{label:{max(map(len, labels))}}  {row.reason}{presumed}"
    if len(rows) > len(shown):
        yield f"{_INDENT}and {len(rows) - len(shown)} more, which --json lists"


def _span(row: PassedOver) -> str:
    return " to ".join(dict.fromkeys(row.versions[-1:] + row.versions[:1]))


def _variant(row: PassedOver) -> str:
    return row.variant and f"({row.variant})"


def _notes(resolution: Resolution) -> Iterator[str]:
    yield from (f"Not reached: {site}" for site in resolution.unreachable)
    if resolution.environment:
        return
    for package in resolution.packages:
        if sibling := package.borrowed_from:
            yield f"{package.name} was judged by the catalogue's reading of {sibling}"


def requirements_txt(resolution: Resolution) -> str:
    """pip takes hashes for all the packages or for none."""
    has_hashes = all(package.hashes for package in resolution.packages)
    urls = {pin.partition(" @ ")[0].partition("[")[0]: pin for pin in resolution.pins if "@" in pin}
    lines = [_title(resolution), *map(printable, resolution.index_flags())]
    if not has_hashes:
        bare = listing(package.name for package in resolution.packages if not package.hashes)
        lines.append(printable(f"# No hashes are given, since the index has none for {bare}."))
    for package in resolution.packages:
        line = urls.get(package.name) or f"{package.name}=={package.version}"
        hashes = [f"    --hash={digest}" for digest in package.hashes if has_hashes]
        lines.append(" \\\n".join(map(printable, [line, *hashes])))
    return "\n".join(lines) + "\n"


def uv_block(resolution: Resolution) -> str:
    """A constraint takes no extras and adds no package, so the requirements are given too."""
    constraints = [
        f"{package.name}=={package.version}"
        for package in resolution.packages
        if any(pin.startswith((f"{package.name}==", f"{package.name}[")) for pin in resolution.pins)
    ]
    lines = [
        _title(resolution),
        printable(f"# In [project], use: dependencies = {json.dumps(list(resolution.pins))}"),
        "[tool.uv]",
        f"constraint-dependencies = {json.dumps(constraints)}",
    ]
    sources = resolution.sources  # uv does not read pip's settings
    for key, value in (
        ("index-url", sources.index_url),
        ("extra-index-url", sources.extra_index_urls),
        ("index-strategy", sources.best_of_all and sources.extra_index_urls and _LIKE_PIP),
        ("find-links", sources.find_links),
        ("no-index", resolution.no_index),
    ):
        lines += [f"{key} = {json.dumps(value)}"] if value else []
    return "\n".join(lines) + "\n"


def environment_yml(resolution: Resolution) -> str:
    """A JSON string is a YAML string."""
    lines = [_title(resolution), "channels:", "  - conda-forge", "  - nodefaults", "dependencies:"]
    if resolution.installer == "conda":
        lines += [f"  - {json.dumps(pin)}" for pin in resolution.pins]
    else:
        lines += [f"  - python={resolution.python}", "  - pip", "  - pip:"]
        lines += [f"      - {json.dumps(x)}" for x in (*resolution.index_flags(), *resolution.pins)]
    return "\n".join(lines) + "\n"


def _title(resolution: Resolution) -> str:
    where = listing(resolution.targets)
    return printable(f"# Resolved by cudafit for {where} under Python {resolution.python}")
