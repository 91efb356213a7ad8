"""Holds cudafit's verdicts to what widely used packages really do on nine GPUs.

The goal is no false alarm, at most 2% false passes and at most 10% unknown, of all cells.
A cell is one release on one GPU. Exits with 1 if the goal is missed or a row gets no answer.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from survey.cells import NoAnswerError, judge
from survey.rows import Row, read_rows

TRUTHS = Path(__file__).with_name("truths.toml")
GOAL_PERCENT = {"false pass": 2, "false alarm": 0, "unknown": 10}


def score(rows: list[Row]) -> bool:
    """Prints each disagreement and the counts, and says whether the goal is met."""
    counts: Counter[str] = Counter()
    unanswered = 0
    for row in rows:
        name = " ".join(row.requirements)
        try:
            cells = judge(row)
        except NoAnswerError as error:
            print(f"no answer: {name}: {error}", flush=True)
            counts["unknown"] += len(row.truths)
            unanswered += 1
            continue
        for cell in cells:
            counts[cell.outcome] += 1
            if cell.outcome != "right":
                print(
                    f"{cell.outcome}: {name} on {cell.gpu}: truth {cell.truth}, "
                    f"verdict {cell.verdict} [{', '.join(cell.causes)}] {cell.summary}",
                    flush=True,
                )
    total = counts.total()
    packages = len({row.package for row in rows})
    print(f"\ncells: {total}, from {len(rows)} releases of {packages} packages")
    for outcome, goal in GOAL_PERCENT.items():
        print(f"{outcome}: {counts[outcome]} ({counts[outcome] / total:.1%}; at most {goal}%)")
    if unanswered:
        print(f"releases with no answer, counted as unknown: {unanswered}")
    return not unanswered and all(
        100 * counts[outcome] <= goal * total for outcome, goal in GOAL_PERCENT.items()
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m survey", description=__doc__)
    parser.add_argument("--only", metavar="NAME", action="append", help="a package; repeatable")
    options = parser.parse_args()
    rows = read_rows(TRUTHS)
    if options.only:
        if absent := set(options.only) - {row.package for row in rows}:
            parser.error(f"the survey has no package {', '.join(sorted(absent))}")
        rows = [row for row in rows if row.package in options.only]
    met = score(rows)
    print("The goal is met." if met else "The goal is missed.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
