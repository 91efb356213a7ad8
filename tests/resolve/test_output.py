"""What resolve reads, writes and installs."""

import os
import signal
import subprocess
import sys
import threading

import msgspec
import pytest
from uv import find_uv_bin

from tests.support.packages import sdist, wheel

T4 = ("--gpu", "t4", "--driver", "580")


@pytest.fixture
def app(index, make):
    """Release 1.0 runs on a T4 and needs no library; 2.0 does not run."""
    for version, codes in (("1.0", "sm_75"), ("2.0", "sm_90")):
        files = {"app/libk.so": make.library(codes).read_bytes()}
        index.add(wheel("app", version, files, requires=["base"]))
    index.add(wheel("base"))


def test_requirements_come_from_files_too(app, resolve, home):
    (home / "needs.txt").write_bytes(b"\xef\xbb\xbf# GPU\r\n\r\nApp>=1\r\n")
    project = '\ufeff[project]\r\ndependencies = ["APP", "absent; os_name == \'nt\'"]\r\n'
    (home / "pyproject.toml").write_text(project, "utf-8")
    for arguments in (["-r", "needs.txt"], ["pyproject.toml"], ["-r", "pyproject.toml"]):
        assert resolve(*arguments, *T4).pins == ["app==1.0"]


def test_pip_installs_the_requirements_file_by_its_hashes(app, cudafit, home):
    result = cudafit("resolve", "app", *T4, "--emit", "requirements")
    assert "Passed over" in result.error
    (home / "requirements.txt").write_text(result.out)
    pip = ["-m", "pip", "install", "--require-hashes", "-r", "requirements.txt", "--target=lib"]
    subprocess.run([sys.executable, *pip, "--no-cache-dir"], check=True, capture_output=True)
    assert {"app-1.0.dist-info", "base-1.0.dist-info"} <= set(os.listdir(home / "lib"))


def test_uv_locks_the_same_with_the_block(app, index, cudafit, home, monkeypatch):
    block = cudafit("resolve", "app", *T4, "-i", index.url, "--emit", "uv").out
    project = '[project]\nname = "mine"\nversion = "1"\ndependencies = ["app"]\n'
    (home / "pyproject.toml").write_text(project + block)
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(home))
    subprocess.run([find_uv_bin(), "lock", "-q", f"--python={sys.executable}"], check=True)
    locked = msgspec.toml.decode((home / "uv.lock").read_text())["package"]
    assert ("app", "1.0") in [(package["name"], package["version"]) for package in locked]


def test_environment_yml(app, cudafit):
    text = cudafit("resolve", "app", *T4, "--python", "3.12", "--emit", "environment").out
    assert text.endswith('  - python=3.12\n  - pip\n  - pip:\n      - "app==1.0"\n')


def test_install_makes_an_environment_and_checks_it(app, resolve, cudafit, home):
    folder = home / "deep/env"
    result = resolve("app", *T4, "--install", folder)
    assert (result.verdict, result.environment) == ("fits", str(folder))
    script = "import app, base, sys; print(sys.prefix)"
    assert (
        subprocess.check_output([folder / "bin/python", "-c", script], text=True) == f"{folder}\n"
    )

    (folder / "mine").touch()
    refused = cudafit("resolve", "app", *T4, "--install", folder)
    assert (refused.status, "--replace" in refused.error) == (2, True)
    assert resolve("app", "--gpu", "6.1", "--install", folder, "--replace").status == 1
    assert (folder / "mine").exists()
    assert resolve("base", *T4, "--install", folder, "--replace").status == 0
    assert (folder / "mine").exists()
    assert not list(folder.glob("lib/*/site-packages/app"))
    assert cudafit("resolve", "app", *T4, "--install", home, "--replace").status == 2
    assert not list(home.glob("**/.cudafit-*"))


def test_a_failed_install_leaves_what_was_there(app, index, resolve, cudafit, home):
    resolve("base", *T4, "--install", "env")
    resolve("app", *T4)
    before = sorted(home.glob("env/**/*"))
    index.mishaps = [404] * 20
    for arguments in (["env", "--replace"], ["new/env"]):
        assert cudafit("resolve", "app", *T4, "--install", *arguments).status == 2
    index.mishaps = []
    index.add(sdist("plain"))
    assert "from source" in cudafit("resolve", "plain", *T4, "--install", "other").error
    assert sorted(home.glob("env/**/*")) == before
    assert set(os.listdir(home)) <= {"env", "cache", ".cache", ".local"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_install_leaves_nothing(app, index, resolve, home, number):
    resolve("app", *T4)
    index.gate = threading.Barrier(2)
    command = [sys.executable, "-m", "cudafit", "resolve", "app", *T4, "--install", "env"]
    child = subprocess.Popen(
        command,
        start_new_session=True,
        # A shell has the jobs that it puts in the background ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    index.gate.wait(60)
    assert list(home.glob(".cudafit-*/new/pyvenv.cfg"))
    os.killpg(child.pid, number) if number == signal.SIGKILL else child.send_signal(number)
    assert child.wait(60) in (128 + number, -signal.SIGKILL)
    assert not (home / "env").exists()
    if number == signal.SIGKILL:
        index.gate = None
        resolve("app", *T4, "--install", "env")
    assert not list(home.glob(".cudafit-*"))
