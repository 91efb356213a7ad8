"""The fixes of check and explain that draw on the catalogue, or lead to resolve."""

import json
import shlex

import pytest

from tests.support.environment import by_hand
from tests.support.making import SITE, distribution, venv, write_files

GTX = ("--gpu", "GTX 1080", "--driver", "535")
PROVIDER = "onnxruntime/capi/libonnxruntime_providers_cuda.so"
TORCH = "torch/lib/libtorch_cuda.so"


def commands(result):
    return [fix["command"] for finding in result.findings for fix in finding["fixes"]]


@pytest.mark.parametrize(("python", "version"), [("312", "1.26.0"), ("310", "1.23.2")])
def test_check_names_a_release_for_that_python(publish, cudafit, python, version):
    path = f"onnxruntime/capi/onnxruntime_pybind11_state.cpython-{python}-x86_64-linux-gnu.so"
    publish("onnxruntime_gpu", "1.32.0", "sm_75", path=path)
    result = cudafit("check", "onnxruntime-gpu", *GTX, f"--python=3.{python[1:]}", "--json")
    (error,) = (finding for finding in result.findings if finding["severity"] == "error")
    install, _ = (fix["command"] for fix in error["fixes"])
    assert install.endswith(f"'onnxruntime-gpu[cuda,cudnn]=={version}' 'nvidia-cudnn-cu12<9.11'")


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("app", "app/libk.so"),
        ("torch", TORCH),
        ("tensorflow", "tensorflow/libtensorflow_cc.so.2"),
        ("onnxruntime_gpu", PROVIDER),
        ("paddlepaddle_gpu", "paddle/base/libpaddle.so"),
        ("cupy_cuda12x", "cupy/_core/core.so"),
    ],
)
def test_the_resolve_command_of_check_finds_the_release(publish, cudafit, name, path):
    publish(name, "2.3", "sm_61", path=path)
    publish(name, "2.4", "sm_75", path=path)
    report = cudafit("check", name, *GTX, "--json")
    (command,) = (c for c in commands(report) if c.startswith("cudafit resolve"))
    (pin,) = cudafit(*shlex.split(command)[1:], "--json").pins
    assert pin.endswith("==2.3")


def test_explain_names_a_release_and_a_command_that_works(publish, cudafit, home):
    (home / "log").write_text(
        "cupy_backends.cuda.api.runtime.CUDARuntimeError: cudaErrorInsufficientDriver: "
        "CUDA driver version is insufficient for CUDA runtime version\n"
    )
    found = commands(cudafit("explain", "log", "--gpu", "t4", "--driver", "470", "--json"))
    assert "python -m pip install cupy-cuda11x==13.6.0" in found
    publish("cupy_cuda12x", "14.0", "sm_75", path="cupy/_core/core.so")
    for driver in (["--driver", "535"], []):
        found = commands(cudafit("explain", "log", "--gpu", "t4", *driver, "--json"))
        (command,) = (c for c in found if c.startswith("cudafit resolve"))
        assert cudafit(*shlex.split(command)[1:], "--json").pins == ["cupy-cuda12x[ctk]==14.0"]


def test_explain_holds_cudnn_back_for_an_old_gpu(cudafit, home):
    (home / "log").write_text(
        "tensorflow.python.framework.errors_impl.InternalError: "
        "no kernel image is available for execution on the device\n"
    )
    old, new = (
        next(c for c in commands(cudafit("explain", "log", "--gpu", gpu, "--json")) if "pip" in c)
        for gpu in ("v100", "t4")
    )
    assert old == f"{new} 'nvidia-cudnn-cu12<9.11'"


@pytest.mark.parametrize(
    ("codes", "cause"),
    [("sm_90", "no-kernel-image"), ("", "cpu-only-build"), ("sm_61", "missing-library")],
)
def test_what_conda_installed_is_mended_by_conda(make, cudafit, home, codes, cause):
    library = make.library(codes, name="libk.so", cudart="shared") if codes else make.module("_C")
    dist = distribution("torch", "2.8.0", {TORCH if codes else "torch/_C.so": library})
    files = {f"{SITE}/{path}": source for path, source in dist.items()}
    files["bin/python"] = ""
    record = {"name": "pytorch", "version": "2.8.0", "files": list(files)}
    write_files(home / "env", files | {"conda-meta/pytorch-2.8.0-0.json": json.dumps(record)})
    report = cudafit("check", "env", *GTX, "--json")
    (finding,) = (finding for finding in report.findings if finding["cause"] == cause)
    first = by_hand(finding)[0]["command"]
    assert first.startswith(("cudafit resolve --conda pytorch --gpu", "conda install"))
    assert not [command for command in commands(report) if "pip" in command]


@pytest.mark.parametrize(
    ("gpu", "installs"),
    [
        ("gtx1080", "torch==2.8.0 torchvision==0.23.0 torchaudio==2.8.0 --index-url"),
        ("k80", "'torchvision==0.15.*' 'torchaudio==2.0.*'"),
    ],
)
def test_a_remedy_that_moves_torch_moves_its_companions(make, home, cudafit, gpu, installs):
    torch = distribution("torch", "2.8.0", {TORCH: make.library("sm_75")})
    companions = (
        distribution(name, version, {f"{name}/__init__.py": ""}, ["torch==2.8.0"])
        for name, version in (("torchvision", "0.23.0"), ("torchaudio", "2.8.0"))
    )
    env = venv(home / "env", torch, *companions)
    found = commands(cudafit("check", env, "--gpu", gpu, "--json"))
    command = next(command for command in found if "uninstall" in command)
    assert "uninstall -y torch torchvision torchaudio &&" in command
    assert installs in command
