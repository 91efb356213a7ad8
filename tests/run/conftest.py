import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.images.conftest import base, program  # noqa: F401
from tests.support.debian import debian_root
from tests.support.engine_api import IMAGE, Engine, docker_client
from tests.support.fake_driver import A100, H100, address_of, fake_driver, fake_root, uuid_of
from tests.support.images import layout
from tests.support.making import write_files

VERSION = "575.57.08"
AWKWARD = ["a b", 'it\'s "so"', "x:y,z=1", "two\nlines", "$HOME $(id) $$ {username}", "é\x85😀", ""]
AWKWARD_FOLDER = "a b,\"c'$d\n{username}"


@pytest.fixture(autouse=True)
def _no_real_engine(monkeypatch, tmp_path):
    """No test may reach an engine that this machine happens to run."""
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tempfile.gettempdir()}/{tmp_path.name}-none.sock")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker-settings"))
    for name in ("DOCKER_CONTEXT", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def debian():
    return debian_root()


@pytest.fixture(scope="session")
def compat(toolchain):
    """A real libcuda, with its companions."""
    return toolchain.prefix / "cuda-compat"


@pytest.fixture(scope="session")
def driver_root(toolchain, tmp_path_factory):
    """A machine with two GPUs whose devices are numbered against the order of the bus.

    Beside its driver lie what people mount by mistake.
    """
    cards = [A100, H100]
    files = {"usr/bin/nvidia-smi": "#!/bin/sh\necho smi\n", "dev/nvidia1": "", "dev/nvidia-uvm": ""}
    for index in range(2):
        files[f"proc/driver/nvidia/gpus/{address_of(index)}/information"] = (
            f"GPU UUID: \t {uuid_of(index)}\nDevice Minor: \t {1 - index}\n"
        )
    root = fake_root(tmp_path_factory.mktemp("driver"), cards, module=VERSION, files=files)
    (root / "usr/bin/nvidia-smi").chmod(0o755)
    folder = root / "usr/lib/x86_64-linux-gnu"
    fake_driver(toolchain, folder, cards, driver=VERSION, cuda="12.9")
    stub = toolchain.cuda_lib / "stubs/libcuda.so"
    leftover = folder / f"libcuda.so.{VERSION}"
    mistakes = {"libcudart.so.12": toolchain.cuda_lib / "libcudart.so.12", "libcuda.so": stub}
    write_files(folder, mistakes | {"stubs/libcuda.so": stub, "libcuda.so.535.54.03": leftover})
    return root


class Stored(NamedTuple):
    layout: Path
    saved: Path
    config: dict


@pytest.fixture(scope="session")
def stored(base, program, tmp_path_factory):  # noqa: F811
    """An image with code for sm_80 only."""
    folder = tmp_path_factory.mktemp("stored")
    env = ["LD_LIBRARY_PATH=/opt/own", "PATH=/opt/bin", "CUDA_VERSION=12.9.1"]
    image = layout(folder / "app", base, {"opt/app": program}, env=env, cmd=["/opt/app"])
    saved = f"docker-archive:{folder}/saved.tar:{IMAGE}"
    subprocess.run(["skopeo", "--insecure-policy", "copy", "-q", f"oci:{image}", saved], check=True)
    config = subprocess.check_output(["skopeo", "inspect", "--config", f"oci:{image}"])
    return Stored(image, folder / "saved.tar", json.loads(config))


@pytest.fixture(scope="session")
def docker_programs():
    return docker_client()


@pytest.fixture
def engine(stored, docker_programs, monkeypatch):
    """The real client is the only engine on the PATH, and it talks to the recording server."""
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        server = Engine(f"{folder}/engine.sock", stored.saved, stored.config)
        monkeypatch.setenv("DOCKER_HOST", f"unix://{server.server_address}")
        monkeypatch.setenv("PATH", str(docker_programs))
        yield server
        server.shutdown()
        server.server_close()


@pytest.fixture
def awkward_folder(tmp_path):
    os.mkdir(folder := tmp_path / AWKWARD_FOLDER)
    return folder
