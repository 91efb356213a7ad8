"""cudafit on a real Windows Python, and its verdicts beside the real import."""

import re
import shutil
import zipfile
from importlib.util import find_spec
from pathlib import Path, PureWindowsPath

import pytest

from cudafit.model.remedies import Call, SetVariable
from cudafit.remedies.windows_shells import Cmd
from tests.support.making import wheel, write_files
from tests.support.mingw import SITE, dll, venv
from tests.support.running import run_json
from tests.support.wheels import real_wheel
from tests.support.windows_cases import all_cases, app
from tests.support.wine import Wine, windows

pytestmark = pytest.mark.wine

CASES = all_cases()
TARGET = ("--gpu", "RTX 4090", "--driver", "576.02")
NVML = """
#include <string.h>
#define API __declspec(dllexport) int
API nvmlInitWithFlags(int flags) { return 0; }
API nvmlSystemGetDriverVersion(char *text, int size) { strcpy(text, "576.02"); return 0; }
API nvmlDeviceGetCount_v2(int *count) { *count = 1; return 0; }
API nvmlDeviceGetHandleByIndex_v2(int index, void **handle) { *handle = handle; return 0; }
API nvmlDeviceGetName(void *h, char *t, int n) { strcpy(t, "NVIDIA GeForce RTX 5090"); return 0; }
API nvmlDeviceGetCudaComputeCapability(void *h, int *a, int *b) { *a = 12; *b = 0; return 0; }
"""
NVCUDA = """
#define API __declspec(dllexport) int
API cuInit(int flags) { return 0; }
API cuDriverGetVersion(int *version) { *version = 12090; return 0; }
API cuDeviceGetCount(int *count) { *count = 0; return 0; }
"""


@pytest.fixture(scope="module")
def wine():
    started = Wine()
    yield started
    started.stop()


@pytest.fixture
def folder(wine):
    path = wine.drive / "Jürgen Ü"
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir()
    yield path
    shutil.rmtree(path, ignore_errors=True)


def real_failure(wine, python, env=None, code="import app"):
    """Windows' error number and the loader's lines, or 0.

    Wine loads a DLL that lacks a function, and gives 126 for a dependency that it cannot load.
    """
    done = wine.run(
        python, "-c", code, env={**(env or {}), "WINEDEBUG": "-all,warn+module,err+module"}
    )
    log = done.stderr.splitlines()
    if lost := [line for line in log if "module not found for forward" in line]:
        return 126, "\n".join(lost)
    if lacking := [
        line for line in log if re.search(r"No implementation for .*site-packages", line)
    ]:
        return 127, "\n".join(lacking)
    if done.returncode == 0:
        return 0, ""
    refused = r"Failed to load module .*status=c0000(07b|12f|130|020)|Bad EXE format"
    if lines := [line for line in log if re.search(refused, line)]:
        return 193, "\n".join(lines)
    lines = [line for line in log if "err:module" in line]
    return 126, "\n".join(lines or log[-3:])


def address(path):
    return PureWindowsPath(windows(path)).as_uri()


def summaries(report):
    return [(f["cause"], f["severity"], f["summary"]) for f in report["findings"]]


@pytest.mark.parametrize("name", CASES)
def test_the_verdict_is_the_real_imports_and_fix_mends(name, wine, folder):
    case = CASES[name]
    environment, on_path, wheels = case.make(folder)
    python = wine.make_real(environment)
    env = {"WINEPATH": windows(on_path), "PIP_FIND_LINKS": address(wheels)}
    error, log = real_failure(wine, python, env)
    assert error == case.error, log
    assert case.culprit.lstrip("#").removesuffix(".dll").lower() in log.lower()
    report = wine.json("check", environment, *TARGET, env=env)
    on_linux = run_json("check", environment, *TARGET, env={"PATH": str(on_path)})
    assert report["verdict"] == ("fails" if case.error else "fits")
    assert summaries(report) == summaries(on_linux)
    if case.error:
        assert case.culprit in report["findings"][0]["summary"]
        repair = wine.json("fix", environment, *TARGET, "--yes", env=env)
        assert (repair["applied"], repair["verdict"] == "fits") == (case.is_mendable,) * 2, repair
        assert not case.is_mendable or real_failure(wine, python, env) == (0, "")


