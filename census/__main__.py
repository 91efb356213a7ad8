"""Holds cudafit's verdicts and repairs to the real import, on installs that nobody chose.

Installs that the draw's file lacks are drawn, made and observed first. It can be stopped and
started again. Exits with 1 if a goal is missed.
"""

import argparse
import sys

from census.asking import FORMS
from census.observing import take_census
from census.records import read_installs
from census.repairing import score_repairs
from census.scoring import score


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m census", description=__doc__)
    parser.add_argument("seed", type=int, help="names the draw, and its file in census/truths")
    parser.add_argument("--size", type=int, default=0, help="how many installs to draw")
    parser.add_argument("--unseen", metavar="LIST", help="draw a third from packages/LIST.toml")
    parser.add_argument("--form", choices=FORMS, action="append", help="by default, listing")
    parser.add_argument("--fix", action="store_true", help="repair the broken installs instead")
    parser.add_argument("--only", type=int, nargs="+", metavar="NUMBER")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    draw = f"draw-{options.seed}"
    take_census(draw, options.seed, options.size, options.unseen, options.jobs)
    installs = [install for install in read_installs(draw) if install.has_truth]
    installs = [i for i in installs if not options.only or i.number in options.only]
    if not installs:
        parser.error("there is no such install; --size draws some")
    if options.fix:
        return int(not score_repairs(installs, draw, options.jobs))
    met = [score(installs, draw, form, options.jobs) for form in options.form or ["listing"]]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
