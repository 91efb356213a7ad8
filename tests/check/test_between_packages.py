"""Each fault is made for real: the import fails, the cause comes first, and the fix mends both."""

import os
import shutil
import subprocess

import pip
import pytest

from tests.support.environment import TARGET, Environment, by_hand
from tests.support.making import wheel, write_files


@pytest.fixture
def env(tmp_path):
    return Environment(tmp_path / "my env")


@pytest.fixture(scope="module")
def gpu_module(make):
    def module(*inputs, calls=""):
        code = make.c(
            "".join(
                f"void {name}(void); void *use_{n} = {name};"
                for n, name in enumerate(calls.split())
            )
        )
        return make.module("_p", make.cuda("sm_80", "kernel0"), code, *inputs, cudart="static")

    return module


@pytest.fixture(scope="module")
def exporting(make):
    def library(soname, names, version=None, *inputs):
        script = make.path("map")
        script.write_text(f"{version} {{ global: *; }};")
        code = make.c("".join(f"void {name}(void) {{}}" for name in names.split()))
        return make.link(
            soname, code, *inputs, *([f"-Wl,--version-script={script}"] * bool(version))
        )

    return library


def runpath(folder):
    return f"-Wl,--enable-new-dtags,-rpath,$ORIGIN/../{folder}"


def test_a_library_that_is_installed_but_not_on_the_search_path(env, gpu_module, exporting):
    library = exporting("libcusparse.so.12", "cusparseCreate")
    env.add("p", "1", {"p/_p.so": gpu_module(library)})
    (finding,), _ = env.check()
    assert "nvidia-cusparse-cu12" in by_hand(finding)[0]["command"]
    assert "libcusparse-12-9" in by_hand(finding)[1]["command"]
    env.add("nvidia-cusparse-cu12", "12.5", {"nvidia/cusparse/lib/libcusparse.so.12": library})
    finding = env.fails_then_recovers("missing-library")
    assert finding["evidence"][0].endswith("-> _p.so -> libcusparse.so.12")
    assert "not in the default folders" in finding["evidence"][-1]


def test_a_package_that_preloads_by_path_is_believed(env, gpu_module, exporting):
    library = exporting("libcusparse.so.12", "cusparseCreate")
    env.add("nvidia-cusparse-cu12", "12.5", {"nvidia/cusparse/lib/libcusparse.so.12": library})
    source = "ctypes.CDLL(find('nvidia'))"
    env.add("p", "1", {"p/__init__.py": source, "p/_p.so": gpu_module(library)})
    assert env.check() == ([], "fits")


@pytest.mark.parametrize(
    ("soname", "version", "variable"),
    [
        ("libnvJitLink.so.12", "libnvJitLink.so.12", "LD_LIBRARY_PATH"),
        ("libnccl.so.2", None, "LD_LIBRARY_PATH"),
        ("libany.so.1", None, "LD_PRELOAD"),
    ],
)
def test_an_older_copy_wins(env, gpu_module, exporting, tmp_path, soname, version, variable):
    new = exporting(soname, "ncclOld ncclNew", version)
    old = write_files(
        tmp_path / "old cuda" if "PATH" in variable else tmp_path / "old",
        {soname: exporting(soname, "ncclOld", version)},
    )
    env.add("nvidia-part", "12.9", {f"nvidia/part/{soname}": new})
    env.add("p", "1", {"p/_p.so": gpu_module(new, runpath("nvidia/part"), calls="ncclOld ncclNew")})
    assert env.check() == ([], "fits")
    env.variables[variable] = f"/keep:{old}/" if "PATH" in variable else f"{old}/{soname}"
    finding = env.fails_then_recovers("library-conflict")
    assert "lacks ncclNew" in finding["summary"]
    assert f"found through {variable}: {old}/{soname}" in finding["evidence"]
    assert env.variables[variable] == ("/keep" if "PATH" in variable else "")


def test_a_warning_about_a_copy_does_not_hide_that_it_lacks_a_symbol(
    env, make, gpu_module, exporting
):
    """NCCL survives being of another CUDA, but not being of an older release."""
    calls = make.c("void ncclCommResume(void); void *use = ncclCommResume;")
    wanted = exporting("libnccl.so.2", "ncclCommResume")
    runtime = exporting("libcudart.so.13", "cudaMalloc")
    module = make.module("_p", calls, wanted, runtime, runpath("nvidia/nccl"))
    other = make.link("libnccl.so.2", make.cuda("sm_80", "kernel0"), cudart="static")
    env.add("p", "1", {"p/_p.so": module, "nvidia/nccl/libcudart.so.13": runtime})
    env.add("nvidia-nccl-cu13", "2.30", {"nvidia/nccl/libnccl.so.2": other})
    (finding,), verdict = env.check()
    assert (verdict, env.loads("p/_p.so")) == ("fails", False)
    assert "lacks ncclCommResume" in finding["summary"]
    assert by_hand(finding)[0]["command"].endswith("--no-deps nvidia-nccl-cu13==2.30")