def test_a_dll_in_use_is_left_alone_and_a_fix_is_undone(wine, folder):
    environment, _, wheels = CASES["an older dependency"].make(folder)
    python = wine.make_real(environment)
    env = {"PIP_FIND_LINKS": address(wheels)}

    def files():
        paths = (path for path in environment.rglob("*") if "__pycache__" not in path.parts)
        return {path: path.is_file() and path.read_bytes() for path in paths}

    before = files()
    with wine.start(python, "-c", "import app; print(flush=True); input()") as user:
        user.stdout.readline()
        done = wine.cudafit("fix", environment, *TARGET, "--yes", env=env)
        user.communicate(b"\n")
    assert done.returncode == 2
    assert re.search(r"Dep\.dll is in use.* close python\.exe \(process \d+\)", done.stderr), (
        done.stderr
    )
    assert files() == before
    assert wine.json("fix", environment, *TARGET, "--yes", env=env)["applied"]
    assert wine.json("fix", environment, *TARGET, "--undo")["undone"]
    assert files() == before


def test_an_embedded_python_is_mended(wine, folder):
    made, _, wheels = CASES["NVIDIA's wheel not installed"].make(folder)
    embedded = folder / "portable/python_embeded"
    shutil.copytree(made / "Lib", embedded / "Lib")
    for path in (wine.home / "python.exe", *wine.home.glob("*.dll")):
        shutil.copy(path, embedded)
    lines = [windows(wine.home / "Lib"), windows(wine.home / "DLLs"), ".", "import site"]
    write_files(embedded, {"python312._pth": "\r\n".join(lines)})
    assert real_failure(wine, embedded / "python.exe")[0] == 126
    env = {"PIP_FIND_LINKS": address(wheels)}
    assert wine.json("fix", embedded.parent, *TARGET, "--yes", env=env)["verdict"] == "fits"
    assert real_failure(wine, embedded / "python.exe") == (0, "")


def test_host_asks_the_drivers_dlls(wine):
    assert wine.json("host")["gpus"] == []
    try:
        write_files(wine.system, {"nvml.dll": dll("nvml.dll", code=NVML)})
        assert "nvcuda.dll does not load" in wine.cudafit("host").stdout
        write_files(wine.system, {"nvcuda.dll": dll("nvcuda.dll", code=NVCUDA)})
        host = wine.json("host")
        assert (host["os"], host["driver"], host["cuda"]) == ("windows", "576.02", "12.9")
        assert [gpu["capability"] for gpu in host["gpus"]] == ["12.0"]
        assert "CUDA is ready on" in wine.cudafit("host").stdout
    finally:
        for name in ("nvml.dll", "nvcuda.dll"):
            (wine.system / name).unlink(missing_ok=True)


def test_check_build_holds_msvc_to_the_toolkits_header(wine, folder):
    says = 'int puts(const char *); int main() { puts("release 12.1, V12.1.105"); }'
    toolkit = {
        "bin/nvcc.exe": dll("nvcc.exe", code=says),
        "include/cuda_runtime_api.h": "",
        "include/crt/host_config.h": "#if _MSC_VER < 1910 || _MSC_VER >= 1940\n",
    }
    programs = wine.drive / "Program Files"
    studio, nvidia = programs / "Microsoft Visual Studio", programs / "NVIDIA GPU Computing Toolkit"
    tools = "2022/Community/VC/Tools/MSVC/14.{}.1/bin/Hostx64/x64/cl.exe"
    try:
        write_files(nvidia / "CUDA/v12.1", toolkit)
        for minor, verdict in ((38, "fits"), (44, "fails")):
            write_files(
                studio, {tools.format(minor): dll("cl.exe", code=says, version=f"19.{minor}.1.0")}
            )
            report = wine.json("check", venv(folder), "--build", *TARGET)
            assert report["verdict"] == verdict, report
        assert "accepts MSVC 19.10 to 19.39" in report["findings"][0]["summary"]
        assert "-vcvars_ver=14.38" in report["findings"][0]["fixes"][0]["summary"]
        found = [(each["name"], each["version"]) for each in wine.json("host")["probe"]["software"]]
        assert found == [("nvcc", "12.1.105"), ("msvc", "19.44"), ("msvc", "19.38")]
    finally:
        shutil.rmtree(studio, ignore_errors=True)
        shutil.rmtree(nvidia, ignore_errors=True)


