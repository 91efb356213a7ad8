"""How a wheel's bytes are fetched, checked and spared."""

import hashlib
import io
import json
import random
import zipfile

import pytest

from cudafit.files.zip import _inflate
from cudafit.index import download, session
from tests.support.packages import wheel

PADDING = 4 << 20


@pytest.fixture
def large(make):
    library = make.library("sm_90", cudart="shared").read_bytes()
    return wheel("app", files={"app/lib.so": library}, padding=PADDING)


@pytest.mark.parametrize("as_json", [True, False])
def test_ranges_leave_what_is_no_binary_unfetched(index, check, large, as_json):
    index.json = as_json
    index.add(large)
    assert check("app").findings[0]["cause"] == "no-kernel-image"
    assert 0 < index.sent[large[0]] < PADDING / 8


def test_a_server_without_ranges_sends_the_file_once(index, check, large):
    index.ranges = False
    index.add(large)
    assert check("app", "--no-deps").verdict == "fails"
    assert index.sent == {large[0]: len(large[1])}


def test_a_binary_is_found_whatever_its_name(index, check, libraries):
    index.add(wheel("app", files={"app/engine.dat": libraries.h100}, padding=PADDING))
    assert check("app").verdict == "fails"


def test_a_remote_wheel_is_judged_as_the_file_is(index, check, home, libraries):
    name, data = file = wheel("app", files={"app/lib.so": libraries.mixed}, padding=PADDING)
    (home / name).write_bytes(data)
    url = index.add(file)
    assert check(url).out == check(name).out
    by_name, on_disk = (json.loads(check(what).out) for what in ("app", name))
    # Only the fixes differ: a file on disk need not be the index's package of its name.
    assert "The index has no source" in by_name["findings"][0].pop("fixes")[1]["summary"]
    assert "in its source folder" in on_disk["findings"][0].pop("fixes")[0]["summary"]
    assert by_name == on_disk


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("mishaps", [[503, 429], ["cut"], [None, "cut", 502]])
def test_what_may_pass_is_tried_again(index, check, large, ranges, mishaps):
    index.ranges, index.mishaps = ranges, mishaps[0 if ranges else -1 :]
    index.add(large)
    assert check("app", "--no-deps").verdict == "fails"
    assert not index.mishaps


def test_lasting_failures_are_one_line(index, refusal, large, monkeypatch):
    monkeypatch.setenv("PIP_RETRIES", "1")
    url = index.add(large)
    index.mishaps = [503] * 3
    assert "503 Service Unavailable" in refusal("app", "--no-deps")
    assert len(index.mishaps) == 1
    assert "404 Not Found" in refusal(url.replace("app-", "absent-"))
    index.close()
    assert "refused" in refusal("app", "--no-deps")


def test_a_transfer_that_fails_midway_gives_no_verdict(index, refusal, large):
    index.add(large)
    index.mishaps = [None, 404, 404, 404]
    assert "404" in refusal("app", "--no-deps")


@pytest.mark.parametrize(("padding", "ranges"), [(0, True), (PADDING, False)])
def test_a_wrong_hash_is_an_error_each_time(index, refusal, libraries, padding, ranges):
    index.ranges = ranges
    file = wheel("app", files={"app/lib.so": libraries.t4}, padding=padding)
    index.add(file, hashes={"sha256": "0" * 64})
    for _ in range(2):
        assert "hash does not match" in refusal("app", "--no-deps")


def test_a_hash_in_a_url_is_checked_against_the_whole_file(index, check, refusal, large):
    url = index.add(large, hashes={"sha256": "0" * 64})
    check("app")  # read in part, so that the index's hash went unchecked
    assert "hash does not match" in refusal(f"{url}#sha256={'0' * 64}")
    assert check(f"{url}#sha256={hashlib.sha256(large[1]).hexdigest()}").verdict == "fails"


def test_damage_in_a_part_has_the_whole_checked(index, refusal, large):
    name, data = large
    at = zipfile.ZipFile(io.BytesIO(data)).getinfo("app/lib.so").header_offset + 200
    damaged = data[:at] + bytes(50) + data[at + 50 :]
    index.add((name, damaged), hashes={"sha256": hashlib.sha256(data).hexdigest()})
    assert "hash does not match" in refusal("app", "--no-deps")


def test_an_unchecked_reading_does_not_answer_for_another_index(index, serve, check, libraries):
    honest = serve()
    real = wheel("app", files={"app/lib.so": libraries.h100}, padding=PADDING)
    honest.add(real)
    claimed = {"sha256": hashlib.sha256(real[1]).hexdigest()}
    index.add(wheel("app", files={"app/lib.so": libraries.t4}, padding=PADDING), hashes=claimed)
    assert check("app").verdict == "fits"
    assert check("app", "--index-url", honest.url).verdict == "fails"


