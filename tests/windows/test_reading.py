import random
import zipfile
import zlib
from array import array

import pefile
import pytest

import cudafit
from cudafit.facts.libraries import dll_named, split_soname
from cudafit.formats.binary import read_binary
from cudafit.host.visual_studio import accepted_msvc
from tests.support.making import SITE, distribution, venv, wheel, write_files
from tests.support.mingw import dll
from tests.support.running import assert_refused, outcome, run, run_json
from tests.support.wheels import real_wheel


def everything():
    exports = ["work", "hidden @9 NONAME", "passed = other.real"]
    needs = {"Dep.DLL": ["one", "two @4 NONAME"]}
    return dll("all.dll", exports, needs, delayed={"late.dll": ["f"]}, version="1.22.333.4")


def assert_as_pefile_reads(name, data):
    binary, oracle = (
        read_binary(name, data),
        pefile.PE(data=data, fast_load=True, max_symbol_exports=1 << 16),
    )
    oracle.parse_data_directories([0, 1, 2, 13])
    imports = {
        entry.dll.decode(): entry.imports for entry in getattr(oracle, "DIRECTORY_ENTRY_IMPORT", ())
    }
    assert binary.linkage.needed == tuple(dict.fromkeys(map(str.lower, imports)))
    for group in binary.linkage.imports:
        expected = [
            f"#{i.ordinal}" if i.import_by_ordinal else i.name.decode()
            for i in imports[group.library]
        ]
        assert [name[:512] for name in group.names.split("\n")] == [name[:512] for name in expected]
    exported = (
        oracle.DIRECTORY_ENTRY_EXPORT.symbols if hasattr(oracle, "DIRECTORY_ENTRY_EXPORT") else []
    )
    names = [s.name for s in exported if s.name and len(s.name) < 512] + [
        b"#%d" % s.ordinal for s in exported
    ]
    assert set(map(zlib.crc32, names)) <= set(array("I", binary.linkage.exports))
    for info in getattr(oracle, "VS_FIXEDFILEINFO", ()):
        assert binary.file_version == (
            *divmod(info.FileVersionMS, 65536),
            *divmod(info.FileVersionLS, 65536),
        )
    return binary


def test_imports_exports_and_version():
    binary = assert_as_pefile_reads("All.dll", everything())
    assert (binary.kind, binary.arch, binary.file_version) == ("library", "x86_64", (1, 22, 333, 4))
    assert [(group.library, group.names) for group in binary.linkage.imports] == [
        ("Dep.DLL", "one\n#4")
    ]
    assert binary.linkage.forwards["passed"] == "other.real"
    assert len(binary.linkage.exports) == 4 * 5


def test_nvidias_runtime():

    with zipfile.ZipFile(real_wheel("nvidia-cuda-runtime-cu12==12.9.79@win_amd64")) as archive:
        data = archive.read("nvidia/cuda_runtime/bin/cudart64_12.dll")
    binary = assert_as_pefile_reads("cudart64_12.dll", data)
    assert (binary.runtime, binary.static_runtime) == ((12, 9), False)


def test_damage_is_reported_and_never_raised():
    data, choose = everything(), random.Random(1)
    assert all(read_binary("a.dll", data[:size]).problem for size in range(0, len(data) - 512, 97))
    for _ in range(1500):
        changed = bytearray(data)
        for _ in range(6):
            changed[choose.choice([choose.randrange(1024), choose.randrange(len(data))])] = (
                choose.randrange(256)
            )
        assert read_binary("a.dll", bytes(changed)).kind in ("library", "program", "damaged")


@pytest.mark.parametrize(
    ("name", "soname"),
    [
        ("cudart64_110.dll", "libcudart.so.11.0"),
        ("cudart64_12.dll", "libcudart.so.12"),
        ("cublas64_92.dll", "libcublas.so.9.2"),
        ("cublasLt64_13.dll", "libcublasLt.so.13"),
        ("nvrtc64_112_0.dll", "libnvrtc.so.11.2"),
        ("nvrtc64_120_0.dll", "libnvrtc.so.12"),
        ("nvJitLink_120_0.dll", "libnvJitLink.so.12"),
        ("cudnn_ops_infer64_8.dll", "libcudnn_ops_infer.so.8"),
    ],
)
def test_nvidias_names(name, soname):
    assert split_soname(name) == split_soname(name.upper()) == split_soname(soname)
    assert dll_named(soname) == name


@pytest.fixture(scope="module")
def for_ampere(make, tmp_path_factory):
    files = {"k/k.dll": dll("k.dll", ["f"], fatbin=make.cuda("sm_80", to="fatbin").read_bytes())}
    return wheel(tmp_path_factory.mktemp("wheel"), "k", files, platform="win_amd64")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"gpu": "a100"}, "fits"),
        ({"gpu": "t4"}, "fails no-kernel-image"),
        ({"gpu": "a100", "driver": "528.33"}, "fits"),
        ({"gpu": "a100", "driver": "525"}, "fits"),
        ({"gpu": "a100", "driver": "526.98"}, "fails driver-too-old"),
        ({"gpu": "a100", "os": "linux"}, "fails wrong-platform"),
    ],
)
def test_a_windows_wheel_is_judged_for_windows(for_ampere, flags, expected):
    assert outcome(cudafit.check(for_ampere, **flags)) == expected


def test_the_command_line(for_ampere, make, tmp_path):
    (binary,) = run_json("inspect", for_ampere)["binaries"]
    assert (binary["system"], binary["sass"]) == ("Windows", {"sm_80": 1})
    linux = wheel(tmp_path, "k", {"k/libk.so": make.library("sm_80")})
    done = run("check", linux, "--gpu", "a100", "--os", "Windows")
    assert (done.returncode, "WSL2" in done.stdout) == (1, True)
    assert_refused(run("build", "k", "--gpu", "a100", "--os", "windows"), "WSL2")


def test_resolve_takes_the_wheel_for_windows(for_ampere, make):
    folder = for_ampere.parent
    wheel(folder, "k", {"k/libk.so": make.library("sm_80")}, version="2.0")
    only = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder)}
    found = run_json("resolve", "k", "--gpu", "a100", "--os", "windows", env=only)
    assert [package["file"] for package in found["packages"]] == [for_ampere.name]


def test_dlls_in_a_linux_environment_change_nothing(for_ampere, tmp_path):
    files = {"k/k.dll": dll("k.dll", ["f"], {"absent.dll": ["g"]}), "k/fake.dll": "text"}
    environment = venv(tmp_path, distribution("k", "1.0", files, platform="any"))
    write_files(
        environment / SITE, {"pip/t64.exe": dll("python.exe", code="int main() { return 0; }")}
    )
    assert outcome(cudafit.check(environment, gpu="t4")) == "fits"


@pytest.mark.parametrize(
    ("line", "span"),
    [
        ("#if _MSC_VER < 1910 || _MSC_VER >= 1940", ((19, 10), (19, 39))),
        ("#if _MSC_VER < 1600 || _MSC_VER > 1913", ((16, 0), (19, 13))),
    ],
)
def test_the_compilers_that_a_toolkit_accepts(line, span):
    assert accepted_msvc(line) == span
