"""What each command takes a name for."""

from pathlib import Path

import pytest

from cudafit.inputs.classify import BUILD, CHECK, RESOLVE, RUN, ListFile, classify, file_format
from tests.support.making import write_files

THERE = ["app/main.py", "root/etc/hosts", "requirements/gpu.txt", "uv.lock", "oci:odd", "a.whl"]
SITE = "https://example.org"


@pytest.mark.parametrize(
    ("kinds", "kind", "names"),
    [
        (CHECK, "image", ["docker://a:1", "Docker-Daemon:a:1", "oci:root", "oci-archive:a.tar"]),
        (CHECK, "list", ["requirements/gpu.txt", "uv.lock", ListFile("pins"), Path("pylock.toml")]),
        (CHECK, "list", [f"{SITE}/Requirements-dev.txt?raw=1"]),
        (CHECK, "url", [f"{SITE}/a.whl", "HTTP://example.org/a?requirements.txt"]),
        (CHECK, "requirement", ["torch", "ruamel.yaml", "jax[cuda12]", "a==1.0+cu128"]),
        (CHECK, "requirement", [f"a @ {SITE}/a.whl", "app>=1"]),
        (CHECK, "path", ["app", "oci:odd", Path("torch"), "a[1]/b", ""]),
        (CHECK, "path", ["absent.whl", "libabsent.so.1", "venv", "dist/a"]),
        (RESOLVE, "list", ["uv.lock", f"{SITE}/pylock.gpu.toml", ListFile("x/uv.lock")]),
        (RESOLVE, "project", ["absent/PyProject.toml", ".", ".[gpu]", "environment.yml"]),
        (RESOLVE, "list", ["requirements/gpu.txt", ListFile("pins")]),
        (RESOLVE, "requirement", ["torch<3", "app"]),
        (BUILD, "archive-url", [f"{SITE}/a.tar.gz", f"{SITE}/a.zip#sha256=00"]),
        (BUILD, "git", [f"git+{SITE}/a/b.git@v1", f"{SITE}/a/b", "git@example.org:a/b"]),
        (BUILD, "source-path", ["app", ".", "absent/app", "absent.tar.gz"]),
        (BUILD, "requirement", ["flash-attn", "torch==2.8.0"]),
        (RUN, "image", ["docker://app", "docker-archive:a.tar:tag"]),
        (RUN, "image-path", ["root", "a.whl", "./app", "absent.sif", "absent.tar.zst"]),
        (RUN, "reference", ["app", "ubuntu:24.04", "example.org/a/b@sha256:00"]),
    ],
)
def test_names(tmp_path, monkeypatch, kinds, kind, names):
    monkeypatch.chdir(write_files(tmp_path, dict.fromkeys(THERE, "")))
    assert {name: classify(name, kinds) for name in names} == dict.fromkeys(names, kind)


@pytest.mark.parametrize(
    ("name", "head", "expected"),
    [
        ("a.CONDA", b"PK", "conda"),
        ("a.whl", b"\x1f\x8b", "tar"),
        ("a", bytes(257) + b"ustar", "tar"),
        ("a", bytes(32) + b"SIF_MAGIC", "sif"),
        ("a", b"PK", "wheel"),
        ("a.whl", b"", "wheel"),
        ("a", b"!<arch>\ndebian-binary", "deb"),
        ("a.deb", b"!<arch>\n", "deb"),
        ("a.a", b"!<arch>\n", "binary"),
    ],
)
def test_files(tmp_path, name, head, expected):
    (tmp_path / name).write_bytes(head)
    assert file_format(tmp_path / name) == expected