def test_inspect_explain_and_resolve_answer_as_on_linux(wine, folder, make):
    for version, code in (("1.0", "sm_89"), ("2.0", "sm_90")):
        kernels = dll("Dep.dll", ["work"], fatbin=make.cuda(code, to="fatbin").read_bytes())
        path = wheel(folder, "app", app() | {"app/Dep.dll": kernels}, version, platform="win_amd64")
    assert wine.json("inspect", path) == run_json("inspect", path)
    log = (
        write_files(folder, {"log": "DLL load failed while importing _C: 找不到指定的模块。"})
        / "log"
    )
    assert summaries(wine.json("explain", log, *TARGET)) == summaries(
        run_json("explain", log, *TARGET)
    )
    asked = ("resolve", "app", *TARGET, "--python", "3.12")
    env = {"PIP_FIND_LINKS": address(folder)}
    found = wine.json(*asked, "--install", folder / "new", env=env)
    on_linux = run_json(
        *asked, "--os", "windows", env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": folder.as_uri()}
    )
    assert found["pins"] == on_linux["pins"] == ["app==1.0"]
    assert real_failure(wine, folder / "new/Scripts/python.exe") == (0, "")
    for command in (("build", "app"), ("run", "ubuntu")):
        assert "WSL2" in wine.cudafit(*command, *TARGET).stderr


def test_cmd_takes_a_rendered_line(wine, folder):
    words = ["a b", "x<2,>1", "[c]&d", "C:\\a b\\"]
    show = Call(
        (
            windows(wine.home / "python.exe"),
            "-c",
            "import sys, os; print(sys.argv[1:], os.getenv('A'))",
            *words,
        )
    )
    write_files(folder, {"a.bat": Cmd().line([SetVariable("A", "1 & 2"), show]) + "\r\n"})
    assert f"{words} 1 & 2" in wine.run("cmd", "/c", folder / "a.bat").stdout


@pytest.mark.parametrize(
    ("pin", "module", "lost"),
    [
        ("ctranslate2==4.9.5", "ctranslate2._ext", "ctranslate2/libiomp5md.dll"),
        ("torch==2.16.0", "torch._C", "torch/lib/uv.dll"),
    ],
)
def test_a_real_package_that_lost_a_dll(wine, folder, pin, module, lost):
    """Only the package's own loading is run, since its Python dependencies are not installed."""
    path = real_wheel(f"{pin}@win_amd64")
    environment = venv(folder / "env")
    python = wine.make_real(environment)
    typing_extensions = Path(find_spec("typing_extensions").origin)
    with zipfile.ZipFile(path) as archive:
        archive.extractall(environment / SITE)
    write_files(environment / SITE, {"typing_extensions.py": typing_extensions})
    code = f"import sys\ntry: import {module}\nexcept Exception: pass\n"
    code += f"sys.exit({module!r} not in sys.modules)"
    assert wine.run(python, "-c", code).returncode == 0
    name = lost.rpartition("/")[2]
    assert name not in str(summaries(wine.json("check", environment, *TARGET)))
    (environment / SITE / lost).unlink()
    error, log = real_failure(wine, python, code=code)
    assert (error, name in log) == (126, True)
    first = wine.json("check", environment, *TARGET)["findings"]
    assert any(f["severity"] == "error" and name in f["summary"] for f in first)
