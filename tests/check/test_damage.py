"""No length in a file is trusted: damage gives a reason, never a crash and never a pass."""

import struct
import tracemalloc
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cudafit
from cudafit.formats.binary import read_binary
from tests.support.making import deb, distribution, venv, wheel
from tests.support.running import assert_refused, outcome, run

EXTREMES = st.sampled_from([0, 1, 8, 0x7F, 0xFFFF, 2**31 - 1, 2**32 - 1, 2**63, 2**64 - 1])
EDITS = st.lists(
    st.tuples(st.floats(0, 1), EXTREMES, st.sampled_from([1, 2, 4, 8])), min_size=1, max_size=6
)
BINARIES = ["libk.so", "k.fatbin", "z.fatbin", "k.cubin", "libk.a"]
ARCHIVES = ["whl", "gz", "xz", "zst", ""]


@pytest.fixture(scope="module")
def samples(make, tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    make.toolchain.binutil("ar", "rcs", folder / "libk.a", make.cuda("sm_52", "kernel0"))
    library = make.library("sm_52", cudart="shared")
    paths = {
        "libk.so": library,
        "k.fatbin": make.cuda("sm_100f compute_80", to="fatbin"),
        "z.fatbin": make.cuda("sm_80", "scale", "--compress-mode=size", to="fatbin"),
        "k.cubin": make.cuda("sm_100", to="cubin"),
        "libk.a": folder / "libk.a",
    }
    samples = {name: path.read_bytes() for name, path in paths.items()}
    samples["whl"] = wheel(folder, "k", {"k/libk.so": library}).read_bytes()
    for compression in ARCHIVES[1:]:
        samples[compression] = deb(
            folder, "k", {"./usr/lib/libk.so": library}, compression
        ).read_bytes()
    return samples


def edited(data, edits):
    data = bytearray(data)
    for where, value, size in edits:
        # Headers lie at both ends, so aim most edits there.
        distance = int((2 * min(where, 1 - where)) ** 3 * len(data) / 2) // size * size
        at = distance if where < 0.5 else len(data) - distance - size
        data[at : at + size] = (value % 256**size).to_bytes(size, "little")
    return bytes(data)


@pytest.mark.parametrize("name", BINARIES)
@given(edits=EDITS)
@settings(max_examples=300)
def test_edited_binaries_never_raise(samples, name, edits):
    binary = read_binary(name, edited(samples[name], edits))
    assert (binary.kind == "damaged") == bool(binary.problem)


@pytest.mark.parametrize("name", BINARIES)
@given(share=st.floats(0, 0.99))
def test_truncated_binaries_never_hold_kernels(samples, name, share):
    binary = read_binary(name, samples[name][: int(share * len(samples[name]))])
    assert binary.kind == "damaged" or (name == "libk.a" and not binary.code)


@pytest.mark.parametrize("kind", ARCHIVES)
@given(edits=EDITS, share=st.one_of(st.just(1), st.floats(0, 0.3)))
@settings(max_examples=60)
def test_damaged_archives_never_pass_a_gpu_that_the_whole_one_fails(
    samples, tmp_path_factory, kind, edits, share
):
    path = tmp_path_factory.mktemp("archive") / ("k.whl" if kind == "whl" else "k.deb")
    path.write_bytes(
        edited(samples[kind], edits)
        if share == 1
        else samples[kind][: int(share * len(samples[kind]))]
    )
    try:
        verdict = cudafit.check(path, gpu="h100").verdict
    except cudafit.CudafitError as error:
        verdict = "refused" if str(path) in str(error) else str(error)
    # An uncompressed tar has no checksum over its data, so an edit there makes a different file.
    assert verdict in ("refused", "fails", "unknown") or (kind == "" and share == 1)


@pytest.mark.parametrize("name", [b"k/\0\0\0\0.so", b"k/libk.s/", b"k/libk.s\x01"])
def test_a_binary_does_not_vanish_when_its_name_in_the_directory_is_damaged(
    samples, tmp_path, name
):
    before, _, after = samples["whl"].rpartition(b"k/libk.so")
    (tmp_path / "k.whl").write_bytes(before + name + after)
    assert run("check", tmp_path / "k.whl", "--gpu", "h100").returncode in (2, 3)


def test_a_directory_whose_size_is_lost_is_no_empty_wheel(samples, tmp_path):
    (tmp_path / "k.whl").write_bytes(samples["whl"][:-10] + bytes(4) + samples["whl"][-6:])
    assert_refused(run("check", tmp_path / "k.whl", "--gpu", "h100"), "k.whl", "lists no files")


@pytest.mark.parametrize("name", ["z.fatbin", "k.fatbin"])
def test_a_claimed_unpacked_size_is_not_allocated(samples, name):
    data = bytearray(samples[name])
    entry = 16
    while entry < len(data):
        header, size = struct.unpack_from("<IQ", data, entry + 4)
        struct.pack_into("<Q", data, entry + 56, 200 << 20)
        entry += header + size
    tracemalloc.start()
    read_binary(name, bytes(data))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20


@pytest.mark.parametrize("name", [*BINARIES, "whl", "xz"])
@pytest.mark.parametrize("command", [("check", "--gpu", "t4"), ("inspect",)])
def test_a_truncated_file_gets_one_line_and_exit_2(samples, tmp_path, name, command):
    path = tmp_path / {"whl": "k.whl", "xz": "k.deb"}.get(name, name)
    path.write_bytes(samples[name][: len(samples[name]) // 2])
    assert_refused(run(*command, path), path)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.so", b""),
        ("a.so.1", bytes(99)),
        ("a.ptx", b"hello"),
        ("notes.txt", b"hi"),
        ("a.whl", b"<html>"),
    ],
)
def test_a_file_that_is_not_what_it_claims(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert_refused(run("check", tmp_path / name, "--gpu", "t4"), name)


def test_a_corrupt_fatbin_in_a_sound_elf_file(samples, tmp_path):
    data = samples["libk.so"]
    size = data.index(b"\x50\xed\x55\xba") + 8
    (tmp_path / "libk.so").write_bytes(data[:size] + b"\xff" * 7 + data[size + 7 :])
    assert_refused(run("check", tmp_path / "libk.so", "--gpu", "m60"), "libk.so", "fatbin")


def test_damage_inside_an_artifact_is_a_finding_unless_nothing_reaches_it(samples, tmp_path):
    good, cut = samples["libk.so"], samples["libk.so"][:5000]
    report = cudafit.check(wheel(tmp_path, "a", {"a/libk.so": good, "a/libcut.so": cut}), gpu="m60")
    assert outcome(report) == "unknown unreadable"
    assert "a/libcut.so" in report.findings[0].summary
    report = cudafit.check(
        wheel(tmp_path, "b", {"b/libk.so": good, "b/tests/libcut.so": cut}), gpu="m60"
    )
    assert (report.verdict, report.findings[0].cause) == ("fits", "unreadable")
    env = venv(tmp_path / "env", distribution("c", "2.0", {"c/_c.so": cut}))
    assert "c==2.0" in cudafit.check(env, gpu="m60").findings[0].fixes[0].command


def test_a_bomb_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.whl", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.so", b"\x7fELF")
        archive.filelist[0].file_size = 3 << 30
    assert_refused(run("check", tmp_path / "bomb.whl", "--gpu", "t4"), "past the limit")
