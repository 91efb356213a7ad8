"""`fix` and `--undo` keep the user's edits and later installs, and leave an ordinary install."""

import json
import random
import signal
import subprocess
import sys

import pytest

from tests.fix.conftest import Broken
from tests.support.environment import TARGET
from tests.support.running import assert_refused, run

SETTINGS = "vision/settings.py"


def edit(path, old="16", new="64"):
    path.write_text(path.read_text().replace(old, new))


def unshared(path):
    """Gives a file that uv linked from its cache a life of its own."""
    text = path.read_text()
    path.unlink()
    path.write_text(text)
    return path


def holds(env, text):
    return any(text in path.read_text() for path in env.folder.rglob("settings.py"))


def as_format_1(env):
    (path,) = env.folder.glob(".cudafit-fixes/*/record.json")
    record = json.loads(path.read_text())
    fields = {key: record[key] for key in ("changes", "old", "new", "made")}
    path.write_text(json.dumps({"format": 1, **fields}))


@pytest.mark.parametrize("flags", [(), ("--relocatable",)])
def test_scripts_run(env, flags):
    command = [sys.executable, "-m", "uv", "venv", "-q", "--clear", "--python", sys.executable]
    subprocess.run([*command, *flags, env.folder], check=True)
    env.put("torch==2.0", "nvidia-nccl-cu12==2.2", "vision==1.0")
    assert env.fix("--yes").applied
    assert env.runs_script("vision")
    assert env.fix("--undo").applied
    assert env.runs_script("vision")


@pytest.mark.parametrize("after", [2, 8, 13, 17])
def test_what_pip_mended_after_a_kill_is_kept(mismatched, after):
    assert mismatched.stopped_fix(after) == -signal.SIGKILL
    assert "stopped-fix" in [finding["cause"] for finding in mismatched.check()[0]]
    done = mismatched.pip("install", "--ignore-installed", "--no-deps", "vision==2.0")
    assert done.returncode == 0, done.stderr
    mended = mismatched.snapshot()
    result = mismatched.fix()
    assert (result.stopped, result.applied, mismatched.snapshot()) == (True, False, mended)
    assert mismatched.fix("--yes").verdict == "fits"
    assert mismatched.check() == ([], "fits")
    assert [path.name for path in mismatched.site.glob("vision-*")] == ["vision-2.0.dist-info"]
    assert mismatched.loads("import vision")


def test_a_kill_is_taken_back_beside_an_unrelated_install(mismatched):
    mismatched.stopped_fix(10)
    mismatched.put("nvidia-cublas-cu12")
    assert mismatched.fix("--undo").moves == {"vision": ("2.0", "1.0")}
    assert "release 1" in (mismatched.site / SETTINGS).read_text()
    assert mismatched.runs_script("vision")
    assert (mismatched.site / "nvidia/cublas").is_dir()


@pytest.mark.parametrize("format", [1, 2])
def test_undo_refuses_to_lose_an_edit_of_the_same_size(mismatched, format):
    before = mismatched.snapshot()
    mismatched.fix("--yes")
    if format == 1:
        as_format_1(mismatched)
    edit(mismatched.site / SETTINGS)
    assert_refused(run("fix", mismatched.folder, "--undo", *TARGET), SETTINGS)
    edit(mismatched.site / SETTINGS, "64", "16")
    assert mismatched.fix("--undo").applied
    assert mismatched.snapshot() == before


def test_a_patched_file_is_named_and_outlives_the_records(mismatched):
    edit(unshared(mismatched.site / SETTINGS))
    assert f"{SETTINGS} changed" in run("fix", mismatched.folder, *TARGET).stdout
    for _ in range(4):
        assert mismatched.fix("--yes").applied
        mismatched.put("vision==1.0")
    assert not (mismatched.folder / ".cudafit-fixes/1").exists()
    assert holds(mismatched, "BATCH = 64")


@pytest.mark.parametrize("by", ["fix", "uv"])
def test_an_edit_does_not_reach_another_environment(mismatched, home, by):
    mismatched.fix("--yes") if by == "fix" else mismatched.put("vision==2.0")
    edit(mismatched.site / SETTINGS)
    other = Broken(home / "other").put("torch==2.0", "nvidia-nccl-cu12==2.2", "vision==1.0")
    assert other.fix("--yes").applied
    assert "BATCH = 16" in (other.site / SETTINGS).read_text()


