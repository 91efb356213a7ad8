"""GPU work that no link or kernel shows: libraries opened by name, and compilers."""

import pytest

import cudafit
from cudafit.inputs.opening import open_artifact
from tests.support.making import distribution, tarball, venv, wheel, write_files
from tests.support.running import assert_refused, outcome, run

NVRTC = 'const char *release = "Cuda compilation tools, release 12.9, V12.9.86";'


def check(path, gpu="a100", **target):
    return cudafit.check(path, gpu=gpu, **target)


def test_a_bundled_cudnn_still_needs_its_parts(make, tmp_path):
    name = "libcudnn-463fd6d5.so.8.9.7"
    cudnn = make.link(name, make.c("int cudnnCreate;"))
    module = make.module("m", make.cuda("sm_80"), cudnn, "-Wl,-rpath,$ORIGIN", cudart="static")
    report = check(venv(tmp_path, distribution("p", "1", {"p/m.so": module, f"p/{name}": cudnn})))
    assert outcome(report) == "fails missing-library"
    assert "libcudnn_ops_infer.so.8 " in report.findings[0].summary


def test_a_library_that_is_only_named_is_needed_for_a_feature(make, tmp_path):
    names = make.c('const char *a = "libcusolver.so.9", *b = "libcusolver.so.8";')
    module = make.module("m", make.cuda("sm_80"), names, "-Wl,-rpath,$ORIGIN", cudart="static")
    files = {"p/m.so": module}
    report = check(venv(tmp_path / "bare", distribution("p", "1", files)))
    assert outcome(report) == "caveats missing-library"
    assert "cuSOLVER" in report.findings[0].evidence[-1]
    files["p/libcusolver.so.8"] = make.library("sm_80", name="libcusolver.so.8")
    assert outcome(check(venv(tmp_path / "whole", distribution("p", "1", files)))) == "fits"


def test_an_assembler_needs_a_driver_for_its_output(toolchain, tmp_path):
    path = wheel(tmp_path, "jit", {"jit/ptxas": toolchain.prefix / "bin/ptxas"})
    assert outcome(check(path, "t4", driver="535")) == "fits"
    assert outcome(check(path, "t4", driver="470")) == "fails driver-too-old"


def test_where_nothing_holds_kernels_nvrtc_decides(make, tmp_path):
    bindings = make.module("runtime", make.cuda("sm_80", ""), cudart="static")
    nvrtc = make.link("libnvrtc.so.12", make.c(NVRTC))
    stack = [
        distribution("jit", "1", {"jit/__init__.py": ""}, requires=["cuda-bindings"]),
        distribution("cuda-bindings", "12.9", {"cuda/bindings/runtime.so": bindings}),
        distribution("nvidia-cuda-nvrtc-cu12", "12.9", {"nvidia/lib/libnvrtc.so.12": nvrtc}),
    ]
    alone = venv(tmp_path / "alone", *stack)
    assert outcome(check(alone, "v100")) == "fits"
    assert outcome(check(alone, "k80")) == "fails no-kernel-image driver-too-old"
    assert outcome(check(alone, "v100", driver="470")) == "fails driver-too-old"
    other = distribution(
        "k", "1", {"k/k.so": make.module("k", make.cuda("sm_70"), cudart="static")}
    )
    beside = check(venv(tmp_path / "beside", *stack, other), "v100", driver="470")
    assert {f.package for f in beside.findings if f.severity == "error"} == {"k"}


def test_a_driver_left_open_is_no_newer_than_the_gpus_last(tmp_path):
    ptx = ".version {}\n.target sm_35\n.visible .entry k() {{ ret; }}\n"
    write_files(tmp_path, {"old.ptx": ptx.format("7.4"), "new.ptx": ptx.format("7.8")})
    assert outcome(check(tmp_path / "old.ptx", "k80")) == "caveats jit-only"
    assert outcome(check(tmp_path / "new.ptx", "k80")) == "fails ptx-too-new"
    assert outcome(check(tmp_path / "new.ptx", "v100")) == "caveats jit-only"


@pytest.fixture
def for_maxwell(make):
    return {"p/m.so": make.module("m", make.cuda("sm_52"), cudart="static")}


