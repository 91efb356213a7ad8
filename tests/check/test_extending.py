"""What docs/architecture.md says it takes to add a framework, a cure and a cause."""

import os
import shutil
from pathlib import Path

import pytest

import cudafit
from tests.support.making import distribution, venv, wheel, write_files
from tests.support.running import assert_refused, run, run_json

ACME = {
    "projects/acme.toml": """
names = ["acme"]

[framework]
essential = ["acme/core.so"]
optional = { "acme/fft.so" = "acme.fft" }
symbols = "acme_"
cpu_build_of = "acme"

[family]
site = "https://acme.example"
variants.default.requirement = "acme"
variants.cu126 = { requirement = "acme", cuda = "12.6", page = "cu126/{project}/" }

[builds]
cu126 = { variant = "cu126", releases = ["1.0", "1.4"], sass = [61, 70] }
""",
    "signatures-context.toml": '[uses-acme]\nsets.framework = "acme"\nmessages = ["import acme"]',
}
RULE = """
from cudafit.model.faults import Fault, NeedsIntactFiles


def judge_names(case):
    for file in case.files:
        if " " in file.name:
            need = NeedsIntactFiles(file.owner)
            yield Fault(cause="odd-name", severity="warning", summary=file.name, need=need)


PACKAGE_RULES = (judge_names,)
"""


def test_a_framework_takes_rows_alone(make, tmp_path):
    def module(name, codes, *inputs):
        return make.module(name, make.cuda(codes, "kernel0"), *inputs, cudart="static")

    files = {"acme/core.so": module("core", "sm_70 sm_80"), "acme/fft.so": module("fft", "sm_80")}
    plugin = module("plugin", "sm_61 sm_70", make.c("void acme_gone(void); void *f = acme_gone;"))
    env = venv(tmp_path / "env", distribution("acme", "1.2", files))
    facts = {"CUDAFIT_FACTS": str(write_files(tmp_path / "facts", ACME))}

    def found(*args, **options):
        return run_json(*args, "--driver", "575", env=facts, **options)["findings"][0]

    lesser = found("check", env, "--gpu", "v100")
    assert (lesser["severity"], lesser["evidence"][-1]) == ("warning", "this affects only acme.fft")
    index = " --index-url https://acme.example/cu126"
    assert found("check", env, "--gpu", "gtx1080")["fixes"][0]["command"].endswith(f"1.2{index}")
    log = "import acme\nno kernel image is available for execution on the device"
    assert found("explain", "--gpu", "gtx1080", input=log)["fixes"][0]["command"].endswith(index)
    venv(env, distribution("plugin", "1", {"plugin.so": plugin}))
    assert found("check", env, "--gpu", "v100")["cause"] == "framework-abi"


def test_a_packages_own_cure_takes_its_file_alone(tmp_path):
    rows = """
[fixes.acme-absent]
ahead_of = "install-absent"
when = { absent = "acme" }
summary = "Install Acme's build for CUDA 12"
pip = ["acme-cu12"]
"""
    facts = {"CUDAFIT_FACTS": str(write_files(tmp_path, {"projects/acme.toml": rows}))}

    def first_command(module):
        log = f"ModuleNotFoundError: No module named '{module}'"
        return run_json("explain", input=log, env=facts)["findings"][0]["fixes"][0]["command"]

    assert first_command("acme").endswith("pip install acme-cu12")
    assert first_command("cupy").endswith("pip install cupy-cuda12x")


def test_facts_in_a_folder_of_other_letter_case_count_and_a_file_is_refused(tmp_path):
    rows = '[behaviours.limit]\ngpus = "8.0-"\nsource = "ours"'
    folder = write_files(tmp_path / "facts", {"Projects/acme.toml": rows})
    check = ("check", wheel(tmp_path, "acme", {"acme/__init__.py": ""}), "--gpu", "t4")
    assert run_json(*check, env={"CUDAFIT_FACTS": str(folder)})["verdict"] == "fails"
    refused = run(*check, env={"CUDAFIT_FACTS": str(folder / "Projects/acme.toml")})
    assert_refused(refused, "must name a folder")


def test_an_overlay_of_advice_changes_one_field_of_a_projects_cure(tmp_path):
    rows = '[fixes]\ntrust-checkpoint = { summary = "Ask us first" }'
    facts = {"CUDAFIT_FACTS": str(write_files(tmp_path, {"advice.toml": rows}))}
    log = "_pickle.UnpicklingError: Weights only load failed. This file can still be loaded"
    fix = run_json("explain", input=log, env=facts)["findings"][0]["fixes"][0]
    assert fix["summary"] == "Ask us first"
    assert "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD" in fix["command"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('[fixes.mine]\nahead_of = "instal-absent"\nsummary = "Ask us"', "must name another fix"),
        ('[fixes.mine]\nahead_of = "mine"\nsummary = "Ask us"', "must name another fix"),
        ('[fixes.mine]\npip = ["acme"]', "fixes.mine needs a `summary`"),
        ('[fixes.reboot]\nsummary = "Ask us"', "another fix has this name"),
        ('[fixes.cupy-absent]\nsummary = "Ask us"', "another fix has this name"),
    ],
)
def test_a_mistake_in_a_projects_cure_is_refused(tmp_path, rows, message):
    facts = {"CUDAFIT_FACTS": str(write_files(tmp_path, {"projects/acme.toml": rows}))}
    assert_refused(run("explain", input="No module named 'acme'", env=facts), message)


def test_a_cause_takes_one_rule_file_and_one_row(make, tmp_path):
    copy = tmp_path / "src/cudafit"
    shutil.copytree(Path(cudafit.__file__).parent, copy, copy_function=os.symlink)
    table = copy / "facts/tables/causes.toml"
    rows = table.read_text() + '\n[causes.odd-name]\ntraits = ["said-once"]\n'
    table.unlink()
    write_files(copy, {"rules/libraries/names.py": RULE, "facts/tables/causes.toml": rows})
    path = wheel(tmp_path, "p", {"p/lib k.so": make.library("sm_80")})
    env = {"PYTHONPATH": str(copy.parent), "PYTHONDONTWRITEBYTECODE": "1"}
    (finding,) = run_json("check", path, "--gpu", "a100", env=env)["findings"]
    assert (finding["cause"], finding["package"]) == ("odd-name", "p")
    assert finding["fixes"][0]["summary"] == "Download or build it again"
    ignoring = run_json("check", path, "--gpu", "a100", "--ignore", "odd-name", env=env)
    assert ignoring["verdict"] == "fits"
