"""Real containers, started by bubblewrap."""

import os
import pty
import select
import shutil
import signal
import subprocess
import sys
import time

import pytest

from tests.images.test_transports import registry, skopeo  # noqa: F401
from tests.run.conftest import AWKWARD, AWKWARD_FOLDER, VERSION
from tests.support.fake_driver import uuid_of
from tests.support.images import To, layer, layout
from tests.support.making import write_files
from tests.support.running import assert_refused, run

CUDAFIT = [sys.executable, "-m", "cudafit"]


def executables(files):
    return layer(files, mode=0o4755)


@pytest.fixture(scope="module")
def shell(debian):
    """The least of Debian that runs a shell, as the files of a layer."""
    names = ["usr/bin/dash", "usr/bin/sleep", "usr/lib/x86_64-linux-gnu/libc.so.6"]
    loader = debian / "usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2"
    links = {"bin": To("usr/bin"), "lib": To("/usr/lib"), "usr/bin/sh": To("dash")}
    return {n: debian / n for n in names} | links | {"lib64/ld-linux-x86-64.so.2": loader}


@pytest.fixture(scope="module")
def image(shell, tmp_path_factory):
    env = ["LD_LIBRARY_PATH=/opt/own", "OWN=1"]
    files = executables(shell | {"etc/passwd": ""})
    return layout(tmp_path_factory.mktemp("image"), files, env=env, cmd=["sh", "-c", "echo own"])


@pytest.fixture(params=["overlay", "read-only"])
def either_root(request, tmp_path, monkeypatch):
    """Bubblewrap before 0.11 has no overlays."""
    if request.param == "read-only":
        script = '#!/bin/sh\ncase "$*" in *--tmp-overlay*) exit 1;; esac\n'
        script += f'exec {shutil.which("bwrap")} "$@"\n'
        (write_files(tmp_path / "old", {"bwrap": script}) / "bwrap").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}/old:{os.environ['PATH']}")


def listing(folder):
    return {path: path.lstat().st_ctime_ns for path in folder.rglob("*")}


def test_only_the_drivers_own_files_get_in(image, driver_root, either_root):
    script = "cd /run/cudafit/lib; echo *; echo /dev/nvidia*; echo $LD_LIBRARY_PATH; nvidia-smi"
    script += "; echo 2>/dev/null >>libcuda.so.1 || echo read-only"
    done = run("run", image, "--driver-root", driver_root, "--", "sh", "-c", script)
    assert done.stdout.splitlines() == [
        f"libcuda.so libcuda.so.1 libcuda.so.{VERSION} libnvidia-ml.so.1 libnvidia-ml.so.{VERSION}",
        "/dev/nvidia-uvm /dev/nvidia0 /dev/nvidia1 /dev/nvidiactl",
        "/run/cudafit/lib:/opt/own",
        "smi",
        "read-only",
    ]


@pytest.mark.parametrize(("device", "node"), [("0", "nvidia1"), (uuid_of(1)[:12], "nvidia0")])
def test_choosing_a_gpu(image, driver_root, device, node):
    call = ["run", image, "--gpu", "a100", "--driver-root", driver_root, "--device"]
    assert run(*call, device, "--", "sh", "-c", "echo /dev/nvidia?").stdout == f"/dev/{node}\n"
    assert run(*call, "2").returncode == 125


def test_text_arrives_unchanged_and_the_root_stays_as_it_is(debian, awkward_folder, either_root):
    before = listing(debian / "etc"), listing(debian / "usr/share/doc")
    inside = f"/usr/share/doc/{AWKWARD_FOLDER}"
    flags = [word for n, text in enumerate(AWKWARD) for word in ("-e", f"V{n}={text}")]
    flags += ["-e", "LENT", "-v", f"{awkward_folder}:{inside}", "-w", inside]
    values = " ".join(f'"$V{n}"' for n in range(len(AWKWARD)))
    script = (
        f'printf "%s\\0" "$@" {values} "$LENT" "$SECRET" >out; echo >/tmp/x && echo >~/y && cat'
    )
    script += "; echo 2>/dev/null >/etc/new; exit 0"
    call = ["run", debian, *flags, "--", "sh", "-c", script, "sh", *AWKWARD]
    env = {"LENT": "l\ne", "SECRET": "s"}
    assert run(*call, env=env, input="piped").stdout == "piped"
    expected = "".join(f"{text}\0" for text in (*AWKWARD, *AWKWARD, "l\ne", ""))
    assert (awkward_folder / "out").read_text() == expected

    (awkward_folder / "out").unlink()
    printed = run("run", "--dry-run", *call[1:], env=env).stdout
    assert "l\ne" not in printed
    subprocess.run(printed, shell=True, env=os.environ | env, input=b"", check=True)
    assert (awkward_folder / "out").read_text() == expected
    assert (listing(debian / "etc"), listing(debian / "usr/share/doc")) == before