def test_a_folder_stands_for_its_wheels(for_maxwell, tmp_path):
    wheel(tmp_path, "p", for_maxwell)
    (tmp_path / "p-1.0.tar.gz").write_bytes(tarball({"p-1.0/PKG-INFO": "Name: p"}, "gz"))
    report = check(tmp_path)
    assert (outcome(report), len(report.results)) == ("fails no-kernel-image", 1)


def test_an_environments_python_stands_for_the_environment(for_maxwell, tmp_path):
    (venv(tmp_path, distribution("p", "1", for_maxwell)) / "bin").mkdir()
    (tmp_path / "bin/python").symlink_to("/bin/true")
    assert outcome(check(tmp_path / "bin/python")) == "fails no-kernel-image"


def test_sources_are_not_taken_for_software_without_gpu_code(tmp_path):
    write_files(tmp_path, {"src/k.cu": "__global__ void k() {}"})
    assert_refused(run("check", tmp_path, "--gpu", "a100"), "CUDA sources")


@pytest.mark.parametrize(("test", "expected"), [("==", "caveats missing-library"), ("!=", "fits")])
def test_loading_by_path_on_windows_finds_nothing_here(make, tmp_path, test, expected):
    names = make.c('const char *a = "libcusolver.so.9";')
    files = {"p/m.so": make.module("m", make.cuda("sm_80"), names, cudart="static")}
    files["p/__init__.py"] = (
        f"import ctypes, sys\nif sys.platform {test} 'win32':\n  ctypes.CDLL(nvidia)\nimport p.m"
    )
    library = {"nvidia/lib/libcusolver.so.9": make.library("sm_80", name="libcusolver.so.9")}
    stack = distribution("p", "1", files), distribution("nvidia-cusolver-cu12", "1", library)
    assert outcome(check(venv(tmp_path, *stack))) == expected


def test_the_libraries_that_an_earlier_torch_left_behind_are_not_preloaded(make, tmp_path):
    name, rpath = "libcusparse.so.12", "-Wl,-rpath,$ORIGIN/../../nvidia/cusparse/lib"
    own, left = make.library("sm_70", name=name), make.library("sm_80", name=name)
    files = {
        "torch/__init__.py": "open('/proc/self/maps')",
        "torch/lib/libtorch_global_deps.so": make.link("libtorch_global_deps.so", make.c("int x;")),
        "torch/lib/libtorch_cuda.so": make.library(
            "sm_70", name="libtorch_cuda.so", extra=(own, rpath)
        ),
    }
    stack = [
        distribution("torch", "2.7.1", files),
        distribution("nvidia-cusparse", "12.7", {f"nvidia/cu13/lib/{name}": left}),
        distribution("nvidia-cusparse-cu12", "12.5", {f"nvidia/cusparse/lib/{name}": own}),
    ]
    assert outcome(check(venv(tmp_path, *stack), "v100")) == "fits"


@pytest.mark.parametrize(
    ("folder", "expected"), [("cusolver", []), ("other", ["libcusolver.so.11"])]
)
def test_tensorflow_finds_a_wheel_only_on_its_own_search_path(make, tmp_path, folder, expected):
    """TensorFlow 2.21 leaves cuSOLVER's folder out of it, and then uses no GPU."""
    rpath, name = f"-Wl,-rpath,$ORIGIN/../nvidia/{folder}/lib", "libtensorflow_framework.so.2"
    files = {f"tensorflow/{name}": make.library("sm_80", name=name, extra=[rpath])}
    solver = {
        "nvidia/cusolver/lib/libcusolver.so.11": make.link("libcusolver.so.11", make.c("int x;"))
    }
    stack = (
        distribution("tensorflow", "2.21.0", files),
        distribution("nvidia-cusolver-cu12", "11", solver),
    )
    files = open_artifact(venv(tmp_path, *stack)).package_named("tensorflow").files
    assert [
        gap.soname for file in files for gap in file.absent if "solver" in gap.soname
    ] == expected


