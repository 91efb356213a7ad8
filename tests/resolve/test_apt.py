"""Real apt, with a repository of our own that is versioned as NVIDIA's is."""

import hashlib
import re
import shutil
import subprocess

import pytest

from tests.support.debian import debian_root
from tests.support.making import write_files
from tests.support.running import assert_refused, run

VERSIONS = {
    "libnccl2": ["2.18.1-1+cuda12.1", "2.27.7-1+cuda12.9", "2.28.3-1+cuda13.0"],
    "libcudnn8": ["8.9.7.29-1+cuda12.2", "8.9.9.1-1+cuda13.0"],
    "libcudnn9-cuda-12": ["9.10.2.21-1", "9.11.0.98-1"],
    "unrelated": ["1", "2+cuda13.0"],
}
FIRST = {name: versions[0] for name, versions in VERSIONS.items()}
V100 = ("--gpu", "v100", "--driver", "580")


def shell(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def control(name, version):
    fields = f"Package: {name}\nVersion: {version}\nArchitecture: all\n"
    return fields + "Maintainer: none\nDescription: empty\n"


def repository(folder):
    stanzas = []
    for name, versions in VERSIONS.items():
        for version in versions:
            tree = write_files(folder / "tree", {"DEBIAN/control": control(name, version)})
            (tree / "DEBIAN").chmod(0o755)
            shell("dpkg-deb", "--build", tree, deb := folder / f"{name}_{version}.deb")
            digest = hashlib.sha256(deb.read_bytes()).hexdigest()
            where = f"Filename: ./{deb.name}\nSize: {deb.stat().st_size}\nSHA256: {digest}\n"
            stanzas.append(control(name, version) + where)
    (folder / "Packages").write_text("\n".join(stanzas))


def preferences(*target):
    return run("resolve", "--emit", "apt", *target).stdout


@pytest.mark.parametrize(
    ("target", "upgraded"),
    [
        (V100, {"libnccl2": "2.27.7-1+cuda12.9"}),
        ((*V100, "--cuda", "12.1"), {}),
        (
            ("--gpu", "a100", "--driver", "535"),
            {"libnccl2": "2.27.7-1+cuda12.9", "libcudnn9-cuda-12": "9.11.0.98-1"},
        ),
    ],
)
def test_what_apt_would_upgrade(tmp_path, monkeypatch, target, upgraded):
    repository(tmp_path / "repository")
    installed = (control(*row) + "Status: install ok installed\n" for row in FIRST.items())
    files = {
        "apt.conf": f'Dir "{tmp_path}"; Dir::State::status "{tmp_path}/status";'
        'APT::Sandbox::User ""; Debug::NoLocking "true";\n',
        "status": "\n".join(installed),
        "etc/apt/sources.list": f"deb [trusted=yes] file:{tmp_path}/repository ./\n",
        "etc/apt/preferences.d/cudafit": preferences(*target),
        "var/lib/apt/lists/partial/.keep": "",
        "var/cache/apt/archives/partial/.keep": "",
    }
    monkeypatch.setenv("APT_CONFIG", str(write_files(tmp_path, files) / "apt.conf"))
    shell("apt-get", "update")
    plan = shell("apt-get", "--simulate", "dist-upgrade")
    found = dict(re.findall(r"^Inst (\S+) \[.*\] \((\S+)", plan, re.MULTILINE))
    assert found == {**upgraded, "unrelated": "2+cuda13.0"}


def test_a_cuda_that_the_gpu_cannot_use_is_refused():
    assert_refused(run("resolve", "--emit", "apt", *V100, "--cuda", "13"), "sm_70")


@pytest.mark.large
def test_a_real_upgrade_in_a_debootstrap_root(tmp_path):
    """Needs root, for chroot."""
    root = tmp_path / "root"
    try:
        shell("cp", "-a", debian_root(), root)
        write_files(root, {"dev/null": "", "var/cache/apt/archives/partial/.keep": ""})
        repository(root / "repository")
        write_files(root, {"etc/apt/sources.list": "deb [trusted=yes] file:/repository ./\n"})

        def after(*arguments):
            shell("chroot", root, "apt-get", "--yes", *arguments)
            lines = shell("chroot", root, "dpkg-query", "--show", *VERSIONS).splitlines()
            return dict(line.split() for line in lines)

        shell("chroot", root, "apt-get", "update")
        assert after("install", *(f"{name}={version}" for name, version in FIRST.items())) == FIRST
        pins = root / "etc/apt/preferences.d/cudafit"
        pins.write_text(preferences(*V100, "--cuda", "12.1"))
        assert after("upgrade") == {**FIRST, "unrelated": "2+cuda13.0"}
        pins.unlink()
        assert after("upgrade") == {name: versions[-1] for name, versions in VERSIONS.items()}
    finally:
        shutil.rmtree(root, ignore_errors=True)