def test_it_has_few_capabilities_and_a_read_only_volume_holds(debian, tmp_path):
    script = "grep CapEff /proc/self/status; touch /data/x"
    done = run("run", debian, "-v", f"{tmp_path}:/data:ro", "--", "sh", "-c", script)
    assert not int(done.stdout.split()[1], 16) & 1 << 21  # CAP_SYS_ADMIN
    assert done.returncode == 1
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize(
    ("command", "status"),
    [([], 0), (["sh", "-c", "exit 1"], 1), (["absent"], 127), (["/etc"], 126)],
)
def test_exit_statuses(image, command, status):
    done = run("run", image, "--", *command)
    assert (done.returncode, done.stdout) == (status, "" if command else "own\n")


@pytest.mark.parametrize(("trap", "status"), [("trap 'exit 42' TERM", 42), (":", 143)])
def test_a_signal_reaches_the_command(image, trap, status):
    command = [*CUDAFIT, "run", image, "--", "sh", "-c", f"{trap}; sleep 60 & echo ready; wait"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"ready\n"
        child.send_signal(signal.SIGTERM)
        # The pipe closes only once the sleep is gone too.
        assert child.communicate(timeout=20)[0] == b""
    assert child.returncode == status


def test_at_a_terminal_ctrl_c_is_the_commands_to_handle(image):
    script = "trap 'echo caught' INT; [ -t 0 ] && echo ready; read x; read x; echo got$x; exit 5"
    leader, follower = pty.openpty()
    command = ["setsid", "--ctty", "--wait", *CUDAFIT, "run", image, "--", "sh", "-c", script]
    child = subprocess.Popen(command, stdin=follower, stdout=follower, stderr=follower)

    def expect(word):
        seen = b""
        while word not in seen:
            assert select.select([leader], [], [], 30)[0], seen
            seen += os.read(leader, 1000)

    expect(b"ready")
    time.sleep(0.2)
    os.write(leader, b"\x03")
    expect(b"caught")
    os.write(leader, b"it\n")
    expect(b"gotit")
    assert child.wait(20) == 5
    os.close(leader)
    os.close(follower)


def test_layers_are_unpacked_as_an_engine_would_and_never_outside(shell, tmp_path):
    outside = write_files(tmp_path / "outside", {"kept": "host"})
    lower = shell | {
        "a/old": "",
        "b/old": "",
        "c": "",
        "out": To(str(outside)),
        "f": To(f"{outside}/kept"),
    }
    upper = {"a/new": "", "a/.wh..wh..opq": "", ".wh.b": "", "c/now": "", "f": "own"}
    upper |= {
        "out/.wh.kept": "",
        "out/x": "",
        "../../up": "",
        ".wh...": "",
        "run": To(str(outside)),
    }
    image = layout(tmp_path / "image", executables(lower), upper)
    env = {"CUDAFIT_CACHE": str(tmp_path / "cache")}
    flags = ["-v", f"{tmp_path}/image:/run/volume:ro"]
    done = run("run", image, *flags, "--", "sh", "-c", "echo /[abc]/* /out/* /up*", env=env)
    assert done.stdout == "/a/new /c/now /out/volume /out/x /up\n"
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("kept", "host")]
    (root,) = (tmp_path / "cache/roots-v1").iterdir()
    assert (root / "usr/bin/dash").stat().st_mode & 0o7777 == 0o755
    assert "1 unpacked image" in run("cache", "clear", env=env).stdout
    assert not root.exists()
    assert run("run", image, *flags, "--", "sh", "-c", "exit 3", env=env).returncode == 3


def test_a_registry_and_a_roots_archive(image, shell, registry, tmp_path):  # noqa: F811
    skopeo("--dest-tls-verify=false", f"oci:{image}", f"{registry}/sh:1")
    assert run("run", f"{registry}/sh:1", "--engine", "bubblewrap").stdout == "own\n"
    (tmp_path / "root.tar").write_bytes(executables({"etc/passwd": ""} | shell))
    assert run("run", tmp_path / "root.tar", "--", "sh", "-c", "exit 4").returncode == 4


def test_a_mount_point_that_leads_into_proc_is_refused(shell, driver_root, tmp_path):
    image = layout(tmp_path, executables(shell | {"run": To("/proc/elsewhere")}))
    done = run("run", image, "--driver-root", driver_root, "--", "sh")
    assert done.returncode == 125
    assert "lies in /proc" in done.stderr


def test_a_damaged_image_leaves_no_root(shell, tmp_path):
    image = layout(tmp_path / "image", executables(shell))
    blob = max((image / "blobs/sha256").iterdir(), key=lambda path: path.stat().st_size)
    blob.write_bytes(blob.read_bytes()[:-9] + b"123456789")
    env = {"CUDAFIT_CACHE": str(tmp_path / "cache")}
    assert_refused(run("run", image, "--", "sh", env=env), "digest")
    assert not list(tmp_path.glob("cache/roots-v1/*"))


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["-p", "8080:80"], "-p 8080:80"),
        (["-p", "127.0.0.1:80:80"], "-p 127.0.0.1:80:80"),
        (["-v", "data:/data"], "-v data"),
        (["-v", "/no/such:/data"], "/no/such"),
        (["-v", "/usr:/data:z"], "z option"),
        (["--wiring", "cdi"], "--wiring cdi"),
        (["--engine", "docker"], "--engine bubblewrap"),
    ],
)
def test_what_it_cannot_honour_is_refused_by_name(image, flags, named):
    done = run("run", image, *flags)
    assert (done.returncode, done.stdout) == (125, "")
    assert named in done.stderr
