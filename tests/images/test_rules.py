"""What an image's layers and settings do to its verdict."""

import pytest

import cudafit
from cudafit.rules.image.requirements import holds
from tests.support.images import To, layout
from tests.support.making import SITE, distribution
from tests.support.running import outcome


def check(image, gpu="a100", driver="575.57.08", **more):
    return cudafit.check(image, gpu=gpu, driver=driver, **more)


@pytest.mark.parametrize(
    ("upper", "verdict"),
    [
        ({"opt/other": ""}, "fails"),
        ({"opt/.wh.app": ""}, "fits"),
        ({".wh.opt": ""}, "fits"),
        ({"opt/.wh..wh..opq": ""}, "fits"),
        ({"opt/app": "#!/bin/sh"}, "fits"),
    ],
)
def test_whiteouts(base, program, tmp_path, upper, verdict):
    assert check(layout(tmp_path, base, {"opt/app": program}, upper), "t4").verdict == verdict


def test_a_whiteout_spares_its_own_layer_and_the_glibc_is_the_images(base, program, tmp_path):
    image = layout(tmp_path, base, {"opt/app": program, "opt/.wh..wh..opq": ""})
    assert outcome(check(image, "t4")) == "fails no-kernel-image"
    assert outcome(check(image, glibc="2.12")) == "fits"


def test_the_library_path_is_the_images(base, make, toolchain, tmp_path, monkeypatch):
    app = make.link("app", make.cuda("sm_80", "kernel0"), cudart="shared")
    files = {"opt/app": app, "opt/cuda/libcudart.so.12": toolchain.cuda_lib / "libcudart.so.12"}
    monkeypatch.setenv("LD_LIBRARY_PATH", f"/opt/cuda:{toolchain.cuda_lib}")
    report = check(layout(tmp_path / "a", base, files))
    assert outcome(report) == "fails missing-library"
    assert report.findings[0].fixes[0].command.startswith("ENV LD_LIBRARY_PATH=/opt/cuda")
    assert (
        outcome(check(layout(tmp_path / "b", base, files, env=["LD_LIBRARY_PATH=/opt/cuda"])))
        == "fits"
    )


def test_only_the_environment_on_the_path_counts(base, make, tmp_path):
    files = {}
    for name, code in (("good", "sm_80"), ("old", "sm_61")):
        module = make.module("_k", make.cuda(code, "kernel0"), cudart="static")
        package = distribution("k", "1.0", {"k/__init__.py": "", "k/_k.so": module})
        files |= {f"opt/{name}/{SITE}/{path}": data for path, data in package.items()}
        files |= {f"opt/{name}/pyvenv.cfg": "", f"opt/{name}/bin/python3": ""}
    assert outcome(check(layout(tmp_path / "a", base, files, env=["PATH=/opt/good/bin"]))) == "fits"
    assert check(layout(tmp_path / "b", base, files, env=["PATH=/opt/old/bin"])).verdict == "fails"
    assert check(layout(tmp_path / "c", base, files), "t4").verdict == "unknown"


@pytest.fixture(scope="module")
def driver(toolchain):
    return toolchain.prefix / "cuda-compat/libcuda.so.575.57.08"


def test_a_real_driver_in_the_image(base, program, driver, tmp_path):
    def image(name, folder, *env):
        files = {f"{folder}/{driver.name}": driver, f"{folder}/libcuda.so.1": To(driver.name)}
        return layout(tmp_path / name, base, files | {"opt/app": program}, env=env)

    baked = image("baked", "opt/driver", "LD_LIBRARY_PATH=/opt/driver")
    assert outcome(check(baked)) == "fits"
    assert outcome(check(baked, driver="580.65.06")) == "fails driver-mismatch"
    compat = image("compat", "usr/local/cuda/compat", "LD_LIBRARY_PATH=/usr/local/cuda/compat")
    assert check(compat, driver="535.183.01").findings == ()
    for gpu, version in (("rtx 3090", "535.183.01"), ("a100", "545.23"), ("a100", "580.65.06")):
        assert outcome(check(compat, gpu, version)) == "fails forward-compat-unsupported"


def test_the_compat_driver_that_the_toolkit_enables(base, make, driver, tmp_path):
    app = make.link("app", make.cuda("compute_80", "kernel0"), cudart="static")
    image = layout(tmp_path, base, {"app": app, f"usr/local/cuda/compat/{driver.name}": driver})
    assert outcome(check(image, "a100", "535.183.01")) == "caveats jit-only"
    assert outcome(check(image, "rtx 3090", "535.183.01")) == "fails ptx-too-new"
    assert check(image, "rtx a6000", "535.183.01").verdict == "unknown"


def test_a_toolkit_with_its_stubs_is_healthy(base, toolchain, tmp_path):
    names = ("libcudart.so.12", "stubs/libcuda.so")
    files = {f"usr/local/cuda-12.9/lib64/{name}": toolchain.cuda_lib / name for name in names}
    image = layout(tmp_path, base, files | {"usr/local/cuda": To("cuda-12.9")})
    assert outcome(check(image)) == "fits"
    assert outcome(check(image, driver="470")) == "fails driver-too-old"


@pytest.mark.parametrize(
    ("env", "gpu", "expected"),
    [
        (["NVIDIA_REQUIRE_CUDA=cuda>=12.8"], "a100", "unknown image-requirement"),
        (["CUDA_VERSION=12.8.1"], "a100", "unknown image-requirement"),
        (["CUDA_VERSION=12.8.1", "NVIDIA_DISABLE_REQUIRE=1"], "a100", "fits"),
        (["NVIDIA_REQUIRE_X=cuda>=13 brand!=geforce,driver>=535,driver<536"], "a100", "fits"),
        (["NVIDIA_REQUIRE_X=cuda>=13 brand!=geforce"], "rtx 3090", "unknown image-requirement"),
        (["NVIDIA_DRIVER_CAPABILITIES=utility"], "a100", "unknown driver-not-visible"),
        (["CUDA_VISIBLE_DEVICES="], "a100", "fails gpu-hidden"),
    ],
)
def test_variables(base, program, tmp_path, env, gpu, expected):
    assert outcome(check(layout(tmp_path, base, {"app": program}, env=env), gpu, "535")) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("driver=535", False),
        ("cuda=12.2.0", True),
        ("arch>8 cuda>13", None),
        ("arch>8,cuda>13", False),
    ],
)
def test_the_grammar(text, expected):
    assert holds(text, {"cuda": "12.2", "driver": "535.183", "arch": None}) is expected


def test_the_older_name_of_a_jit_variable_counts_in_an_image_too(base, program, tmp_path):
    report = check(layout(tmp_path, base, {"opt/app": program}, env=["CUDA_FORCE_JIT=1"]))
    assert outcome(report) == "fails no-kernel-image"
    assert report.findings[0].fixes[0].command == 'ENV CUDA_FORCE_PTX_JIT="" CUDA_FORCE_JIT=""'
