"""A fix that is a cudafit command does what it says when pasted, or is not offered."""

import shlex

import pytest

from cudafit.build.recipe import built_in
from cudafit.facts.frameworks import built_from_git
from tests.support.packages import sdist, wheel

GTX = ("--gpu", "GTX 1080", "--driver", "535")
SOURCE = {"kernels.cu": "__global__ void k() {}"}


def fixes(result):
    return [fix for finding in result.findings for fix in finding["fixes"]]


@pytest.fixture
def paste(cudafit, monkeypatch):
    def run(fix, *more):
        words = shlex.split(fix["command"].partition(" && ")[0])
        if "=" in words[0]:
            monkeypatch.setenv(*words.pop(0).split("=", 1))
        result = cudafit(*words[1:], *more, "--json")
        assert result.status == 0, result.error
        return result

    return run


def test_the_packages_that_need_no_sdist_are_those_with_a_git_recipe():
    named = {name for recipe in built_in().values() if recipe.git for name in recipe.packages}
    assert named == built_from_git()


def test_resolve_comes_before_a_build_and_both_keep_the_flags(
    serve, index, publish, cudafit, paste
):
    other = serve()
    publish("app", "1.0", "sm_61", to=other)
    publish("app", "2.0", "sm_90", to=other)
    other.add(sdist("app", "2.0", SOURCE))
    flags = ("--no-deps", "-i", other.url, "--python", "3.9", "--json")
    resolve, build, by_hand = fixes(cudafit("check", "app", *GTX, *flags))
    found = paste(resolve)
    assert (found.pins, found.python) == (["app==1.0"], "3.9")
    plan = paste(build, "--plan").plan
    assert (plan["python"], plan["capabilities"]) == ("3.9", ["6.1"])
    assert "from clean" in by_hand["summary"]


@pytest.mark.parametrize(
    ("line", "where"),
    [
        ("Project-URL: Source Code, https://forge.example/app", "https://forge.example/app"),
        ("Home-page: https://github.com/someone/app", "https://github.com/someone/app"),
        ("Project-URL: Tracker, https://github.com/someone/app/issues", "its authors"),
    ],
)
def test_no_build_is_offered_of_source_that_is_not_there(
    index, kernels, cudafit, home, line, where
):
    name, data = wheel("app", "1.0", {"app/libk.so": kernels("sm_90")}, requires=[f"a\n{line}"])
    index.add((name, data))
    index.add(wheel("a"))
    index.add(sdist("app", "0.1", SOURCE))
    checked = fixes(cudafit("check", "app", "--no-deps", *GTX, "--json"))[1]
    (resolved,) = cudafit("resolve", "app>=1", *GTX, "--json").fixes
    for fix in (checked, resolved):
        assert (fix["command"], f"get it from {where}," in fix["summary"]) == ("", True)
    (home / name).write_bytes(data)
    unsure = fixes(cudafit("check", name, *GTX, "--json"))[0]
    assert unsure["command"].startswith("cudafit build . ")
    assert "in its source folder" in unsure["summary"]
    assert (where in unsure["summary"]) == where.startswith("https")


@pytest.mark.parametrize(("gpu", "cuda_from"), [("t4", "conda-forge"), ("k80", "base-image")])
def test_source_only_is_built_for_the_target(index, cudafit, paste, gpu, cuda_from):
    index.add(sdist("app", "1.0", SOURCE))
    (fix,) = fixes(cudafit("check", "app", "--no-deps", "--gpu", gpu, "--json"))
    assert paste(fix, "--plan").plan["cuda_from"] == cuda_from


def test_another_platform_has_no_command(publish, cudafit):
    publish("app", "1.0", "sm_90")
    (fix,) = fixes(cudafit("check", "app", "--no-deps", "--gpu", "gh200", "--json"))
    assert (fix["command"], "--arch x86_64" in fix["summary"]) == ("", True)
    (fix,) = fixes(cudafit("check", "app", "--no-deps", "--gpu", "sm_87", "--json"))
    assert fix["summary"] == "Get its aarch64 build"


def test_a_tag_that_promises_too_old_a_glibc(index, make, cudafit, paste):
    versions = make.path("versions")
    versions.write_text("GLIBC_2.34 { global: newer; };")
    libc = make.link("libc.so.6", make.c("void newer() {}"), f"-Wl,--version-script={versions}")
    module = make.module("ops", make.c("void newer(); void op() { newer(); }"), libc)
    index.add(wheel("app", "1.0"))
    index.add(wheel("app", "2.0", {"app/ops.so": module.read_bytes()}))
    (fix,) = fixes(cudafit("check", "app", "--no-deps", *GTX, "--glibc", "2.28", "--json"))
    assert paste(fix).pins == ["app==1.0"]


def test_no_build_helps_a_driver_that_is_older_than_the_gpu(index, publish, cudafit, paste):
    publish("app", "1.0", "sm_90")
    publish("app", "2.0", "sm_61")
    index.add(sdist("app", "2.0", SOURCE))
    flags = ("--no-deps", "--gpu", "h100", "--driver", "470", "--json")
    assert all(fix["needs_root"] for fix in fixes(cudafit("check", "app==1.0", *flags)))
    resolve, build, *_ = fixes(cudafit("check", "app", *flags))
    assert paste(resolve).pins == ["app==1.0"]
    assert paste(build, "--plan").plan["capabilities"] == ["9.0"]


def test_code_that_is_there_needs_another_cuda_and_no_gencode(publish, cudafit):
    publish("app", "1.0", "sm_61")
    report = cudafit("check", "app", "--no-deps", "--gpu", "6.1", "--driver", "470", "--json")
    assert fixes(report)[1]["summary"].startswith("Build it with CUDA ")
    assert "gencode" not in str(fixes(report))


def test_another_python_keeps_the_list_and_the_index(serve, index, publish, resolve, paste, home):
    other = serve()
    publish("app", "1.0", "sm_61", to=other, tag="cp39-cp39-manylinux_2_17_x86_64")
    (home / "wanted").write_text("app")
    result = resolve("-r", "wanted", "-i", other.url.replace("//", "//me:s3cret@"))
    assert "s3cret" not in result.out
    assert "-r wanted" in result.fixes[0]["command"]
    assert paste(result.fixes[0]).pins == ["app==1.0"]


@pytest.mark.parametrize("gpu", ["k80", "gtx1080", "v100", "rtx5090"])
@pytest.mark.parametrize(
    "machine",
    [(), ("--driver=390",), ("--driver=470",), ("--driver=595",), ("--glibc=2.12",)],
    ids=" ".join,
)
def test_a_build_is_offered_only_if_build_accepts_it(home, make, cudafit, paste, gpu, machine):
    (home / "CMakeLists.txt").write_text("project(k LANGUAGES CUDA)")
    (home / "libk.so").write_bytes(make.library("sm_90").read_bytes())
    found = fixes(cudafit("check", "libk.so", "--gpu", gpu, *machine, "--json"))
    offered = [fix for fix in found if fix["command"].startswith("cudafit build")]
    assert offered or machine
    for fix in offered:
        paste(fix, "--plan")
