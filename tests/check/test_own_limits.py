"""What a package's own code demands: a GPU, a framework, a cuDNN, and compilers as it runs."""

import re
import shutil
import sys
import sysconfig

import pytest

import cudafit
from cudafit.facts.behaviours import covers, in_words
from tests.support.environment import Environment, by_hand
from tests.support.making import distribution, venv, wheel, write_files
from tests.support.running import outcome

NVRTC = 'const char *release = "Cuda compilation tools, release 12.9, V12.9.86";\n'
NVRTC += "void nvrtcGetPTX(void) {}\nvoid nvrtcGetCUBIN(void) {}"
PTXAS = "triton/backends/nvidia/bin/ptxas"


def on(path, gpu, driver="580"):
    return outcome(cudafit.check(path, gpu=gpu, driver=driver))


@pytest.mark.parametrize(
    ("gpus", "words", "taken"),
    [
        ("8.0-", "8.0 or newer", [False, True, True, True]),
        ("-7.5", "7.5 or older", [True, False, False, False]),
        ("8.0-8.9 11.0-", "8.0 to 8.9 or 11.0 or newer", [False, True, False, True]),
        ("9.0", "9.0", [False, False, True, False]),
    ],
)
def test_ranges_of_gpus(gpus, words, taken):
    assert in_words(gpus) == words
    assert [covers(gpus, gpu) for gpu in ((7, 5), (8, 6), (9, 0), (12, 0))] == taken


def test_a_refusal_holds_whatever_code_there_is(make, tmp_path):
    files = {"k.so": make.module("k", make.cuda("sm_75 sm_80"), cudart="static")}
    old, new = (wheel(tmp_path, "flash-attn", files, version) for version in ("1.0.9", "2.8.3"))
    assert (on(old, "t4"), on(new, "t4"), on(new, "a100")) == ("fits", "fails gpu-feature", "fits")
    (finding,) = cudafit.check(new, gpu="t4", driver="580").findings
    assert not any("cudafit build" in (fix.command or "") for fix in finding.fixes)


def test_a_library_may_refuse_a_gpu_whose_code_it_still_holds(make, tmp_path):
    files = {"cuquantum/lib/libcustatevec.so.1": make.library("sm_70 sm_80")}
    old, new = (wheel(tmp_path, "custatevec-cu12", files, v) for v in ("1.9.0", "1.10.0"))
    assert on(new, "v100") == "fails gpu-feature"
    assert on(old, "v100") == on(new, "t4") == "fits"


def test_a_guarded_engine_is_no_way_around_a_packages_limit(make, tmp_path):
    files = {
        "lmdeploy/__init__.py": "try:\n    from . import _engine\nexcept ImportError:\n    pass",
        "lmdeploy/_engine.so": make.module("_engine", make.cuda("sm_70"), cudart="static"),
    }
    path = wheel(tmp_path, "lmdeploy", files, "0.18.0")
    assert (on(path, "gtx1080").split()[0], on(path, "v100")) == ("fails", "fits")


def test_a_feature_that_an_old_gpu_lacks_is_named(make, tmp_path):
    files = {"vllm/_C.so": make.module("_C", make.cuda("sm_75 sm_80"), cudart="static")}
    report = cudafit.check(wheel(tmp_path, "vllm", files, "0.9.0"), gpu="t4", driver="580")
    assert outcome(report) == "caveats gpu-feature"
    assert "bfloat16" in report.findings[0].summary


def torch(make, version, cuda):
    runtime = make.link(f"libcudart.so.{cuda}", make.c("int cudaMalloc;"))
    library = make.link("libtorch_cuda.so", make.c("int x;"), runtime, "-Wl,-rpath,$ORIGIN")
    return distribution("torch", version, {f"torch/lib/{f.name}": f for f in (library, runtime)})


@pytest.mark.parametrize(
    ("name", "version", "pin", "cuda", "expected"),
    [
        ("torchvision", "0.25.0", "torch==2.10.0", 12, "fails framework-abi"),
        ("torchvision", "0.26.0", "torch==2.11.1", 12, "fits"),
        ("torchvision", "0.26.0", "torch==2.11.0", 13, "fails framework-abi"),
        ("torchaudio", "2.11.0", "torch", 13, "fails framework-abi"),
        ("torchaudio", "2.11.0", "torch", 12, "fits"),
    ],
)
def test_a_companion_of_torch(make, tmp_path, name, version, pin, cuda, expected):
    files = {f"{name}/_C.so": make.module("_C", make.cuda("sm_80"), cudart="static")}
    stack = torch(make, "2.11.0", cuda), distribution(name, version, files, [pin])
    assert on(venv(tmp_path, *stack), "a100") == expected


@pytest.mark.parametrize(
    ("have", "expected"), [("9.5.1", "fails library-conflict"), ("9.8.0", "fits")]
)
def test_a_cudnn_of_an_older_minor_version(make, tmp_path, have, expected):
    cudnn = make.link("libcudnn.so.9", make.c("int cudnnCreate;"))
    parts = ("graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled")
    names = [f"libcudnn_{part}.so.9" for part in (*parts, "engines_runtime_compiled")]
    files = {f"nvidia/cudnn/lib/{name}": make.link(name, make.c("int x;")) for name in names}
    files["nvidia/cudnn/lib/libcudnn.so.9"] = cudnn
    rpath = "-Wl,-rpath,$ORIGIN/../../nvidia/cudnn/lib"
    core = make.library("sm_80", name="libtorch_cuda.so", extra=(cudnn, rpath))
    required = ["nvidia-cudnn-cu12==9.8.0.87"]
    stack = [distribution("torch", "2.8.0", {"torch/lib/libtorch_cuda.so": core}, required)]
    assert (
        on(venv(tmp_path, *stack, distribution("nvidia-cudnn-cu12", have, files)), "a100")
        == expected
    )


