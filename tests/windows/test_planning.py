"""What `resolve` and `fix` choose for Windows. Applying a plan is tried under Wine."""

import pytest

from tests.support.making import wheel, write_files
from tests.support.mingw import dll, package, venv
from tests.support.running import run_json
from tests.support.windows_cases import all_cases

TARGET = ("--gpu", "RTX 4090", "--driver", "576.02")


def only(folder, **more):
    """An index of just these wheels."""
    for path in folder.glob("*.whl"):
        project = path.name.partition("-")[0].replace("_", "-")
        page = "".join(
            f'<a href="{p.as_uri()}">{p.name}</a>'
            for p in folder.glob(f"{project.replace('-', '_')}-*.whl")
        )
        write_files(folder, {f"{project}/index.html": page})
    return {
        "PIP_INDEX_URL": folder.as_uri(),
        "PIP_CONFIG_FILE": "/dev/null",
        "PIP_FIND_LINKS": "",
        "PIP_EXTRA_INDEX_URL": "",
        **more,
    }


@pytest.fixture(scope="module")
def kernels(make):
    return make.cuda("sm_89", to="fatbin").read_bytes()


def test_a_plan_made_on_linux_is_shown_and_not_applied(tmp_path):
    environment, _, wheels = all_cases()["NVIDIA's wheel not installed"].make(tmp_path)
    repair = run_json("fix", environment, *TARGET, "--yes", env=only(wheels))
    assert (repair["verdict"], repair["planned"], repair["applied"]) == ("fails", "fits", False)
    assert "cudafit-nvidia-cublas-bin.pth" in repair["command"]
    assert "; if ($?) { " in repair["command"]
    assert not (environment / ".cudafit-fixes").exists()


def test_a_cpu_torch_gives_way_to_the_build_on_its_own_index(tmp_path, kernels):
    cpu = {"torch/_C.cp312-win_amd64.pyd": dll("_C.pyd"), "torch/__init__.py": ""}
    cuda = cpu | {"torch/lib/torch_cuda.dll": dll("torch_cuda.dll", ["f"], fatbin=kernels)}
    index, site = tmp_path / "index", tmp_path / "site/cu129/torch"
    for folder, files, version in ((index, cpu, "2.8.0"), (site, cuda, "2.8.0+cu129")):
        folder.mkdir(parents=True)
        wheel(folder, "torch", files, version, platform="win_amd64")
    env = only(index, CUDAFIT_INDEX_TORCH=site.parents[1].as_uri())
    repair = run_json(
        "fix", venv(tmp_path / "env", package("torch", cpu, "2.8.0")), *TARGET, env=env
    )
    assert [(row["name"], row["after"]) for row in repair["changes"]] == [("torch", "2.8.0+cu129")]
    found = run_json("resolve", "torch", *TARGET, "--os", "windows", "--python", "3.12", env=env)
    assert found["pins"] == ["torch==2.8.0+cu129"]


def test_tensorflow_stops_at_its_last_gpu_build(tmp_path, kernels):
    name = "tensorflow/python/_pywrap_tensorflow_internal.pyd"
    for version, fatbin in (("2.10.1", kernels), ("2.11.0", b"")):
        files = {name: dll("state.pyd", fatbin=fatbin)}
        wheel(tmp_path, "tensorflow", files, version, platform="win_amd64")
    asked = (*TARGET, "--os", "windows", "--python", "3.10")
    assert run_json("resolve", "tensorflow", *asked, env=only(tmp_path))["pins"] == [
        "tensorflow==2.10.1"
    ]
    later = run_json("resolve", "tensorflow>=2.11", *asked, env=only(tmp_path))
    assert later["verdict"] == "fails"
    assert "WSL2" in later["fixes"][0]["summary"]
