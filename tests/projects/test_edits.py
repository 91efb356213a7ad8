"""A fix is the line as it should read: each is applied, and the project checked again."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from cudafit.model.remedies import Install, in_environment
from tests.support.making import write_files
from tests.support.packages import wheel
from tests.support.projects import places

ROOT = Path(__file__).parents[2]
PROJECT = '[project]\nname = "mine"\nversion = "1"\n'


@pytest.fixture
def torches(index, serve, libraries):
    """The main index's builds lack the GPU. Returns an index whose build has it."""

    def torch(version, library):
        return wheel("torch", version, {"torch/lib/libtorch_cuda.so": library}, ["nvidia-lib"])

    site = serve()
    site.mounts["/cu126/"] = own = serve()
    own.add(torch("2.8.0+cu126", libraries.t4))
    index.add(torch("2.8.0", libraries.h100))
    index.add(wheel("nvidia_lib"))
    index.add(wheel("model", requires=["torch"]))
    index.add(wheel("strict", requires=["torch==2.7.0"]))
    index.add(torch("2.7.0", libraries.h100))
    return f"{site.root}/cu126"


def applied(home, edits):
    for edit in reversed(edits):
        lines = (home / edit["file"]).read_text().split("\n")
        lines[edit["line"] - 1] = edit["text"]
        (home / edit["file"]).write_text("\n".join(lines))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "model\ntorch==2.8.0  # why\nnvidia-lib==1.0\n"),
        ("requirements.txt", "model\n"),
        ("pyproject.toml", PROJECT + 'dependencies = ["model", "torch>=2"]\n'),
        ("pyproject.toml", PROJECT + 'dependencies = ["model"]\n'),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = "^2"\n'),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = {version = "^2", python = "^3"}\n'),
        ("run.py", '# /// script\n# dependencies = ["torch"]\n# ///\n'),
        ("environment.yml", "dependencies:\n  - pip:\n    - torch\n"),
        ("Dockerfile", "FROM scratch\nRUN pip install model \\\n  'torch>=2' && true\n"),
    ],
)
def test_an_edit_cures_the_fault(check, home, torches, monkeypatch, name, text):
    remedy = in_environment("Install it", Install("pip", ("torch==2.8.0",), index=torches))
    monkeypatch.setattr("cudafit.checking.with_fix_first", lambda *_: (remedy,))
    write_files(home, {name: text})
    (finding,) = (f for f in check(name).findings if f["severity"] == "error")
    applied(home, finding["fixes"][0]["edits"])
    assert "torch" in (home / name).read_text()
    assert places(check(name)) == []


def test_an_edit_that_another_package_rules_out_is_not_offered(check, home, torches, monkeypatch):
    remedy = in_environment("Install it", Install("pip", ("torch==2.8.0",)))
    monkeypatch.setattr("cudafit.checking.with_fix_first", lambda *_: (remedy,))
    write_files(home, {"requirements.txt": "strict\n"})
    assert [f["fixes"] for f in check(".").findings if f["severity"] == "error"] == [[]]


def test_the_hook_and_the_ci_step_take_a_project(home, stocked):
    page, hooks = (
        (ROOT / name).read_text() for name in ("docs/projects.md", ".pre-commit-hooks.yaml")
    )
    arguments = re.search(r"args: \[(.*)\]", page)[1].replace(",", "")
    hook = shlex.split(f"{re.findall('entry: (.*)', hooks)[1]} {arguments}")
    step = ["bash", "-c", re.search(r"pipx run --spec \S+ (.*?sarif)\n", page, re.S)[1]]
    write_files(home, {"requirements.txt": "app\n"})
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert re.search(re.search("files: (.*)", hooks)[1], "requirements.txt")
    assert [subprocess.run(guard, env=env).returncode for guard in (hook, step)] == [1, 1]
    assert '"uri": "requirements.txt"' in (home / "cudafit.sarif").read_text()
