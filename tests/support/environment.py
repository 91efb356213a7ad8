"""A real virtual environment to break, check and mend."""

import json
import os
import subprocess
import sys

from tests.support.making import distribution, write_files
from tests.support.running import run_json

TARGET = ("--gpu", "a100", "--driver", "580")


def by_hand(finding):
    """Returns a finding's fixes, less the call of `cudafit fix`."""
    return [fix for fix in finding["fixes"] if not fix["command"].startswith("cudafit fix ")]


class Environment:
    def __init__(self, folder):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        self.folder, self.python = folder, folder / "bin/python"
        self.site = next(folder.glob("lib/*/site-packages"))
        self.variables = {}

    def add(self, *args, **options):
        write_files(self.site, distribution(*args, **options))

    def install(self, *requirements):
        """With uv, which links files from its cache, so that each test can have its own torch."""
        command = [sys.executable, "-m", "uv", "pip", "install", "-q", "--python", self.python]
        subprocess.run([*command, "pip", *requirements], check=True)
        return self

    def check(self, *flags):
        report = run_json("check", self.folder, *(flags or TARGET), env=self.variables)
        return [f for f in report["findings"] if f["severity"] != "note"], report["verdict"]

    def loads(self, path):
        """`path` is a library in site-packages, or a statement."""
        script = path if " " in path else f"import ctypes; ctypes.CDLL({str(self.site / path)!r})"
        done = subprocess.run(
            [self.python, "-c", script], env={**os.environ, **self.variables}, capture_output=True
        )
        return done.returncode == 0

    def paste(self, command):
        dump = "import json, os; print(json.dumps(dict(os.environ)))"
        script = f"{{ {command}; }} >&2 && {sys.executable} -c '{dump}'"
        after = json.loads(
            subprocess.check_output(["bash", "-c", script], env={**os.environ, **self.variables})
        )
        self.variables.update(
            {name: after.get(name, "") for name in ("LD_LIBRARY_PATH", "LD_PRELOAD")}
        )

    def fails_then_recovers(self, cause, module="p/_p.so"):
        (first, *_), verdict = self.check()
        assert (verdict, first["cause"]) == ("fails", cause)
        assert not module or not self.loads(module)
        self.paste(by_hand(first)[0]["command"])
        assert self.check() == ([], "fits")
        assert not module or self.loads(module)
        return first
