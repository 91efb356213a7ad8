import pytest

import cudafit
from tests.support.making import write_files
from tests.support.mingw import SITE, dll, package, venv, with_linker
from tests.support.running import outcome
from tests.support.windows_cases import EXTENSION, PLAIN, all_cases, app

CASES = all_cases()


def said(report):
    return "\n".join(line for f in report.findings for line in (f.summary, *f.evidence))


def offered(report):
    return "\n".join(f"{fix.summary} {fix.command}" for f in report.findings for fix in f.fixes)


def check(folder, **flags):
    return cudafit.check(folder, gpu="RTX 4090", driver="576.02", **flags)


@pytest.mark.parametrize("name", CASES)
def test_the_error_and_its_culprit_are_named(name, tmp_path, monkeypatch):
    case = CASES[name]
    environment, on_path, _ = case.make(tmp_path)
    monkeypatch.setenv("PATH", str(on_path))
    report = check(environment)
    assert report.verdict == ("fails" if case.error else "fits"), said(report)
    if case.error:
        assert f"(error {case.error})" in report.findings[0].summary
        assert case.culprit in report.findings[0].summary
        assert "LD_LIBRARY_PATH" not in offered(report)
        assert report.findings[0].fixes


@pytest.mark.parametrize("named", ["", "python_embeded", "python_embeded/python.exe"])
def test_a_portable_applications_python(named, tmp_path):
    root = tmp_path / "Jürgen's ComfyUI"
    python = dll("python.exe", code="int main() { return 0; }")
    files = {"python.exe": python, "python312._pth": "python312.zip\r\n.\r\nimport site\r\n"}
    write_files(root / "python_embeded", files | {"python312.dll": dll("python312.dll", ["f"])})
    write_files(root / "python_embeded" / SITE, package("app", app()))
    assert outcome(check(root / named)) == "fails missing-library"
    write_files(root / "python_embeded", {"Dep.dll": dll("Dep.dll", ["work"])})
    assert outcome(check(root / named)) == "fits"


def test_condas_python_searches_its_library_folder(tmp_path):
    record = '{"name": "dep", "version": "1", "subdir": "win-64", "files": ["Library/bin/Dep.dll"]}'
    files = {"conda-meta/dep-1-0.json": record, "Library/bin/Dep.dll": dll("Dep.dll", ["work"])}
    write_files(
        tmp_path, files | {"python.exe": dll("python.exe", code="int main() { return 0; }")}
    )
    write_files(tmp_path / SITE, package("app", app()))
    assert outcome(check(tmp_path)) == "fits"
    (tmp_path / "Library/bin/Dep.dll").unlink()
    report = check(tmp_path)
    assert report.verdict == "fails"
    assert f"conda install -y -p '{tmp_path}' " in offered(report).replace(
        f" {tmp_path} ", f" '{tmp_path}' "
    )


@pytest.fixture(scope="module")
def kernels(make):
    return make.cuda("sm_89", to="fatbin").read_bytes()


def test_the_visual_cpp_runtime(tmp_path, kernels):
    core = dll("_core.pyd", needs={"MSVCP140.dll": ["_Mtx_lock"]}, fatbin=kernels)
    files = {"app/__init__.py": PLAIN, EXTENSION: with_linker(core, 14, 42)}
    environment = venv(tmp_path / "Users/env", package("app", files))
    report = check(environment)
    assert report.verdict == "fits"
    assert "needs Microsoft's Visual C++ runtime" in report.results[0].requirements
    system = write_files(tmp_path / "Windows/System32", {"readme.txt": ""})
    assert outcome(report := check(environment)) == "fails missing-library"
    assert "winget install" in offered(report)
    for version, expected in (("14.29.1.0", "caveats library-conflict"), ("14.44.1.0", "fits")):
        write_files(system, {"msvcp140.dll": dll("msvcp140.dll", ["_Mtx_lock"], version=version)})
        assert outcome(check(environment)) == expected


def nvidia(*names):
    files = {f"nvidia/cublas/bin/{name}": dll(name, ["f"]) for name in names}
    return package("nvidia-cublas-cu12", files)


