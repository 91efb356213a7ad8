import subprocess
import sys

import pytest

from cudafit.host.launch import kernel_text
from tests.support.fake_driver import A100, fake_driver
from tests.support.making import distribution, venv, write_files
from tests.support.running import assert_refused, run, run_json
from tests.support.toolchain import TRIPLE


def torch_built_with(make, release):
    """The pinned nvcc's output, relabelled: a cubin names its toolkit in e_version."""
    data = make.library("sm_80").read_bytes()
    header = b"\x02\x00\xbe\x00"
    data = data.replace(
        header + (129).to_bytes(4, "little"), header + release.to_bytes(4, "little")
    )
    return distribution("torch", "2.9.0", {"torch/lib/libtorch_cuda.so": data})


@pytest.fixture
def shell(toolchain):
    return {"CUDA_HOME": str(toolchain.prefix), "CC": str(toolchain.prefix / f"bin/{TRIPLE}-gcc")}


def causes(env, variables, *flags):
    report = run_json("check", env, "--build", *(flags or ("--gpu", "a100")), env=variables)
    return [(f["severity"], f["cause"]) for f in report["findings"] if f["severity"] != "note"]


@pytest.mark.parametrize(
    ("release", "others", "expected"),
    [
        (129, [], []),
        (126, [], [("warning", "toolkit-mismatch")]),
        (126, ["apex"], [("error", "toolkit-mismatch")]),
        (118, [], [("error", "toolkit-mismatch")]),
    ],
)
def test_torchs_rule_and_apexs(make, tmp_path, shell, release, others, expected):
    env = venv(
        tmp_path,
        torch_built_with(make, release),
        *(distribution(name, "0.1", {}) for name in others),
    )
    assert causes(env, shell) == expected
    assert run_json("check", env, "--gpu", "a100", env=shell)["verdict"] == "fits"


def test_no_nvcc_or_no_headers(tmp_path, shell):
    env = venv(tmp_path / "env")
    assert causes(env, {**shell, "CUDA_HOME": str(tmp_path)}) == [("error", "toolkit-missing")]
    write_files(tmp_path, {"bin/nvcc": f'#!/bin/sh\nexec {shell["CUDA_HOME"]}/bin/nvcc "$@"'})
    (tmp_path / "bin/nvcc").chmod(0o755)
    assert (
        "headers" in run("check", env, "--build", env={**shell, "CUDA_HOME": str(tmp_path)}).stdout
    )


@pytest.mark.parametrize("kind", ["script", "masquerade", "link"])
def test_an_nvcc_on_the_path_that_lies_outside_its_toolkit(make, toolchain, tmp_path, shell, kind):
    real = toolchain.prefix / "bin/nvcc"
    # ccache's lies in a folder that is not called bin.
    nvcc = tmp_path / ("lib/ccache/nvcc" if kind == "masquerade" else "bin/nvcc")
    nvcc.parent.mkdir(parents=True)
    if kind == "link":
        nvcc.symlink_to(real)
    else:
        nvcc.write_text(f'#!/bin/sh\nexec {real} "$@"')
        nvcc.chmod(0o755)
    variables = {**shell, "CUDA_HOME": "", "CUDA_PATH": "", "PATH": str(nvcc.parent)}
    command = [nvcc, "-ccbin", shell["CC"], "-E", "-x", "cu", "/dev/null"]
    works = subprocess.run(command, env=variables, capture_output=True).returncode == 0
    assert works == (kind != "link")
    plain, with_torch = venv(tmp_path / "a"), venv(tmp_path / "b", torch_built_with(make, 129))
    for env, severity in ((plain, "note" if works else "error"), (with_torch, "error")):
        (finding,) = run_json("check", env, "--build", "--gpu", "a100", env=variables)["findings"]
        assert (finding["cause"], finding["severity"]) == ("toolkit-missing", severity)
        assert finding["fixes"][0]["command"].startswith(f"export CUDA_HOME={toolchain.prefix} ")


