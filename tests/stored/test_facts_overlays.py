"""Overlays of the tables that all projects once shared still change the same facts."""

from pathlib import Path

import pytest

from cudafit.facts import project
from cudafit.facts.migration import current_table
from cudafit.model.errors import CudafitError
from tests.support.making import write_files

STORED = Path(__file__).parent / "data/facts"


@pytest.fixture
def projects_with(tmp_path, monkeypatch):
    def load(files):
        monkeypatch.setenv("CUDAFIT_FACTS", str(write_files(tmp_path, files)))
        return project.projects.__wrapped__()

    return load


def test_a_projects_own_file(monkeypatch):
    monkeypatch.setenv("CUDAFIT_FACTS", str(STORED))
    ours = project.projects.__wrapped__()["ours"]
    (limit,), (advisory,) = ours.behaviours.values(), ours.advisories.values()
    assert (limit.names, limit.gpus) == (("ours", "ours-cu*"), "8.0-")
    assert (advisory.names, advisory.cures) == (("ours", "ours-cu*"), ("ours>=2",))


def test_single_keys_of_built_in_rows_are_replaced(projects_with):
    found = projects_with(
        {
            "builds.toml": '[builds.torch.cu126]\nindex = "https://mirror.example/cu126"',
            "variants.toml": '[families.torch]\nsite = "https://site.example"',
            "Packages.TOML": '[packages."vllm\'s bfloat16"]\ngpus = "9.0-"',
            "dependents.toml": '[dependents.paddlepaddle-gpu]\nmodules = ["fluid"]',
            "windows.toml": '[packages.cupy]\nfinds = ["PATH"]\n[linux_only]\nvllm = "Ask us"',
        }
    )
    builds = found["torch"].builds
    assert (builds["cu126"].index, builds["cu126"].cuda) == ("https://mirror.example/cu126", "12.6")
    assert builds["cu118"].index == "https://site.example/cu118"
    assert {found[n].behaviours["vllm's bfloat16"].gpus for n in ("vllm", "sglang")} == {"9.0-"}
    assert (found["paddle"].package.name, found["paddle"].package.modules[0]) == (
        "paddlepaddle-gpu",
        "fluid",
    )
    assert found["cupy"].windows.finds == ("PATH",)
    assert found["vllm"].linux_only == {"vllm": "Ask us"}


def test_new_rows_are_kept(projects_with):
    found = projects_with(
        {
            "frameworks.toml": 'built_from_git = ["ours"]',
            "packages.toml": '[packages.x]\nnames = ["ours"]\ngpus = "8.0-"\nsource = "us"',
        }
    ).values()
    assert any("ours" in facts.built_from_git for facts in found)
    rows = [row for facts in found for row in facts.behaviours.values() if row.names == ("ours",)]
    assert [row.gpus for row in rows] == ["8.0-"]


def test_advice_that_was_merged_into_one_row():
    old = {"mine": {"fixes": ["torch-for-gpu", "reboot"], "test": "resolve", "words": ["release"]}}
    new = {"mine": {"fixes": ["proposed", "reboot"], "test": "proposed", "words": ["release"]}}
    assert current_table("signatures-driver", old) == new


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("packages.toml", "[packages.x]\ngpus = 8"),
        ("frameworks.toml", "frameworks = 3"),
        ("projects/ours.toml", "[framwork]"),
        ("projects/ours.toml", '[builds.a]\nreleases = ["1", "2"]\nsass = [80]'),
        ("projects/ours.toml", "format = 2"),
    ],
)
def test_a_wrong_file_is_named(projects_with, name, text):
    with pytest.raises(CudafitError, match=name):
        projects_with({name: text})
