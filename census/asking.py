"""Asks cudafit about an install, in each of the forms in which a user may hold it."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from msgspec import Struct

from census.installer import PYTHON, installed, uv, variables
from census.records import Install
from cudafit.checking import assess, check_artifacts, report_of
from cudafit.files import cache
from cudafit.host.choose import choose_targets
from cudafit.index.session import Session
from cudafit.inputs.opening import open_artifact
from cudafit.inputs.options import IndexOptions
from cudafit.model.errors import CudafitError
from cudafit.model.findings import Report

# No rule about the GPU or the driver should speak here, since the oracle has neither.
GPU, DRIVER, GLIBC = "A100", "595", "2.36"
PINNED = ("listing", "arguments", "requirements", "lock", "uncatalogued")
FORMS = ("installed", *PINNED)


class Answer(Struct, kw_only=True):
    number: int
    verdict: str
    findings: list[tuple[str, str, str]] = []
    """Each one's severity, cause and summary, less the notes."""
    roles: dict[str, str] = {}
    """In an environment, the role of each library that the oracle hid."""


def prepare_process() -> None:
    """Gives this process the census's own cache, with room for the readings of all its wheels."""
    os.environ["CUDAFIT_CACHE"] = variables()["CUDAFIT_CACHE"]
    os.environ.pop("LD_LIBRARY_PATH", None)
    cache.MAX_BYTES = 16 << 30
    # Hundreds of installs ask for the same pages of the index.
    pages, fetch = {}, Session._fetch_page
    Session._fetch_page = lambda self, url: (
        pages.get(url) or pages.setdefault(url, fetch(self, url))
    )


def ask(install: Install, form: str) -> Answer:
    try:
        if form == "installed":
            with installed(install.pins.split(), f"asked-{os.getpid()}") as env:
                return _about_environment(install, env)
        with tempfile.TemporaryDirectory() as folder, _catalogue(form != "uncatalogued"):
            names, follows = _as_form(install, form, Path(folder))
            index_options = IndexOptions(python=PYTHON, dependencies=follows)
            return _answer(install, check_artifacts(names, targets(), index_options=index_options))
    except CudafitError as error:
        return Answer(number=install.number, verdict="unknown", findings=[("", "", str(error))])


def targets() -> list:
    return choose_targets(gpus=[GPU], driver=DRIVER, glibc=GLIBC)


def _about_environment(install: Install, env: Path) -> Answer:
    artifact = open_artifact(env)
    answer = _answer(install, report_of([assess(artifact, *targets())]))
    for name, outcome in install.outcomes.items():
        package = artifact.package_named(name)
        files = package.files if package else ()
        answer.roles |= {file.path: file.role for file in files if file.path in outcome.essential}
    return answer


def _as_form(install: Install, form: str, folder: Path) -> tuple[list[str], bool]:
    """Returns the arguments of `check`, and whether it is to follow their dependencies."""
    pins = install.pins.split()
    if form == "arguments":
        # No installer would solve a forced install, so that is given as `pip freeze` prints it.
        exact = [pin for pin in pins if pin.startswith("numpy==")]
        return (pins, False) if install.forced else ([*install.asked[:-1], *exact], True)
    if form == "requirements":
        (folder / "requirements.txt").write_text("\n".join(pins))
        return [str(folder / "requirements.txt")], not install.forced
    if form == "lock":
        flags = ["--no-deps", f"--python-version={PYTHON}", f"-o={folder / 'pylock.toml'}"]
        uv("pip", "compile", "-", *flags, text="\n".join(pins))
        return [str(folder / "pylock.toml")], True
    rows = [f"{name:40} {version}" for name, version in (pin.split("==") for pin in pins)]
    (folder / "list.txt").write_text("\n".join([f"{'Package':40} Version", "---- ----", *rows]))
    return [str(folder / "list.txt")], True


@contextmanager
def _catalogue(is_used: bool) -> Iterator[None]:
    if is_used:
        yield
    else:
        with patch("cudafit.catalogue.lookup.row_files", tuple):
            yield


def _answer(install: Install, report: Report) -> Answer:
    said = [(f.severity, f.cause, f.summary) for f in report.findings if f.severity != "note"]
    return Answer(number=install.number, verdict=report.verdict, findings=said)
