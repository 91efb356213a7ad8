"""`fix` in a conda environment keeps to conda's history, pins and channels."""

import pytest

from cudafit.index.conda import install_conda, solve_conda
from tests.resolve.test_conda import channel
from tests.support.environment import TARGET
from tests.support.making import SITE, distribution, write_files
from tests.support.running import run, run_json

__all__ = ["channel"]

HISTORY = "==> 2025-01-01 00:00:00 <==\n# cmd: conda install\n# update specs: ['kern=1.0']\n"


@pytest.fixture
def prefix(channel, make, home, monkeypatch):
    """It holds kern 1.0, which has no code for the target. conda-forge's 2.0 has."""
    monkeypatch.setenv("RATTLER_CACHE_DIR", str(home / "rattler"))
    for version, codes in (("1.0", "sm_90"), ("2.0", "sm_80")):
        module = make.module("_k", make.cuda(codes), cudart="static")
        files = distribution("kern", version, {"kern/__init__.py": "", "kern/_k.so": module})
        channel("kern", version, {f"{SITE}/{name}": data for name, data in files.items()})
    install_conda(solve_conda(["kern=1.0"]), home / "env")
    return write_files(home / "env", {"conda-meta/history": HISTORY})


def fix(prefix, *flags):
    return run_json("fix", prefix, *TARGET, *flags)


def test_the_history_asks_for_the_new_release(prefix):
    assert fix(prefix, "--yes")["verdict"] == "fits"
    text = (prefix / "conda-meta/history").read_text()
    assert text.startswith(HISTORY)
    assert text.endswith("::kern-2.0-0\n# update specs: ['kern=2.0']\n")
    assert (prefix / SITE / "kern/_k.so").stat().st_nlink == 1
    assert fix(prefix, "--undo")["applied"]
    assert (prefix / "conda-meta/history").read_text() == HISTORY


@pytest.mark.parametrize(("file", "text"), [("pinned", "# ours\nkern=1.0\n"), ("frozen", "")])
def test_pinned_and_frozen_are_obeyed(prefix, file, text):
    write_files(prefix, {f"conda-meta/{file}": text})
    done = run("fix", prefix, *TARGET, "--yes")
    assert (done.returncode, f"conda-meta/{file}" in done.stdout) == (1, True)
    assert (prefix / "conda-meta/kern-1.0-0.json").exists()


def test_a_package_of_another_channel_stays(prefix):
    record = prefix / "conda-meta/kern-1.0-0.json"
    record.write_text(record.read_text().replace("conda-forge", "corp"))
    result = fix(prefix, "--yes")
    assert (result["changes"], "channel corp" in result["stays"][0]) == ([], True)
