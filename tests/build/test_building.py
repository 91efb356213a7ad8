"""Real builds, with the toolchain that cudafit itself chooses and installs."""

import json
import re
import shlex
import subprocess

import pytest

from tests.support.cache import CACHE
from tests.support.environment import Environment
from tests.support.making import deb, write_files
from tests.support.running import assert_refused, run, run_json

# The toolchains are large, so they outlive the test run.
KEPT = {"CUDAFIT_CACHE": str(CACHE / "cudafit")}

# As in the story: Maxwell only, and for whichever CPU happens to build it.
PROJECT = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.18)
        project(trainer LANGUAGES CXX CUDA)
        find_package(CUDAToolkit REQUIRED)
        add_executable(trainer kernel.cu main.cpp)
        set_target_properties(trainer PROPERTIES CUDA_ARCHITECTURES OFF)
        target_compile_options(trainer PRIVATE
          "$<$<COMPILE_LANGUAGE:CUDA>:SHELL:-gencode arch=compute_50,code=sm_50>"
          "$<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_52,code=sm_52>"
          "$<$<COMPILE_LANGUAGE:CXX>:-march=native>")
        if(DRIVER)
          target_link_libraries(trainer CUDA::cuda_driver)
        endif()
    """,
    "kernel.cu": "__global__ void train(float* p) { *p += 1; }",
    "main.cpp": """
        float v[64];
        int main(int n, char**) { for (float& x : v) x = x * x + n; return v[5] != 1; }
    """,
}


def build(*args, **options):
    return run_json("build", *args, env={**KEPT, **options.pop("env", {})}, **options)


def test_the_package_without_pascal_is_rebuilt_by_the_fix_that_check_prints(make, tmp_path):
    package = deb(
        tmp_path, "trainer", {"./usr/bin/trainer": make.library("sm_50 sm_52", name="trainer")}
    )
    report = run_json("check", package, "--gpu", "GTX 1080", "--driver", "535")
    (fix,) = (
        f["command"]
        for f in report["findings"][0]["fixes"]
        if f["command"].startswith("cudafit build")
    )
    project = write_files(tmp_path / "it's a project", PROJECT)
    outcome = build(*shlex.split(fix)[2:], cwd=project)
    assert (outcome["verdict"], outcome["plan"]["cuda"]) == ("fits", "12.2")
    (binary,) = run_json("inspect", project / "dist/bin/trainer")["binaries"]
    assert (list(binary["sass"]), list(binary["ptx"])) == (["sm_61"], ["compute_61"])
    assert (
        run(
            "check", project / "dist/bin/trainer", "--gpu", "GTX 1080", "--driver", "535"
        ).returncode
        == 0
    )
    assert {path.name for path in project.iterdir()} == {*PROJECT, "dist"}

    again = build(project / "dist/cudafit-build.lock", "--out", tmp_path / "again")
    assert again["verdict"] == "fits"
    first, second = (
        json.loads((out / "cudafit-build.lock").read_text())
        for out in (project / "dist", tmp_path / "again")
    )
    assert first == second
    assert "://" not in " ".join(first["toolchain"])


@pytest.mark.parametrize(("cpu", "runs_on_nehalem"), [("haswell", False), ("nehalem", True)])
def test_the_cpu_is_the_targets_and_not_the_builders(toolchain, tmp_path, cpu, runs_on_nehalem):
    project = write_files(tmp_path / "project", PROJECT)
    outcome = build(
        project, "--gpu", "t4", "--driver", "535", "--cpu", cpu, "--out", tmp_path / "out"
    )
    assert outcome["verdict"] == "fits"
    program = tmp_path / "out/bin/trainer"
    main = toolchain.binutil("objdump", "--disassemble=main", program).stdout
    assert ("vfmadd" in main) == (cpu == "haswell")
    statuses = [
        subprocess.run(["qemu-x86_64", "-cpu", model, program], capture_output=True).returncode
        for model in ("Haswell", "Nehalem")
    ]
    assert [status == 0 for status in statuses] == [True, runs_on_nehalem]
    assert (
        run("check", program, "--gpu", "t4", "--cpu", "nehalem").returncode == 0
    ) == runs_on_nehalem


def test_the_stub_is_there_at_link_time_and_not_in_the_result(tmp_path):
    source = {**PROJECT, "main.cpp": "#include <cuda.h>\nint main() { return cuInit(0); }"}
    project = write_files(tmp_path / "project", source)
    flags = ("--gpu", "t4", "--driver", "535", "--out", tmp_path / "out")
    assert run("build", project, *flags, "--", "-DDRIVER=ON", env=KEPT).returncode == 0
    (binary,) = run_json("inspect", tmp_path / "out")["binaries"]
    assert "libcuda.so.1" in binary["needed"]
    assert "stubs" not in str(binary["rpath"] + binary["runpath"])


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ("echo 'int main() {}' | gcc -xc - -o $OUT/program", "cpu-only-build"),
        ('"$REAL_NVCC" -ccbin g++ -arch=sm_80 -c kernel.cu -o $OUT/kernel.o', "no-kernel-image"),
        ('"$REAL_NVCC" -arch=sm_35 -c kernel.cu', "unsupported-arch"),
        ("read -r answer", "build-failed"),
    ],
)
def test_a_build_that_fails_or_makes_the_wrong_thing(tmp_path, steps, cause):
    recipe = f"format = 1\nname = 'mine'\n[[releases]]\ncmake = '3.31'\ncompile = '''{steps} '''\n"
    project = write_files(tmp_path, {**PROJECT, "mine.toml": recipe})
    done = run(
        "build",
        ".",
        "--recipe",
        "mine.toml",
        "--gpu",
        "t4",
        "--driver",
        "535",
        env=KEPT,
        cwd=project,
    )
    assert done.returncode == 1
    assert re.search(rf"^error {cause}", done.stdout, re.M), done.stdout
    assert (project / "dist/cudafit-build.log").read_text().startswith("+ ")


def test_an_engine_is_handed_the_dockerfile_and_its_output_is_checked(make, tmp_path):
    engine = f"""#!/bin/bash
    cp "${{4#--file=}}" {tmp_path}/seen
    test -f "$5/kernel.cu" && cp {make.library("sm_52")} "${{3##*dest=}}"
    """
    write_files(tmp_path, {"bin/podman": engine})
    (tmp_path / "bin/podman").chmod(0o755)
    project = write_files(tmp_path / "project", PROJECT)
    outcome = build(
        project,
        "--gpu",
        "t4",
        "--engine",
        "podman",
        "--out",
        tmp_path / "out",
        env={"PATH": f"{tmp_path}/bin:/usr/bin:/bin"},
    )
    assert outcome["findings"][0]["cause"] == "no-kernel-image"
    assert re.search(r'"cuda-nvcc-impl ==12\.9\.\d+ ', (tmp_path / "seen").read_text())


def test_an_old_toolkit_must_be_given(tmp_path):
    project = write_files(tmp_path, PROJECT)
    assert_refused(run("build", project, "--gpu", "k80", cwd=project), "--toolkit", "--base-image")
    assert not (project / "dist").exists()


@pytest.mark.large
def test_a_public_torch_extension(tmp_path):
    env = Environment(tmp_path / "env").install("torch==2.8.0", "numpy")
    outcome = build(
        "torchsort==0.1.10",
        "--gpu",
        "a100",
        "--out",
        tmp_path / "out",
        env={"VIRTUAL_ENV": str(env.folder)},
    )
    assert (outcome["verdict"], outcome["plan"]["cuda"]) == ("fits", "12.8"), outcome["findings"]
    env.install("--no-deps", *outcome["outputs"])
    assert env.loads("import torch, torchsort.isotonic_cuda")
    assert env.check() == ([], "fits")


@pytest.mark.large
def test_a_public_cmake_project(tmp_path):
    outcome = build(
        "pyscamp==4.0.1",
        "--gpu",
        "GTX 1080",
        "--cuda",
        "12.6",
        "--python",
        "3.11",
        "--out",
        tmp_path,
    )
    assert outcome["verdict"] == "fits", outcome["findings"]
    (binary,) = run_json("inspect", *outcome["outputs"])["binaries"]
    assert (list(binary["sass"]), binary["toolkit"]) == (["sm_61"], "12.6")
