"""Which change is chosen. The real import says whether it worked."""

import json
import os
import shlex
from pathlib import Path

import jsonschema
import pytest

from tests.support.environment import TARGET
from tests.support.making import write_files
from tests.support.running import assert_refused, run, run_json

NCCL = "nvidia/nccl/lib/libnccl.so.2"
V100 = ("--gpu", "v100", "--driver", "580")


def mended(env, statement, *flags):
    assert "--gpu" in flags or not env.loads(statement)
    result = env.fix("--yes", *flags)
    assert (result.status, result.verdict, result.planned, result.applied) == (
        0,
        "fits",
        "fits",
        True,
    )
    assert env.loads(statement)
    assert env.uv("check").returncode == 0
    after = env.snapshot()
    assert (env.fix("--yes", *flags).changes, env.snapshot()) == ([], after)
    return result.moves


def test_a_healthy_environment_is_left_alone_and_no_index_is_asked(healthy, index):
    before = sorted(healthy.folder.rglob("*"))
    index.forget_traffic()
    result = healthy.fix("--yes")
    assert (result.status, result.changes, result.applied, index.requests) == (0, [], False, [])
    assert sorted(healthy.folder.rglob("*")) == before


@pytest.mark.parametrize("name", ["vision", "audio"])
def test_an_extension_moves_and_the_framework_stays(healthy, name):
    healthy.put(f"{name}==1.0")
    assert mended(healthy, f"import {name}") == {name: ("1.0", "2.0")}


def test_what_is_kept_or_pinned_makes_the_framework_move(mismatched):
    back = {"torch": ("2.0", "1.0"), "nvidia-nccl-cu12": ("2.2", "2.1")}
    assert mismatched.fix("--keep", "Vision").moves == back
    assert mended(mismatched.put("app==1.0"), "import vision") == back
    assert not (mismatched.site / "torch/only2").exists()


def test_with_both_kept_nothing_helps_and_no_install_is_advised(mismatched):
    result = mismatched.fix("--yes", "--keep", "vision", "--keep", "torch")
    assert (result.status, result.planned, result.changes) == (1, "fails", [])
    assert not [fix for fix in result.findings[0]["fixes"] if "uninstall" in fix["command"]]
    assert_refused(run("fix", mismatched.folder, *TARGET, "--keep", "tortch"), "tortch")


def test_an_old_gpu_takes_the_whole_stack_back(healthy):
    moves = mended(healthy.put("audio==2.0"), "import vision, audio", *V100)
    assert {name: after for name, (_, after) in moves.items()} == {
        **dict.fromkeys(("torch", "vision", "audio"), "1.0"),
        "nvidia-nccl-cu12": "2.1",
    }


@pytest.mark.parametrize("harm", ["deleted", "cut", "written over", "downgraded", "removed"])
def test_a_library_that_came_to_harm(healthy, wheels, harm):
    path, expected = healthy.site / NCCL, ("2.2", "2.2")
    if harm == "deleted":
        path.unlink()
    elif harm == "cut":
        os.truncate(path, 2000)  # and with it the copy in uv's cache
    elif harm == "written over":
        healthy.uv("install", "--target", "other", "nvidia-nccl-cu12==2.1")
        path.write_bytes(Path("other", NCCL).read_bytes() + b"\0")
    elif harm == "downgraded":
        healthy.put("nvidia-nccl-cu12==2.1")
        expected = ("2.1", "2.2")
    else:
        healthy.uv("uninstall", "nvidia-nccl-cu12")
        expected = (None, "2.2")
    assert mended(healthy, "import torch") == {"nvidia-nccl-cu12": expected}


def test_a_second_install_over_the_first(healthy):
    moves = mended(healthy.put("nvidia-nccl-cu11==2.1"), "import torch")
    assert moves == {"nvidia-nccl-cu11": ("2.1", None), "nvidia-nccl-cu12": ("2.2", "2.2")}


def test_a_library_is_added_and_linked_where_the_package_looks(env):
    moves = mended(env.put("speech==1.0"), "speech/_C.so")
    assert moves == {"nvidia-cublas-cu12": (None, "12.1"), "speech": ("1.0", "1.0")}


