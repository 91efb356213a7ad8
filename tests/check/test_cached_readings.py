"""A warm check gives the cold one's answer, without reading the binaries."""

import os
import time

import pytest

from cudafit.files import cache
from tests.support.packages import wheel


def settled(path, data):
    path.write_bytes(data)
    while cache.identity(os.stat(path)) is None:
        time.sleep(0.01)
    return path


@pytest.fixture(params=["library", "wheel"])
def place(request, home):
    def write(library):
        file = wheel("app", files={"app/lib.so": library})
        name, data = file if request.param == "wheel" else ("lib.so", library)
        return settled(home / name, data)

    return write


def test_the_second_check_reads_no_binary(check, place, libraries, monkeypatch):
    path = place(libraries.mixed)
    first = check(path)
    assert "rare(int*)" in first.out
    monkeypatch.delattr("cudafit.formats.binary.Window")
    assert check(path).out == first.out


def test_a_file_changed_in_place_under_its_old_time_is_read_again(check, place, libraries):
    size = max(len(libraries.t4), len(libraries.h100))
    path = place(libraries.t4.ljust(size, b"\0"))
    before = os.stat(path)
    assert check(path).verdict == "fits"
    place(libraries.h100.ljust(size, b"\0"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    time.sleep(0.05)
    assert check(path).verdict == "fails"


def test_a_corrupt_cache_is_rebuilt(check, place, libraries):
    path = place(libraries.mixed)
    first = check(path)
    for entry in cache.entries():
        os.truncate(entry.path, 9)
    assert check(path).out == first.out
    assert min(entry.size for entry in cache.entries()) > 9


def test_a_cache_that_cannot_be_written_is_no_obstacle(index, check, home, libraries, monkeypatch):
    (home / "file").touch()
    for variable in ("CUDAFIT_CACHE", "UV_CACHE_DIR"):
        monkeypatch.setenv(variable, str(home / "file/cache"))
    index.add(wheel("app", files={"app/lib.so": libraries.h100}))
    assert check("app").verdict == check(settled(home / "a.so", libraries.h100)).verdict == "fails"
