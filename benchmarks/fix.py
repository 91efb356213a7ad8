"""A one-package repair beside its peers, with warm caches: `python -m benchmarks.fix`.

torch with its NVIDIA libraries and a torchaudio of another release, from the configured index.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from uv import find_uv_bin

from benchmarks.timing import CUDAFIT, ENV, medians, print_machine, row, seconds
from cudafit.index.uv import variables_for
from cudafit.inputs.options import IndexOptions
from cudafit.inputs.remote import open_session

STACK = ("torch==2.14.1", "torchaudio==2.11.1")
WRONG = "torchaudio==2.8.0"
TARGET = ("--gpu=A100", "--driver=580")


def cudafit(*arguments):
    """A verdict of `fails` is an answer too."""
    start = time.perf_counter()
    done = subprocess.run([CUDAFIT, *arguments, *TARGET], env=ENV, capture_output=True)
    assert done.returncode in (0, 1), done
    return time.perf_counter() - start


def repair(folder):
    taken = cudafit("fix", folder, "--yes")
    cudafit("fix", folder, "--undo")
    return taken


def with_pip(folder, wheels):
    """The wheels are on disk, which is the warmest that pip's cache can be."""
    start = time.perf_counter()
    shutil.rmtree(folder)
    seconds([sys.executable, "-m", "venv", folder])
    seconds([f"{folder}/bin/pip", "install", "--no-index", f"--find-links={wheels}", *STACK])
    return time.perf_counter() - start


def main():
    print_machine()
    variables = variables_for(open_session(IndexOptions()).settings)
    with tempfile.TemporaryDirectory() as scratch:
        folder, uv = f"{scratch}/env", [find_uv_bin(), "pip"]
        seconds([sys.executable, "-m", "venv", folder])
        seconds([*uv, "install", f"--python={folder}", *STACK], variables)
        seconds([*uv, "install", f"--python={folder}", "--no-deps", WRONG], variables)
        Path(scratch, "in").write_text("\n".join(STACK))
        plan, check, solve, whole = medians(
            partial(cudafit, "fix", folder, "--dry-run"),
            partial(cudafit, "check", folder),
            partial(seconds, [*uv, "compile", f"--python={folder}", f"{scratch}/in"], variables),
            partial(repair, folder),
        )
        row("the plan", plan, "check and uv pip compile", check + solve)
        seconds([sys.executable, "-m", "pip", "download", f"--dest={scratch}/wheels", *STACK])
        anew = with_pip(folder, f"{scratch}/wheels")
        row("the whole repair", whole, "a new environment by pip", anew)
    return not (plan <= 2 * (check + solve) and 10 * whole <= anew)


if __name__ == "__main__":
    sys.exit(main())
