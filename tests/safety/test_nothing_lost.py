"""What was there before a command is whole after it, however it ends."""

import os
import random
import signal
import subprocess
import sys

import pytest

from cudafit.files import staging
from cudafit.run import roots
from tests.support.making import tarball, write_files
from tests.support.packages import wheel
from tests.support.processes import has_ended, start, stopped_at
from tests.support.running import run

T4 = ("--gpu", "t4", "--driver", "580")
MINE = {"train.py": "mine", ".git/HEAD": "ref", "lib/mine.py": "x", "bin/train.sh": "y"}
SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def contents(folder, names):
    return {name: (folder / name).read_text() for name in names}


def leftovers(folder):
    """But for one that was killed before it held anything."""
    return list(folder.glob(f"**/{staging.ASIDE}*/[!l]*"))


@pytest.fixture
def env(index, cudafit, home):
    for name in ("old", "new"):
        script = {f"{name}-1.0.data/scripts/{name}-tool": "#!/bin/sh\n"}
        index.add(wheel(name, files=script))
    assert cudafit("resolve", "old", *T4, "--install", "env").status == 0
    return write_files(home / "env", MINE)


def test_replace_keeps_what_is_not_the_environments(env, cudafit, monkeypatch):
    monkeypatch.chdir(env)
    refused = cudafit("resolve", "new", *T4, "--install", ".", "--replace")
    assert (refused.status, "files of yours" in refused.error) == (2, True)
    monkeypatch.chdir(env.parent)
    assert cudafit("resolve", "new", *T4, "--install", env, "--replace").status == 0
    assert contents(env, MINE) == MINE
    assert [path.name for path in env.glob("bin/*-tool")] == ["new-tool"]


def test_an_environment_of_pythons_own_venv_is_replaced(env, cudafit, home):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home / "other"], check=True)
    assert cudafit("resolve", "new", *T4, "--install", "other", "--replace").status == 0


def test_a_conda_base_is_not_replaced(index, cudafit, home):
    files = {"conda-meta/history": "", "envs/other/conda-meta/history": "other"}
    base = write_files(home / "base", files)
    assert cudafit("resolve", "new", *T4, "--install", base, "--replace").status == 2
    assert contents(base, files) == files


def test_install_into_the_empty_working_folder(index, cudafit, home, monkeypatch):
    index.add(wheel("app"))
    (here := home / "here").mkdir()
    monkeypatch.chdir(here)
    before = here.stat().st_ino
    assert cudafit("resolve", "app", *T4, "--install", ".").status == 0
    assert here.stat().st_ino == before
    subprocess.run(["bin/python", "-c", "import app"], check=True)


def test_output_that_fails_its_check_replaces_nothing(builder, good):
    assert builder.build(f'cp {good} "$OUT"').verdict == "fits"
    lock = (builder.out / "cudafit-build.lock").read_bytes()
    outcome = builder.build('cp /bin/true "$OUT/libk.so"')
    assert outcome.verdict == "fails"
    assert (builder.out / "libk.so").read_bytes() == good.read_bytes()
    assert (builder.out / "cudafit-build.lock").read_bytes() == lock
    assert os.path.getsize(*outcome.outputs) == os.path.getsize("/bin/true")


def test_a_build_writes_through_no_link(builder, good, home):
    names = ("libk.so", "cudafit-build.log", "cudafit-build.lock", "lib/libk.so")
    elsewhere = write_files(home / "elsewhere", dict.fromkeys(names, "mine"))
    builder.out.mkdir()
    for name in (*names[:3], "lib"):
        (builder.out / name).symlink_to(elsewhere / name)
    write_files(builder.source, {"data/f": "mine"})
    (builder.source / "cfg").symlink_to(builder.source / "data")
    step = f'echo x >cfg/f; grep x data/f; mkdir "$OUT/lib"; tee <{good} "$OUT"/{{,lib/}}libk.so'
    assert builder.build(step + " >/dev/null").verdict == "fits"
    assert set(contents(elsewhere, names).values()) == {"mine"}
    assert (builder.source / "data/f").read_text() == "mine"


def test_only_a_real_build_folder_is_left_out_of_the_copy(builder, good):
    names = ("src/CMakeCache.txt", "src/k.cu", "build/CMakeCache.txt", "build/CMakeFiles/x")
    write_files(builder.source, dict.fromkeys(names, ""))
    os.mkfifo(builder.source / "pipe")
    assert builder.build(f'ls src/k.cu; [ ! -e build ]; cp {good} "$OUT"').verdict == "fits"


@pytest.mark.parametrize("number", SIGNALS, ids=lambda number: number.name)
def test_a_step_ends_with_cudafit(builder, home, number):
    os.mkfifo(home / "alive")
    child = start(*builder.command(f"exec >{home}/alive; sleep 100 & exec sleep 100"))
    with open(home / "alive", "rb") as alive:
        child.send_signal(number)
        child.communicate(timeout=20)
        assert child.returncode in (128 + number, -signal.SIGKILL)
        assert has_ended(alive)


