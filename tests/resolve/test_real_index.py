"""The real index and conda-forge, through this machine's settings."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from cudafit.index.offers import installable, matching
from cudafit.index.platform import Platform
from cudafit.index.selection import Resolver
from cudafit.inputs.options import IndexOptions
from cudafit.inputs.remote import open_session
from tests.support.cache import CACHE
from tests.support.running import run, run_json

pytestmark = pytest.mark.large

PYTHON = (3, 11)
MACHINES = [
    ("GTX 1080", "535"),
    ("V100", "580"),
    ("T4", "470"),
    ("A100", "535"),
    ("H100", "570"),
    ("RTX 5090", "580"),
]
# JAX's CUDA 11 builds, and Paddle's after CUDA 11.8, are only on their own sites.
NOTHING_FITS = {("jax", "T4"), ("paddlepaddle-gpu", "H100"), ("paddlepaddle-gpu", "RTX 5090")}


@pytest.fixture(autouse=True)
def _main_index_only(monkeypatch):
    for site in ("TORCH", "PADDLE", "JAX"):
        monkeypatch.setenv(f"CUDAFIT_INDEX_{site}", "off")
    monkeypatch.setenv("CUDAFIT_CACHE", str(CACHE / "resolve-cache"))
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)


@pytest.fixture
def folder(tmp_path):
    yield tmp_path / "env"
    shutil.rmtree(tmp_path)


def flags(gpu, driver):
    return ["--gpu", gpu, "--driver", driver, "--python", ".".join(map(str, PYTHON))]


def passes_check(tmp_path, pins, machine):
    (tmp_path / "requirements.txt").write_text("\n".join(pins))
    done = run("check", "-r", tmp_path / "requirements.txt", *flags(*machine))
    assert done.returncode != 2 or "No solution" in done.stderr, done.stderr
    return done.returncode == 0 and "cpu-only-build" not in done.stdout


def next_newer(name, version):
    """Of the releases that pip can install here: it has a wheel, and pip's settings allow it."""
    resolver = Resolver(open_session(IndexOptions()), Platform(PYTHON))
    newer = resolver.offered(name)
    for rule in (Requirement(f"{name}>{version}"), *resolver.standing_constraints([])):
        newer = matching(newer, rule.specifier) if rule.name == name else newer
    wheels = [o for o in installable(newer, Platform(PYTHON)) if o.tags]
    return min((o.version for o in wheels if not o.version.is_prerelease), default=None)


@pytest.mark.parametrize("machine", MACHINES, ids=" ".join)
@pytest.mark.parametrize(
    "project", ["torch", "tensorflow", "jax", "cupy", "onnxruntime-gpu", "paddlepaddle-gpu"]
)
def test_the_answer_passes_and_the_next_newer_does_not(project, machine, tmp_path):
    answer = run_json("resolve", project, *flags(*machine))
    needs = [need for need in answer["requirements"] if "system" in need]
    causes = sorted({f["cause"] for f in answer["findings"] if f["severity"] != "note"})
    fixes = [fix["summary"] for fix in answer["fixes"]]
    print("\n", project, *machine, answer["verdict"], *answer["pins"], *causes, *needs, *fixes)
    if (project, machine[0]) in NOTHING_FITS:
        assert (answer["verdict"], answer["packages"]) == ("fails", [])
        assert answer["conflicts"]
        assert answer["fixes"][0]["command"]
        return
    pins = answer["pins"]
    assert passes_check(tmp_path, pins, machine)
    for pin in pins:
        requirement, version = pin.split("==")
        newer = next_newer(Requirement(requirement).name, Version(version))
        print(f"   next newer {requirement}: {newer or 'none can be installed'}")
        if newer:
            # A newer framework is free to choose its libraries; a newer library is not.
            kept = [] if pin == pins[0] else [other for other in pins if other != pin]
            assert not passes_check(tmp_path, [*kept, f"{requirement}=={newer}"], machine)


@pytest.mark.parametrize(
    ("project", "gpu", "driver"),
    [
        ("torch torchvision", "GTX 1080", "535"),
        ("jax", "V100", "580"),
        ("cupy", "RTX 5090", "580"),
        ("onnxruntime-gpu", "A100", "535"),
    ],
)
def test_an_answer_passes_as_installed(project, gpu, driver, folder):
    target = ["--gpu", gpu, "--driver", driver]
    answer = run_json("resolve", *project.split(), *target, "--install", folder)
    print("\n", project, gpu, driver, answer["verdict"], *answer["pins"])
    assert run_json("check", folder, *target)["verdict"] == answer["verdict"]
    assert answer["verdict"] in ("fits", "caveats")
    module = project.split()[-1].removesuffix("-gpu")
    subprocess.run([folder / "bin/python", "-c", f"import {module}"], check=True)


def test_conda_forge(folder):
    target = ["--gpu", "V100", "--driver", "580"]
    answer = run_json("resolve", "--conda", "cupy", *target, "--install", folder)
    print("\n", answer["verdict"], *answer["pins"])
    versions = {package["name"]: package["version"] for package in answer["packages"]}
    # The driver reports CUDA 13, which has no code for this GPU.
    assert versions["cuda-version"].startswith("12.")
    assert run_json("check", folder, *target)["verdict"] == "fits"
    assert str(folder) in (folder / "bin/f2py").read_text()


@pytest.mark.parametrize("stage", ["env", "new"], ids=["while judging", "while installing"])
def test_an_interrupted_conda_install_leaves_nothing(stage, tmp_path):
    words = ["resolve", "--conda", "cupy", "--gpu", "V100", "--install", tmp_path / "mine"]
    env = os.environ | {"TMPDIR": str(tmp_path)}
    child = subprocess.Popen([sys.executable, "-m", "cudafit", *words], env=env)
    while child.poll() is None and not any(tmp_path.glob(f".cudafit-*/{stage}/lib/*")):
        time.sleep(0.005)
    child.send_signal(signal.SIGTERM)
    assert (child.wait(60), os.listdir(tmp_path)) == (130, [])
