"""Sets cudafit's answers beside the truths of a draw."""

import hashlib
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import TypeVar

import msgspec

import cudafit
from census.asking import Answer, ask, prepare_process
from census.installer import WORK
from census.records import Install

T = TypeVar("T")

GOAL_PERCENT = {"false pass": 2, "false alarm": 1, "unknown": 5}

# What pins cannot show: whether the machine has a library, or the environment setuptools.
_FROM_OUTSIDE = re.compile(
    r"cannot open shared object|is not found or cannot be loaded|FFmpeg is not properly"
    r"|Unable to load any of|No module named '(setuptools|pkg_resources|pip)'"
)
_NAMED_AS_LACKING = re.compile(r"none of the packages brings|installs out of its sight")


def score(installs: list[Install], label: str, form: str, jobs: int) -> bool:
    """Prints each disagreement and the counts, and returns whether the goal is met."""
    answers = remembered(installs, f"{label}-{form}", Answer, jobs, ask, form)
    counts: Counter[str] = Counter()
    for install, answer in zip(installs, answers, strict=True):
        counts[result := compared(install, answer, form)] += 1
        counts.update(_roles(install, answer))
        if result in GOAL_PERCENT:
            print(f"{result}: {install.number} {' '.join(install.asked)}")
            for name, outcome in install.failures.items():
                print(f"    {name} fails at {outcome.failed_at}: {outcome.error[:200]}")
            for finding in answer.findings[:3]:
                print("   ", *finding)
    total, broken = len(installs), sum(bool(install.failures) for install in installs)
    print(f"{form}: {total} installs, of which {broken} fail")
    for result in sorted({*counts, *GOAL_PERCENT}):
        share = f" ({counts[result] / total:.1%})" if result in GOAL_PERCENT else ""
        print(f"    {result}: {counts[result]}{share}")
    return all(100 * counts[result] <= goal * total for result, goal in GOAL_PERCENT.items())


def compared(install: Install, answer: Answer, form: str) -> str:
    if answer.verdict == "unknown":
        return "unknown"
    if not install.failures:
        return "false alarm" if answer.verdict == "fails" else "right"
    if answer.verdict == "fails":
        return "right"
    is_open = all(_FROM_OUTSIDE.search(outcome.error) for outcome in install.failures.values())
    is_named = any(_NAMED_AS_LACKING.search(summary) for _, _, summary in answer.findings)
    if form != "installed" and is_open and is_named:
        return "right, as a caveat that names what the machine must bring"
    return "false pass"


def _roles(install: Install, answer: Answer) -> Iterator[str]:
    for outcome in install.outcomes.values():
        for path in outcome.essential.keys() & answer.roles.keys():
            truth = "is missed" if outcome.essential[path] else "is not missed"
            yield f"hidden libraries: {truth}, and has the role {answer.roles[path]}"


def remembered(
    installs: list[Install], label: str, shape: type[T], jobs: int, work: Callable, *more: str
) -> list[T]:
    """Returns the work's result for each install. A run that was stopped goes on where it was."""
    path = WORK / "results" / f"{label}-{_code_digest()}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = path.read_bytes().splitlines() if path.exists() else []
    results = {r.number: r for r in (msgspec.json.decode(line, type=shape) for line in lines)}
    waiting = [install for install in installs if install.number not in results]
    waiting.sort(key=lambda install: install.framework_pin)
    with ProcessPoolExecutor(jobs, initializer=prepare_process) as pool, path.open("ab") as file:
        tasks = {pool.submit(work, install, *more): install for install in waiting}
        for done in as_completed(tasks):
            if error := done.exception():
                print(f"install {tasks[done].number}: {error!r}", file=sys.stderr, flush=True)
                continue
            result = done.result()
            results[result.number] = result
            file.write(msgspec.json.encode(result) + b"\n")
            file.flush()
    # The others' results are kept by now, so the next run tries only what failed.
    for task in tasks:
        task.result()
    return [results[install.number] for install in installs]


def _code_digest() -> str:
    source = Path(cudafit.__file__).parent
    files = sorted(path for ending in ("py", "toml") for path in source.rglob(f"*.{ending}"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]
