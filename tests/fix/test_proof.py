"""A repair is tried for real, and only what was seen is called checked."""

import subprocess
import sys
import zipfile

import pytest

from tests.fix.conftest import LOAD, PLATFORM
from tests.support.environment import TARGET
from tests.support.making import wheel, write_files
from tests.support.running import run, run_json

# No reading of the source can tell that this raises.
HIDDEN_FAULT = "exec('raise RuntimeError(\"bad day\")')\n"


def publish(index, folder, name, version, files, *requires):
    path = wheel(folder, name, files, version, requires, PLATFORM)
    index.add((path.name, path.read_bytes()))


def test_a_repair_is_imported_before_it_is_called_checked(mismatched):
    done = run("fix", mismatched.folder, *TARGET, "--yes")
    assert "Done and checked" in done.stdout
    assert "Imported for real: vision." in done.stdout


def test_a_change_that_mends_nothing_is_taken_back(env, index, make, home):
    for version, source in (("1.0", "import not_published"), ("2.0", HIDDEN_FAULT)):
        files = {"tool/__init__.py": source, "tool/libk.so": make.library("sm_80")}
        publish(index, home, "tool", version, files)
    before = env.put("tool==1.0").snapshot()
    result = env.fix("--yes")
    assert (result.status, result.applied, result.checked) == (1, False, False)
    assert "bad day" in result.refusal
    assert env.snapshot() == before


def test_after_a_plan_that_failed_the_next_is_tried(env, index, make, home):
    sources = {"1.0": "import not_published", "2.0": HIDDEN_FAULT, "3.0": ""}
    for version, source in sources.items():
        files = {"tool/__init__.py": source, "tool/libk.so": make.library("sm_80")}
        publish(index, home, "tool", version, files)
    result = env.put("tool==1.0").fix("--yes")
    assert (result.moves, result.checked) == ({"tool": ("1.0", "3.0")}, True)
    assert env.loads("import tool")


@pytest.mark.parametrize(
    ("hidden", "cure"), [("import six", "six"), ("from helper import old", "helper")]
)
def test_the_next_plan_cures_what_the_real_import_showed(env, index, wheels, home, hidden, cure):
    publish(index, home, "six", "1.0", {"six.py": ""})
    publish(index, home, "helper", "1.0", {"helper.py": "old = 1"})
    publish(index, home, "helper", "2.0", {"helper.py": ""})
    with zipfile.ZipFile(next(wheels.glob("vision-2.0-*"))) as archive:
        files = {n: archive.read(n) for n in archive.namelist() if n.startswith("vision/")}
    files["vision/__init__.py"] += f"exec({hidden!r})".encode()
    publish(index, home, "vision", "2.0", files, "torch==2.0", "helper")
    env.put("torch==2.0", "nvidia-nccl-cu12==2.2", "vision==1.0", "helper==2.0")
    result = env.fix("--yes", "--keep=torch")
    assert (set(result.moves), result.checked) == ({"vision", cure}, True)
    assert env.loads("import vision")


def test_a_jump_across_many_releases_is_pointed_out(env, index, make, home):
    library = make.library("sm_80")
    for minor in range(14):
        source = "" if minor == 13 else "import not_published"
        publish(
            index, home, "tool", f"1.0.{minor}", {"tool/__init__.py": source, "tool/k.so": library}
        )
    done = run("fix", env.put("tool==1.0.0").folder, *TARGET, "--dry-run")
    assert "tool jumps over 12 releases" in done.stdout


def test_a_library_out_of_the_loaders_sight_is_not_taken_to_be_found(env, index, wheels, home):
    env.put("speech==1.0", "nvidia-cublas-cu12")
    write_files(env.site, {"speech/__init__.py": LOAD.format("_C.so")})
    assert (env.loads("import speech"), env.check()[1]) == (False, "fails")
    assert env.fix("--yes").checked
    assert env.loads("import speech")


def test_an_older_framework_cures_an_extension_that_does_not_pin_it(healthy, index, wheels, home):
    healthy.uv("uninstall", "vision")
    result = healthy.put("audio==1.0").fix("--yes", "--keep", "audio")
    assert (result.moves["torch"], result.checked) == (("2.0", "1.0"), True)


def test_a_package_of_the_base_python_is_hidden_by_a_better_release(mismatched, home):
    base, prefix = mismatched, home / "inner"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
    config = f"home = {base.folder}/bin\ninclude-system-site-packages = true\n"
    write_files(prefix, {"pyvenv.cfg": config})
    result = run_json("fix", prefix, *TARGET, "--dry-run")
    assert (result["planned"], [row["name"] for row in result["changes"]]) == ("fits", ["vision"])


def test_live_imports_without_a_gpu_and_plain_check_runs_nothing(env, make, home):
    source = f"open({str(home / 'ran')!r}, 'w')\n{HIDDEN_FAULT}"
    env.add("tool", "1", {"tool/__init__.py": source, "tool/libk.so": make.library("sm_80")})
    assert (env.check()[1], (home / "ran").exists()) == ("fits", False)
    report = run_json("check", env.folder, *TARGET, "--live")
    (trial,) = report["live"]
    assert (report["verdict"], trial["passed"], "bad day" in trial["detail"]) == (
        "fails",
        False,
        True,
    )


def test_the_proof_imports_the_submodule_that_was_blamed(env, index, make, home):
    module = make.module("_fast")
    for version, source in (("1.0", "import not_published"), ("2.0", HIDDEN_FAULT)):
        files = {"tool/__init__.py": "", "tool/api.py": source, "tool/_fast.so": module}
        publish(index, home, "tool", version, files)
    result = env.put("tool==1.0").fix("--yes")
    assert (result.applied, "bad day" in result.refusal) == (False, True)