@pytest.mark.parametrize(
    ("calls", "expected"), [("PTX", "fails ptx-too-new"), ("PTX CUBIN", "fits")]
)
def test_ptx_from_nvrtc_gets_no_minor_version_compatibility(make, tmp_path, calls, expected):
    nvrtc = make.link("libnvrtc.so.12", make.c(NVRTC))
    names = [f"nvrtcGet{form}" for form in calls.split()]
    caller = "".join(f"void {name}(void); void use_{name}(void) {{ {name}(); }}" for name in names)
    module = make.module("m", make.c(caller), nvrtc, "-Wl,-rpath,$ORIGIN")
    path = wheel(tmp_path, "sim", {"sim/m.so": module, "sim/libnvrtc.so.12": nvrtc})
    assert (on(path, "a100", "535"), on(path, "a100", "580")) == (expected, "fits")


@pytest.mark.parametrize(
    ("gpu", "chip"), [("k80", "37"), ("a100", "80"), ("b300", "103"), ("thor", "110")]
)
def test_an_assembler_must_know_the_very_chip(toolchain, tmp_path, gpu, chip):
    ptxas = toolchain.prefix / "bin/ptxas"
    (ptx := tmp_path / "k.ptx").write_text(".version 6.0\n.target sm_30\n.entry k() { ret; }\n")
    done = toolchain.run("ptxas", f"-arch=sm_{chip}", ptx, "-o", tmp_path / "o", check=False)
    report = cudafit.check(wheel(tmp_path, "triton", {PTXAS: ptxas}, "3.5.0"), gpu=f"sm_{chip}")
    assert (report.verdict == "fails") == bool(done.returncode), (gpu, done.stderr)


@pytest.fixture
def triton(toolchain, tmp_path):
    env = Environment(tmp_path / "env")
    env.add("triton", "3.5.0", {"triton/__init__.py": "", PTXAS: toolchain.prefix / "bin/ptxas"})
    headers = write_files(tmp_path / "include", {"Python.h": ""})
    compiler = toolchain.prefix / "bin/x86_64-conda-linux-gnu-gcc"
    env.variables |= {"CC": str(compiler), "CPATH": str(headers)}
    assert env.check() == ([], "fits")
    return env


def test_a_deleted_ptxas(triton):
    (triton.site / PTXAS).unlink()
    findings, verdict = triton.check()
    assert (verdict, "ptxas" in str(findings)) == ("fails", True)
    assert "--force-reinstall" in by_hand(findings[0])[0]["command"]


@pytest.mark.parametrize("compiler", [shutil.which("false"), "/nowhere/cc"])
def test_a_c_compiler_that_cannot_run(triton, compiler):
    triton.variables["CC"] = compiler
    (finding,), verdict = triton.check()
    assert (verdict, finding["cause"]) == ("fails", "toolkit-missing")
    assert compiler in finding["evidence"][0]


def test_a_python_without_its_headers(triton, tmp_path):
    del triton.variables["CPATH"]
    base = write_files(tmp_path / "base", {"bin/python3": ""})
    triton.python.unlink()
    triton.python.symlink_to(base / "bin/python3")
    (triton.folder / "pyvenv.cfg").write_text(f"home = {base}/bin\n")
    (finding,), _ = triton.check()
    assert "Python's headers" in finding["summary"]
    write_files(base, {f"include/python{sysconfig.get_python_version()}/Python.h": ""})
    assert triton.check() == ([], "fits"), sys.version


@pytest.mark.parametrize(
    ("name", "pin", "other", "verdict"),
    [
        ("jax", "jaxlib>=0.10.1,<=0.10.2", "0.10.0", "fails"),
        ("jax", "jaxlib>=0.10.1,<=0.10.2", "0.10.1", "fits"),
        ("onnxruntime", "numpy>=1.21", "2.1.0", "fails"),
        ("cupy-cuda12x", "numpy<1.29,>=1.20", "2.1.0", "fails"),
        ("cupy-cuda12x", "numpy<2.1,>=1.26", "2.3.0", "fits"),
    ],
)
def test_a_pin_that_the_import_insists_on(tmp_path, name, pin, other, verdict):
    stack = distribution(name, "1", {}, [pin]), distribution(re.match("[a-z]+", pin)[0], other, {})
    assert cudafit.check(venv(tmp_path, *stack), gpu="a100").verdict == verdict


@pytest.mark.parametrize(("gone", "verdict"), [("core", "fails"), ("extra", "caveats")])
def test_a_deleted_module_that_the_import_needs(make, tmp_path, gone, verdict):
    names = ("core", "extra")
    files = {f"p/{n}.so": make.module(n, make.cuda("sm_80"), cudart="static") for n in names}
    venv(tmp_path, distribution("p", "1", {"p/__init__.py": "from . import core", **files}))
    next(tmp_path.rglob(f"{gone}.so")).unlink()
    assert on(tmp_path, "a100") == f"{verdict} unreadable"
