"""Which files a requirement stands for."""

import json

import pytest

from cudafit.inputs.opening import open_artifact
from cudafit.inputs.options import IndexOptions, TargetSystem
from tests.support.packages import sdist, wheel


def chosen(requirement, glibc=None, **options):
    artifact = open_artifact(requirement, IndexOptions(**options), TargetSystem(glibc=glibc))
    return {package.name: package.version for package in artifact.packages}


def test_dependencies_are_judged_as_they_would_be_installed(index, check, libraries):
    index.add(wheel("app", files={"app/front.so": libraries.front}, requires=["backend"]))
    index.add(wheel("backend", files={"backend/libkernels.so": libraries.h100}))
    finding = check("app").findings[0]
    assert (finding["cause"], finding["package"]) == ("no-kernel-image", "app")
    assert check("app", "--no-deps").verdict == "fits"


def test_markers_and_extras_follow_the_target(index):
    needs = ['old; python_version < "3.8"', 'gpu; extra == "cuda"', 'win; os_name == "nt"']
    index.add(wheel("app", requires=needs))
    for name in ("old", "gpu", "win"):
        index.add(wheel(name))
    assert set(chosen("app", python="3.6")) == {"app", "old"}
    assert set(chosen("App[cuda] >= 1", python="3.12")) == {"app", "gpu"}


@pytest.mark.parametrize("dependencies", [True, False])
@pytest.mark.parametrize("as_json", [True, False])
def test_releases_are_passed_over_as_pip_would(index, dependencies, as_json):
    index.json = as_json
    index.add(wheel("app", "1.0"))
    index.add(wheel("app", "2.0"), **{"requires-python": ">=3.9.2"})
    index.add(wheel("app", "3.0"), yanked="broken")
    index.add(wheel("app", "4.0rc1"))
    cases = [("app", "3.8", "1.0"), ("app", "3.9", "2.0"), ("app", "3.9.1", "1.0")]
    cases += [("app==3.0", "3.9", "3.0"), ("app>=4.0rc1", "3.9", "4.0rc1")]
    for requirement, python, version in cases:
        assert chosen(requirement, python=python, dependencies=dependencies) == {"app": version}


@pytest.mark.parametrize(
    ("glibc", "version"), [("2.17", "17"), ("2.26", "24"), ("2.27", "27"), (None, "34")]
)
def test_glibc_picks_the_release_of_a_dependency_too(index, glibc, version):
    index.add(wheel("app", requires=["backend"]))
    for minor in (17, 24, 27, 28, 34):
        index.add(wheel("backend", str(minor), tag=f"py3-none-manylinux_2_{minor}_x86_64"))
    assert chosen("app", glibc)["backend"] == chosen("backend", glibc)["backend"] == version


def test_each_target_gets_its_own_file(index, cudafit, home, libraries):
    index.add(wheel("app", "1.0", {"app/lib.so": libraries.t4}))
    index.add(
        wheel("app", "2.0", {"app/lib.so": libraries.h100}, tag="py3-none-manylinux_2_28_x86_64")
    )
    index.add(wheel("app", "3.0", tag="py3-none-manylinux_2_17_aarch64"))
    machines = {"old": {"glibc": "2.17"}, "new": {"glibc": "2.35"}, "arm": {"arch": "aarch64"}}
    for name, fields in machines.items():
        gpus = [{"name": "T4", "capability": "7.5"}]
        (home / name).write_text(json.dumps({"schema": 1, "name": name, "gpus": gpus, **fields}))
    result = cudafit("check", "app", *(f"--target={name}" for name in machines), "--json")
    verdicts = [(row["artifact"], row["verdict"]) for row in result.results]
    assert verdicts == [("app 1.0", "fits"), ("app 2.0", "fails"), ("app 3.0", "fits")]


def test_the_error_names_the_pythons_that_have_wheels(index, check, refusal, libraries):
    for tag in ("cp36-cp36m-manylinux1_x86_64", "cp27-cp27mu-manylinux1_x86_64"):
        index.add(wheel("app", files={"app/lib.so": libraries.t4}, tag=tag))
    index.add(wheel("app", tag="cp312-cp312-win_amd64"))
    assert "Python 2.7 and 3.6: try --python 3.6" in refusal("app==1.0", "--python", "3.12")
    assert check("app==1.0", "--python", "3.6").verdict == "fits"
    assert "such as 3.11" in refusal("app", "--python", "three")


