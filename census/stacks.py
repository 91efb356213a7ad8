"""Installs the stacks of stacks.toml, imports each, and has cudafit judge it on its GPUs.

Exits with 1 if cudafit finds an error in a stack whose import works.
"""

import argparse
import sys

import msgspec
from msgspec import Struct

from census.asking import DRIVER, prepare_process
from census.installer import PYTHON, installed, uv
from census.oracle import run_in
from census.subjects import FOLDER, Subject
from cudafit.checking import check_artifacts
from cudafit.host.choose import choose_targets


class Stack(Struct, forbid_unknown_fields=True):
    requirements: str
    imports: str
    gpus: list[str]


def has_false_alarm(name: str, stack: Stack) -> bool:
    """Prints the import's outcome, and cudafit's verdicts and errors."""
    flags = ["--no-header", "--no-annotate", f"--python-version={PYTHON}"]
    pins = uv("pip", "compile", "-", *flags, text="\n".join(stack.requirements.split())).split()
    with installed(pins, "stack") as env:
        truth = run_in(env, name, Subject(imports=stack.imports), [])
        report = check_artifacts([env], choose_targets(gpus=stack.gpus, driver=DRIVER))
    verdicts = ", ".join(f"{result.target}: {result.verdict}" for result in report.results)
    print(f"{name}: {truth.get('error') or truth.get('misfit') or 'it imports'}; {verdicts}")
    said = ((f.severity, f.cause, f.summary) for f in report.findings if f.severity != "note")
    for finding in dict.fromkeys(said):
        print("   ", *finding, flush=True)
    return report.verdict == "fails" and not truth["failed_at"]


def main() -> int:
    stacks = msgspec.toml.decode((FOLDER / "stacks.toml").read_bytes(), type=dict[str, Stack])
    parser = argparse.ArgumentParser(prog="python -m census.stacks", description=__doc__)
    parser.add_argument("--only", choices=stacks, nargs="+")
    names = parser.parse_args().only or stacks
    prepare_process()
    alarms = [name for name in names if has_false_alarm(name, stacks[name])]
    return int(bool(alarms))


if __name__ == "__main__":
    sys.exit(main())
