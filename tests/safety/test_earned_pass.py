"""What fails whole does not pass through being damaged, hidden or changed."""

import io
import json
import os
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import cudafit
from cudafit.files import cache
from tests.support import packages
from tests.support.making import SITE, distribution, tarball, venv, wheel, write_files
from tests.support.processes import unprivileged
from tests.support.running import outcome

NAMES = ["libk.so", "app", "k.o", "libk.a", "k.cubin", "k.fatbin", "z.fatbin", "k.ptx"]
PAGE = 4096


class Samples(dict):
    def __repr__(self):
        return "Samples(...)"


@pytest.fixture(scope="module")
def samples(make, bad):
    """None of them runs on a T4."""
    unit = make.cuda("sm_90", "kernel0")
    make.toolchain.binutil("ar", "rcs", archive := make.path("libk.a"), unit)
    paths = [bad, make.library("sm_90", name="app", cudart="shared"), unit, archive]
    paths += [make.cuda("sm_90", to="cubin"), make.cuda("sm_90", to="fatbin")]
    paths += [
        make.cuda("sm_90", "scale", "--compress-mode=size", "-Xfatbin=-compress-all", to="fatbin")
    ]
    paths += [make.cuda("compute_90", to="ptx")]
    return Samples(zip(NAMES, (path.read_bytes() for path in paths), strict=True))


def verdict(path, gpu="t4"):
    try:
        return cudafit.check(path, gpu=gpu).verdict
    except cudafit.CudafitError:
        return "refused"


def zeroed(data, start, end=None):
    return data[:start] + bytes(len(data[start:end])) + (data[end:] if end else b"")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("share", [0.02, 0.1, 0.5])
def test_a_file_that_ends_in_zeros_is_refused(samples, tmp_path, name, share):
    write_files(tmp_path, {name: zeroed(samples[name], int(share * len(samples[name])))})
    assert [verdict(tmp_path / name, gpu) for gpu in ("t4", "h100")] == ["refused"] * 2


def test_ptx_that_is_cut_before_its_kernel(samples, tmp_path):
    write_files(tmp_path, {"k.ptx": samples["k.ptx"].partition(b".visible .entry")[0]})
    assert verdict(tmp_path / "k.ptx") == "refused"


@st.composite
def damages(draw):
    """Half of them are aimed at the ends, where the tables lie."""
    how = draw(st.sampled_from(["cut", "zero the rest", "zero a page", "zero some", "remove"]))
    where, power = draw(st.integers(0, 1000)) / 1000, draw(st.sampled_from([1, 4]))
    return how, draw(st.sampled_from([where**power, 1 - where**power])), draw(st.integers(16, 9999))


def damaged(data, how, where, size):
    at = min(int(where * len(data)), len(data) - 1)
    if how == "zero a page":
        at, size = at // PAGE * PAGE, PAGE
    if how in ("cut", "remove"):
        return data[:at] if how == "cut" else None
    return zeroed(data, at, None if how == "zero the rest" else at + size)


def leaves_no_trace(name, data, place):
    """Nothing says that a binary was ever there, or that it was for another GPU."""
    if place == "folder" and data is None:
        return True
    return (
        name == "app" and data is not None and not data.startswith(b"\x7fELF") and place != "file"
    )


@pytest.mark.parametrize("place", ["file", "folder", "environment"])
@given(name=st.sampled_from(NAMES), damage=damages())
@settings(max_examples=int(os.environ.get("CUDAFIT_TEST_EXAMPLES", "60")))
def test_damage_never_turns_a_failure_into_a_pass(samples, tmp_path_factory, place, name, damage):
    folder = tmp_path_factory.mktemp("damaged")
    if place == "environment":
        name = name if name[-2:] not in (".o", ".a") else "libk.so"  # Python never loads those
        venv(folder, distribution("k", "1.0", {f"k/{name}": samples[name]}))
        path = folder / SITE / "k" / name
    else:
        path = write_files(folder, {name: samples[name]}) / name
    data = damaged(samples[name], *damage)
    path.unlink() if data is None else path.write_bytes(data)
    found = verdict(path if place == "file" else folder)
    assert found != "fits" or leaves_no_trace(name, data, place)


