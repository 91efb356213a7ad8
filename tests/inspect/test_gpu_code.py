import random
import zipfile

import pytest

import cudafit
from cudafit.files.disk import mapped
from cudafit.formats.binary import read_binary
from tests.support.cuobjdump import listed_by_cudafit, listed_by_cuobjdump
from tests.support.making import gencode
from tests.support.wheels import real_wheel

ARCHES = "50 52 53 60 61 62 70 72 75 80 86 87 89 90 90a 100 100a 101 103f 120 120a 121f"


def read(path):
    with mapped(path) as buffer:
        return read_binary(path.name, buffer)


def reading(path):
    (binary,) = cudafit.inspect(path).binaries
    return binary


@pytest.mark.parametrize("seed", range(8))
def test_random_gencode_sets_agree_with_cuobjdump(make, seed):
    draw = random.Random(seed)
    objects, asked = [], set()
    for number in range(draw.randint(1, 2)):
        arches = draw.sample(ARCHES.split(), draw.randint(1, 3))
        codes = [draw.choice(["sm_", "sm_", "compute_"]) + arch for arch in arches]
        mode = f"--compress-mode={draw.choice(['default', 'size', 'speed', 'none'])}"
        objects.append(make.cuda(" ".join(codes), f"k{number}", mode))
        asked.update(codes)
    library = make.link("librandom.so", *objects, cudart="shared")
    assert listed_by_cudafit(read(library)) == listed_by_cuobjdump(make.toolchain, library)
    assert {*reading(library).sass, *reading(library).ptx} == asked


@pytest.mark.parametrize(
    ("pin", "toolkits"),
    [
        ("torchvision==0.3.0", [(9, 0)]),
        ("torchvision==0.5.0", [(10, 1)]),
        ("torchvision==0.15.2", [(11, 7)] * 2),
        ("torchvision==0.23.0", [(12, 8)] * 2),
        ("torchvision==0.29.1", [(13, 0)] * 2),
        ("jax-cuda12-plugin==0.10.2", [(12, 9)] * 3),
        ("nvidia-cufile-cu12==1.13.1.3@manylinux_2_27_aarch64", [(11, 1)]),
        pytest.param("torch==2.8.0", [(12, 8)] * 2, marks=pytest.mark.large),
        pytest.param("torch==2.14.1", [(13, 0)] * 3, marks=pytest.mark.large),
        pytest.param("paddlepaddle-gpu==1.8.5.post97", [(9, 0)] * 4, marks=pytest.mark.large),
        pytest.param("nvidia-cublas==13.1.1.3", [(13, 0)] * 2, marks=pytest.mark.large),
    ],
)
def test_real_libraries_agree_with_cuobjdump(toolchain, pin, toolkits, tmp_path):
    wheel = real_wheel(pin)
    seen = []
    for found in cudafit.inspect(wheel).binaries:
        if found.fatbins:
            with zipfile.ZipFile(wheel) as archive:
                path = tmp_path / archive.extract(found.path, tmp_path)
            binary = read(path)
            assert listed_by_cudafit(binary) == listed_by_cuobjdump(toolchain, path), found.path
            seen.append(binary.toolkit)
            path.unlink()
    assert seen == toolkits


@pytest.mark.parametrize(
    ("code", "to"),
    [(code, "cubin") for code in ("sm_52", "sm_90", "sm_90a", "sm_100", "sm_100f", "sm_120a")]
    + [("compute_90a", "ptx"), ("compute_70", "ptx"), ("sm_100f compute_80", "fatbin")],
)
def test_bare_gpu_code(make, code, to):
    found = reading(make.cuda(code, to=to))
    assert " ".join([*found.sass, *found.ptx]) == code
    assert (found.kind, found.has_kernels, found.fatbins) == ("gpu-code", True, 1)
    assert found.ptx_isa == (("8.8",) if "compute" in code else ())
    assert found.toolkit == (None if to == "ptx" else "12.9")


@pytest.mark.parametrize(
    "edit",
    [lambda t: t.replace(b"\n", b"\r\n"), lambda t: b"\xef\xbb\xbf/* .target sm_20 */\n\n" + t],
)
def test_ptx_as_an_editor_saves_it(make, tmp_path, edit):
    (tmp_path / "K.PTX").write_bytes(edit(make.cuda("compute_70", to="ptx").read_bytes()))
    assert reading(tmp_path / "K.PTX").ptx == {"compute_70": 1}


@pytest.mark.parametrize(("mode", "compression"), [("size", "zstd"), ("speed", "lz4")])
def test_kernels_are_seen_through_both_compressions(make, mode, compression):
    flags = (f"--compress-mode={mode}", "-Xfatbin=-compress-all")
    (group,) = read(make.cuda("sm_80", "packed", *flags)).code
    assert group.entries[0].compression == compression
    assert group.sample == ("_Z6packedPfi",)


def test_link_time_code_is_listed_and_is_not_machine_code(make):
    found = reading(make.cuda("lto_80", to="fatbin"))
    assert (found.lto, found.sass) == ({"lto_80": 1}, {})


def test_static_archive(make, tmp_path):
    archive = tmp_path / "libk.a"
    long_name = tmp_path / "a_name_that_needs_the_table_of_long_names.o"
    long_name.write_bytes(make.cuda("sm_52 sm_61", "kernel1").read_bytes())
    make.toolchain.binutil(
        "ar", "rcs", archive, make.cuda("sm_52", "kernel0"), long_name, make.c("int x;")
    )
    assert reading(archive).sass == {"sm_52": 2, "sm_61": 1}
    assert listed_by_cudafit(read(archive)) == listed_by_cuobjdump(make.toolchain, archive)


def test_relocatable_ptx_is_a_way_onto_a_newer_gpu(make):
    """The device link keeps machine code only; the PTX stays behind in __nv_relfatbin."""
    unit = make.cuda("sm_70 compute_70", "linked", "-rdc=true")
    library = make.path("librdc.so")
    make.toolchain.nvcc("-shared", "-Xcompiler=-fPIC", *gencode("sm_70"), unit, "-o", library)
    found = reading(library)
    assert found.ptx == {}
    assert "compute_70" in found.relocatable
    assert cudafit.check(library, gpu="a100").verdict == "caveats"
    assert cudafit.check(library, gpu="v100").verdict == "fits"


def test_stripped_section_headers_do_not_hide_gpu_code(make, tmp_path):
    stripped = tmp_path / "libk.so"
    make.toolchain.binutil("objcopy", "--strip-section-headers", make.library("sm_52"), stripped)
    assert reading(stripped).sass == {"sm_52": 1}
    assert reading(stripped).runtime == "12.9"


@pytest.mark.parametrize(("linkage", "cudart"), [("static", "static"), ("dynamic", "shared")])
def test_runtime_version_with_and_without_kernels(make, linkage, cudart):
    found = reading(make.library("sm_52", cudart=cudart))
    assert (found.runtime, found.runtime_linkage) == ("12.9", linkage)
    counter = make.c(
        "int cudaGetDeviceCount(int*); int f(int *n) { return cudaGetDeviceCount(n); }"
    )
    found = reading(make.link("count", counter, "-s", cudart=cudart))
    assert (found.runtime, found.runtime_linkage) == (
        "12.9" if cudart == "static" else "12",
        linkage,
    )


def test_runtime_version_on_aarch64():
    wheel = real_wheel("nvidia-cuda-runtime-cu12==12.9.79@manylinux2014_aarch64")
    (runtime,) = (b for b in cudafit.inspect(wheel).binaries if b.soname == "libcudart.so.12")
    assert (runtime.arch, runtime.runtime) == ("aarch64", "12.9")
