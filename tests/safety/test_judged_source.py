"""A printed command, run as it is, gets what was judged."""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import pytest

from cudafit.host.choose import choose_targets
from cudafit.model.image import DriverCopy, Image
from cudafit.rules.image.driver import compat_support, offered
from tests.support import making
from tests.support.making import distribution, venv, write_files
from tests.support.packages import sdist, wheel

T4 = ("--gpu", "t4", "--driver", "580")


def installed(command, home):
    """The library that the real pip fetches."""
    words = [sys.executable, *shlex.split(command)[1:], "--target=got", "--no-cache-dir"]
    subprocess.run([*words, "--no-compile"], check=True, capture_output=True)
    return (home / "got/app/libk.so").read_bytes()


def app(library, **options):
    return wheel("app", files={"app/libk.so": library.read_bytes()}, **options)


@pytest.mark.parametrize(
    ("setting", "requires"),
    [("[[index]]\nurl", ["base"]), ("index-url", [])],
    ids=["first", "main"],
)
def test_an_index_that_only_uv_knows(
    index, serve, home, cudafit, good, bad, monkeypatch, setting, requires
):
    (private := serve()).add(app(good, tag="py3-none-linux_x86_64", requires=requires))
    index.add(app(bad))
    index.add(wheel("base"))
    write_files(home, {"uv.toml": f'{setting} = "{private.url}"\n'})
    monkeypatch.setenv("UV_CONFIG_FILE", str(home / "uv.toml"))
    if not requires:  # a variable would beat the file
        write_files(home, {"pip.conf": f"[global]\nindex-url = {index.url}\n"})
        monkeypatch.setenv("PIP_CONFIG_FILE", str(home / "pip.conf"))
        monkeypatch.delenv("PIP_INDEX_URL")
    result = cudafit("resolve", "app", *T4, "--json")
    assert installed(result.command, home) == good.read_bytes()
    for kind in ("requirements", "uv", "environment"):
        assert private.url in cudafit("resolve", "app", *T4, "--emit", kind).out


def test_no_index_is_kept(index, home, cudafit, good, bad):
    name, data = app(good, tag="py3-none-linux_x86_64")
    write_files(home, {f"priv/{name}": data, "r.txt": "--no-index\n--find-links priv\napp\n"})
    index.add(app(bad))
    result = cudafit("resolve", "-r", "r.txt", *T4, "--json")
    assert installed(result.command, home) == good.read_bytes()
    block = cudafit("resolve", "-r", "r.txt", *T4, "--emit", "uv").out
    assert msgspec.toml.decode(block)["tool"]["uv"]["no-index"] is True


def commands(result):
    return [fix["command"] for finding in result.findings for fix in finding["fixes"]]


def test_a_strangers_source_is_not_built(index, home, check, bad, monkeypatch):
    index.add(sdist("app"))
    name, data = app(bad)
    write_files(home, {f"priv/{name}": data, "r.txt": "--find-links priv\napp\n"})
    assert commands(check(f"priv/{name}"))[0].startswith("cudafit build . ")
    assert "app==" not in str(commands(check("-r", "r.txt")))
    monkeypatch.setenv("PIP_FIND_LINKS", "priv")
    assert "app==" not in str(commands(check("app")))


@pytest.mark.parametrize("is_whole", [True, False])
def test_what_was_installed_from_a_folder_comes_from_there_again(home, check, bad, is_whole):
    files = distribution("app", "1.0", {"app/_k.so": bad.read_bytes()[: None if is_whole else 999]})
    files["app-1.0.dist-info/direct_url.json"] = '{"url": "file:///src/app", "dir_info": {}}'
    assert "/src/app" in commands(check(venv(home / "env", files)))[0]


def test_a_gpu_that_the_tables_lack_is_named_by_its_capability(home, cudafit, bad):
    write_files(home, {"t.json": json.dumps({"gpus": [{"name": "Acme Z9", "capability": "7.5"}]})})
    assert "--gpu sm_75" in commands(cudafit("check", bad, "--target", "t.json", "--json"))[0]


@pytest.fixture
def root(home, make):
    """Two programs, with just the files that ldd lists."""
    files = {"bin/true": Path("/bin/true"), "bin/sh": Path("/bin/sh")}
    for name, codes in (("good", "sm_75"), ("bad", "sm_90")):
        files[f"bin/{name}"] = program = make.library(codes, name=name)
    listed = subprocess.check_output(["ldd", program], text=True).split()
    files |= {word[1:]: Path(word) for word in listed if word.startswith("/")}
    return write_files(home / "root", files)


def status_of_run(cudafit, root, command):
    result = cudafit("run", root, *T4, "--engine", "bubblewrap", "--dry-run", "--", command)
    assert result.status != 2, result.error
    return result.status


def test_the_interpreter_counts_as_loaded(root, check):
    os.unlink(root / "bin/bad")
    assert check(root).verdict == "fits"


def test_a_program_that_is_not_the_command_stops_nothing(root, cudafit):
    names = ("nvidia-smi", "true", "good", "bad", "sh")
    assert [status_of_run(cudafit, root, name) for name in names] == [0, 0, 0, 125, 125]


def test_a_kept_check_ends_when_a_plain_program_gains_gpu_code(root, home, cudafit):
    bad = making.contents(root / "bin/bad")
    os.unlink(root / "bin/bad")
    time.sleep(0.05)  # a file that changed a moment ago keeps an answer from being stored
    assert status_of_run(cudafit, root, "true") == 0
    assert list(home.glob("cache/*/answer-*"))
    (root / "bin/true").write_bytes(bad)
    assert status_of_run(cudafit, root, "true") == 125


def test_which_compat_driver_the_toolkit_enables():
    def enabled(gpu, driver, copy):
        (target,) = choose_targets(gpus=[gpu], driver=driver)
        found = offered(Image(drivers=(copy,), offered_compat=copy), target)
        return found and compat_support(found, target).holds

    folder = "/usr/local/cuda/compat"
    copy = DriverCopy(location=f"{folder}/libcuda.so", version="575.57.08", branches=(570, 575))
    assert [enabled("a100", driver, copy) for driver in ("575.51.03", "575.64")] == [True, None]
    orin = DriverCopy(location=f"{folder}_orin/libcuda.so.1.1", cuda=(12, 9))
    (target,) = choose_targets(gpus=["sm_87"])
    for cuda, expected in (("12.6", orin), ("12.9", None)):
        on = msgspec.structs.replace(target, cuda=cuda)
        assert offered(Image(drivers=(orin,)), on) == expected
