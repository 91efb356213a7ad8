"""A plan as rows for a report, as commands to paste, and as lines for a project's manifest."""

from collections.abc import Iterator
from pathlib import Path
from posixpath import basename, dirname

from msgspec.structs import replace

from cudafit.fix.change import Change
from cudafit.fix.prospect import Evaluator
from cudafit.fix.repair import Changed
from cudafit.index.selection import ResolvedFile
from cudafit.index.urls import redacted
from cudafit.model.remedies import Action, Call, Install, Remedy, Remove, in_shell
from cudafit.model.text import listing
from cudafit.packages.startup import startup_line
from cudafit.remedies.situation import is_uvs

# Each tool's lock, its manifest, and the words that add a requirement to both.
_MANAGERS = {
    "uv.lock": ("pyproject.toml", ("uv", "add")),
    "poetry.lock": ("pyproject.toml", ("poetry", "add")),
    "pixi.lock": ("pixi.toml", ("pixi", "add", "--pypi")),
}


def rows(evaluator: Evaluator, change: Change) -> list[Changed]:
    """Those that were picked for their own sake first."""
    there, found = evaluator.start.packages, []
    for name, chosen in change.wheels.items():
        before, size = there[name].version if name in there else None, _size(chosen)
        after = chosen and chosen.version
        row = Changed(name=name, before=before, after=after, why=change.why[name], size=size)
        found.append(replace(row, source=_source(evaluator, chosen, change)) if chosen else row)
    for name, record in change.records.items():
        old = evaluator.conda.installed.get(name)
        is_rebuilt = old and record and old.version == record.version and old.build != record.build
        before, after = (
            None if r is None else f"{r.version} {r.build}" if is_rebuilt else str(r.version)
            for r in (old, record)
        )
        size = record.size if record else 0
        found.append(
            Changed(name=name, before=before, after=after, why=change.why[name], size=size)
        )
    for name in dict.fromkeys(name for _, name in change.links.values()):
        linked = listing((basename(p) for p, (_, n) in change.links.items() if n == name), most=2)
        why = f"it gets links to {linked}, which are installed where it does not look"
        if evaluator.inventory.on_windows:
            why = f"{linked} will show Windows the folder of the DLLs that it needs"
        version = there[name].version if name in there else ""
        if own := next((row for row in found if row.name == name), None):
            found[found.index(own)] = replace(own, why=f"{own.why}; {why}")
        else:
            found.append(Changed(name=name, before=version, after=version, why=why, size=0))
    return sorted(found, key=lambda row: row.name not in change.chosen)


def _source(evaluator: Evaluator, chosen: ResolvedFile, change: Change) -> str:
    source = evaluator.source_of(chosen, change.pages)
    url = source.url if source else chosen.wheel.url if chosen.wheel else ""
    return "" if url == evaluator.session.default_index else redacted(url)


def _by_hand(evaluator: Evaluator, chosen: ResolvedFile) -> str:
    """An installer would take a stranger's package of this name as soon as the private one."""
    if chosen.wheel and evaluator.origins.private_source(chosen.name):
        return f"{chosen.name} @ {chosen.wheel.url}"
    return pin(chosen)


def _size(chosen: ResolvedFile | None) -> int | None:
    return chosen.wheel.size if chosen and chosen.wheel else 0


def pin(chosen: ResolvedFile) -> str:
    """A wheel that no index lists is named by its address."""
    if chosen.wheel and chosen.source:
        return f"{chosen.name} @ {chosen.wheel.url}"
    return f"{chosen.name}=={chosen.version}"


def actions(evaluator: Evaluator, change: Change) -> Iterator[Action]:
    artifact, on_disk = evaluator.start.seen.artifact, evaluator.inventory.tree.on_disk
    python, by_uv = artifact.python, is_uvs(artifact)
    if gone := tuple(name for name, chosen in change.wheels.items() if not chosen):
        yield Remove("pip", gone, python, by_uv=by_uv)
    if gone := tuple(name for name, record in change.records.items() if not record):
        yield Remove("conda", gone, python)
    if records := [f"{n}={r.version}={r.build}" for n, r in change.records.items() if r]:
        yield Install("conda", tuple(records), python, "again")
    if pins := tuple(_by_hand(evaluator, chosen) for chosen in change.wheels.values() if chosen):
        index = evaluator.index_options.index_url and redacted(evaluator.index_options.index_url)
        has_builds = any("+" in text for text in pins)
        pages = tuple(map(redacted, change.pages)) if has_builds else ()
        yield Install("pip", pins, python, "again", index, pages=pages, by_uv=by_uv)
    by_folder: dict[str, list[str]] = {}
    for path, (target, _) in change.links.items():
        if path.endswith(".pth"):
            write = "import sys; open(sys.argv[1], 'w').write(sys.argv[2])"
            yield Call(
                (python or "python", "-c", write, on_disk(path), startup_line(target).strip())
            )
        elif basename(path) == basename(target):
            by_folder.setdefault(dirname(path), []).append(target)
        else:
            yield Call(("ln", "-s", target, on_disk(path)))
    yield from (Call(("ln", "-s", *names, on_disk(f))) for f, names in by_folder.items())


def for_manifest(evaluator: Evaluator, change: Change) -> Remedy | None:
    root = evaluator.inventory.root
    is_pixis = root.parent.parent.name == ".pixi"
    folders = [root.parents[2] if is_pixis else root.parent]
    if "pypoetry" in root.parts:
        folders.append(Path.cwd())
    locks = ["pixi.lock"] if is_pixis else ["uv.lock", "poetry.lock"]
    lock = next((f / name for f in folders for name in locks if (f / name).is_file()), None)
    if not (lock and (change.wheels or change.records)):
        return None
    name, add = _MANAGERS[lock.name]
    manifest = lock.with_name(name if lock.with_name(name).exists() else "pyproject.toml")
    there = evaluator.start.packages
    moved = {
        n: c
        for n, c in change.wheels.items()
        if not c or n not in there or c.version != there[n].version
    }
    pins = [pin(chosen) for name, chosen in moved.items() if chosen and name in change.chosen]
    specs = [f"{n}=={r.version}" for n, r in change.records.items() if r and n in change.chosen]
    gone = [name for name, chosen in moved.items() if not chosen]
    if not (pins or specs or gone):
        return None
    lines = listing((f'"{line}"' for line in (*pins, *specs)), most=20)
    edits, calls = [], []
    if lines:
        edits.append(f"require {lines}")
    if gone:
        edits.append(f"leave out {listing(gone, 20)}")
    if "+" in lines:
        edits.append(f"take {listing(map(redacted, change.pages))} as sources")
    if pins:
        calls.append(Call((*add, *pins)))
    if specs:
        calls.append(Call((*add[:2], *specs)))
    summary = f"{add[0]}'s next sync would undo this. In {manifest}, {'; '.join(edits)}"
    return in_shell(summary, *calls)
