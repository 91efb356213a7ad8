"""NVIDIA's own libraries: the stub and the compat libcuda, and a real driver if there is one."""

import csv
import os
import subprocess
import sys

import msgspec
import pytest

from cudafit.facts.drivers import compat_packages
from cudafit.host.gpu_names import identify
from cudafit.host.libraries import compat_branches
from cudafit.host.probe import probe_machine
from cudafit.model.target import Target
from tests.support.fake_driver import GTX_1080, H100, fake_root
from tests.support.machine_findings import judge_host

PROBE = """
import msgspec, pathlib, sys
from cudafit.host.probe import probe_machine
target = probe_machine(pathlib.Path(sys.argv[1]), {"LD_LIBRARY_PATH": sys.argv[2]})
sys.stdout.buffer.write(msgspec.json.encode(target))
"""


def test_the_toolkits_stub(toolchain, tmp_path):
    (tmp_path / "stubs").mkdir()
    (tmp_path / "stubs/libcuda.so.1").symlink_to(toolchain.cuda_lib / "stubs/libcuda.so")
    root = fake_root(tmp_path / "root", [GTX_1080], module="535.183.01", files={".dockerenv": ""})
    target = probe_machine(root, {"LD_LIBRARY_PATH": str(tmp_path / "stubs")})
    assert (target.driver, target.cuda) == ("535.183.01", None)
    (finding,) = judge_host(target)
    assert finding.cause == "stub-library"
    assert str(tmp_path / "stubs") in finding.evidence[0]


@pytest.mark.parametrize(
    ("card", "module", "cause", "reason"),
    [
        (GTX_1080, "535.183.01", "forward-compat-unsupported", "data-centre GPUs only"),
        (H100, "545.23.06", "forward-compat-unsupported", "branch 545"),
        (H100, "535.183.01", "driver-not-visible", "no GPU"),
    ],
)
def test_the_compat_library(toolchain, tmp_path, card, module, cause, reason):
    root = fake_root(tmp_path, [card], module=module)
    # Run as root, the library creates device files; on a GPU machine it would find the real ones.
    private_dev = ["bwrap", "--bind", "/", "/", "--dev", "/dev", "--cap-drop", "ALL"]
    command = [*private_dev, sys.executable, "-c", PROBE, root, toolchain.prefix / "cuda-compat"]
    target = msgspec.json.decode(subprocess.check_output(command, timeout=60), type=Target)
    assert (target.probe.state.libcuda_version, target.cuda) == ("575.57.08", None)
    (finding,) = judge_host(target)
    assert finding.cause == cause
    assert reason in finding.summary


def test_the_compat_table_agrees_with_the_library(toolchain):
    branches = compat_branches(str(toolchain.prefix / "cuda-compat/libcuda.so.1"))
    assert list(branches) == compat_packages()[12, 9]


def nvidia_smi():
    fields = "index,name,uuid,compute_cap,driver_version"
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    lines = subprocess.check_output(command, text=True).splitlines()
    return list(csv.reader(lines, skipinitialspace=True))


@pytest.mark.gpu
def test_the_probe_agrees_with_nvidia_smi():
    target = probe_machine()
    rows = [[str(g.index), g.name, g.uuid, g.capability, target.driver] for g in target.gpus]
    assert rows == nvidia_smi()
    assert (target.probe.state.cuda_status, judge_host(target)) == (0, [])
    if not target.probe.state.compat:
        assert f"Version: {target.cuda}" in subprocess.check_output(["nvidia-smi"], text=True)


@pytest.mark.gpu
def test_nvidia_smis_names_give_its_capabilities():
    for _, name, _, capability, _ in nvidia_smi():
        assert identify(name).capability == capability


@pytest.mark.gpu
@pytest.mark.parametrize("setting", ["", "-1", "99", "0,0"])
def test_the_real_driver_hides_gpus(setting):
    target = probe_machine(environ={**os.environ, "CUDA_VISIBLE_DEVICES": setting})
    assert [finding.cause for finding in judge_host(target)] == ["gpu-hidden"]
