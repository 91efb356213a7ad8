"""The cache may forget, but it never lies and never fails a check."""

import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import cudafit as package
from cudafit.files import cache

pytestmark = pytest.mark.usefixtures("home")

WRITER = """
import sys
from cudafit.files import cache
print(flush=True)
while True:
    cache.put("test", "key", sys.argv[1].encode() * 900_000)
"""


@pytest.mark.parametrize("size", [0, 3 << 20])
def test_a_value_comes_back_under_its_own_key_only(size):
    cache.put("test", "key", bytes(size))
    assert cache.get("test", "key", bytes) == bytes(size)
    assert cache.get("test", "other", bytes) is None
    assert cache.get("test", "key", int) is None


def test_any_damage_is_a_miss():
    cache.put("test", "key", "some text")
    path = Path(cache.entries()[0].path)
    whole = path.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            assert cache.get("test", "key", str) is None
    assert cache.remembered("test", "key", str, lambda: "again") == "again"
    assert cache.get("test", "key", str) == "again"


def test_writers_that_race_and_are_killed_leave_a_whole_value():
    values = {letter.encode() * 900_000 for letter in "ab"}
    cache.put("test", "key", min(values))
    command = [sys.executable, "-c", WRITER]
    writers = [subprocess.Popen([*command, letter], stdout=subprocess.PIPE) for letter in "ab"]
    try:
        for writer in writers:
            writer.stdout.readline()
        assert all(cache.get("test", "key", bytes) in values for _ in range(200))
    finally:
        for writer in writers:
            writer.kill()
            writer.communicate()
    assert cache.get("test", "key", bytes) in values


def test_a_full_disk_is_passed_over():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, before[1]))
    try:
        cache.put("test", "key", bytes(5000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert cache.entries() == []


def test_it_stays_within_its_limit_and_keeps_what_is_used(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 400_000)
    cache.put("test", "used", 1)
    for number in range(100):
        for entry in cache.entries():
            os.utime(entry.path, (entry.used - 4000,) * 2)
        assert cache.get("test", "used", int) == 1
        cache.put("test", str(number), bytes(20_000))
        assert sum(entry.size for entry in cache.entries()) <= 400_000


def test_a_changed_reader_sees_none_of_the_old_readings(home):
    copy = shutil.copytree(Path(package.__file__).parent, home / "cudafit")
    cache.put("test", "key", 7)
    script = "from cudafit.files import cache; print(cache.get('test', 'key', int))"

    def seen():
        return subprocess.check_output([sys.executable, "-c", script], text=True).strip()

    assert seen() == "7"
    with open(copy / "formats/fatbin.py", "a") as source:
        source.write("MAX_UNPACKED = 1\n")
    assert seen() == "None"


def test_a_file_that_was_just_written_has_no_identity(home, monkeypatch):
    (home / "file").touch()
    status = os.stat(home / "file")
    monkeypatch.setattr(time, "time", lambda: status.st_ctime + 0.001)
    assert cache.identity(status) is None


def test_the_command_shows_and_clears_only_its_own_files(cudafit):
    cache.put("wheel", "key", 1)
    strangers = [cache.folder() / "notes", Path(cache.entries()[0].path).with_name("notes")]
    for path in strangers:
        path.touch()
    assert "wheels" in cudafit("cache").out
    assert "Removed 1 entry" in cudafit("cache", "clear").out
    assert "0 entries" in cudafit("cache").out
    assert {path for path in cache.folder().rglob("*") if path.is_file()} == set(strangers)


def test_an_entry_is_forgotten_when_the_code_that_made_it_changes(tmp_path, monkeypatch):
    source, copy = Path(package.__file__).parent, tmp_path / "cudafit"
    shutil.copytree(source, copy, ignore=shutil.ignore_patterns("__pycache__", "wheels"))
    monkeypatch.setattr(cache, "_PACKAGE", copy)
    uses = [
        (kind, path)
        for path in copy.rglob("*.py")
        for kind in re.findall(r'cache\.(?:put|remembered)\(\s*"(\w+)"', path.read_text())
        if kind != "answer"
    ]
    assert {"layer", "driver", "source"} <= {kind for kind, _ in uses}
    try:
        for kind, path in uses:
            cache.put(kind, "key", "kept")
            assert cache.get(kind, "key", str) == "kept"
            path.write_text(path.read_text() + "\n")
            cache._digest.cache_clear()
            assert cache.get(kind, "key", str) is None, path
    finally:
        cache._digest.cache_clear()
