"""`cudafit host` as users run it, and the CUDA versions that it tells apart."""

import json
import os
import subprocess
import sys

import pytest

from cudafit.host.choose import choose_targets
from cudafit.host.probe import probe_machine
from cudafit.host.software import find_compilers, find_frameworks
from cudafit.report.host import print_host
from tests.support.fake_driver import GTX_1080, RTX_4090, fake_driver, fake_root, pci_device
from tests.support.machine_findings import judge_host

TORCH = "raise SystemExit\n__version__ = '2.8.0+cu128'\ncuda: Optional[str] = '12.8'\n"
TENSORFLOW = "tensorflow/python/platform/build_info.py"


def install(site, distribution, files):
    (site / f"{distribution}.dist-info").mkdir(parents=True)
    for name, text in files.items():
        (site / name).parent.mkdir(parents=True)
        (site / name).write_text(text)


@pytest.mark.parametrize(
    ("distribution", "files", "cuda"),
    [
        ("torch-2.8.0", {"torch/version.py": TORCH}, "12.8"),
        ("torch-1.4.0", {"torch/version.py": "cuda = '10.1.243'\n"}, "10.1"),
        ("torch-2.8.0", {"torch/version.py": "cuda = None\nhip = '6.4'\n"}, None),
        ("tensorflow-2.18.0", {TENSORFLOW: "OrderedDict([('cuda_version', '12.5.1')])"}, "12.5"),
        ("tensorflow_gpu-2.3.0", {TENSORFLOW: "build_info = {'cuda_version': '10.1'}"}, "10.1"),
        (
            "paddlepaddle_gpu-2.6.2",
            {"paddle/version/__init__.py": "cuda_version  = '11.8'"},
            "11.8",
        ),
        ("paddlepaddle-2.6.2", {"paddle/version/__init__.py": "cuda_version = 'False'"}, None),
        ("cupy_cuda12x-13.2.0", {}, "12"),
        ("cupy_cuda102-9.6.0", {}, "10.2"),
        ("cupy_cuda92-8.6.0", {}, "9.2"),
        ("jax_cuda13_plugin-0.7.2", {}, "13"),
    ],
)
def test_a_frameworks_cuda_is_read_as_text(tmp_path, distribution, files, cuda):
    install(tmp_path, distribution, files)
    (found,) = find_frameworks([tmp_path, tmp_path / "absent"])
    assert (found.version, found.cuda) == (distribution.split("-")[1], cuda)


def test_one_nvcc_is_listed_once(toolchain):
    environ = {"PATH": f"{toolchain.prefix}/bin", "CUDA_HOME": str(toolchain.prefix)}
    assert [(nvcc.cuda, nvcc.version) for nvcc in find_compilers(environ)] == [("12.9", "12.9.86")]


def test_host_tells_three_versions_apart_and_writes_a_target_file(toolchain, tmp_path):
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    install(next(venv.glob("lib/*/site-packages")), "torch-2.8.0", {"torch/version.py": TORCH})
    env = fake_driver(toolchain, tmp_path / "lib", [RTX_4090])
    env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{toolchain.prefix}/bin{os.pathsep}{os.defpath}"}
    command = [sys.executable, "-m", "cudafit", "host"]

    text = " ".join(subprocess.check_output(command, env=env, text=True).split())
    for expected in ("ready on GeForce RTX 4090", "driver 13.0", "nvcc 12.9", "torch 2.8.0 12.8"):
        assert expected in text

    saved = tmp_path / "node.json"
    saved.write_bytes(subprocess.check_output([*command, "--json"], env=env))
    fields = json.loads(saved.read_text())
    assert (fields["schema"], fields["gpus"][0]["capability"]) == (1, "8.9")
    assert choose_targets(files=[saved])[0].name == "GeForce RTX 4090"


def test_the_report_leads_with_the_fault(tmp_path, capsys):
    target = probe_machine(fake_root(tmp_path, [GTX_1080] * 4), {})
    print_host(target, judge_host(target))
    headline, finding, *_ = capsys.readouterr().out.split("\n\n")
    assert headline == "CUDA programs will not run on 4x GeForce GTX 1080"
    assert finding.startswith("error driver-not-visible")
    assert "(needs root and a reboot)" in finding


def test_other_vendors_are_told_plainly(tmp_path, capsys):
    root = fake_root(tmp_path, files=pci_device("0000:03:00.0", 0x1002, 0x74A1, "0x120000"))
    print_host(probe_machine(root, {}), [])
    assert "AMD GPU (1002:74a1): out of cudafit's scope" in capsys.readouterr().out
