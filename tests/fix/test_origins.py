"""A private package is never replaced by a stranger's of the same name."""

import zipfile

import pytest

from tests.fix.conftest import PLATFORM
from tests.loader.environment import TARGET
from tests.support.making import wheel, write_files
from tests.support.running import run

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
