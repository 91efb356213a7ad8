"""The frameworks' other builds, with their own sites mirrored on loopback."""

import shlex
import subprocess
import sys

import pytest

from tests.support.packages import wheel

BOTH, NEW = "sm_61 sm_90", "sm_90"
TORCH, PADDLE = "torch/lib/libtorch_cuda.so", "paddle/base/libpaddle.so"


@pytest.fixture
def site(serve, monkeypatch):
    """Gives a function that makes a page of the site, as an index to publish to."""
    mirror = serve()
    for name in ("TORCH", "PADDLE", "JAX"):
        monkeypatch.setenv(f"CUDAFIT_INDEX_{name}", mirror.root)

    def page(folder):
        mirror.mounts[f"/{folder}"] = listed = serve()
        listed.json = False
        return listed

    page.mirror = mirror
    return page


def test_another_build_of_the_same_release_beats_a_downgrade(index, publish, site, resolve, home):
    cu126, cu128 = site("cu126"), site("cu128")
    for version, codes in (("2.7.0", BOTH), ("2.8.0", NEW), ("2.9.0", NEW)):
        publish("torch", version, codes, path=TORCH)
        index.add(wheel("torchvision", version, requires=[f"torch=={version}"]))
    for page, label, codes in ((cu126, "cu126", BOTH), (cu128, "cu128", NEW)):
        publish("torch", f"2.8.0+{label}", codes, to=page, path=TORCH)
        page.add(wheel("torchvision", f"2.8.0+{label}", requires=[f"torch==2.8.0+{label}"]))
    result = resolve("torch", "torchvision")
    assert result.pins == ["torch==2.8.0+cu126", "torchvision==2.8.0+cu126"]
    newest = {row["name"]: row["cause"] for row in result.passed_over if "2.9.0" in row["versions"]}
    assert newest == {"torch": "no-kernel-image", "torchvision": "conflict"}
    assert not any("cu130" in path for _, path, _ in site.mirror.requests)

    command = [sys.executable, *shlex.split(result.command)[1:], "--target=lib", "--no-cache-dir"]
    subprocess.run(command, check=True, capture_output=True)
    assert (home / "lib/torch-2.8.0+cu126.dist-info").is_dir()

    assert resolve("torchvision").versions["torch"] == "2.8.0+cu126"
    assert resolve("torch==2.8.0+cu128", "--gpu", "h100").pins == ["torch==2.8.0+cu128"]


def test_the_sites_are_not_asked_when_the_newest_release_fits(index, site, resolve, make):
    index.add(wheel("torch", "2.9.0", {TORCH: make.library(NEW).read_bytes()}))
    assert resolve("torch", "--gpu", "h100").pins == ["torch==2.9.0"]
    assert not site.mirror.requests


def test_a_site_out_of_reach_is_reported_and_the_rest_go_on(
    publish, resolve, dead_site, monkeypatch
):
    monkeypatch.setenv("CUDAFIT_INDEX_TORCH", dead_site.replace("://", "://ada:s3cret@"))
    publish("torch", "2.7.0", BOTH, path=TORCH)
    publish("torch", "2.8.0", NEW, path=TORCH)
    result = resolve("torch")
    assert result.pins == ["torch==2.7.0"]
    (note,) = result.unreachable
    assert dead_site in note
    assert "CUDAFIT_INDEX_TORCH" in note
    assert "s3cret" not in result.out


def test_a_cpu_build_is_no_answer(index, publish, resolve, make):
    publish("torch", "2.7.0", BOTH, path=TORCH)
    index.add(wheel("torch", "2.8.0", {"torch/_C.so": make.module("_C").read_bytes()}))
    result = resolve("torch")
    assert (result.pins, result.reasons) == (["torch==2.7.0"], {"2.8.0": "cpu-only-build"})
    assert resolve("torch==2.8.0").status == 1