def test_an_rpath_beats_the_older_copy(env, gpu_module, exporting, tmp_path):
    new = exporting("libnccl.so.2", "ncclNew")
    env.add("nvidia-nccl-cu12", "2", {"nvidia/nccl/libnccl.so.2": new})
    env.add(
        "p",
        "1",
        {
            "p/_p.so": gpu_module(
                new, "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../nvidia/nccl", calls="ncclNew"
            )
        },
    )
    env.variables["LD_LIBRARY_PATH"] = str(exporting("libnccl.so.2", "ncclOld").parent)
    assert env.check() == ([], "fits")
    assert env.loads("p/_p.so")


def test_an_old_cxx_runtime_wins(env, gpu_module, exporting):
    symbol = "_ZSt24__throw_out_of_range_fmtPKcz"
    new = exporting("libstdc++.so.6", symbol, "GLIBCXX_3.4.20")
    env.add("p", "1", {"p/_p.so": gpu_module(new, calls=symbol)})
    env.variables["LD_LIBRARY_PATH"] = str(
        exporting("libstdc++.so.6", "old", "GLIBCXX_3.4.19").parent
    )
    assert "GLIBCXX_3.4.20" in env.fails_then_recovers("glibc-too-old")["summary"]


def test_the_stub_is_told_by_content_and_only_where_it_would_load(
    env, gpu_module, toolchain, tmp_path
):
    stub = toolchain.cuda_lib / "stubs/libcuda.so"
    env.add("p", "1", {"p/_p.so": gpu_module(), "p/stubs/libcuda.so": stub})
    env.variables["LD_LIBRARY_PATH"] = f"{stub.parent}:{toolchain.prefix}/cuda-compat"
    assert env.check() == ([], "fits")
    env.variables["LD_LIBRARY_PATH"] = str(write_files(tmp_path / "driver", {"libcuda.so.1": stub}))
    env.fails_then_recovers("stub-library", module=None)


def test_two_wheels_write_one_path(env, gpu_module, exporting, make, tmp_path):
    def nccl(name, library):
        return wheel(tmp_path, name, {"nvidia/nccl/libnccl.so.2": library})

    ours = exporting("libnccl.so.2", "ncclA")
    wheels = [
        nccl("nvidia-nccl-cu12", ours),
        nccl("nvidia-nccl-cu13", exporting("libnccl.so.2", "ncclOther")),
    ]
    env.add(
        "p",
        "1",
        {"p/_p.so": gpu_module(ours, runpath("nvidia/nccl"), calls="ncclA")},
        requires=["nvidia-nccl-cu12"],
    )
    shutil.copytree(os.path.dirname(pip.__file__), env.site / "pip")
    env.variables.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=str(tmp_path))
    for path in wheels:
        subprocess.run([env.python, "-m", "pip", "install", "-q", "--no-index", path], check=True)
    assert (
        "nvidia-nccl-cu13 1.0 overwrites" in env.fails_then_recovers("clobbered-files")["summary"]
    )
    (env.site / "nvidia/nccl/libnccl.so.2").unlink()
    env.fails_then_recovers("missing-library")


@pytest.mark.parametrize(("exported", "severity"), [("curandA", "warning"), ("curandB", "error")])
def test_another_cudas_copy_fails_only_if_it_lacks_a_function(
    env, gpu_module, exporting, exported, severity
):
    path = "nvidia/curand/libcurand.so.10"
    ours = exporting("libcurand.so.10", "curandA")
    env.add("nvidia-curand-cu12", "1", {path: ours})
    env.add("nvidia-curand-cu11", "1", {path: exporting("libcurand.so.10", f"{exported} curandC")})
    module = gpu_module(ours, runpath("nvidia/curand"), calls="curandA")
    env.add("p", "1", {"p/_p.so": module}, requires=["nvidia-curand-cu12"])
    findings, _ = env.check(*TARGET)
    assert [f["severity"] for f in findings if f["cause"] == "clobbered-files"] == [severity]


@pytest.mark.parametrize(("order", "verdict"), [(1, "fails"), (-1, "fits")])
def test_a_cpu_build_over_the_gpu_build_and_the_reverse(env, make, gpu_module, order, verdict):
    state = "onnxruntime/capi/onnxruntime_pybind11_state.so"
    provider = {"onnxruntime/capi/libonnxruntime_providers_cuda.so": make.library("sm_80")}
    builds = [
        ("onnxruntime-gpu", {state: make.module("gpu"), **provider}),
        ("onnxruntime", {state: make.module("cpu")}),
    ]
    for name, files in builds[::order]:
        env.add(name, "1.10", files)
    findings, found = env.check(*TARGET, "--ignore", "missing-library")
    assert found == verdict
    assert [f["cause"] for f in findings if not f["ignored"]] == ["clobbered-files"] * (
        verdict == "fails"
    )


def cudnn_part(make, part, release):
    compare = f'__asm__("cmp ${release}, %rdi");'
    return make.link(
        f"libcudnn_{part}.so.9",
        make.c(f"void cudnn{part.title().replace('_', '')}VersionCheck(void) {{ {compare} }}"),
    )