def test_the_python_is_that_of_the_active_environment(index, home, monkeypatch):
    (home / "env/lib/python3.7/site-packages").mkdir(parents=True)
    monkeypatch.setenv("VIRTUAL_ENV", str(home / "env"))
    index.add(wheel("app", "1.0", tag="cp37-cp37m-manylinux1_x86_64"))
    assert chosen("app") == {"app": "1.0"}


@pytest.mark.parametrize(
    ("system", "verdict"), [("win_amd64", "fails"), ("macosx_11_0_arm64", "unknown")]
)
def test_a_wheel_for_another_system(index, check, system, verdict):
    url = index.add(wheel("app", tag=f"py3-none-{system}"))
    for arguments in (["app"], ["app", "--no-deps"], [url], [f"app @ {url}"]):
        result = check(*arguments)
        assert (result.verdict, result.findings[0]["cause"]) == (verdict, "wrong-platform")


def test_plain_source_is_no_obstacle_and_its_dependencies_count(index, check, libraries):
    index.add(wheel("app", requires=["glue<2", "older"]))
    index.add(sdist("glue", "1.0", requires=["backend"]))
    index.add(sdist("glue", "2.0"))
    index.add(sdist("older", files={"older.egg-info/requires.txt": "six\n\n[test]\nabsent\n"}))
    index.add(wheel("six"))
    index.add(wheel("backend", files={"backend/lib.so": libraries.t4}))
    assert chosen("app") == dict.fromkeys(["app", "glue", "older", "six", "backend"], "1.0")
    assert check("app").verdict == "fits"


@pytest.mark.parametrize(
    "files", [{"csrc/attention.cu": ""}, {"pyproject.toml": 'requires = ["wheel-stub"]'}]
)
def test_source_that_may_use_a_gpu_is_unknown(index, check, libraries, files):
    index.add(wheel("app", files={"app/lib.so": libraries.t4}, requires=["nvidia-thing"]))
    index.add(sdist("nvidia_thing", files=files))
    for requirement in ("app", "nvidia-thing"):
        result = check(requirement)
        assert (result.verdict, result.findings[0]["cause"]) == ("unknown", "unreadable")
        assert next(iter(files)) in result.findings[0]["summary"]


def test_holding_uv_to_wheels_does_not_bring_an_older_release(index):
    index.add(wheel("app", "1.0"))
    index.add(wheel("app", "2.0", requires=["glue"]))
    index.add(wheel("glue", "0.1", tag="py3-none-win_amd64"))
    index.add(sdist("glue", "1.0"))
    assert chosen("app") == {"app": "2.0", "glue": "1.0"}
    index.add(sdist("app", "3.0"))
    assert chosen("app") == {"app": "3.0"}


def test_a_chain_of_source_releases_is_not_walked_back(index):
    for version in range(1, 50):
        index.add(sdist("outer", str(version), requires=[f"middle=={version}"]))
        index.add(sdist("middle", str(version), requires=[f"inner=={version}"]))
        index.add(sdist("inner", str(version)))
    assert chosen("outer") == {"outer": "49", "middle": "49", "inner": "49"}
    assert len(index.sent) == 3


def test_uvs_no_binary_setting_builds_nothing(index, home, monkeypatch):
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("UV_NO_BINARY_PACKAGE", "glue")
    (home / "uv.toml").write_text('[pip]\nno-binary = ["glue"]\n')
    index.add(wheel("app", requires=["glue"]))
    index.add(sdist("glue"))
    assert set(chosen("app")) == {"app", "glue"}


def test_what_cannot_be_installed_is_named(index, refusal):
    index.add(wheel("app", requires=["backend>=2"]))
    index.add(wheel("backend"))
    assert "backend>=2" in refusal("app")
    assert "no release matches backend==7" in refusal("backend==7")
    assert "no such package" in refusal("absent")
    assert "write ==" in refusal("app=1.0")


@pytest.mark.parametrize(
    "name",
    ["dist/app", "app-1.0-py3-none-any.whl", "libapp.so.1", "app.deb", "requirements.txt", "venv"],
)
def test_a_mistyped_path_is_not_sent_to_an_index(index, refusal, name):
    assert "No such file" in refusal(name)
    assert index.requests == []
