"""A framework that is not installed gets a build that the named machine can run."""

import pytest

from tests.support.running import run_json


@pytest.mark.parametrize(
    ("module", "gpu", "driver", "ending"),
    [
        ("torch", "rtx5090", "580", "/cu128"),
        ("torch", "gtx1080", "535", "/cu126"),
        ("torch", "v100", "580", "/cu126"),
        ("torch", "t4", "470", "/cu118"),
        ("cupy", "t4", "535", "cupy-cuda12x"),
        ("cupy", "t4", "470", "cupy-cuda11x"),
        ("spconv", "t4", "470", "spconv-cu118"),
        ("jax", "t4", "535", "'jax[cuda12]'"),
        ("jax", "t4", "470", "cudafit resolve jax"),
        ("tensorflow", "t4", "470", "cudafit resolve tensorflow"),
    ],
)
def test_the_first_command_suits_the_machine(module, gpu, driver, ending):
    log = f"ModuleNotFoundError: No module named '{module}'"
    report = run_json("explain", "--gpu", gpu, "--driver", driver, input=log)
    assert report["findings"][0]["fixes"][0]["command"].endswith(ending)
