"""Resolves and installs for real, with uv and the user's own index settings."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from uv import find_uv_bin

from cudafit.index.uv import variables_for
from cudafit.inputs.options import IndexOptions
from cudafit.inputs.remote import open_session

PYTHON = "3.11"
WORK = Path(os.environ.get("CUDAFIT_CENSUS") or Path.home() / ".cache/cudafit-census")

_UV = find_uv_bin()
_MIN_FREE_BYTES = 22 << 30
# Plain Python that is published only as source. Nothing else is built.
_BUILT = (
    "antlr4-python3-runtime fire future iopath fvcore docopt promise wget jieba crcmod pyairports"
)
_BUILD_FLAGS = ["--only-binary=:all:", *(f"--no-binary={name}" for name in _BUILT.split())]


class InstallerError(Exception):
    """uv refused."""


@cache
def variables() -> dict[str, str]:
    own = {"UV_CACHE_DIR": str(WORK / "uv"), "CUDAFIT_CACHE": str(WORK / "cudafit")}
    return os.environ | variables_for(open_session(IndexOptions()).settings) | own


def uv(*arguments: str, text: str = "") -> str:
    done = subprocess.run(
        [_UV, *arguments], input=text, env=variables(), capture_output=True, text=True
    )
    if done.returncode:
        raise InstallerError(" ".join(done.stderr.split())[-400:])
    return done.stdout


def resolved(requirements: Sequence[str], overrides: Sequence[str] = ()) -> list[str]:
    """Returns the pins that installing these requirements today would give."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.write("\n".join(overrides))
        file.flush()
        flags = ["--no-header", "--no-annotate", f"--overrides={file.name}", *_BUILD_FLAGS]
        return uv(
            "pip", "compile", "-", f"--python-version={PYTHON}", *flags,
            text="\n".join(requirements),
        ).split()  # fmt: skip


@contextmanager
def installed(pins: Sequence[str], name: str) -> Iterator[Path]:
    """Makes an environment of exactly these pins, and removes it afterwards."""
    folder = WORK / name
    shutil.rmtree(folder, ignore_errors=True)
    WORK.mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(WORK).free < _MIN_FREE_BYTES:
        uv("cache", "clean")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    try:
        uv("pip", "install", f"--python={folder}", "--no-deps", *pins)
        yield folder
    finally:
        shutil.rmtree(folder)