def test_a_variable_is_the_users_to_set(env):
    result = env.put("bare==1.0").fix("--yes")
    assert (result.verdict, result.planned, list(result.moves)) == (
        "fails",
        "fails",
        ["nvidia-cublas-cu12"],
    )
    assert env.fix("--yes").changes == []
    env.paste(result.findings[0]["fixes"][0]["command"])
    assert env.loads("bare/_C.so")


def test_no_package_pays_for_a_wrong_variable(healthy):
    healthy.uv("install", "--target", "other", "nvidia-nccl-cu12==2.1")
    healthy.variables["LD_PRELOAD"] = os.path.abspath(f"other/{NCCL}")
    result = healthy.fix("--yes")
    assert (result.verdict, result.changes) == ("fails", [])
    assert result.findings[0]["fixes"][0]["command"] == "unset LD_PRELOAD"


@pytest.mark.parametrize("origin", [{"dir_info": {"editable": True}}, {"dir_info": {}}])
def test_what_was_built_from_source_stays(mismatched, origin):
    direct = json.dumps({"url": "file:///src/vision", **origin})
    write_files(mismatched.site, {"vision-1.0.dist-info/direct_url.json": direct})
    assert mismatched.fix().moves.keys() == {"torch", "nvidia-nccl-cu12"}


def test_a_private_package_is_not_looked_up(mismatched, index):
    mismatched.add("ours", "1.0", {"ours/__init__.py": ""}, ["vision", "torch"])
    assert mismatched.fix().moves == {"vision": ("1.0", "2.0")}
    assert not [request for request in index.requests if "ours" in str(request)]


def test_without_a_terminal_or_yes_it_only_plans(mismatched):
    before = mismatched.snapshot()
    result = mismatched.fix(stdin=open(os.devnull))  # noqa: SIM115
    assert (result.status, result.verdict, result.planned, result.applied) == (
        1,
        "fails",
        "fits",
        False,
    )
    assert mismatched.fix("--yes", "--dry-run").applied is False
    said = run("fix", mismatched.folder, *TARGET, input="y\n").stdout
    assert all(text in said for text in ("1.0 -> 2.0", "another version of torch", "MB", "--yes"))
    assert mismatched.snapshot() == before
    schema = json.loads((Path(__file__).parents[2] / "docs/schemas/fix.json").read_text())
    jsonschema.validate(run_json("fix", mismatched.folder, *TARGET), schema)
    assert json.loads(run("schema", "fix").stdout) == schema


@pytest.mark.parametrize(("answer", "applied"), [("y", True), ("", False)])
def test_on_a_terminal_it_asks(mismatched, answer, applied):
    ours, theirs = os.openpty()
    os.write(ours, f"{answer}\n".encode())
    assert mismatched.fix(stdin=theirs).applied is applied


def test_a_systems_python_is_never_changed(mismatched):
    (mismatched.folder / "pyvenv.cfg").unlink()
    before = mismatched.snapshot()
    result = mismatched.fix("--yes")
    assert (result.applied, "vision==2.0" in result.command) == (False, True)
    assert mismatched.snapshot() == before


@pytest.mark.parametrize("tool", ["uv", "poetry"])
def test_a_managed_environment_gets_its_manifests_lines(mismatched, tool):
    write_files(mismatched.folder.parent, {f"{tool}.lock": "", "pyproject.toml": ""})
    assert mismatched.fix().manifest["command"] == f"{tool} add vision==2.0"


def test_check_offers_fix_first_and_asks_no_index(mismatched, index):
    mismatched.put("app==1.0")
    index.forget_traffic()
    (finding,), _ = mismatched.check()
    command = shlex.split(finding["fixes"][0]["command"])
    assert (command[:2], index.requests) == (["cudafit", "fix"], [])
    assert run(*command[1:], "--yes").returncode == 0
    assert mismatched.loads("import vision")


def test_wrong_calls(healthy, wheels):
    assert_refused(run("fix", next(wheels.iterdir()), *TARGET), "not a Python environment")
    assert_refused(run("fix", healthy.folder, "--undo", *TARGET), "no fix to undo")
    assert_refused(run("fix", healthy.folder, "--gpu=t4", "--gpu=h100"), "one machine")
