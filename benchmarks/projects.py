"""A locked project's check beside `uv pip compile`: `python -m benchmarks.projects`.

Both use the configured index, with warm caches. uv is given the project's requirements.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from uv import find_uv_bin

from benchmarks.timing import CUDAFIT, ENV, medians, print_machine, row, seconds
from cudafit.index.uv import variables_for
from cudafit.inputs.options import IndexOptions
from cudafit.inputs.remote import open_session

PROJECTS = ("torch==2.8.0", "jax[cuda12]==0.10.2", "cupy-cuda12x==14.3.0")
MAX_TIMES_UV = 2


def main():
    print_machine()
    variables, python = (
        variables_for(open_session(IndexOptions()).settings),
        ("--python", sys.executable),
    )
    for requirement in PROJECTS:
        with tempfile.TemporaryDirectory() as folder:
            manifest = Path(folder, "pyproject.toml")
            version = f"{sys.version_info[0]}.{sys.version_info[1]}"
            manifest.write_text(
                f'[project]\nname = "app"\nversion = "1"\nrequires-python = "=={version}.*"\n'
                f'dependencies = ["{requirement}"]\n'
                "[tool.uv]\nenvironments = [\"sys_platform == 'linux'\"]\n"
            )
            lock = [find_uv_bin(), "lock", "-q", "--directory", folder, *python]
            subprocess.run(lock, env=ENV | variables, check=True)
            check = [CUDAFIT, "check", folder, "--gpu", "a100", "--driver", "580", "--json"]
            peer = [find_uv_bin(), "pip", "compile", "-q", str(manifest), *python]
            ours, theirs = medians(partial(seconds, check), partial(seconds, peer, variables))
            row(requirement, ours, "uv pip compile", theirs)
            if ours > MAX_TIMES_UV * theirs:
                print(f"  over the goal of {MAX_TIMES_UV} times uv")


if __name__ == "__main__":
    main()
