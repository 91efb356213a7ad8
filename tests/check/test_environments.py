"""Which environment is checked, and against which machine."""

import os
import subprocess
import sys

import pytest

from tests.support.fake_driver import A100, GTX_1080, H100, fake_driver, uuid_of
from tests.support.making import SITE, distribution, venv, write_files
from tests.support.running import assert_refused, run, run_json

NO_ENVIRONMENT = {"VIRTUAL_ENV": "", "CONDA_PREFIX": "", "PYTHONNOUSERSITE": ""}


@pytest.fixture(scope="module")
def ampere(make):
    module = make.module("_k", make.cuda("sm_80", "kernel0"), cudart="static")
    return distribution("k", "1.0", {"k/__init__.py": "open('IMPORTED', 'w')", "k/_k.so": module})


def verdict_on_t4(**env):
    return run_json("check", "--gpu", "t4", env={**NO_ENVIRONMENT, **env})["verdict"]


def test_the_active_environment_is_not_cudafits_own(ampere, tmp_path):
    env, empty = str(venv(tmp_path / "env", ampere)), str(venv(tmp_path / "empty"))
    assert verdict_on_t4(VIRTUAL_ENV=env, CONDA_PREFIX=empty) == "fails"
    assert verdict_on_t4(VIRTUAL_ENV=empty, CONDA_PREFIX=env) == "fits"
    assert verdict_on_t4(CONDA_PREFIX=env) == "fails"
    assert_refused(run(env={"VIRTUAL_ENV": str(tmp_path / "gone")}), "VIRTUAL_ENV")


def test_python3_on_the_path_with_its_user_site_and_nothing_executed(ampere, tmp_path):
    write_files(
        tmp_path,
        {"usr/bin/python3.9": "#!/bin/sh\ntouch RAN", "usr/lib/python3/dist-packages/a.py": ""},
    )
    (tmp_path / "usr/bin/python3.9").chmod(0o755)
    (tmp_path / "usr/bin/python3").symlink_to("python3.9")
    env = {"PATH": str(tmp_path / "usr/bin"), "HOME": str(tmp_path / "home")}
    write_files(tmp_path / "home/.local/lib/python3.8/site-packages", ampere)
    assert verdict_on_t4(**env) == "fits"
    write_files(tmp_path / "home/.local/lib/python3.9/site-packages", ampere)
    assert run("--gpu", "t4", env={**NO_ENVIRONMENT, **env}, cwd=tmp_path).returncode == 1
    assert sorted(os.listdir(tmp_path)) == ["home", "usr"]


def test_a_pyenv_shim(ampere, tmp_path):
    write_files(
        tmp_path, {"shims/python3": "", "version": "3.11\n", "versions/3.11.7/bin/python3": ""}
    )
    (tmp_path / "shims/python3").chmod(0o755)
    write_files(tmp_path / "versions/3.11.7" / SITE, ampere)
    assert verdict_on_t4(PATH=str(tmp_path / "shims"), PYENV_VERSION="3.11") == "fails"


@pytest.mark.parametrize("style", ["k.pth", "__editable___k_finder.py"])
def test_editable_installs(ampere, tmp_path, style):
    project = write_files(
        tmp_path / "src", {name: ampere[name] for name in ("k/__init__.py", "k/_k.so")}
    )
    text = (
        f"{project}\r\n"
        if style == "k.pth"
        else f"MAPPING: dict[str, str] = {{'k': '{project}/k'}}\n"
    )
    assert verdict_on_t4(VIRTUAL_ENV=str(venv(tmp_path / "env", {style: text}))) == "fails"


def test_a_real_virtual_environment_that_sees_its_base(ampere, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    write_files(next(tmp_path.glob("env/lib/*/site-packages")), ampere)
    assert run("check", tmp_path / "env", "--gpu", "a100").returncode == 0
    base = write_files(tmp_path / "base" / SITE, ampere).parents[2]
    config = f"Home = {base}/bin\r\n\r\nInclude-System-Site-Packages = True\r\n"
    child = write_files(venv(tmp_path / "child"), {"pyvenv.cfg": config})
    assert run("check", child, "--gpu", "t4").returncode == 1


@pytest.mark.parametrize(
    ("cards", "settings", "variables", "verdict", "cause"),
    [
        ([A100], {}, {}, "fits", None),
        ([H100], {}, {}, "fails", "no-kernel-image"),
        ([A100], {"driver": "470.256.02", "cuda": "11.4"}, {}, "fails", "driver-too-old"),
        ([A100], {}, {"CUDA_VISIBLE_DEVICES": ""}, "fails", "gpu-hidden"),
        ([A100], {"cuda_status": 803}, {}, "fails", "driver-mismatch"),
        ([GTX_1080, A100], {}, {"CUDA_VISIBLE_DEVICES": uuid_of(1)}, "fits", None),
    ],
)
def test_this_machine(toolchain, ampere, tmp_path, cards, settings, variables, verdict, cause):
    env = fake_driver(toolchain, tmp_path / "driver", cards, **settings)
    report = run_json(env={**env, **variables, "VIRTUAL_ENV": str(venv(tmp_path / "env", ampere))})
    assert (report["verdict"], next((f["cause"] for f in report["findings"]), None)) == (
        verdict,
        cause,
    )


def test_when_only_some_gpus_fit_the_fix_selects_them(toolchain, ampere, tmp_path):
    env = fake_driver(toolchain, tmp_path / "driver", [GTX_1080, A100, GTX_1080])
    report = run_json("check", venv(tmp_path / "env", ampere), env=env)
    assert report["verdict"] == "caveats"
    (finding,) = report["findings"]
    assert finding["fixes"][0]["command"] == f"export CUDA_VISIBLE_DEVICES={uuid_of(1)}"