def test_ctrl_c_in_undo_leaves_it_whole(mismatched):
    before = mismatched.snapshot()
    mismatched.fix("--yes")
    assert mismatched.stopped_fix(5, signal.SIGINT, undoes=True) == 130
    assert mismatched.snapshot() == before


def test_undo_does_not_break_a_later_install(env):
    env.put("torch==1.0", "nvidia-nccl-cu12==2.1", "vision==2.0")
    assert env.fix("--yes").moves == {"vision": ("2.0", "1.0")}
    before = env.put("app").snapshot()
    assert_refused(run("fix", env.folder, "--undo", *TARGET), "app", "vision==1.0")
    assert env.snapshot() == before
    env.uv("uninstall", "app")
    assert env.fix("--undo").applied


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_links_go_with_their_package(env, installer):
    assert env.put("speech", "nvidia-cublas-cu12").fix("--yes").verdict == "fits"
    assert (env.site / "speech/libcublas.so.12").is_symlink()
    env.pip("uninstall", "-y", "speech") if installer == "pip" else env.uv("uninstall", "speech")
    assert not (env.site / "speech").exists()
    assert (env.site / "nvidia/cublas/lib/libcublas.so.12").is_file()


class Mixer:
    """Does what a user might, and knows each edit that no installer of theirs has replaced."""

    def __init__(self, env, seed):
        self.env, self.random, self.edits = env, random.Random(seed), set()
        self.is_doubled_by_pip = False

    def edit(self):
        if (path := self.env.site / SETTINGS).exists():
            mark = f"{self.random.randrange(10**9):09}"
            text = path.read_text()
            self.edits = {old for old in self.edits if not text.endswith(old)} | {mark}
            unshared(path).write_text(text[:-9] + mark)

    def install(self):
        path = self.env.site / SETTINGS
        # What pip itself writes over is pip's doing.
        self.edits -= {mark for mark in self.edits if path.exists() and mark in path.read_text()}
        version = self.random.choice(["1.0", "1.0", "2.0"])
        flag = "--ignore-installed" if self.is_stopped else "--force-reinstall"
        assert self.env.pip("install", flag, "--no-deps", f"vision=={version}").returncode == 0
        # --ignore-installed leaves the metadata of the release that it writes over.
        self.is_doubled_by_pip = self.releases() > 1

    def releases(self):
        return len(list(self.env.site.glob("vision-*.dist-info")))

    def fix(self):
        before = None if self.is_stopped else self.complaints()
        run("fix", self.env.folder, *TARGET, "--yes")
        assert before is None or self.complaints() <= before
        self.assert_whole()

    def undo(self):
        run("fix", self.env.folder, *TARGET, "--undo")
        self.assert_whole()

    def kill(self):
        self.env.stopped_fix(self.random.randrange(20), undoes=self.random.random() < 0.3)

    @property
    def is_stopped(self):
        records = self.env.folder.glob(".cudafit-fixes/*/record.json")
        return any(not record.with_name("done").exists() for record in records)

    def complaints(self):
        return {line for line in self.env.pip("check").stdout.splitlines() if "requir" in line} - {
            "No broken requirements found."
        }

    def assert_whole(self):
        assert not self.is_stopped
        assert self.env.runs_script("vision")
        assert self.releases() == 1 or (self.is_doubled_by_pip and self.releases() == 2)
        # An undo brings back the first fault, and no other.
        assert all(line.startswith("vision 1.0 ") for line in self.complaints())


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.large) for n in range(1, 9))]
)
def test_in_random_order(mismatched, seed):
    mixer, done = Mixer(mismatched, seed), []
    steps = ["edit", "install", "fix", "undo", "kill"] * 3
    for step in [*mixer.random.sample(steps, len(steps)), "fix"]:
        done.append(step)
        getattr(mixer, step)()
        texts = [p.read_bytes() for p in mismatched.folder.rglob("*") if p.is_file()]
        lost = [mark for mark in mixer.edits if not any(mark.encode() in text for text in texts)]
        assert not lost, done
