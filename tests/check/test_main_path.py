"""An error needs evidence that the code is on the main path, and that this GPU selects it."""

import pytest

import cudafit
from cudafit import Gpu, Target
from tests.support.making import distribution, venv, wheel
from tests.support.running import outcome, run

GUARDED = "try:\n  from . import {}\nexcept {}:\n  {}"
SPECIAL_PTX = ".version 8.0\n.target sm_90a\n.visible .entry k() { ret; }\n"


def on(path, gpu, driver="580"):
    return outcome(cudafit.check(path, gpu=gpu, driver=driver))


@pytest.fixture(scope="module")
def module(make):
    return lambda name, codes: make.module(name, make.cuda(codes, "kernel0"), cudart="static")


@pytest.mark.parametrize(
    ("caught", "then", "expected"),
    [
        ("ImportError", "fast = None", "caveats"),
        ("(OSError, ImportError)", "pass", "caveats"),
        ("ImportError", "raise RuntimeError('needed')", "fails"),
        ("KeyError", "pass", "fails"),
    ],
)
def test_an_extension_that_is_done_without(module, tmp_path, caught, then, expected):
    files = {"p/__init__.py": GUARDED.format("fast", caught, then)}
    files["p/fast.so"] = module("fast", "sm_80")
    assert on(wheel(tmp_path, "p", files), "h100") == f"{expected} no-kernel-image"


def test_no_try_catches_a_kernel_that_is_missing(module, tmp_path):
    files = {"p/__init__.py": GUARDED.format("ops", "ImportError", "pass")}
    files["p/ops.so"] = module("ops", "sm_75 sm_80")
    assert on(wheel(tmp_path, "p", files), "h100") == "fails no-kernel-image"


def test_data_files_for_one_chip_say_nothing_of_the_others(module, tmp_path):
    files = {"p/__init__.py": "from . import ops", "p/ops.so": module("ops", "sm_80")}
    assert on(wheel(tmp_path, "p", {**files, "p/data/op.ptx": SPECIAL_PTX}), "a100") == "fits"
    alone = {"q/__init__.py": "", "q/op.ptx": SPECIAL_PTX}
    assert on(wheel(tmp_path, "q", alone), "a100") == "fails no-kernel-image"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import backend", "fails"),
        ("def load():\n  import backend", "caveats"),
        ("try:\n  import backend\nexcept ImportError:\n  backend = None", "caveats"),
    ],
)
def test_a_dependency_for_one_backend(module, tmp_path, source, expected):
    own = {"app/__init__.py": f"from . import ops\n{source}", "app/ops.so": module("ops", "sm_80")}
    other = {"backend/__init__.py": "from . import k", "backend/k.so": module("k", "sm_90")}
    stack = distribution("app", "1", own, ["backend"]), distribution("backend", "1", other)
    assert on(venv(tmp_path, *stack), "a100") == f"{expected} no-kernel-image"


def test_a_wrapper_with_no_other_way_needs_what_it_imports_late(module, tmp_path):
    other = {"backend/__init__.py": "from . import k", "backend/k.so": module("k", "sm_90")}
    own = {"app/__init__.py": "def load():\n  import backend"}
    stack = distribution("app", "1", own, ["backend"]), distribution("backend", "1", other)
    assert on(venv(tmp_path, *stack), "a100") == "fails no-kernel-image"


def test_a_helper_on_the_cpu_is_not_told_to_become_a_gpu_build(make, module, tmp_path):
    source = "import engine\ndef detect_speech():\n  import onnxruntime"
    state = "onnxruntime_pybind11_state"
    cpu = {"onnxruntime/__init__.py": "", f"onnxruntime/capi/{state}.so": make.module(state)}
    engine = {"engine/__init__.py": "from . import k", "engine/k.so": module("k", "sm_80")}
    helper = distribution("onnxruntime", "1.22.0", cpu)
    app = distribution("speech", "1", {"speech/__init__.py": source}, ["engine", "onnxruntime"])
    stack = venv(tmp_path / "stack", app, distribution("engine", "1", engine), helper)
    assert on(stack, "a100") == "fits"
    assert "cpu-only-build" in on(venv(tmp_path / "alone", helper), "a100")


@pytest.mark.parametrize(
    ("gpu", "expected"), [("a100", "fits"), ("h100", "fits"), ("rtx5090", "fails no-kernel-image")]
)
def test_a_library_that_every_newer_gpu_is_sent_to(module, tmp_path, gpu, expected):
    files = {
        "xformers/_C.so": module("_C", "sm_80 sm_90 sm_120"),
        "xformers/_C_flashattention3.so": module("_C_flashattention3", "sm_90a"),
    }
    assert on(wheel(tmp_path, "xformers", files, "0.0.30"), gpu) == expected


