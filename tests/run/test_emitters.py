"""Each document is read by its real consumer, or checked against its published schema."""

import asyncio
import json
import subprocess
from types import SimpleNamespace

import pytest
from dockerspawner import DockerSpawner
from jsonschema import ValidationError
from jupyterhub.objects import Hub
from traitlets.config.loader import PyFileConfigLoader

from cudafit.host.engines import cdi_specs
from cudafit.host.system import MachineFiles
from tests.run.conftest import AWKWARD, AWKWARD_FOLDER, VERSION
from tests.support.engine_api import IMAGE
from tests.support.fake_driver import uuid_of
from tests.support.running import run
from tests.support.schemas import cdi_validator, validate_manifest

VARIABLES = {f"V{number}": text for number, text in enumerate(AWKWARD)}
FLAGS = [word for name, text in VARIABLES.items() for word in ("-e", f"{name}={text}")]
FLAGS += ["-v", f"/{AWKWARD_FOLDER}:/{AWKWARD_FOLDER}:ro"]
LIBCUDA = "/run/cudafit/lib/libcuda.so.1"


def emit(kind, *flags):
    done = run("run", IMAGE, "--gpu", "a100", "--emit", kind, *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(params=["gpus", "cdi", "mounts"])
def wiring(request, driver_root):
    own = ["--driver-root", driver_root] if request.param == "mounts" else ["--device", "1"]
    return SimpleNamespace(name=request.param, flags=["--wiring", request.param, *own])


def assert_wired(container, wiring):
    host = container["HostConfig"]
    assert not host.get("Privileged")
    assert {f"{name}={text}" for name, text in VARIABLES.items()} <= set(container["Env"])
    read_only = {mount["Target"]: mount["Source"] for mount in host["Mounts"] if mount["ReadOnly"]}
    assert read_only[f"/{AWKWARD_FOLDER}"] == f"/{AWKWARD_FOLDER}"
    if wiring.name == "mounts":
        assert read_only[LIBCUDA].endswith(f"/libcuda.so.{VERSION}")
        assert "/dev/nvidia-uvm" in [device["PathInContainer"] for device in host["Devices"]]
        assert "LD_LIBRARY_PATH=/run/cudafit/lib:/opt/own" in container["Env"]
    else:
        wanted = {"gpus": "1", "cdi": "nvidia.com/gpu=1"}[wiring.name]
        assert [request["DeviceIDs"] for request in host["DeviceRequests"]] == [[wanted]]


def test_compose_reads_the_service(engine, wiring, tmp_path):
    more = ["-v", "models:/models", "-p", "8080:80", "-e", "on=off"]
    (tmp_path / "compose.yaml").write_text(
        emit("compose", *wiring.flags, *FLAGS, *more, "--", *AWKWARD)
    )
    command = ["docker-compose", "-f", tmp_path / "compose.yaml", "config", "--format", "json"]
    # Its output is a Compose file again, so each dollar is doubled there.
    project = json.loads(subprocess.check_output(command).replace(b"$$", b"$"))
    service = project["services"]["app"]
    assert (service["image"], service["command"]) == (IMAGE, AWKWARD)
    assert (VARIABLES | {"on": "off"}).items() <= service["environment"].items()
    sources = {volume["target"]: volume["source"] for volume in service["volumes"]}
    assert sources[f"/{AWKWARD_FOLDER}"] == f"/{AWKWARD_FOLDER}"
    assert project["volumes"]["models"]["name"] == "models"
    assert (service["ports"][0]["published"], service["ports"][0]["target"]) == ("8080", 80)
    if wiring.name == "mounts":
        assert sources[LIBCUDA].endswith(VERSION)
        assert len(service["devices"]) == 4
    else:
        (device,) = service["deploy"]["resources"]["reservations"]["devices"]
        assert device["device_ids"] == ["1" if wiring.name == "gpus" else "nvidia.com/gpu=1"]


def test_dockerspawner_loads_the_configuration_and_creates_the_container(
    engine, wiring, tmp_path, monkeypatch
):
    monkeypatch.setenv("LENT", "secret")
    text = emit("jupyterhub", *wiring.flags, *FLAGS, "-e", "LENT", "--", "lab", *AWKWARD)
    assert "secret" not in text
    (tmp_path / "config.py").write_text(text)
    config = PyFileConfigLoader("config.py", str(tmp_path)).load_config()
    assert set(config.DockerSpawner) <= set(DockerSpawner.class_trait_names(config=True))
    monkeypatch.setattr(DockerSpawner, "_client", None)
    user = SimpleNamespace(name="ada", escaped_name="ada", id=1, url="/user/ada/")
    spawner = DockerSpawner(config=config, user=user, hub=Hub(), api_token="t", oauth_client_id="c")
    asyncio.run(spawner.create_object())
    (container,) = engine.created
    assert (container["Image"], container["Cmd"]) == (IMAGE, ["lab", *AWKWARD])
    assert "LENT=secret" in container["Env"]
    assert_wired(container, wiring)


def test_docker_takes_a_devcontainers_arguments(engine, wiring):
    settings = json.loads(emit("devcontainer", *wiring.flags, *FLAGS))
    variables = [f"--env={name}={value}" for name, value in settings["containerEnv"].items()]
    command = ["docker", "run", "--rm", *variables, *settings["runArgs"], settings["image"]]
    subprocess.run(command, check=True, capture_output=True)
    assert_wired(engine.created[0], wiring)


@pytest.fixture(scope="module")
def validator():
    return cdi_validator()


def test_the_cdi_spec_meets_its_schema(validator, engine, driver_root, tmp_path):
    text = emit("cdi", "--driver-root", driver_root, *FLAGS)
    spec = json.loads(text)
    validator.validate(spec)
    # The schema describes edits only where they belong to a device.
    for edits, is_valid in (
        (spec["containerEdits"], True),
        ({"mounts": [{"hostPath": "/"}]}, False),
    ):
        device = {"name": "shared", "containerEdits": edits}
        assert validator.is_valid(spec | {"devices": [device]}) == is_valid
    nodes = {
        device["name"]: [node["path"] for node in device["containerEdits"]["deviceNodes"]]
        for device in spec["devices"]
    }
    assert nodes == {
        **dict.fromkeys(["0", uuid_of(0)], ["/dev/nvidia1"]),  # noqa: RUF024
        **dict.fromkeys(["1", uuid_of(1)], ["/dev/nvidia0"]),  # noqa: RUF024
        "all": ["/dev/nvidia1", "/dev/nvidia0"],
    }
    assert LIBCUDA in [mount["containerPath"] for mount in spec["containerEdits"]["mounts"]]
    (tmp_path / "own.json").write_text(text)
    (found,) = cdi_specs(MachineFiles(tmp_path.parents[-1], {}), [str(tmp_path)])
    assert found.driver == VERSION


@pytest.mark.parametrize("kind", ["Pod", "Job"])
def test_kubernetes_manifests_meet_the_schema(engine, kind):
    more = ["-v", "models:/models", "-p", "127.0.0.1:80-81:90-91/udp", *["--job"] * (kind == "Job")]
    manifest = json.loads(emit("kubernetes", *FLAGS, *more, "--", *AWKWARD))
    validate_manifest(manifest)
    pod = manifest["spec"].get("template", manifest)["spec"]
    (container,) = pod["containers"]
    assert (manifest["kind"], container["resources"]) == (kind, {"limits": {"nvidia.com/gpu": "1"}})
    assert container["args"] == [text.replace("$", "$$") for text in AWKWARD]
    assert [(p["hostPort"], p["containerPort"]) for p in container["ports"]] == [(80, 90), (81, 91)]
    container["arguments"] = []
    with pytest.raises(ValidationError):
        validate_manifest(manifest)


def test_the_job_of_a_build_meets_the_schema():
    done = run("build", "tensorflow==2.19.0", "--gpu", "t4", "--emit", "kubernetes")
    validate_manifest(json.loads(done.stdout))


@pytest.mark.parametrize(
    ("kind", "flags", "named"),
    [
        ("cdi", ["-p", "80:80"], "-p"),
        ("kubernetes", ["--device", "0"], "--device"),
        ("kubernetes", ["-e", "A B=1"], "A B"),
        ("devcontainer", ["-e", "A=${localEnv:B}"], "${localEnv:B}"),
        ("compose", ["-e", "A=\udcff"], "UTF-8"),
        ("compose", ["--gpu", "t4"], "no-kernel-image"),
    ],
)
def test_what_a_document_cannot_say_is_refused_by_name(engine, kind, flags, named):
    done = run("run", IMAGE, "--gpu", "a100", "--emit", kind, *flags)
    assert (done.returncode, done.stdout) == (125, "")
    assert named in done.stderr


def test_a_variable_that_is_passed_by_name_is_never_written(engine, driver_root, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "s3cret")
    for kind in ("compose", "devcontainer", "jupyterhub", "kubernetes"):
        text = emit(kind, "-e", "HF_TOKEN")
        assert ("HF_TOKEN" in text, "s3cret" in text) == (True, False)
    validate_manifest(json.loads(text))
    flags = ["--emit", "cdi", "--driver-root", driver_root, "-e", "HF_TOKEN"]
    done = run("run", IMAGE, "--gpu", "a100", *flags)
    assert (done.stdout, "-e NAME=VALUE" in done.stderr) == ("", True)
