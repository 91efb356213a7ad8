"""Requirements files and locks."""

import hashlib
import re
import subprocess
import sys

import pytest
from uv import find_uv_bin

from cudafit.inputs.classify import ListFile
from cudafit.inputs.opening import open_artifact
from cudafit.inputs.options import IndexOptions
from tests.support.packages import wheel


def listed(name, python="3.11"):
    artifact = open_artifact(ListFile(name), IndexOptions(python=python))
    return {package.name: package.version for package in artifact.packages}


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_pips_file_format(index, serve, home, monkeypatch, encoding, newline):
    own = serve()
    monkeypatch.setenv("OWN_INDEX", own.url)
    own.add(wheel("app", requires=["backend"]))
    for name, version in [("backend", "1.0"), ("backend", "2.0"), ("tool", "1.0")]:
        own.add(wheel(name, version))
    url = own.add(wheel("direct"))
    (home / "more/wheels").mkdir(parents=True)
    for folder, (name, data) in {"more/wheels": wheel("found"), ".": wheel("local")}.items():
        (home / folder / name).write_bytes(data)
    text = f"""# The project's needs, with a café
        --index-url ${{OWN_INDEX}}

        App >= 1.0 \\
            ; python_version >= "3.8"  # why
        absent==1 ; sys_platform == "win32"
        {url}
        ./{name}
        -r more/dev.txt
    """
    (home / "requirements.txt").write_text(text, encoding, newline=newline)
    (home / "more/dev.txt").write_text("-cpins.txt\n-f wheels\nfound\ntool\n-r ../requirements.txt")
    (home / "more/pins.txt").write_text("backend<2\nunasked==1\n")
    names = ["app", "backend", "direct", "local", "found", "tool"]
    assert listed("requirements.txt") == dict.fromkeys(names, "1.0")
    assert index.requests == []


@pytest.mark.parametrize("index_has_hashes", [True, False])
def test_hashes_in_the_file_are_held_to(index, check, refusal, home, index_has_hashes):
    index.hashes = index_has_hashes
    file = wheel("app", padding=2 << 20)
    index.add(file)
    wrong = f"app==1.0 \\\n  --hash=sha256:{'0' * 64}"
    (home / "r").write_text(wrong)
    assert "does not match" in refusal("-r", "r")
    (home / "r").write_text(f"{wrong} --hash sha256:{hashlib.sha256(file[1]).hexdigest()}")
    assert check("-r", "r").verdict == "fits"


@pytest.mark.parametrize("line", ["-e .", "tool @ git+https://127.0.0.1:1/tool.git@v1", "./sub"])
def test_what_would_have_to_be_built_is_unknown(index, check, home, line):
    index.add(wheel("app"))
    (home / "sub").mkdir()
    (home / "requirements.txt").write_text(f"app\n{line}\n")
    assert check("requirements.txt").verdict == "unknown"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("app\nMy packages\n", "line 2: 'My packages' is not a requirement"),
        ("--upgrade\n", "line 1: '--upgrade' is not an option"),
        ("-r absent.txt", "absent.txt: No such file"),
        ("-i", "needs a value"),
        ("app --hash=1234", "is not a hash"),
        ("# nothing\n", "lists no requirements"),
        ("\0\1\2", "is not a requirement"),
        ('lock-version = "2.0"', "newer than cudafit reads"),
        ("version = 1\n[[package]]\n", "not a pylock.toml or a uv.lock"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(index, refusal, home, text, message):
    (home / "r").write_text(text)
    assert message in refusal("-r", "r")


@pytest.fixture
def locked(index, home, libraries):
    index.add(wheel("app", requires=['backend; python_version >= "3.11"']))
    index.add(wheel("backend", files={"backend/lib.so": libraries.h100}))
    index.add(wheel("optional"))
    (home / "pyproject.toml").write_text(
        '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.10"\n'
        'dependencies = ["app"]\noptional-dependencies.more = ["optional"]\n'
    )
    export = ["export", "-q", "-o", "pylock.toml", "--no-emit-project", "--python", sys.executable]
    subprocess.run([find_uv_bin(), *export, "--default-index", index.url], check=True)
    index.add(wheel("backend", "2.0"))
    index.forget_traffic()


def test_a_uv_lock_whose_index_lists_no_hashes(index, request, check):
    index.hashes = False
    request.getfixturevalue("locked")
    assert check("uv.lock", "--python", "3.12").verdict == "fails"


@pytest.mark.usefixtures("locked")
@pytest.mark.parametrize("name", ["uv.lock", "pylock.toml"])
def test_a_lock_names_its_own_files(index, check, refusal, home, name):
    assert listed(name) == {"app": "1.0", "backend": "1.0"}
    assert listed(name, "3.10") == {"app": "1.0"}
    assert "it is for Python >=3.10" in refusal(name, "--python", "3.9")
    (home / "pyproject.toml").unlink()
    assert check(name, "--python", "3.12").verdict == "fails"
    assert not [path for _, path, _ in index.requests if path.startswith("/simple")]


@pytest.mark.usefixtures("locked")
def test_a_pylock_without_hashes(home):
    """packaging.pylock refuses it, but uv has written such files."""
    lock = home / "pylock.toml"
    text, count = re.subn(r"hashes = \{.*?\}", "hashes = {}", lock.read_text())
    lock.write_text(text)
    assert count
    assert listed("pylock.toml") == {"app": "1.0", "backend": "1.0"}


@pytest.mark.usefixtures("locked")
def test_a_file_that_differs_from_its_lock_is_an_error(index, refusal):
    index.add(wheel("backend"))
    assert "hash does not match" in refusal("-r", "uv.lock", "--python", "3.11")
