"""cpu-instructions, with qemu-user as the oracle."""

import subprocess

import pytest

import cudafit
from tests.support.making import distribution, venv
from tests.support.running import outcome

LOOP = "float v[64]; {} void twice(void) {{ for (int i = 0; i < 64; i++) v[i] = v[i] * v[i] + 2; }}"


def program(make, source, *flags):
    path = make.path("main.c")
    path.write_text(source)
    make.toolchain.gcc("-O3", *flags, path, "-o", path.with_suffix(""))
    return path.with_suffix("")


def runs_on(cpu, path):
    return subprocess.run(["qemu-x86_64", "-cpu", cpu, path], capture_output=True).returncode == 0


@pytest.mark.parametrize("cpu", ["Nehalem", "SandyBridge", "Haswell"])
@pytest.mark.parametrize("level", [2, 3, 4])
def test_a_declared_level(make, cpu, level):
    path = program(
        make, LOOP.format("") + "int main() { twice(); }", f"-march=x86-64-v{level}", "-mneeded"
    )
    expected = "fits" if runs_on(cpu, path) else "fails cpu-instructions"
    assert outcome(cudafit.check(path, gpu="t4", cpu=cpu)) == expected


def test_avx512_behind_a_run_time_test_proves_nothing(make):
    path = program(
        make,
        LOOP.format('__attribute__((target_clones("avx512f", "default")))')
        + "int main() { twice(); }",
    )
    assert "%zmm" in make.toolchain.binutil("objdump", "-d", path).stdout
    assert runs_on("Nehalem", path)
    assert outcome(cudafit.check(path, gpu="t4", cpu="nehalem")) == "fits"


@pytest.mark.parametrize(
    ("platform", "cpu", "severities"),
    [
        ("manylinux2014", "nehalem", ["error"]),
        ("manylinux2014", "sandybridge", []),
        ("manylinux2014", "skylake_avx512", ["note"]),
        ("linux", "nehalem", []),
    ],
)
def test_official_tensorflow_is_built_for_avx_and_no_more(
    make, tmp_path, platform, cpu, severities
):
    files = {"tensorflow/libtensorflow_framework.so.2": make.link("libtf.so", make.c("int x;"))}
    env = venv(tmp_path, distribution("tensorflow", "2.15.0", files, platform=f"{platform}_x86_64"))
    findings = cudafit.check(env, gpu="t4", cpu=cpu).findings
    assert [
        finding.severity for finding in findings if finding.cause == "cpu-instructions"
    ] == severities
