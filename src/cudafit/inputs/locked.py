"""All that a locked project's report rests on, so that the report can be kept.

A lock names every file by its hash, so no index can change the answer.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from cudafit.catalogue.borrowing import borrowings, note_borrowed
from cudafit.facts.loading import overlay_folder
from cudafit.files import cache
from cudafit.inputs.classify import CHECK, Name, classify
from cudafit.inputs.opening import built_parts
from cudafit.inputs.options import IndexOptions, TargetSystem
from cudafit.model.errors import CudafitError
from cudafit.model.findings import Report

_PACKAGE = Path(__file__).parent.parent
# A file on this disk may change under its name.
_UNSETTLED = re.compile(r"""\bpath = |file:|(registry|index) = "(?!https?:)""")
_LOGIN = re.compile(r'://[^/\s"]*@')
_FILE = re.compile(r"""\burl = "[^"]*\.(?:whl|gz|zip)\"""")


def locked_identity(
    names: Sequence[Name], systems: Sequence[TargetSystem], index_options: IndexOptions
) -> str | None:
    """None unless one project is named, and locks of wheels say all that it installs."""
    if len(names) != 1 or classify(name := names[0], CHECK) not in ("list", "project"):
        return None
    locks = [Path(name), Path(name, "uv.lock"), Path(name, "pylock.toml")]
    if not any(re.fullmatch(r"uv\.lock|pylock.*", p.name) and p.is_file() for p in locks):
        return None
    from cudafit.inputs.remote import open_session, python_version
    from cudafit.projects.reading import read_project
    from cudafit.projects.stack import Context, ExtrasAndGroups

    context = Context(
        open_session(index_options),
        systems[0].arch,
        ExtrasAndGroups(index_options.extras, index_options.groups),
    )
    try:
        stacks = read_project(os.fspath(name), context)
    except CudafitError:
        return None
    said = []
    for stack in stacks:
        text = stack.texts.get(stack.start.file, "")
        is_locked = stack.steps and all(step.locked for step in stack.steps) and not stack.container
        if (
            not is_locked
            or _UNSETTLED.search(text)
            or len(_FILE.findall(text)) > text.count("sha256")
        ):
            return None
        if any(map(_LOGIN.search, stack.texts.values())):
            return None
        said.append((stack.name, stack.texts, stack.python, stack.gaps, stack.remarks))
    if not stacks or built_parts(name):
        return None
    asked = (
        type(name).__name__,
        os.fspath(name),
        index_options._replace(offline=False)._asdict(),
        python_version(index_options.python),
    )
    return repr((asked, said, os.getcwd(), list(_stamps())))


def kept_report(key: str, judge: Callable[[], Report]) -> Report:
    """One that tells of something unread is not kept, since the network may be to blame."""
    kept = cache.get("report", key, tuple[Report, dict[str, str]])
    if not kept:
        with borrowings() as borrowed:
            kept = judge(), dict(borrowed)
        if all(finding.severity != "undecided" for finding in kept[0].findings):
            cache.put("report", key, kept)
    for wheel, sibling in kept[1].items():
        note_borrowed(wheel, sibling)
    return kept[0]


def _stamps() -> Iterator[tuple[str, int]]:
    """Of cudafit's own code and tables, and of the user's additions to them."""
    from cudafit.catalogue.rows import own_folder

    for top in (_PACKAGE, overlay_folder(), own_folder()):
        for folder, below, names in os.walk(top):
            below[:] = sorted(name for name in below if name != "__pycache__")
            paths = (os.path.join(folder, name) for name in sorted(names))
            yield from ((path, os.stat(path).st_ctime_ns) for path in paths if os.path.exists(path))