@pytest.mark.parametrize("ranges", [True, False])
def test_the_second_time_no_wheel_bytes_are_fetched(index, check, cudafit, libraries, ranges):
    index.ranges = ranges
    files = {"app/a.so": libraries.mixed, "app/b.so": libraries.t4}
    index.add(wheel("app", files=files, requires=["plain"], padding=PADDING))
    index.add(wheel("plain"))
    first = check("app")
    assert "rare(int*)" in first.out
    index.forget_traffic()
    assert check("app").out == first.out
    assert "common(int*)" in cudafit("check", "app", "--gpu", "h100", "--json").out
    assert index.sent == {}


def test_a_new_release_is_seen_at_once(index, check, libraries):
    index.add(wheel("app", requires=["backend"]))
    index.add(wheel("backend", files={"backend/lib.so": libraries.t4}))
    assert check("app").verdict == "fits"
    index.add(wheel("backend", "2.0", {"backend/lib.so": libraries.h100}))
    assert check("app").verdict == "fails"


@pytest.mark.parametrize("etags", [True, False])
def test_a_url_whose_file_changes_is_read_again(index, check, libraries, large, etags):
    index.etags = etags
    url = index.add(large)
    assert check(url).verdict == "fails"
    index.forget_traffic()
    assert check(url).verdict == "fails"
    assert bool(index.sent) != etags
    index.add(wheel("app", files={"app/lib.so": libraries.t4}, padding=PADDING))
    assert check(url).verdict == check(url, "--offline").verdict == "fits"


def test_offline_answers_from_the_cache_and_asks_nothing(index, check, refusal, large):
    index.add(large)
    url = index.add(wheel("other", requires=["app"]))
    first = check("other")
    index.forget_traffic()
    assert check("other", "--offline").out == first.out
    assert check("app==1.0", "--no-deps", "--offline").verdict == "fails"
    assert "offline" in refusal("unseen", "--offline")
    assert "offline" in refusal(url, "--offline")
    assert index.requests == []


def test_no_cache_reads_again_and_keeps_nothing(index, check, home, large):
    index.add(large)
    check("app", "--no-cache")
    assert not (home / "cache").exists()
    check("app", "--no-deps")
    index.forget_traffic()
    check("app", "--no-deps", "--no-cache")
    assert index.sent


def test_a_url_may_name_a_bare_library(index, check, libraries):
    url = index.add(("libkernels.so", libraries.h100))
    result = check(url)
    assert (result.verdict, result.results[0]["artifact"]) == ("fails", url)


@pytest.mark.parametrize("data", [b"", b"<html>Sign in</html>", b"PK\3\4" + bytes(2 << 20)])
def test_what_is_no_wheel_is_refused(index, refusal, data):
    assert "corrupt zip" in refusal(index.add(("app-1.0-py3-none-any.whl", data)))


def test_limits(index, refusal, large, monkeypatch, home):
    url = index.add(wheel("bomb", files={"bomb/lib.so": bytes(1 << 20)}))
    with monkeypatch.context() as patch:
        patch.setattr("cudafit.files.spool._EXPANSION_IS_FREE_UP_TO", 0)
        patch.setattr("cudafit.files.spool._MAX_EXPANSION", 20)
        assert "past the limit" in refusal(url)
    monkeypatch.setattr(download, "MAX_DOWNLOAD", 1 << 20)
    assert "larger than the limit" in refusal(index.add(large))
    assert index.sent[large[0]] < 1 << 20
    monkeypatch.setattr(session, "MAX_PAGE", 10)
    assert "larger than the limit" in refusal("app")


def test_names_that_leave_the_wheel_stay_inside_it(index, check, home, libraries):
    index.add(wheel("app", files={"../../outside.so": libraries.h100}))
    assert check("app", "--no-deps").verdict == "fails"
    assert [path.name for path in home.iterdir()] == ["cache"]


def test_a_real_wheel_from_the_configured_index(cudafit):
    result = cudafit("inspect", "nvidia-cuda-runtime-cu12==12.9.79", "--json")
    assert "nvidia/cuda_runtime/lib/libcudart.so.12" in [b["path"] for b in result.binaries]


@pytest.mark.parametrize("step", [1, 64, 4096])
def test_inflating_goes_on_when_a_chunk_of_output_uses_up_the_input(step):
    """GPU code is packed already, so deflate stores it, and the two run out together."""
    noise = random.Random(0).randbytes(40_000)
    name, data = wheel("app", files={"app/code": noise + bytes(30_000) + noise[::-1]})
    archive = zipfile.ZipFile(io.BytesIO(data))
    chunks = _inflate(io.BytesIO(data), archive.getinfo("app/code"), step=step)
    assert b"".join(chunks) == archive.read("app/code"), name
