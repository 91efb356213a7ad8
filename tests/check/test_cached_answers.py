"""A cached answer always equals a fresh one, whatever has changed in between."""

import os
import random
import shutil
import subprocess
import sys
import time

import pytest

from tests.support.making import contents, distribution, venv, write_files
from tests.support.running import run_json

LIMIT = '[behaviours.x]\ngpus = "8.0-"\nsource = "a test"'
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.large) for seed in range(1, 9))]


class World:
    """An environment whose extension needs libk.so, and the ways in which it can change."""

    def __init__(self, make, folder):
        self.folder, self.driver = folder, "575"
        self.libraries = [contents(make.library(code)) for code in ("sm_75", "sm_90")]
        search = "-Wl,--enable-new-dtags,-rpath,$ORIGIN/first:$ORIGIN/lib"
        files = {
            "app/__init__.py": "from . import ext",
            "app/ext.so": make.module("ext", make.library("sm_75"), search),
            "app/lib/libk.so": self.libraries[0],
        }
        self.env = venv(folder / "env", distribution("app", "1.0", files))
        self.app = next(self.env.glob("lib/*/site-packages/app"))
        write_files(folder, {f"{n}/libk.so": data for n, data in enumerate(self.libraries)})
        self.variables = {
            "CUDAFIT_CACHE": str(folder / "cache"),
            "CUDAFIT_FACTS": str(folder / "facts"),
        }

    def check(self, *flags):
        arguments = (self.env, "--gpu", "t4", "--driver", self.driver, *flags)
        return run_json("check", *arguments, env=self.variables)

    def rewrite_a_library_under_its_old_time(self):
        path = self.app / "lib/libk.so"
        before = os.stat(path)
        others = [data for data in self.libraries if not path.read_bytes().startswith(data)]
        path.write_bytes(others[0].ljust(max(map(len, self.libraries)), b"\0"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def edit_the_python(self):
        path = self.app / "__init__.py"
        is_broken = "gone" in path.read_text()
        path.write_text("from . import ext" if is_broken else "from . import ext\nimport gone")

    def add_or_remove_a_file_that_wins_the_search(self):
        if (self.app / "first").exists():
            shutil.rmtree(self.app / "first")
        else:
            write_files(self.app / "first", {"libk.so": self.libraries[1]})

    def point_a_link_elsewhere(self):
        link = self.folder / "current"
        target = "1" if link.is_symlink() and os.readlink(link) == "0" else "0"
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        self.variables["LD_LIBRARY_PATH"] = str(link)

    def change_a_variable(self):
        if not self.variables.pop("LD_LIBRARY_PATH", None):
            self.variables["LD_LIBRARY_PATH"] = str(self.folder / "1")

    def change_the_driver(self):
        self.driver = "470" if self.driver == "575" else "575"

    def add_or_remove_an_overlay(self):
        path = self.folder / "facts/projects/app.toml"
        if path.exists():
            path.unlink()
        else:
            write_files(path.parent, {path.name: LIMIT})


CHANGES = [name for name in vars(World) if not name.startswith("_") and name != "check"]


def let_the_clock_tick():
    """A file that changed a moment ago keeps an answer from being stored."""
    time.sleep(0.05)


@pytest.mark.parametrize("seed", SEEDS)
def test_changes_in_random_order(make, tmp_path, seed):
    world = World(make, tmp_path)
    let_the_clock_tick()
    answers = [world.check()]
    for change in random.Random(seed).sample(CHANGES * 2, 2 * len(CHANGES)):
        getattr(world, change)()
        let_the_clock_tick()
        answers.append(world.check())
        assert answers[-1] == world.check("--no-cache"), change
    assert len(set(map(str, answers))) >= 3


@pytest.mark.parametrize("change", CHANGES)
def test_each_change_ends_the_answer_of_a_healthy_environment(make, tmp_path, change):
    world = World(make, tmp_path)
    if change == "point_a_link_elsewhere":
        world.point_a_link_elsewhere()
    let_the_clock_tick()
    assert world.check()["verdict"] == "fits"
    assert list(tmp_path.glob("cache/*/answer-*"))
    getattr(world, change)()
    assert world.check()["verdict"] == "fails"


def test_a_kept_answer_needs_no_engine(make, tmp_path):
    world = World(make, tmp_path)
    script = (
        "import sys, cudafit; report = cudafit.check(sys.argv[1], gpu='t4');"
        "print(report.verdict, 'cudafit.checking' in sys.modules)"
    )
    command, variables = [sys.executable, "-c", script, world.env], os.environ | world.variables
    let_the_clock_tick()
    said = [subprocess.check_output(command, env=variables, text=True) for _ in range(2)]
    assert said == ["fits True\n", "fits False\n"]
