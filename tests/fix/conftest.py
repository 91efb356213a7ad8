"""A small stack on an index on loopback: a framework, its NCCL, and extensions that really load."""

import hashlib
import json
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support.environment import TARGET, Environment
from tests.support.fixtures import home, index, serve
from tests.support.making import wheel
from tests.support.running import run

__all__ = ["home", "index", "serve"]

PLATFORM = "manylinux_2_17_x86_64"
SCRIPT = "[console_scripts]\n{0} = {0}_tool:main\n"
STOPS = """
import itertools, os, signal, cudafit.cli
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
moves = itertools.count()
def stopping(move):
    def moved(*paths):
        is_a_swap = sum(".cudafit-fixes" in str(path) for path in paths) == 1
        if is_a_swap and next(moves) == {after}:
            os.kill(os.getpid(), {signal})
        move(*paths)
    return moved
os.rename, os.replace = stopping(os.rename), stopping(os.replace)
cudafit.cli.main()
"""
LOAD = "import ctypes, os\nctypes.CDLL(os.path.join(__path__[0], {!r}), os.RTLD_GLOBAL)\n"


def calls(*names):
    declared = "".join(f"void {name}(void);" for name in names)
    return f"{declared} void use(void) {{ {''.join(f'{name}();' for name in names)} }}"


@pytest.fixture(scope="session")
def wheels(make, tmp_path_factory):
    """torch 1 has code for a V100 and torch 2 has not. Each has a symbol that the other lacks."""
    folder = tmp_path_factory.mktemp("wheels")

    def add(name, version, files, *requires):
        wheel(folder, name, files, version, requires, PLATFORM)

    def defining(name, *symbols):
        return make.link(name, make.c("".join(f"void {s}(void) {{}}" for s in symbols)))

    nccl = {1: ["ncclSend"], 2: ["ncclSend", "ncclRecv"]}
    nccl = {n: defining("libnccl.so.2", *symbols) for n, symbols in nccl.items()}
    blas = defining("libcublas.so.12", "cublasDot")
    add("nvidia-cublas-cu12", "12.1", {"nvidia/cublas/lib/libcublas.so.12": blas})
    add("nvidia-nccl-cu11", "2.1", {"nvidia/nccl/lib/libnccl.so.2": nccl[1]})
    for n, codes in ((1, "sm_70 sm_80"), (2, "sm_80")):
        add("nvidia-nccl-cu12", f"2.{n}", {"nvidia/nccl/lib/libnccl.so.2": nccl[n]})
        symbol = f"_ZN3c104api{n}Ev"
        own = make.c(f"void {symbol}(void) {{}}" + calls("ncclSend" if n == 1 else "ncclRecv"))
        rpath = "-Wl,-rpath,$ORIGIN/../../nvidia/nccl/lib"
        core = make.library(codes, name="libtorch_cuda.so", extra=(own, nccl[n], rpath))
        files = {
            "torch/__init__.py": LOAD.format("lib/libtorch_cuda.so"),
            f"torch/only{n}/a.py": "",
        }
        files |= {"torch/lib/libtorch_cuda.so": core, "torch/version.py": f"version = {n}"}
        add("torch", f"{n}.0", files, f"nvidia-nccl-cu12==2.{n}")
        module = make.module("_C", make.c(calls(symbol)), make.cuda(codes), core, cudart="static")
        for name, pin in (("vision", f"torch=={n}.0"), ("audio", "torch")):
            files = {
                f"{name}/__init__.py": "import torch\n" + LOAD.format("_C.so"),
                f"{name}/_C.so": module,
                f"{name}/settings.py": f"BATCH = 16  # of release {n}",
                f"{name}_tool.py": "def main(): print('ran')",
                f"{name}-{n}.0.dist-info/entry_points.txt": SCRIPT.format(name),
            }
            add(name, f"{n}.0", files, pin)
    add("vision", "0.1", {"vision/__init__.py": ""})
    user = make.c(calls("cublasDot")), make.cuda("sm_80"), blas
    for name, rpath in (("speech", ["-Wl,-rpath,$ORIGIN"]), ("bare", [])):
        module = make.module("_C", *user, *rpath, cudart="static")
        add(name, "1.0", {f"{name}/__init__.py": "", f"{name}/_C.so": module})
    add("app", "1.0", {"app/__init__.py": ""}, "vision==1.0")
    return folder


class Broken(Environment):
    def put(self, *pins):
        self.uv("install", "--no-deps", *pins)
        return self

    def uv(self, verb, *arguments):
        command = [sys.executable, "-m", "uv", "pip", verb, "--python", self.python, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert not done.returncode or verb == "check", done.stderr
        return done

    def pip(self, *arguments):
        command = [sys.executable, "-m", "pip", "--python", self.python, *arguments]
        flags = ["--disable-pip-version-check", "--no-cache-dir"]
        return subprocess.run([*command, *flags], capture_output=True, text=True)

    def runs_script(self, name):
        return subprocess.run([self.folder / "bin" / name], capture_output=True).stdout == b"ran\n"

    def stopped_fix(self, after, how=signal.SIGKILL, undoes=False):
        """Runs `fix` in a child, which gets the signal after moving this many of the files."""
        code = STOPS.format(after=after, signal=int(how))
        flags = ["fix", self.folder, *TARGET, "--undo" if undoes else "--yes"]
        return subprocess.run([sys.executable, "-c", code, *flags], capture_output=True).returncode

    def fix(self, *flags, **options):
        target = () if "--gpu" in flags else TARGET
        done = run("fix", self.folder, *target, *flags, "--json", env=self.variables, **options)
        assert done.stdout, done.stderr
        result = SimpleNamespace(status=done.returncode, **json.loads(done.stdout))
        result.moves = {row["name"]: (row["before"], row["after"]) for row in result.changes}
        return result

    def snapshot(self):
        """Every file, link and folder, but for bytecode and the records of fixes."""
        paths = (
            p for p in self.folder.rglob("*") if not {"__pycache__", ".cudafit-fixes"} & {*p.parts}
        )
        return {str(path): _state(path) for path in paths}


def _state(path):
    if path.is_symlink():
        return os.readlink(path)
    return path.is_dir() or (hashlib.sha256(path.read_bytes()).hexdigest(), path.stat().st_mode)


@pytest.fixture
def env(index, wheels, home, monkeypatch):
    for path in wheels.iterdir():
        index.add((path.name, path.read_bytes()))
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    monkeypatch.setenv("UV_CACHE_DIR", str(home / "uv"))
    for site in ("TORCH", "PADDLE", "JAX"):
        monkeypatch.setenv(f"CUDAFIT_INDEX_{site}", "off")
    return Broken(home / "project/.venv")


@pytest.fixture
def healthy(env):
    return env.put("torch==2.0", "nvidia-nccl-cu12==2.2", "vision==2.0")


@pytest.fixture
def mismatched(env):
    return env.put("torch==2.0", "nvidia-nccl-cu12==2.2", "vision==1.0")