@pytest.mark.parametrize(
    ("framework", "version", "library", "is_absent"),
    [
        ("tensorflow", "2.20.0", "libcudart.so.12", False),
        ("tensorflow", "2.20.0", "libcublas.so.12", True),
        ("cupy-cuda12x", "14.3.0", "libcublasLt.so.12", False),
        ("cupy-cuda12x", "14.3.0", "libcublas.so.12", True),
    ],
)
def test_an_extension_gets_only_what_importing_its_framework_loads(
    make, tmp_path, framework, version, library, is_absent
):
    needed = make.link(library, make.c("int x;"))
    name, kernels = "libtensorflow_framework.so.2", make.cuda("sm_80")
    files = {
        "tensorflow": {
            "tensorflow/__init__.py": "",
            f"tensorflow/{name}": make.library(
                "sm_80", name=name, extra=["-Wl,-rpath,$ORIGIN/../nvidia/lib"]
            ),
        },
        "cupy-cuda12x": {
            "cupy/__init__.py": "import ctypes, random\nctypes.CDLL(random.choice(['nvidia']))",
            "cupy/_core/core.so": make.module("core", kernels, cudart="static"),
        },
    }[framework]
    extension = {
        "ext/__init__.py": f"import {framework.partition('-')[0]}\nfrom . import _e",
        "ext/_e.so": make.module("_e", needed),
    }
    stack = (
        distribution(framework, version, files),
        distribution("nvidia-cublas-cu12", "12.9", {f"nvidia/lib/{library}": needed}),
        distribution("ext", "1", extension, requires=[framework]),
    )
    own = open_artifact(venv(tmp_path, *stack)).package_named("ext").files
    assert any(gap.soname == library for file in own for gap in file.absent) == is_absent


def test_an_installed_library_that_is_cut_short_fails(make, tmp_path):
    module = make.module("m", make.cuda("sm_80"), cudart="static").read_bytes()[:9000]
    files = {"p/__init__.py": "import p.m", "p/m.so": module}
    assert outcome(check(venv(tmp_path, distribution("p", "1", files)))) == "fails unreadable"


@pytest.mark.parametrize(("version", "expected"), [("13.6.0", True), ("14.0.0", False)])
def test_cupy_finds_nvidias_wheels_only_from_14_on(make, tmp_path, version, expected):
    core = {"cupy/_core/core.so": make.module("core", make.cuda("sm_80"), cudart="static")}
    nvrtc = {"nvidia/lib/libnvrtc.so.12": make.link("libnvrtc.so.12", make.c(NVRTC))}
    stack = (
        distribution("cupy-cuda12x", version, core),
        distribution("nvidia-cuda-nvrtc-cu12", "12.9", nvrtc),
    )
    files = open_artifact(venv(tmp_path, *stack)).package_named("cupy-cuda12x").files
    assert any(gap.soname == "libnvrtc.so.12" for file in files for gap in file.absent) == expected


def test_a_package_that_lost_its_gpu_library_is_no_cpu_build(make, tmp_path):
    core, gomp = make.library("sm_80", name="libcore.so"), make.link("libomp.so", make.c("int x;"))
    files = {"ctranslate2/_ext.so": make.module("_ext", core, "-Wl,-rpath,$ORIGIN")}
    files |= {f"ctranslate2/{path.name}": path for path in (core, gomp)}
    next(venv(tmp_path, distribution("ctranslate2", "4.9", files)).rglob("libcore.so")).unlink()
    assert outcome(check(tmp_path)) == "fails missing-library"


def test_torch_does_not_find_the_cupti_that_triton_brings(make, tmp_path):
    cupti = make.link("libcupti.so.12", make.c("int x;"))
    core = make.library("sm_80", name="libtorch_cuda.so", extra=[cupti])
    files = {"torch/lib/libtorch_cuda.so": core, "torch/__init__.py": "open('/proc/self/maps')"}
    files["torch/lib/libtorch_global_deps.so"] = make.link("libdeps.so", make.c("int y;"))
    stack = [
        distribution("torch", "2.6.0", files, ["triton"]),
        distribution("triton", "1.1", {"triton/backends/nvidia/libcupti.so.12": cupti}),
    ]
    assert outcome(check(venv(tmp_path, *stack))) == "fails missing-library"