def stops(changes, count):
    """Mostly among the last changes, which is where the swap is."""
    chosen = random.Random(0).sample(range(max(1, changes - 40), changes + 1), count)
    return zip(chosen, (signal.SIGKILL, *SIGNALS) * count, strict=False)


@pytest.fixture(params=[1, pytest.param(16, marks=pytest.mark.large)])
def count(request):
    return request.param


def test_a_stopped_build_leaves_the_old_file_or_the_new(builder, good, count):
    old, new = good.read_bytes(), good.read_bytes() + bytes(1 << 20)
    command = builder.command(f'cp {good} "$OUT"; truncate -s {len(new)} "$OUT/libk.so"')
    for change, number in stops(stopped_at(0, 0, *command), count):
        (builder.out / "libk.so").write_bytes(old)
        stopped_at(change, number, *command)
        assert (builder.out / "libk.so").read_bytes() in (old, new)
        assert (builder.out / "cudafit-build.lock").read_text().endswith("}\n")
    assert run(*command).returncode == 0
    assert not leftovers(builder.out)


def test_a_stopped_replacement_leaves_the_old_environment_or_the_new(env, cudafit, home, count):
    command = ("resolve", "new", *T4, "--install", env, "--replace")
    for change, number in stops(stopped_at(0, 0, *command), count):
        stopped_at(change, number, *command)
        staging.sweep(home)
        assert contents(env, MINE) == MINE
        subprocess.run([env / "bin/python", "-c", "import new"], check=True)
        assert not leftovers(home)


def test_a_swap_that_is_killed_at_any_point_is_finished_or_taken_back(tmp_path):
    def swap(last):
        def count(event, _):
            nonlocal last
            if event.startswith(("os.", "open")) and (last := last - 1) == 0:
                os._exit(1)

        sys.addaudithook(count)
        with staging.staged(tmp_path / "place") as new:
            write_files(new, dict.fromkeys("ab", "new"))
        os._exit(0)

    for last in range(1, 200):
        write_files(tmp_path / "place", dict.fromkeys("ab", "old"))
        status = os.waitpid(os.fork() or swap(last), 0)[1]
        staging.sweep(tmp_path)
        assert len(set(contents(tmp_path / "place", "ab").values())) == 1
        assert not leftovers(tmp_path)
        if status == 0:
            break
    assert (status, last > 10) == (0, True)


def test_a_sweep_spares_a_live_run(tmp_path):
    with staging.scratch_folder(tmp_path) as scratch:
        staging.sweep(tmp_path)
        assert scratch.is_dir()
    assert not os.listdir(tmp_path)


def image(home, name, data):
    (home / name).write_bytes(tarball({"etc/os-release": "", "usr/bin/x": "", "data": data}, "gz"))
    return ("run", home / name, *T4, "--engine", "bubblewrap", "--dry-run", "--", "x")


def test_a_stopped_unpacking_is_swept(home, cudafit, count):
    command = image(home, "root.tgz", b"whole")
    changes = stopped_at(0, 0, *command)
    for change, number in stops(changes, min(count, changes)):
        cudafit("cache", "clear")
        stopped_at(change, number, *command)
        assert all((root / "data").read_text() == "whole" for root in roots.roots())
        assert run(*command).returncode == 0
        assert not leftovers(home)


def test_unpacked_images_are_bounded(home):
    limit = {roots.LIMIT_VARIABLE: "0.003"}
    for seed in range(2):
        command = image(home, f"{seed}.tgz", data := random.Random(seed).randbytes(2 << 20))
        assert run(*command, env=limit).returncode == 0
        assert [(root / "data").read_bytes() for root in roots.roots()] == [data]
    command = image(home, "zeros.tgz", bytes(8 << 20))
    assert roots.LIMIT_VARIABLE in run(*command, env=limit).stderr
    assert run(*command).returncode == 0
    sizes = {(s := (root / "data").stat()).st_size: s.st_blocks for root in roots.roots()}
    assert sizes[8 << 20] < 100


def test_clearing_the_cache_spares_a_running_container(home, make, cudafit):
    source = make.c(
        '#include <unistd.h>\nint main() { char c; write(1, "up\\n", 3); read(0, &c, 1);\n'
        'return access("/usr/bin/wait", F_OK); }'
    )
    (home / "root/usr/bin").mkdir(parents=True)
    write_files(home, {"root/etc/os-release": ""})
    make.toolchain.gcc("-static", source, "-o", home / "root/usr/bin/wait")
    subprocess.run(["tar", "-C", "root", "-cf", "root.tar", "."], check=True)
    command = ("run", "root.tar", *T4, "--engine", "bubblewrap", "--", "/usr/bin/wait")
    child = start(*command, stdin=subprocess.PIPE)
    assert child.stdout.readline() == "up\n", child.communicate()
    assert "Kept 1 unpacked image" in cudafit("cache", "clear").out
    child.communicate("\n")
    assert child.returncode == 0
    assert "Removed 1 unpacked image" in cudafit("cache", "clear").out
