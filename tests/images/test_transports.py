"""One real image, kept in every way that real tools keep one."""

import base64
import json
import os
import socket
import struct
import subprocess
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import cudafit
from cudafit.inputs.opening import open_artifact
from cudafit.inputs.options import TargetSystem
from tests.support.debian import debian_root
from tests.support.images import layout
from tests.support.making import write_files
from tests.support.running import assert_refused, outcome, run, run_json
from tests.support.wheels import real_wheel


def skopeo(*args):
    subprocess.run(["skopeo", "--insecure-policy", "copy", "-q", *args], check=True)


def findings(name, env=None, *flags):
    report = run_json("check", name, "--gpu", "h100", "--driver", "535", *flags, env=env)
    return [{**finding, "artifact": ""} for finding in report["findings"]]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    with zipfile.ZipFile(real_wheel("bitsandbytes==0.50.2")) as wheel:
        site = "usr/lib/python3/dist-packages"
        files = {f"{site}/{name}": wheel.read(name) for name in wheel.namelist() if name[-1] != "/"}
    root = subprocess.check_output(["tar", "-cC", debian_root(), "."])
    return layout(tmp_path_factory.mktemp("image"), root, files)


@pytest.fixture
def registry(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    storage = {"filesystem": {"rootdirectory": str(tmp_path / "store")}}
    config = {"version": 0.1, "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}}
    (tmp_path / "config.yml").write_text(json.dumps(config))
    command = ["docker-registry", "serve", tmp_path / "config.yml"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        for _ in range(200):
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.05)
        yield f"docker://127.0.0.1:{port}"
        server.terminate()


def test_a_layout_archives_an_engine_and_a_registry_agree(image, registry, tmp_path):
    expected = findings(image)
    assert "missing-library" in {finding["cause"] for finding in expected}
    skopeo(f"oci:{image}", f"docker-archive:{tmp_path}/saved.tar:app:1")
    skopeo(f"oci:{image}", f"oci-archive:{tmp_path}/oci.tar")
    zstd = ["--dest-compress-format=zstd", "--format=oci", "--dest-tls-verify=false"]
    skopeo(*zstd, f"docker-archive:{tmp_path}/saved.tar", f"{registry}/app:1")
    subprocess.run(["gzip", "-1k", tmp_path / "saved.tar"], check=True)
    for name in (tmp_path / "saved.tar.gz", tmp_path / "oci.tar", f"{registry}/app:1"):
        assert findings(name) == expected
    assert findings(f"{registry}/app:1", None, "--offline") == expected
    assert_refused(run("check", f"{registry}/app:2", "--gpu", "t4"), "no such image")

    asked = ["skopeo", "inspect", "--config", f"oci:{image}"]
    layers = json.loads(subprocess.check_output(asked))["rootfs"]["diff_ids"]
    inspected = json.dumps([{"Id": "1", "RootFS": {"Layers": layers}}])
    script = f"#!/bin/sh\n[ $2 = save ] && exec cat {tmp_path}/saved.tar\necho '{inspected}'\n"
    (write_files(tmp_path / "bin", {"docker": script}) / "docker").chmod(0o755)
    assert findings("docker-daemon:app:1", {"PATH": f"{tmp_path}/bin:{os.defpath}"}) == expected


def test_an_index_is_chosen_from_by_architecture(tmp_path):
    image = layout(tmp_path, {"etc/passwd": ""}, arches=("arm64", "amd64"))
    for arch in ("x86_64", "aarch64"):
        assert open_artifact(image, system=TargetSystem(arch)).image.arch == arch


def test_a_token_for_a_stored_login_goes_to_the_registry_alone(base, program, tmp_path):
    image = layout(tmp_path / "image", base, {"app": program})
    login, elsewhere = base64.b64encode(b"me:secret").decode(), []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            given, name = self.headers["Authorization"], self.path.rpartition("/")[2]
            status, headers, body = 200, {}, b""
            if self.server is store:
                elsewhere.append(given)
                body = (image / "blobs" / name.replace(":", "/")).read_bytes()
            elif name.startswith("token"):
                status, body = (200, b'{"token": "t"}') if given == f"Basic {login}" else (401, b"")
            elif given != "Bearer t":
                status, headers = 401, {"WWW-Authenticate": f'Bearer realm="http://{host}/token"'}
            elif name == "latest":
                body = (image / "index.json").read_bytes()
            else:
                status, headers = 307, {"Location": f"http://127.0.0.1:{store.server_port}/{name}"}
            self.send_response(status)
            for header in (headers | {"Content-Length": len(body)}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    front, store = (ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2))
    host = f"127.0.0.1:{front.server_port}"
    for server in (front, store):
        threading.Thread(target=server.serve_forever, daemon=True).start()
    env = {"DOCKER_CONFIG": str(tmp_path)}
    assert_refused(run("check", f"docker://{host}/app", "--gpu", "t4", env=env), "docker login")
    (tmp_path / "config.json").write_text(json.dumps({"auths": {host: {"auth": login}}}))
    assert findings(f"docker://{host}/app", env)[0]["cause"] == "no-kernel-image"
    assert set(elsewhere) == {None}
    for server in (front, store):
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize("compression", ["gzip", "zstd", "xz", "lz4"])
def test_an_apptainer_image(base, make, toolchain, tmp_path, compression):
    files = {name: source for name, source in base.items() if name != "lib"} | {
        "app": make.link("app", make.cuda("sm_80", "kernel0"), cudart="shared"),
        "opt/cuda/libcudart.so.12": toolchain.cuda_lib / "libcudart.so.12",
        ".singularity.d/env/10-env.sh": 'export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:-"/opt/cuda"}"',
    }
    root, squashed = write_files(tmp_path / "root", files), tmp_path / "root.sqfs"
    subprocess.run(["mksquashfs", root, squashed, "-quiet", "-comp", compression], check=True)
    data = squashed.read_bytes()
    header = struct.pack("<32x56sqq", b"SIF_MAGIC", 1, 104)
    header += struct.pack("<i?12xqq168xii376x", 0x4004, True, 4096, len(data), 1, 2)
    (tmp_path / "app.sif").write_bytes(header.ljust(4096, b"\0") + data)
    assert outcome(cudafit.check(tmp_path / "app.sif", gpu="a100")) == "fits"
    assert findings(tmp_path / "app.sif") == findings(root) != []
