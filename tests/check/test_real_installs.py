"""Real frameworks: healthy, then broken as people break them."""

import shutil

import pytest

from tests.support.environment import Environment, by_hand
from tests.support.making import write_files

pytestmark = pytest.mark.large


@pytest.fixture
def env(tmp_path):
    yield Environment(tmp_path / "env")
    shutil.rmtree(tmp_path)


def library_of(requirement, soname, folder):
    """The folder of one library of another release."""
    return next(Environment(folder).install("--no-deps", requirement).site.rglob(soname))


@pytest.mark.parametrize(
    "requirement",
    [
        "torch==2.14.1",
        "torch==2.8.0",
        "tensorflow[and-cuda]",
        "jax[cuda12]",
        "cupy-cuda12x[ctk]",
        "onnxruntime-gpu[cuda,cudnn]",
    ],
)
def test_healthy(env, requirement):
    assert env.install(requirement).check() == ([], "fits")


def test_a_dependency_removed(env):
    env.install("torch==2.14.1").paste(f"{env.python} -m pip uninstall -y nvidia-curand")
    env.fails_then_recovers("missing-library", "import torch")


def test_tensorflow_without_its_extra(env):
    (finding,), verdict = env.install("tensorflow").check()
    assert (verdict, finding["cause"]) == ("fails", "missing-library")
    assert "tensorflow[and-cuda]==" in by_hand(finding)[0]["command"]


def test_an_old_nvjitlink_on_the_library_path(env, tmp_path):
    old = library_of("nvidia-nvjitlink-cu12==12.1.105", "libnvJitLink.so.12", tmp_path / "old")
    env.install("torch==2.5.1").variables["LD_LIBRARY_PATH"] = str(old.parent)
    env.fails_then_recovers("library-conflict", "import torch")
    # Later releases load their own copy by its path first.
    env.install("torch==2.8.0").variables["LD_LIBRARY_PATH"] = str(old.parent)
    assert env.check() == ([], "fits")
    assert env.loads("import torch")


def test_an_old_nccl_preloaded(env, tmp_path):
    old = library_of("nvidia-nccl-cu12==2.18.1", "libnccl.so.2", tmp_path / "old")
    env.install("torch==2.8.0").variables["LD_PRELOAD"] = str(old)
    env.fails_then_recovers("library-conflict", "import torch")


def test_an_nccl_for_the_next_cuda(env, tmp_path):
    new = library_of("nvidia-nccl-cu13==2.30.7", "libnccl.so.2", tmp_path / "new")
    env.install("torch==2.8.0").variables["LD_PRELOAD"] = str(new)
    (finding,), verdict = env.check("--gpu", "a100", "--driver", "535")
    assert (verdict, finding["cause"]) == ("fails", "library-conflict")
    assert "built for CUDA 13" in finding["summary"]


def test_one_part_of_another_cudnn(env, tmp_path):
    part = library_of("nvidia-cudnn-cu12==9.10.2.21", "libcudnn_cnn.so.9", tmp_path / "old")
    own = next(env.install("jax[cuda12]").site.rglob(part.name))
    own.unlink()
    shutil.copy(part, own)
    env.fails_then_recovers("library-conflict", None)


def test_a_stub(env, toolchain, tmp_path):
    write_files(tmp_path / "stubs", {"libcuda.so.1": toolchain.cuda_lib / "stubs/libcuda.so"})
    env.install("torch==2.14.1").variables["LD_LIBRARY_PATH"] = str(tmp_path / "stubs")
    env.fails_then_recovers("stub-library", None)


def test_cu12_over_cu13(env):
    env.install("torch==2.14.1").install("--no-deps", "nvidia-nccl-cu12==2.18.1")
    env.fails_then_recovers("clobbered-files", "import torch")


def test_onnxruntime_over_onnxruntime_gpu(env):
    env.install("onnxruntime-gpu[cuda,cudnn]").install("onnxruntime")
    has_cuda = (
        "import onnxruntime as o; assert 'CUDAExecutionProvider' in o.get_available_providers()"
    )
    env.fails_then_recovers("clobbered-files", has_cuda)


def test_torchvision_for_another_torch(env):
    env.install("torch==2.8.0", "numpy", "pillow").install("--no-deps", "torchvision==0.21.0")
    env.fails_then_recovers("framework-abi", "import torchvision")


@pytest.mark.parametrize(
    ("torch", "companion"),
    [
        ("2.11.0", "torchvision==0.25.0"),
        ("2.11.0", "torchvision==0.26.0"),
        ("2.11.0", "torchaudio==2.11.0"),
        ("2.10.0", "torchaudio==2.11.0"),
    ],
)
def test_a_companion_of_torch_is_judged_as_its_import_ends(env, torch, companion):
    env.install(f"torch=={torch}", "numpy", "pillow").install("--no-deps", companion)
    assert (env.check()[1] != "fails") == env.loads(f"import {companion.partition('=')[0]}")