def test_parts_of_two_cudnn_releases(env, make, gpu_module, tmp_path):
    main = make.link("libcudnn.so.9", make.c("int x;"), "-Wl,--enable-new-dtags,-rpath,$ORIGIN")
    parts = "graph ops cnn adv heuristic engines_precompiled engines_runtime_compiled"
    files = {
        f"nvidia/cudnn/{path.name}": path
        for path in (main, *(cudnn_part(make, p, 91002) for p in parts.split()))
    }
    env.add("nvidia-cudnn-cu12", "9.10.2", files)
    env.add("p", "1", {"p/_p.so": gpu_module(main, runpath("nvidia/cudnn"))})
    env.variables["LD_LIBRARY_PATH"] = str(cudnn_part(make, "cnn", 90100).parent)
    assert (
        "cuDNN 9.1.0, and the other parts are of 9.10.2"
        in env.fails_then_recovers("library-conflict", None)["summary"]
    )


@pytest.mark.parametrize(
    ("major", "parts", "verdict"),
    [
        (9, "graph ops cnn adv heuristic engines_precompiled engines_runtime_compiled", "fails"),
        (8, "ops_infer cnn_infer", "caveats"),
    ],
)
def test_importing_torch_does_not_show_cudnns_parts_to_a_bundled_cudnn(
    env, make, gpu_module, major, parts, verdict
):
    names = [f"libcudnn_{part}.so.{major}" for part in parts.split()]
    use = f'#include <dlfcn.h>\nint use(void) {{ return !!dlopen("{names[0]}", RTLD_LAZY); }}'
    main = make.link(f"libcudnn.so.{major}", make.c(use), runpath("cudnn"))
    bundled = make.link(f"libcudnn-74a4c495.so.{major}.1.0", make.c(use))
    cudnn = [main, *(make.link(name, make.c("int x;")) for name in names)]
    env.add("nvidia-cudnn-cu12", f"{major}.1.0", {f"cudnn/{path.name}": path for path in cudnn})
    torch = make.module(
        "_C", make.cuda("sm_80", "kernel0"), main, runpath("cudnn"), cudart="static"
    )
    env.add("torch", "2.6.0", {"torch/_C.so": torch})
    files = {"p/_p.so": gpu_module(bundled, runpath("p")), f"p/{bundled.name}": bundled}
    env.add("p", "1", files, requires=["torch"])
    opens_its_part = (
        f"from ctypes import CDLL; torch = CDLL({str(env.site / 'torch/_C.so')!r}); "
        f"assert CDLL({str(env.site / 'p/_p.so')!r}).use()"
    )
    (finding,), found = env.check()
    assert (found, finding["cause"]) == (verdict, "missing-library")
    assert not env.loads(opens_its_part)
    env.paste(by_hand(finding)[0]["command"])
    assert env.check() == ([], "fits")
    assert env.loads(opens_its_part)


@pytest.mark.parametrize(
    ("calls", "summary"),
    [
        ("_ZN3c104failERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE", None),
        ("_ZN2at4goneEv", "another version of torch than 2.9.0"),
        ("_ZN3c104failERKSs", "the other C++ ABI"),
    ],
)
def test_an_extension_for_another_torch(env, make, gpu_module, exporting, calls, summary):
    c10 = exporting(
        "libc10.so", "_ZN3c104failERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
    )
    torch = make.module(
        "_C", make.cuda("sm_80", "kernel0"), c10, "-Wl,-rpath,$ORIGIN/lib", cudart="static"
    )
    env.add("torch", "2.9.0", {"torch/_C.so": torch, "torch/lib/libc10.so": c10})
    env.add("p", "1", {"p/_p.so": gpu_module(c10, calls=calls)})
    findings, _ = env.check()
    assert [(f["cause"], summary in f["summary"]) for f in findings] == [
        ("framework-abi", True)
    ] * bool(summary)
    env.variables["LD_LIBRARY_PATH"] = str(env.site / "torch/lib")
    assert env.loads("p/_p.so") == (summary is None)


def test_a_link_in_a_package_to_a_library_elsewhere_is_no_package(env, gpu_module, exporting):
    library = exporting("libfoo.so.1", "foo")
    module = gpu_module(library, runpath("p/libs"), calls="foo")
    env.add("p", "1", {"p/__init__.py": "from . import _p", "p/_p.so": module})
    (env.site / "p/libs").mkdir()
    (env.site / "p/libs/libfoo.so.1").symlink_to(library)
    assert env.loads("p/_p.so")
    assert env.check() == ([], "fits")


def test_packages_without_gpu_code_may_have_modules_that_cannot_load(env, make, exporting):
    env.add(
        "n",
        "1",
        {
            "n/core.so": make.module("core"),
            "n/tbbpool.so": make.module("tbbpool", exporting("libtbb.so.99", "f")),
        },
    )
    assert env.check() == ([], "fits")
