from cudafit.build import storage
from tests.support.fixtures import cudafit, home
from tests.support.making import write_files

__all__ = ["cudafit", "home"]


def test_the_cache_command_clears_what_builds_left_but_not_under_one(cudafit, home):
    own = {f"toolchains/{'a' * 16}/complete": bytes(1 << 20), "cache/bazel-output/x/y": ""}
    kept = {"toolchains/mine/notes": "", "downloads/0/app-1.0.tar.gz": ""}
    store = write_files(storage.store(), own | kept)
    (store / "cache/bazel-output/x").chmod(0o500)
    assert "toolchains 1.0 MiB compiler caches" in " ".join(cudafit("cache").out.split())
    with storage.in_use():
        assert "a build is running" in cudafit("cache", "clear").out
    assert all((store / name).exists() for name in own)
    assert "Removed 1.0 MiB of toolchains" in cudafit("cache", "clear").out
    assert {name for name in own | kept if (store / name).exists()} == set(kept)
