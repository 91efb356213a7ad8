"""Every failure is one clear line, promptly."""

import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

import cudafit as library
from cudafit.index.requirements import parse_requirement
from tests.support.making import write_files
from tests.support.packages import wheel
from tests.support.processes import start, unprivileged
from tests.support.running import assert_refused, run

ACME = '[series.my-card]\ncapability = "7.5"\nkind = "consumer"\nnames = ["Acme Z9"]\n'


def test_ctrl_c_does_not_wait_for_a_stalled_index(index):
    index.add(wheel("app"))
    index.gate = threading.Barrier(2)
    child = start(
        "check", "app", "--no-deps", "--gpu", "t4", env=os.environ | {"PIP_TIMEOUT": "99"}
    )
    index.gate.wait(60)
    child.send_signal(signal.SIGINT)
    assert (child.communicate(timeout=20), child.returncode) == (("", ""), 130)


def test_a_page_that_trickles_times_out(home, refusal, monkeypatch):
    def trickle():
        with server.accept()[0] as client, suppress(OSError):
            client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n")
            while not done.wait(0.02):
                client.sendall(b" ")

    monkeypatch.setenv("PIP_TIMEOUT", "0.5")
    with socket.create_server(("127.0.0.1", 0)) as server:
        done = threading.Event()
        threading.Thread(target=trickle, daemon=True).start()
        url = f"http://127.0.0.1:{server.getsockname()[1]}/simple"
        assert "timed out" in refusal("app", "--no-deps", "-i", url)
        done.set()


def test_a_pipe_among_the_nodes(home, good, refusal):
    (home / "nodes").mkdir()
    os.mkfifo(home / "nodes/b.json")
    assert "b.json: not a regular file" in refusal(good, "--target", "nodes")


@pytest.mark.parametrize("how", ["-v", "--json"])
def test_a_reader_that_has_gone(good, how):
    reader, writer = os.pipe()
    os.close(reader)
    child = start("check", good, "--gpu", "t4", how, stdout=writer)
    os.close(writer)
    assert (child.communicate()[1], child.returncode) == ("", 141)
    command = ["sh", "-c", '"$@" >&-', "sh", sys.executable, "-m", "cudafit", "check", good, how]
    done = subprocess.run([*command, "--gpu", "t4"], capture_output=True)
    assert (done.stderr, done.returncode) == (b"", 0)


@pytest.mark.parametrize(
    ("line", "words"),
    [('version_file = ["k.cu", "("]', "version_file"), (f"x = {'[' * 5000}{']' * 5000}", "r.toml")],
    ids=["pattern", "depth"],
)
def test_a_broken_recipe(home, cudafit, line, words):
    write_files(home, {"r.toml": f'format = 1\nname = "r"\n{line}\n[[releases]]\n'})
    result = cudafit("build", ".", "--recipe", "r.toml", "--plan", "--gpu", "t4")
    assert (result.status, words in result.error) == (2, True)


def test_folders_nested_too_deeply(tmp_path):
    write_files(tmp_path / "deep", {"setup.py": "", "CMakeLists.txt": ""})
    subprocess.run(["mkdir", "-p", "deep/" + "d/" * 1200], cwd=tmp_path, check=True)
    try:
        done = run("build", tmp_path / "deep", "--plan", "--gpu", "t4")
    finally:
        subprocess.run(["rm", "-r", tmp_path / "deep"], check=True)
    # Newer Pythons walk folders without recursion.
    if done.returncode:
        assert_refused(done, "nested too deeply")


def test_a_nul_in_a_requirements_file(home, refusal):
    write_files(home, {"r.txt": "-r a\0b.txt\n"})
    assert "line 1" in refusal("-r", "r.txt")


def test_a_long_run_of_spaces(tmp_path):
    """In quadratic time this would take hours."""
    found = parse_requirement("./a" + " " * 1_000_000 + "b[x] ; os_name == 'posix'", tmp_path)
    assert (found.name, found.extras, bool(found.marker)) == ("a-b", {"x"}, True)


def test_the_library_takes_or_refuses_any_argument(good, bad):
    assert library.check(good, gpu="t4", driver=535, target=None).verdict == "fits"
    assert library.check(good, gpu=None, target=library.Target(gpus=(library.Gpu(name="T4"),)))
    assert len(library.check([good, bad], gpu="t4").results) == 2
    for artifact, options in (
        ("a\0b", {}),
        (None, {}),
        (3, {}),
        ([], {}),
        (good, {"glibc": 2.3}),
        (good, {"target": "a\0b"}),
        (good, {"target": {"gpus": []}}),
        (good, {"ignore": [object()]}),
    ):
        with pytest.raises(library.CudafitError):
            library.check(artifact, gpu="t4", **options)


def test_a_table_of_facts_in_other_letter_case_or_too_deep(tmp_path, good):
    command, env = ("check", good, "--gpu", "Acme Z9"), {"CUDAFIT_FACTS": str(tmp_path)}
    write_files(tmp_path, {"gpus.TOML": ACME})
    assert run(*command, env=env).returncode == 0
    write_files(tmp_path, {"gpus.TOML": f"x = {'[' * 5000}{']' * 5000}"})
    assert_refused(run(*command, env=env), "gpus.TOML")


def test_a_home_that_is_another_users(tmp_path, good, index):
    index.add(wheel("app"))
    write_files(tmp_path, {"job.log": "CUDA error: no kernel image is available for execution"})
    (tmp_path / "theirs").mkdir(0)
    env = {k: v for k, v in os.environ.items() if not k.startswith(("CUDAFIT_", "PIP_CONFIG"))}
    env["HOME"] = str(tmp_path / "theirs")
    for *command, status in (
        ("check", good, "app", "--no-deps", "--gpu", "t4", 0),
        ("inspect", good, 0),
        ("explain", "job.log", 1),
    ):
        done = unprivileged(*command, env=env)
        assert (done.returncode, done.stderr) == (status, "")
