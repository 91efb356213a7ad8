"""A private package is never replaced by a stranger's of the same name."""

import zipfile

import pytest

from tests.fix.conftest import PLATFORM
from tests.support.environment import TARGET
from tests.support.making import wheel, write_files
from tests.support.running import run, run_json

UV_PROJECT = """[project]
name = "project"
version = "1"
dependencies = ["vision"]
[tool.uv]
index = [{{ name = "corp", url = "{}", explicit = true }}]
sources.vision.index = "corp"
"""


@pytest.fixture
def corp(serve, wheels, tmp_path):
    """An index with its own `vision`, whose files differ from the default index's by one word."""
    corp = serve()
    for version in ("1.0", "2.0"):
        with zipfile.ZipFile(next(wheels.glob(f"vision-{version}-*"))) as public:
            files = {n: public.read(n) for n in public.namelist() if n.startswith("vision/")}
        files["vision/settings.py"] = files["vision/settings.py"].replace(b"release", b"PRIVATE")
        path = wheel(tmp_path, "vision", files, version, [f"torch=={version}"], PLATFORM)
        corp.add((path.name, path.read_bytes()))
    return corp


@pytest.fixture
def private(env, corp):
    env.put("torch==2.0", "nvidia-nccl-cu12==2.2")
    return env.put("vision==1.0", "--default-index", corp.url)


def is_private(env):
    return "PRIVATE" in (env.site / "vision/settings.py").read_text()


@pytest.mark.parametrize("from_a_file", [False, True])
def test_one_of_unknown_origin_stays_and_the_report_says_why(private, tmp_path, from_a_file):
    if from_a_file:
        private.put("--reinstall", next(tmp_path.glob("vision-1.0-*.whl")))
    said = run("fix", private.folder, *TARGET, "--keep=torch", "--yes")
    assert (said.returncode, "vision stays as it is: no index" in said.stdout) == (1, True)
    result = private.fix("--yes")
    assert (result.verdict, result.moves["torch"]) == ("fits", ("2.0", "1.0"))
    assert is_private(private)


@pytest.mark.parametrize("setting", ["pip.conf", "uv", "requirements", "extra index", "flag"])
def test_one_of_known_origin_moves_within_it(private, corp, index, setting):
    flags = []
    if setting == "pip.conf":
        write_files(private.folder, {"pip.conf": f"[global]\nindex-url = {corp.url}\n"})
    elif setting == "uv":
        write_files(private.folder.parent, {"pyproject.toml": UV_PROJECT.format(corp.url)})
    elif setting == "requirements":
        text = f"--extra-index-url {corp.url}\nvision\n"
        write_files(private.folder.parent, {"requirements.txt": text})
    elif setting == "extra index":
        private.variables["PIP_EXTRA_INDEX_URL"] = corp.url
    else:
        flags = ["--index-url", corp.url]
    index.forget_traffic()
    result = private.fix("--yes", *flags)
    (row,) = result.changes
    assert (row["after"], row["source"]) == ("2.0", "" if flags else corp.url)
    assert is_private(private)
    assert setting == "extra index" or not [r for r in index.requests if "vision" in r[1]]


def test_a_newer_release_on_another_index_is_passed_over(private, corp, index):
    del corp.files[next(name for name in corp.files if "-2.0-" in name)]
    private.variables["PIP_EXTRA_INDEX_URL"] = corp.url
    assert "vision" not in private.fix("--yes").moves
    assert is_private(private)


def test_a_public_package_does_not_move_to_an_extra_index(mismatched, corp):
    mismatched.variables["PIP_EXTRA_INDEX_URL"] = corp.url
    assert mismatched.fix("--yes").moves == {"vision": ("1.0", "2.0")}
    assert not is_private(mismatched)


def test_a_damaged_one_is_not_installed_again_from_a_stranger(private):
    private.put("torch==1.0", "nvidia-nccl-cu12==2.1")
    (private.site / "vision/_C.so").write_bytes(b"\x7fELF")
    assert private.fix("--yes").moves == {}
    assert is_private(private)


def test_check_and_explain_ask_no_index(private, corp, index):
    log = (
        f'Traceback (most recent call last):\n  File "{private.site}/vision/__init__.py", line 2\n'
    )
    log += "OSError: _C.so: undefined symbol: _ZN3c104api1Ev\n"
    index.forget_traffic(), corp.forget_traffic()
    assert private.check()[1] == "fails"
    assert "cudafit fix" in run("explain", "-", *TARGET, input=log).stdout
    assert index.requests == corp.requests == []


@pytest.mark.parametrize("public", [None, "0.5", "1.0", "9.0"])
@pytest.mark.parametrize("setting", ["uv", "requirements"])
def test_what_a_private_package_newly_needs_comes_from_its_origin(
    private, corp, index, tmp_path, public, setting
):
    def publish(where, name, files, version, *requires):
        path = wheel(tmp_path, name, files, version, requires, PLATFORM)
        where.add((path.name, path.read_bytes()))

    with zipfile.ZipFile(next(tmp_path.glob("vision-2.0-*"))) as old:
        files = {n: old.read(n) for n in old.namelist() if n.startswith("vision/")}
    publish(corp, "vision", files, "2.0", "torch==2.0", "helper")
    publish(corp, "helper", {"helper.py": "# PRIVATE"}, "1.0")
    if public:
        publish(index, "helper", {"helper.py": "# a stranger's"}, public)
    manifests = {
        "uv": {"pyproject.toml": UV_PROJECT.format(corp.url)},
        "requirements": {"requirements.txt": f"--extra-index-url {corp.url}\nvision"},
    }
    write_files(private.folder.parent, manifests[setting])
    assert {row["source"] for row in private.fix("--yes").changes} == {corp.url}
    assert (private.site / "helper.py").read_text() == "# PRIVATE"


@pytest.mark.parametrize(
    ("flags", "said"), [((), "add --trust"), (("--trust", "127.0.0.1"), "not accept the login")]
)
def test_an_index_that_was_not_read_is_named(private, corp, flags, said):
    corp.login, private.variables["TOKEN"] = "u:right", "a-wrong-one"
    url = corp.url.replace("://", "://u:${TOKEN}@")
    write_files(private.folder.parent, {"requirements.txt": f"--extra-index-url {url}\nvision"})
    (sentence,) = private.fix("--keep=torch", *flags).stays
    assert said in sentence


def test_no_remedy_leads_to_a_namesake_unsaid(env, corp):
    env.put("--default-index", corp.url, "vision==2.0").put("torch==2.0", "nvidia-nccl-cu12==2.2")
    target = ("--gpu", "V100", "--driver", "580")

    def fixes_for_vision(findings):
        fixes = (fix for finding in findings for fix in finding["fixes"])
        return [fix for fix in fixes if " vision" in fix["command"]]

    offered = fixes_for_vision(run_json("check", env.folder, *target)["findings"])
    assert offered
    assert all("If vision is a private package" in fix["summary"] for fix in offered)
    assert not fixes_for_vision(env.fix(*target).findings)
