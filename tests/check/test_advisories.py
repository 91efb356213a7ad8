"""An advisory reaches `check`, `explain`, `resolve` and `fix`."""

import io
import zipfile

import pytest
from packaging.specifiers import SpecifierSet

from cudafit.facts.advisories import advisories
from tests.support.environment import Environment
from tests.support.fixtures import home, index, serve
from tests.support.making import write_files
from tests.support.packages import wheel
from tests.support.running import run_json

__all__ = ["home", "index", "serve"]

MESSAGE = "solver kernel returned an impossible status on this device"
ROW = f"""
[advisories.made-up]
names = ["solver"]
releases = "==2.0"
gpus = "8.0"
symptom = "stops at its first call"
messages = ["{MESSAGE}"]
cures = ["solver<2"]
source = "https://example.org/issues/1"
"""
A100, H100 = ("--gpu=a100", "--driver=580"), ("--gpu=h100", "--driver=580")


@pytest.fixture(autouse=True)
def _solver(index, home, make, monkeypatch):
    library = make.library("sm_80 sm_90").read_bytes()
    for version in ("1.0", "2.0"):
        index.add(wheel("solver", version, {"solver/libk.so": library}))
    facts = write_files(home / "facts", {"advisories.toml": ROW})
    monkeypatch.setenv("CUDAFIT_FACTS", str(facts))
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)


def test_check_says_it_only_where_its_conditions_hold():
    (finding,) = run_json("check", "solver", *A100)["findings"]
    assert (finding["cause"], finding["severity"]) == ("known-issue", "error")
    assert finding["fixes"][0]["command"].endswith("'solver<2'")
    assert run_json("check", "solver", *H100)["verdict"] == "fits"
    assert run_json("check", "solver==1.0", *A100)["verdict"] == "fits"


def test_resolve_passes_over_the_release():
    assert run_json("resolve", "solver", *A100)["pins"] == ["solver==1.0"]
    assert run_json("resolve", "solver", *H100)["pins"] == ["solver==2.0"]


def test_explain_knows_its_message():
    (finding, *_) = run_json("explain", input=f"RuntimeError: {MESSAGE}\n")["findings"]
    assert (finding["cause"], "example.org" in finding["evidence"][1]) == ("known-issue", True)


def test_fix_takes_the_cure(home, index):
    env = Environment(home / "env")
    with zipfile.ZipFile(io.BytesIO(index.files[max(index.files)])) as published:
        published.extractall(env.site)
    repair = run_json("fix", env.folder, *A100, "--yes")
    assert ([row["after"] for row in repair["changes"]], repair["checked"]) == (["1.0"], True)


def test_each_shipped_row_has_a_source_a_bound_and_a_way_out():
    rows = [row for name, row in advisories().items() if name != "made-up"]
    assert len(rows) >= 60
    for row in rows:
        assert row.source.startswith("https://")
        assert not SpecifierSet(row.releases).contains("9999"), row
        assert row.cures or row.driver_cure or row.variables, row