def test_paddles_own_indexes_and_post_releases(publish, site, resolve):
    old = site("whl/linux/mkl/avx/stable.html")
    publish("paddlepaddle_gpu", "2.6.2", "sm_75", path=PADDLE)
    publish("paddlepaddle_gpu", "2.6.1.post120", NEW, to=old, path=PADDLE)
    publish("paddlepaddle_gpu", "2.6.1.post117", BOTH, to=old, path=PADDLE)
    # One file name on two indexes, with different contents.
    publish("paddlepaddle_gpu", "3.0.0", NEW, to=site("packages/stable/cu129"), path=PADDLE)
    publish("paddlepaddle_gpu", "3.0.0", "sm_80", to=site("packages/stable/cu126"), path=PADDLE)
    assert resolve("paddlepaddle").pins == ["paddlepaddle-gpu==2.6.1.post117"]
    assert resolve("paddlepaddle-gpu", "--gpu", "t4").pins == ["paddlepaddle-gpu==2.6.2"]
    result = resolve("paddlepaddle-gpu", "--gpu", "a100")
    assert result.pins == ["paddlepaddle-gpu==3.0.0"]
    assert result.find_links == [f"{site.mirror.root}/packages/stable/cu126/paddlepaddle-gpu/"]


def test_cupys_names(index, publish, resolve):
    for name in ("cupy_cuda12x", "cupy_cuda13x"):
        publish(name, "14.0.0", BOTH, path="cupy/_core/core.so")
    assert resolve("cupy").pins == ["cupy-cuda12x[ctk]==14.0.0"]
    assert not any("13x" in name for name in index.sent)
    assert resolve("cupy", "--gpu", "h100", "--driver", "580").pins == ["cupy-cuda13x[ctk]==14.0.0"]
    assert "CUDA 13 no longer supports sm_61" in resolve("cupy-cuda13x").conflicts[0]


def test_jax_gets_its_plugin_even_as_a_dependency(index, publish, resolve):
    index.add(wheel("flax", requires=["jax"]))
    for version, codes in (("0.8.0", BOTH), ("0.9.0", NEW)):
        index.add(wheel("jax", version, requires=[f'jax-cuda12-pjrt=={version}; extra=="cuda12"']))
        publish("jax_cuda12_pjrt", version, codes, path="jax_plugins/cuda12/xla_cuda_plugin.so")
    assert resolve("flax").pins[:2] == ["flax==1.0", "jax[cuda12]==0.8.0"]


def test_jax_for_cuda_11_comes_from_its_own_site(index, publish, site, resolve):
    local = "0.4.25+cuda11.cudnn86"
    needs = [f'{n}; extra=="cuda11_pip"' for n in (f"jaxlib=={local}", "nvidia-cudnn-cu11>=8.8")]
    index.add(wheel("jax", "0.4.25", requires=needs))
    for version in ("8.9", "9.0"):
        index.add(wheel("nvidia_cudnn_cu11", version))
    publish(
        "jaxlib", local, BOTH, to=site("jax_cuda_releases.html"), path="jaxlib/xla_extension.so"
    )
    # The tests' compiler is CUDA 12's, so the wheel must be found, read and refused.
    assert resolve("jax", "--gpu", "6.1", "--driver", "470").reasons[local] == "driver-too-old"
    result = resolve("jax")
    assert result.pins == ["jax[cuda11_pip]==0.4.25", f"jaxlib=={local}", "nvidia-cudnn-cu11==8.9"]
    assert result.find_links == [f"{site.mirror.root}/jax_cuda_releases.html"]


def test_libraries_of_an_extra_that_is_left_out_come_from_the_system(index, make, resolve):
    path = "tensorflow/libtensorflow_cc.so.2"
    needs = [f'{name}; extra=="and-cuda"' for name in ("nvidia-cuda-runtime-cu12", "absent")]
    library = make.library(BOTH, cudart="shared").read_bytes()
    index.add(wheel("tensorflow", "2.15.0", {path: library}, requires=needs))
    result = resolve("tensorflow")
    assert result.pins == ["tensorflow==2.15.0"]
    assert "needs CUDA 12 from the system" in result.requirements
    assert result.fixes[0]["command"].startswith("cudafit resolve --conda tensorflow --gpu")
