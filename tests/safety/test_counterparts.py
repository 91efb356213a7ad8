"""What Docker, Podman, CDI, Kubernetes and CMake do, as read from their source."""

import base64
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from cudafit.host.choose import choose_targets
from cudafit.host.system import MachineFiles
from cudafit.images import logins
from cudafit.images.names import parse_reference, qualified
from cudafit.run.affinity import gpu_resource, reach
from cudafit.run.driver import find_driver
from cudafit.run.plan import CannotRunError
from cudafit.run.toolkit import find_toolkit
from tests.support.explaining import explained
from tests.support.making import write_files
from tests.support.nodes import CLUSTER, SLICED, write_nodes


def auths(entries):
    encoded = {key: base64.b64encode(f"me:{v}".encode()).decode() for key, v in entries.items()}
    return json.dumps({"auths": {key: {"auth": value} for key, value in encoded.items()}})


def test_where_logins_come_from(home, monkeypatch):
    def secret():
        return logins.find_login(parse_reference("ubuntu")).secret

    for name in ("DOCKER_CONFIG", "DOCKER_AUTH_CONFIG", "REGISTRY_AUTH_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(logins, "PER_USER", home)
    write_files(home, {f"{os.getuid()}/auth.json": auths({"docker.io": "podman"})})
    assert secret() == "podman"
    hub = "https://index.docker.io/v1/"
    three = {f"{hub}access-token": "no", hub: "docker", f"{hub}refresh-token": "no"}
    write_files(home, {".docker/config.json": auths(three)})
    assert secret() == "docker"
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", auths({hub: "variable"}))
    assert secret() == "variable"


def test_a_rate_limit_is_told_at_once_in_the_registrys_words(home, refusal):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(429)
            self.send_header("Retry-After", "3600")
            self.end_headers()
            self.wfile.write(b'{"errors": [{"code": "TOOMANYREQUESTS", "message": "Log in"}]}')

        def log_message(self, *_):
            pass

    asked = []
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        said = refusal(f"docker://127.0.0.1:{server.server_port}/app")
        server.shutdown()
    assert (said.endswith("429 Too Many Requests: Log in\n"), len(asked)) == (True, 1)


@pytest.mark.parametrize(
    ("name", "whole"),
    [
        ("ubuntu:24.04", "docker.io/library/ubuntu:24.04"),
        ("nvidia/cuda:12.8.1-base", "docker.io/nvidia/cuda:12.8.1-base"),
        *((same, same) for same in ("docker.io/a/b", "localhost/a", "host:5000/a", "a.example/b")),
    ],
)
def test_podman_is_given_whole_names(name, whole):
    assert qualified(name) == whole


def test_cdi_specs_merge_device_by_device(tmp_path):
    def method(*chosen, **specs):
        for path, names in specs.items():
            spec = {"kind": "nvidia.com/gpu", "devices": [{"name": name} for name in names]}
            write_files(tmp_path, {f"{path.replace('_', '/')}.json": json.dumps(spec)})
        return find_toolkit("podman", MachineFiles(tmp_path, {}), chosen).method

    assert method(etc_cdi_a=["all", "0"], var_run_cdi_a=["0", "1"]) == "cdi"
    assert method("0", "1") == "cdi"
    assert method(etc_cdi_b=["all"]) is None
    assert method("1") == "cdi"


def test_the_old_nvvm_is_mounted_with_the_driver(make, tmp_path):
    files = {
        name: make.link(soname, make.c("int x;"))
        for name, soname in (
            ("libcuda.so.580.65.06", "libcuda.so.1"),
            ("libnvidia-nvvm70.so.4", "libnvidia-nvvm70.so.4"),
        )
    }
    driver = find_driver(str(write_files(tmp_path, files)), None, None)
    assert ("libnvidia-nvvm70.so.4",) in driver.libraries.values()


def test_a_pod_asks_for_what_the_nodes_offer(tmp_path):
    sliced = choose_targets(files=[write_nodes(tmp_path / "a.json", SLICED[:1])])
    assert gpu_resource(None, sliced) == "nvidia.com/mig-1g.5gb"
    with pytest.raises(CannotRunError, match="they offer"):
        gpu_resource("gpu", sliced)
    mixed = choose_targets(files=[write_nodes(tmp_path / "b.json", [CLUSTER[0], *SLICED[:2]])])
    assert list(reach(mixed, mixed, gpu_resource(None, mixed))) == [
        "the Pod asks for nvidia.com/gpu, and can go to 1 of 3 nodes with a GPU",
        "it also runs on a100-shared, with --gpu-resource nvidia.com/gpu.shared",
        "it also runs on a100-sliced, with --gpu-resource nvidia.com/mig-1g.5gb",
    ]


def test_cub_is_missed_only_where_cmake_stops():
    line = "Could NOT find CUB (missing: CUB_INCLUDE_DIR)"
    assert explained(f"-- {line}\n-- Configuring done").status == 3
    stopped = explained(f"CMake Error at Find.cmake:230 (message):\n  {line}")
    assert stopped.findings[0].cause == "toolkit-missing"