def test_a_build_that_is_picked_once_for_two_kinds_of_gpu(make, tmp_path):
    builds = {"cuda122": "sm_75 sm_80", "cuda122_nocublaslt": "sm_61 sm_70"}
    files = {
        f"bitsandbytes/{(name := f'libbitsandbytes_{build}.so')}": make.library(codes, name=name)
        for build, codes in builds.items()
    }
    path = wheel(tmp_path, "bitsandbytes", files, "0.40.2")
    pascal, turing = Gpu(name="GTX 1080 Ti", capability="6.1"), Gpu(name="T4", capability="7.5")
    outcomes = [
        outcome(cudafit.check(path, target=Target(gpus=gpus, driver="580")))
        for gpus in ((pascal,), (turing,), (turing, pascal))
    ]
    assert outcomes == ["fits", "fits", "fails no-kernel-image"]


def test_no_gpu_code_is_not_said_to_run_on_the_gpu(make, tmp_path):
    def said(name):
        path = wheel(tmp_path, name, {f"{name}/m.so": make.module("m")})
        return on(path, "a100"), run("check", path, "--gpu", "a100").stdout.splitlines()[0]

    (plain, headline), (elsewhere, other_headline) = said("plain"), said("lightgbm")
    assert (plain, elsewhere) == ("fits", "caveats cpu-only-build")
    assert "will not use the GPU" in headline
    assert "will not use the GPU" in other_headline


def test_each_build_is_held_to_its_own_cuda(make, tmp_path):
    """The larger build, for CUDA 12, says nothing of the NCCL that the one for 13 loads."""
    runtime = make.link("libcudart.so.13", make.c("int cudaMalloc;"))
    nccl = make.link("libnccl.so.2", make.c("int ncclSend;"), runtime, "-Wl,-rpath,$ORIGIN")
    new = make.link("libk.so", make.c("int k;"), nccl, runtime, "-Wl,-rpath,$ORIGIN/../..")
    files = {"p/cu12/libk.so": make.library("sm_52"), "p/cu13/libk.so": new}
    libraries = distribution("nvidia-nccl-cu13", "2", {f.name: f for f in (nccl, runtime)})
    assert on(venv(tmp_path, distribution("p", "1", files), libraries), "a100") == "fits"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("try:\n    import app.ops\n  except ImportError:\n    return", "caveats"),
        ("try:\n    import app.ops\n  except ImportError:\n    raise", "fails"),
        ("try:\n    import app.ops\n  except ImportError:\n    from . import ops", "fails"),
        ("from .ops import run", "fails"),
    ],
)
def test_an_extension_that_a_function_tries(module, tmp_path, body, expected):
    files = {"app/__init__.py": "", "app/backends/cuda.py": f"def load():\n  {body}"}
    files["app/ops.so"] = module("ops", "sm_75 sm_80")
    path = wheel(tmp_path, "app", files, requires=["torch"])
    assert on(path, "h100") == f"{expected} no-kernel-image"


@pytest.mark.parametrize(("lacking", "expected"), [("ab", "fails"), ("a", "fits")])
def test_a_package_none_of_whose_extensions_loads(make, tmp_path, lacking, expected):
    files = {"p/__init__.py": ""}
    for name in "ab":
        needed = [make.link(f"libfar_{name}.so.1", make.c("int far;"))] if name in lacking else []
        files[f"p/{name}.so"] = make.module(name, *needed)
    assert on(venv(tmp_path, distribution("p", "1", files)), "a100").split()[0] == expected


def test_cupy_for_one_backend_of_a_package_with_its_own_kernels(make, module, tmp_path):
    runtime = make.link("libcudart.so.12", make.c("int cudaMalloc;"))
    files = {"cupy/__init__.py": "", "cupy/_core/core.so": make.module("core", runtime)}
    cupy = distribution("cupy-cuda12x", "13.6.0", files)
    own = {"app/__init__.py": "from . import ops", "app/ops.so": module("ops", "sm_80")}
    app = distribution("app", "1", own, ["cupy-cuda12x"])
    assert on(venv(tmp_path / "beside", app, cupy), "a100") == "caveats missing-library"
    assert on(venv(tmp_path / "alone", cupy), "a100") == "fails missing-library"


PICKS_A_BUILD = """import os, torch
folder = os.path.join(os.path.dirname(__file__), "torch-" + torch.__version__[:3])
if not os.path.exists(folder):
    raise ImportError("no build")
"""


@pytest.mark.parametrize(
    ("source", "torch", "is_refused"),
    [
        (PICKS_A_BUILD, "2.4.0", False),
        (PICKS_A_BUILD, "2.6.0", True),
        ("", "2.6.0", False),
        ("", "2.3.0", True),
    ],
)
def test_a_package_with_no_build_for_this_torch(make, tmp_path, source, torch, is_refused):
    library = make.link("libp.so", make.c("int p;"))
    files = {
        "p/__init__.py": source,
        "p/torch-2.4/libp.so": library,
        "p/torch-2.5/libp.so": library,
    }
    host = distribution("torch", torch, {"torch/__init__.py": f"__version__ = {torch!r}"})
    env = venv(tmp_path, distribution("p", "1", files, ["torch"]), host)
    assert ("import-error" in on(env, "a100")) == is_refused
