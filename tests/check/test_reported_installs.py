"""Sets of pins from public bug reports, and from verdicts that were once wrong.

Each expects a verdict, and a cause among the findings. `runs` is `fits` or `caveats`.
"""
# ruff: noqa: E501

import pytest

from tests.support.cache import CACHE
from tests.support.running import run_json

GLIBC = "--no-deps --glibc=2.41"
SMALL = [
    ("ctranslate2==4.4.0", "RTX 3090", f"--driver=570 {GLIBC}", "fails glibc-too-new"),
    ("ctranslate2==4.6.3", "RTX 3090", f"--driver=570 --python=3.10 {GLIBC}", "runs"),
    ("spconv-cu120==2.3.6 numpy==2.4.4", "RTX 4070", "--driver=595.80", "fails"),
    ("spconv-cu126==2.3.8 numpy==2.4.4", "RTX 4070", "--driver=595.80", "runs"),
    ("opencv-python==4.8.1.78 numpy==2.4.4", "A100", "", "fails framework-abi"),
    ("opencv-python==4.8.1.78 numpy==1.26.4", "A100", "", "runs"),
    ("cupy-cuda13x==13.6.0 numpy==2.4.4", "A100", "", "runs"),
    ("faiss-cpu==1.7.3 numpy==2.4.4", "A100", "", "fails framework-abi"),
]
ON_310 = "--driver=550 --python=3.10"
LARGE = [
    ("autoawq-kernels==0.0.6 torch==2.3.0", "A100", ON_310, "fails framework-abi"),
    ("autoawq-kernels==0.0.6 torch==2.2.0", "A100", ON_310, "runs"),
    ("dgl==2.1.0 torch==2.2.2", "A100", ON_310, "fails import-error"),
    ("dgl==2.1.0 torch==2.2.1 torchdata==0.7.1 pandas pyyaml pydantic packaging", "A100", ON_310, "caveats cpu-only-build"),
    ("torchcodec==0.8.0 torch==2.8.0", "RTX 4090", "--python=3.12", "fails known-issue"),
    ("torchcodec==0.7.0 torch==2.8.0", "RTX 4090", "--python=3.12", "caveats missing-library"),
    ("ctranslate2==4.4.0 torch==2.5.1", "T4", ON_310, "caveats missing-library"),
    ("ctranslate2==4.4.0 torch==2.3.1", "T4", ON_310, "runs"),
    ("onnxruntime-gpu==1.23.2 torch==2.8.0", "A100", "--driver=570 --python=3.10", "runs"),
    ("onnxruntime-gpu==1.17.0 torch==2.8.0 numpy==1.26.4", "A100", "--driver=570 --python=3.10", "caveats missing-library"),
    ("paddlepaddle-gpu==2.6.2 torch==2.8.0", "A100", "", "caveats missing-library"),
    ("torch==2.4.0", "H20", ON_310, "caveats known-issue"),
    ("torch==2.5.1", "H20", ON_310, "runs"),
    ("nixl==1.1.0 torch==2.10.0", "H100", "--driver=570 --python=3.12", "caveats"),
    ("nixl-cu12==1.1.0 torch==2.10.0", "H100", "--driver=570 --python=3.12", "runs"),
    ("torch==2.14.1 bitsandbytes==0.51.0", "RTX 4090", "", "runs"),
    ("torch==2.8.0 bitsandbytes==0.45.2", "RTX 4090", "", "fails framework-abi"),
    ("torch==2.4.1 torchvision==0.17.2", "A100", "--no-deps", "fails framework-abi"),
    ("torch==2.16.0 xformers==0.0.35", "A100", "", "caveats missing-library"),
    ("torch==2.14.1 torchao==0.17.0", "A100", "", "runs"),
    ("torch==2.14.1 torchao==0.18.0", "RTX 4090", "", "runs"),
    ("torch==2.7.1 comfy-kitchen packaging", "GTX 1080", "", "runs"),
    ("torch==2.8.0 torchvision==0.29.0", "A100", "--no-deps", "fails framework-abi"),
    ("torch==2.8.0 torchtext==0.17.0", "A100", "--no-deps", "fails framework-abi"),
    ("torch==2.14.1 xformers==0.0.33", "A100", "--no-deps", "fails framework-abi"),
    ("torch==2.14.1 xformers==0.0.36 mslk==0.0.0", "A100", "", "caveats known-issue"),
]  # fmt: skip
CASES = [*SMALL, *(pytest.param(*case, marks=pytest.mark.large) for case in LARGE)]


@pytest.fixture(autouse=True)
def _kept_readings(monkeypatch):
    monkeypatch.setenv("CUDAFIT_CACHE", str(CACHE / "resolve-cache"))


def assert_judged(report, expected):
    verdict, *causes = expected.split()
    found = [finding for finding in report["findings"] if finding["severity"] != "note"]
    said = [(finding["cause"], finding["summary"]) for finding in found]
    assert report["verdict"] in (("fits", "caveats") if verdict == "runs" else (verdict,)), said
    assert {*causes} <= {cause for cause, _ in said}, said


@pytest.mark.parametrize(("pins", "gpu", "flags", "expected"), CASES)
def test_the_pins_as_one_install(pins, gpu, flags, expected):
    flags = ["--gpu", gpu, "--driver=580", "--python=3.11", *flags.split()]
    assert_judged(run_json("check", *pins.split(), *flags), expected)


@pytest.mark.large
def test_a_pasted_list_with_the_torchvision_of_another_torch(tmp_path):
    listing = tmp_path / "list.txt"
    listing.write_text(
        "Package     Version\n----------- -------\ntorch 2.8.0\ntorchvision 0.29.0\n"
    )
    report = run_json("check", listing, "--gpu=a100", "--driver=580", "--python=3.11")
    assert_judged(report, "fails framework-abi")
