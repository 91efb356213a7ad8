"""A real Windows Python under Wine, with cudafit installed in it from its wheel."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from cudafit.index.conda import solve_conda, virtual_packages
from tests.support.cache import building
from tests.support.making import write_files
from tests.support.mingw import dll

ROOT = Path(__file__).parents[2]

# Wine's own ucrtbase aborts numpy, and its own C++ runtime would stand in for a missing one.
_OVERRIDES = (
    "mscoree,mshtml,winedbg.exe=;ucrtbase=n,b;vcruntime140,vcruntime140_1,msvcp140,msvcp140_1,"
    "msvcp140_2,msvcp140_atomic_wait,concrt140,vcomp140=n"
)
# What Wine 8 lacks, and uv and ONNX Runtime import.
_STAND_INS = {
    "bcryptprimitives.dll": "char SystemFunction036(void*, int); __declspec(dllexport) "
    "int ProcessPrng(void *p, long long n) { return SystemFunction036(p, n); }",
    "dxcore.dll": "__declspec(dllexport) int DXCoreCreateAdapterFactory() { return 0x80004001; }",
}


def windows(path):
    """As Wine's programs name it."""
    above, drive, below = str(path).partition("/drive_c/")
    return ("C:/" + below if drive else "Z:" + above).replace("/", "\\")


class Wine:
    def __init__(self):
        self._tools = f"/usr/lib/wine:{os.environ['PATH']}"
        assert shutil.which("wine64", path=self._tools), "install Debian's wine and wine64"
        with building("wine") as (folder, complete):
            self.drive = folder / "prefix/drive_c"
            self.system, self.home = self.drive / "windows/system32", self.drive / "Python"
            self._venv = self.drive / "tools/Scripts"
            if not complete:
                shutil.rmtree(folder, ignore_errors=True)
                self._set_up(folder)
            self._install(folder)

    def run(self, program, *arguments, env=None, check=False):
        done = subprocess.run(
            self._command(program, *arguments),
            env=self._variables(env),
            input="",
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=900,
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def start(self, program, *arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(self._command(program, *arguments), env=self._variables(), **pipes)

    def cudafit(self, *arguments, env=None):
        done = self.run(self._venv / "cudafit.exe", *arguments, env=env)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *arguments, env=None):
        done = self.cudafit(*arguments, "--json", env=env)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def make_real(self, environment):
        """Gives a made-up venv a python.exe that starts."""
        write_files(environment, {"pyvenv.cfg": f"home = {windows(self.home)}\nversion = 3.12.1\n"})
        write_files(environment, {"Scripts/python.exe": self._venv / "python.exe"})
        return environment / "Scripts/python.exe"

    def stop(self):
        self._server("-k")

    def _server(self, flag):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(["wineserver", flag], env=self._variables(), **quiet)

    def _keep_running(self):
        """Or each command would start Wine's services, and wait for them to let go of its pipes."""
        self._server("-p")
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(["wine64", "wineboot"], env=self._variables(), **quiet)

    def _command(self, *words):
        return ["wine64", *(windows(word) if isinstance(word, Path) else word for word in words)]

    def _variables(self, more=None):
        return {
            "PATH": self._tools,
            "HOME": str(self.drive.parents[1]),
            "WINEPREFIX": str(self.drive.parent),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": _OVERRIDES,
            "LC_ALL": "C.UTF-8",
            "KMP_AFFINITY": "disabled",
            "PYTHONIOENCODING": "utf-8",
            "PIP_NO_INDEX": "1",
            **(more or {}),
        }

    def _set_up(self, folder):
        import rattler

        (folder / "prefix").mkdir(parents=True)
        self._keep_running()
        self.run("winecfg", "-v", "win10", check=True)
        write_files(self.system, {name: dll(name, code=code) for name, code in _STAND_INS.items()})
        virtual = virtual_packages((), None, "x86_64", on_windows=True)
        records = solve_conda(["python=3.12"], virtual, "win-64")
        platform = rattler.Subdir("win-64")
        asyncio.run(rattler.install(records, self.home, platform=platform, show_progress=False))
        (self.home / "DLLs/_wmi.pyd").unlink()  # it crashes under Wine
        shutil.rmtree(self.home / "lib", ignore_errors=True)
        self.run(self.home / "python.exe", "-m", "venv", self._venv.parent, check=True)
        uv = [find_uv_bin(), "pip", "compile", "-q", "pyproject.toml", "--only-binary=:all:"]
        uv += ["--python-platform=windows", "--python-version=3.12", "-o", folder / "pins.txt"]
        subprocess.run(uv, cwd=ROOT, check=True)
        pip = [sys.executable, "-m", "pip", "download", "-q", "-r", "pins.txt", "--no-deps"]
        pip += ["--platform=win_amd64", "--python-version=3.12", "-d", "wheels"]
        subprocess.run(pip, cwd=folder, check=True)

    def _install(self, folder):
        self._keep_running()
        shutil.rmtree(folder / "dist", ignore_errors=True)
        build = [find_uv_bin(), "build", "-q", "--wheel", "-o", folder / "dist"]
        subprocess.run(build, cwd=ROOT, check=True)
        for old in self._venv.parent.glob("Lib/site-packages/cudafit*"):
            shutil.rmtree(old)
        pip = [self._venv / "python.exe", "-m", "pip", "install", "--no-compile"]
        self.run(*pip, "-f", folder / "wheels", next(folder.glob("dist/*.whl")), check=True)