@pytest.mark.parametrize(("major", "accepted"), [(14, True), (15, False)])
def test_the_limit_on_gcc_is_the_one_that_nvcc_enforces(
    toolchain, tmp_path, shell, major, accepted
):
    posing = f'#!/bin/sh\nexec {shell["CC"]} -U__GNUC__ -D__GNUC__={major} "$@"'
    write_files(tmp_path, {"gcc": posing, "empty.cu": ""})
    (tmp_path / "gcc").chmod(0o755)
    real = toolchain.run(
        "nvcc", "-E", "-ccbin", tmp_path / "gcc", tmp_path / "empty.cu", check=False
    )
    assert ("unsupported GNU version" not in real.stderr) == accepted
    found = causes(venv(tmp_path / "env"), {**shell, "CC": str(tmp_path / "gcc")})
    assert found == ([] if accepted else [("error", "unsupported-compiler")])


@pytest.mark.parametrize(
    ("gpu", "variables", "supported"),
    [
        ("k80", {}, False),
        ("sm_110", {}, False),
        ("gtx1080", {}, True),
        ("a100", {"TORCH_CUDA_ARCH_LIST": "3.5;8.0+PTX"}, False),
        ("a100", {"CUDAARCHS": "80-real;90"}, True),
    ],
)
def test_architectures(tmp_path, shell, gpu, variables, supported):
    found = causes(venv(tmp_path), {**shell, **variables}, "--gpu", gpu)
    assert found == ([] if supported else [("error", "unsupported-arch")])


@pytest.mark.parametrize(("major", "arch"), [(5, 52), (7, 70), (9, 90), (12, 120)])
def test_the_live_kernel_assembles(toolchain, tmp_path, major, arch):
    (tmp_path / "k.ptx").write_text(kernel_text(major))
    toolchain.run("ptxas", f"-arch=sm_{arch}", tmp_path / "k.ptx", "-o", tmp_path / "k.cubin")
    assert b".nv.constant0.answer" in (tmp_path / "k.cubin").read_bytes()


# Stands in for a torch whose one operation gives the right answer.
WORKING = """
class T:
    def __matmul__(self, other): return self
    def item(self): return 42.0
ones = full = lambda *args, **options: T()
"""


@pytest.mark.parametrize(
    ("code", "init", "passed", "agrees", "detail"),
    [
        ("sm_80", WORKING, True, True, ""),
        ("sm_52", WORKING, True, False, ""),
        (
            "sm_52",
            "raise RuntimeError('no kernel image')",
            False,
            True,
            "RuntimeError: no kernel image",
        ),
        ("sm_80", "import os; os.kill(os.getpid(), 4)", False, False, "killed by SIGILL"),
    ],
)
def test_live_compares_the_outcome_with_the_verdict(
    make, tmp_path, code, init, passed, agrees, detail
):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    files = {"torch/__init__.py": init, "torch/lib/libtorch_cuda.so": make.library(code)}
    write_files(
        next(tmp_path.glob("env/lib/*/site-packages")), distribution("torch", "2.9.0", files)
    )
    driver = fake_driver(make.toolchain, tmp_path / "driver", [A100])
    report = run_json("check", tmp_path / "env", "--live", env=driver)
    trial = report["live"][1]
    assert (trial["name"], trial["passed"], trial["agrees"], trial["detail"]) == (
        "torch",
        passed,
        agrees,
        detail,
    )
    blamed = [
        f for f in report["findings"] if f["cause"] == "live-failure" and "torch" in f["summary"]
    ]
    assert bool(blamed) == (not passed and not agrees)


def test_live_takes_only_an_environment_on_this_machine(make, tmp_path):
    assert_refused(run("check", venv(tmp_path), "--live", "--gpu", "t4"), "--live")
    assert_refused(run("check", make.library("sm_80"), "--live"), "--live")