def test_onnxruntime_searches_path_and_takes_wheels_on_request(tmp_path, monkeypatch, kernels):
    def onnxruntime(version):
        provider = dll(
            "cuda.dll", ["run"], {"cublas64_12.dll": ["f"], "cudnn64_7.dll": ["g"]}, fatbin=kernels
        )
        files = {
            "onnxruntime/capi/onnxruntime_pybind11_state.pyd": dll("state.pyd"),
            "onnxruntime/capi/onnxruntime_providers_cuda.dll": provider,
            "onnxruntime/capi/cudnn64_7.dll": dll("cudnn64_7.dll", ["g"]),
        }
        return package("onnxruntime-gpu", files, version)

    report = check(venv(tmp_path / "a", onnxruntime("1.22.0"), nvidia("cublas64_12.dll")))
    assert report.verdict == "fits"
    assert "onnxruntime.preload_dlls()" in " ".join(report.results[0].requirements)
    older = venv(tmp_path / "b", onnxruntime("1.20.0"), nvidia("cublas64_12.dll"))
    assert outcome(report := check(older)) == "fails missing-library"
    assert "$env:PATH = " in offered(report)
    monkeypatch.setenv("PATH", str(older / SITE / "nvidia/cublas/bin"))
    assert outcome(check(older)) == "fits"


def test_ctranslate2_needs_cublas_and_not_the_parts_of_a_cudnn_that_it_never_calls(
    tmp_path, kernels
):
    files = {
        "ctranslate2/_ext.cp312-win_amd64.pyd": dll("_ext.pyd", needs={"ctranslate2.dll": ["f"]}),
        "ctranslate2/ctranslate2.dll": dll(
            "ctranslate2.dll", ["f"], {"MSVCP140.dll": ["g"]}, fatbin=kernels
        ),
        "ctranslate2/cudnn64_9.dll": dll("cudnn64_9.dll", ["g"]),
    }
    environment = venv(tmp_path, package("ctranslate2", files))
    (finding,) = [f for f in check(environment).findings if f.severity != "note"]
    assert "needs cublas64_12.dll, which" in finding.summary
    write_files(environment / SITE, nvidia("cublas64_12.dll"))
    assert "$env:PATH = " in offered(check(environment))
    torch = {"torch/lib/cublas64_12.dll": dll("cublas64_12.dll", ["f"])}
    torch["torch/lib/torch_cuda.dll"] = dll("torch_cuda.dll", ["f"], fatbin=kernels)
    write_files(environment / SITE, package("torch", torch, "2.8.0+cu129"))
    assert outcome(check(environment)) == "fits"


def torch_files(source, **libraries):
    files = {f"torch/lib/{name}.dll": data for name, data in libraries.items()}
    files["torch/_C.cp312-win_amd64.pyd"] = dll("_C.pyd", needs={"torch_cpu.dll": ["add"]})
    files["torch/lib/torch_cpu.dll"] = dll("torch_cpu.dll", ["add"])
    return package("torch", files | {"torch/__init__.py": source}, "2.4.0")


def test_an_older_torch_loads_every_dll_in_its_folder(tmp_path):
    fbgemm = dll("fbgemm.dll", ["f"], {"libomp140.x86_64.dll": ["omp"]})
    report = check(venv(tmp_path / "a", torch_files('glob("*.dll")', fbgemm=fbgemm)))
    assert report.verdict == "fails"
    assert "fbgemm.dll -> libomp140.x86_64.dll" in said(report)
    report = check(venv(tmp_path / "b", torch_files("", fbgemm=fbgemm)))
    assert outcome(report) == "caveats cpu-only-build"
    assert "PyPI's torch for Windows has no CUDA" in said(report)
    assert "--index-url https://download.pytorch.org/whl/cu" in offered(report)


def test_an_extension_for_another_torch(tmp_path):
    extension = package("app", app(needs={"torch_cpu.dll": ["subtract"]}), requires=["torch"])
    report = check(venv(tmp_path, torch_files(""), extension))
    assert "framework-abi" in outcome(report).split()
    assert "subtract" in said(report)


def test_cudnn_8_asks_for_zlib(tmp_path, kernels):
    asks = 'const char *name = "zlibwapi.dll";'
    files = {
        "app/cudnn_cnn_infer64_8.dll": dll(
            "cudnn_cnn_infer64_8.dll", ["f"], fatbin=kernels, code=asks
        ),
        **app(needs={"cudnn_cnn_infer64_8.dll": ["f"]}),
    }
    report = check(venv(tmp_path, package("app", files)))
    assert outcome(report) == "caveats missing-library"
    assert "zlibwapi.dll" in report.findings[0].summary


def test_a_static_library_is_refused_and_not_passed(tmp_path):
    write_files(tmp_path, {"kernels.lib": b"!<arch>\n"})
    with pytest.raises(cudafit.CudafitError, match="not a binary"):
        check(tmp_path / "kernels.lib")


def test_tensorflow_is_sent_to_wsl(tmp_path):
    files = {"tensorflow/python/_pywrap_tensorflow_internal.pyd": dll("state.pyd")}
    report = check(venv(tmp_path, package("tensorflow-intel", files, "2.15.0")))
    assert outcome(report) == "caveats cpu-only-build"
    assert "ended with 2.10" in offered(report)
    assert "wsl.exe --install" in offered(report)
