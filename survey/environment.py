"""A real environment for the repair trial. uv and rattler link its files from their caches."""

import json
import os
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from cudafit.index.conda import install_conda, solve_conda
from cudafit.index.platform import Platform
from cudafit.index.uv import variables_for
from cudafit.inputs.options import IndexOptions
from cudafit.inputs.remote import open_session
from cudafit.solve.rejections import virtual_packages_of

TARGET = ("--gpu=A100", "--driver=580", "--json")


class Environment:
    def __init__(self, folder: Path, conda: str) -> None:
        self.folder, self.python = folder, folder / "bin/python"
        self._variables = os.environ | variables_for(open_session(IndexOptions()).settings)
        if conda:
            virtual = virtual_packages_of(Platform((3, 11)), [])
            install_conda(solve_conda(conda.split(), virtual, "linux-64"), folder)
        else:
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        self.site = next(folder.glob("lib/*/site-packages")).resolve()

    def uv(self, verb: str, *arguments: str) -> str:
        command = [find_uv_bin(), "pip", verb, f"--python={self.python}", *arguments]
        done = subprocess.run(command, env=self._variables, capture_output=True, text=True)
        if done.returncode and verb != "check":
            raise RuntimeError(done.stderr)
        return done.stderr

    def install(self, *requirements: str) -> None:
        self.uv("install", *requirements)

    def find(self, pattern: str) -> Path:
        return min(self.site.glob(pattern))

    def incompatibilities(self) -> int:
        return self.uv("check").count("The package ")

    def works(self, program: str) -> bool:
        # Bytecode is kept apart, where the next environment of the same name finds it again.
        variables = os.environ | {"PYTHONPYCACHEPREFIX": str(self.folder.with_name("bytecode"))}
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        done = subprocess.run([self.python, "-c", program], env=variables, capture_output=True)
        self.last_error = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
        return done.returncode == 0

    def cudafit(self, command: str, *flags: str) -> dict:
        words = [sys.executable, "-m", "cudafit", command, str(self.folder), *flags, *TARGET]
        done = subprocess.run(words, capture_output=True, text=True)
        if not done.stdout:
            raise RuntimeError(done.stderr)
        return json.loads(done.stdout)

    def identities(self) -> dict[str, tuple[int, int, int]]:
        """A file that has kept its inode, size and time has kept its bytes."""
        paths = (
            os.path.join(top, name) for top, _, names in os.walk(self.folder) for name in names
        )
        found = ((path, os.lstat(path)) for path in paths if "/.cudafit-fixes/" not in path)
        return {path: (s.st_ino, s.st_size, s.st_mtime_ns) for path, s in found}
