"""Damaged and hostile images end quickly, and touch nothing outside."""

import pytest
import zstandard

import cudafit
from tests.support.images import To, layer, layout
from tests.support.running import assert_refused, run


def test_paths_and_links_stay_inside(base, program, tmp_path):
    links = {"a": To("b"), "b": To("a"), "out": To(str(program.parent)), "up": To("../" * 20)}
    image = layout(tmp_path / "links", base, links | {"a/x": ""}, cmd=[f"/up{program}", "/out/app"])
    assert cudafit.check(image, gpu="t4").verdict == "fits"
    for number, name in enumerate([f"{tmp_path}/escaped", "../" * 9 + f"{tmp_path}/escaped"]):
        image = layout(tmp_path / str(number), base, {name: program})
        assert cudafit.check(image, gpu="t4").verdict == "fails"
    assert not (tmp_path / "escaped").exists()


def test_a_root_on_disk_does_not_follow_links_out(program, tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/os-release").touch()
    (tmp_path / "app").symlink_to(program)
    assert cudafit.check(tmp_path, gpu="t4").verdict == "fits"


@pytest.mark.parametrize("which", range(3))
def test_a_digest_that_does_not_match(tmp_path, which):
    image = layout(tmp_path, {"etc/passwd": "root"})
    assert cudafit.check(image, gpu="t4").verdict == "fits"
    blob = sorted(image.glob("blobs/*/*"))[which]
    blob.write_bytes(blob.read_bytes() + b" ")
    assert_refused(run("check", image, "--gpu", "t4"), "digest")


def test_bombs(tmp_path):
    (tmp_path / "bomb.tar.zst").write_bytes(zstandard.compress(layer({"a": bytes(300 << 20)})))
    assert_refused(run("check", tmp_path / "bomb.tar.zst", "--gpu", "t4"), "limit")
    deep = layout(tmp_path / "deep", {f"{n}/" + "a/" * 2000 + "x": "" for n in range(100)})
    assert_refused(run("check", deep, "--gpu", "t4"), "limit")