@given(changes=st.lists(st.tuples(st.booleans(), st.none() | damages()), min_size=2, max_size=3))
@settings(max_examples=3, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_a_cached_verdict_is_the_uncached_one(good, bad, tmp_path_factory, monkeypatch, changes):
    folder = tmp_path_factory.mktemp("changing")
    for is_good, damage in changes:
        data = (good if is_good else bad).read_bytes()
        data = (damaged(data, *damage) if damage else data) or b""
        paths = [wheel(folder, "k", {"k/libk.so": data}), folder / "libk.so"]
        paths[1].write_bytes(data)
        for path in paths:
            os.utime(path, (0, 0))
            while not cache.identity(os.stat(path)):  # too new to be kept
                pass
            with cache.switched_off():
                uncached = verdict(path)
            assert [verdict(path), verdict(path)] == [uncached] * 2


def test_a_program_that_may_not_be_read(samples, tmp_path):
    (write_files(tmp_path, {"app": samples["app"]}) / "app").chmod(0o111)
    assert unprivileged("check", tmp_path, "--gpu", "t4").returncode == 3


def test_a_damaged_program_in_a_root(samples, tmp_path):
    write_files(tmp_path, {"etc/os-release": "", "opt/app": zeroed(samples["app"], PAGE)})
    assert verdict(tmp_path) == "unknown"


def test_an_installed_binary_that_is_gone(good, bad, tmp_path):
    files = {"k/_a.so": good, "k/_b.so": bad, "k/tests/_c.so": bad}
    env = venv(tmp_path, distribution("k", "1.0", files))
    (env / SITE / "k/_b.so").write_bytes(good.read_bytes() + b"as after patchelf")
    expected = {"tests/_c.so": "fits", "_b.so": "caveats unreadable", "_a.so": "unknown unreadable"}
    for name, found in expected.items():
        (env / SITE / "k" / name).unlink()
        assert outcome(report := cudafit.check(env, gpu="t4")) == found
    assert report.findings[0].fixes[0].command.endswith("--force-reinstall --no-deps k==1.0")


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, contents in files.items():
            archive.writestr(name, contents)
    return data.getvalue()


def test_what_lies_deeper_in_a_folder(bad, tmp_path):
    library = {"lib/libk.so": bad.read_bytes()}
    record = {"info/index.json": json.dumps({"name": "k", "version": "1"})}
    name, data = packages.wheel("k", files=library)
    cases = {
        f"sub/{name}": (data, "fails"),
        "k-1-0.tar.bz2": (tarball(record | library, "bz2"), "fails"),
        "k.tar.gz": (tarball(library, "gz"), "fails"),
        "k.zip": (zipped(library), "fails"),
        "wheels.zip": (zipped({name: data}), "unknown"),
        "cut.tar.gz": (tarball(library, "gz")[:30], "unknown"),
        "source.tar.gz": (tarball({"k/setup.py": ""}, "gz"), "fits"),
    }
    for number, (path, (contents, expected)) in enumerate(cases.items()):
        assert verdict(write_files(tmp_path / str(number), {path: contents})) == expected, path
    assert verdict(tmp_path / "4/wheels.zip") == "unknown"
    (folder := tmp_path / "linking").mkdir()
    (folder / "lib").symlink_to(write_files(tmp_path / "elsewhere", library))
    (finding,) = cudafit.check(folder, gpu="t4").findings
    assert (finding.severity, finding.evidence[0][:13]) == ("undecided", "lib is a link")


@pytest.mark.parametrize("is_local", [True, False], ids=["find-links", "hashless index"])
def test_a_wheel_that_is_built_again_under_its_name(index, home, check, bad, monkeypatch, is_local):
    def publish(file):
        if not is_local:
            return index.add(file)
        path = write_files(home / "links", dict([file])) / file[0]
        while not cache.identity(os.stat(path)):
            pass
        return None

    index.hashes = False
    monkeypatch.setenv("PIP_FIND_LINKS", "links")
    publish(packages.wheel("top"))
    publish(packages.wheel("kernels", files={"kernels/libk.so": bad.read_bytes()}))
    assert check("top").verdict == "fits"
    publish(packages.wheel("top", requires=["kernels"]))
    assert check("top").verdict == "fails"


def test_strict_wants_gpu_code(home, good, cudafit):
    def status(*arguments):
        return cudafit("check", *arguments, "--gpu", "t4", "--driver", "580", "--strict").status

    (home / "empty").mkdir()
    lost, whole = wheel(home, "lost", {"k/a.py": ""}), wheel(home, "k", {"k/libk.so": good})
    pure = wheel(home, "pure", {"pure.py": ""}, platform="any")
    assert [status(lost), status("empty"), status(whole, lost)] == [1, 1, 1]
    assert [status(whole, pure), status(lost, "--ignore", "no-gpu-code")] == [0, 0]
