"""What is said of engines, NVSwitch and a container that was wired by hand."""

import json

import pytest
from msgspec.structs import replace

from cudafit.host.engines import cdi_specs, find_engines
from cudafit.host.probe import probe_machine
from cudafit.host.system import MachineFiles
from tests.support.fake_driver import A100, fake_root
from tests.support.machine_findings import judge_host, judge_machine
from tests.support.making import write_files

SPEC = """---
cdiVersion: 0.5.0
containerEdits:
  mounts:
  # - hostPath: /once/here
  - containerPath: /usr/lib/libcuda.so.{0}
    hostPath: /usr/lib/libcuda.so.{0}
devices:
- name: all
kind: nvidia.com/gpu
"""
RUNNING = "580.65.06"
HOOK = "nvidia-container-runtime-hook"
LOST = json.dumps({"runtimes": {"nvidia": {"path": "/usr/bin/nvidia-container-runtime"}}})


def on_path(folder, scripts):
    for path in write_files(folder, {n: f"#!/bin/sh\n{s}\n" for n, s in scripts.items()}).iterdir():
        path.chmod(0o755)
    return {"PATH": str(folder)}


def spec(version, *, is_there=True):
    library = {f"usr/lib/libcuda.so.{version}": ""} if is_there else {}
    return {"etc/cdi/nvidia.yaml": SPEC.format(version)} | library


@pytest.mark.parametrize(
    ("programs", "files", "said"),
    [
        (["docker", HOOK], {}, None),
        (["docker", "podman"], spec(RUNNING), None),
        (["podman"], {k: v.replace("\n", " \r\n") for k, v in spec(RUNNING).items()}, None),
        (["bwrap"], {}, None),
        (["docker"], {}, "docker run --gpus"),
        (["podman", HOOK], {}, "podman run"),
        (["docker"], {"etc/docker/daemon.json": LOST}, "not installed"),
        (["docker", HOOK], spec("575.57.08"), "stale"),
        (["podman"], spec(RUNNING, is_there=False), "stale"),
    ],
)
def test_an_engines_wiring(tmp_path, programs, files, said):
    root = fake_root(tmp_path / "root", [A100], module=RUNNING, files=files)
    environ = on_path(tmp_path / "bin", dict.fromkeys(programs, "exit 1"))
    target = probe_machine(root, {})
    target = replace(
        target, probe=replace(target.probe, engines=find_engines(MachineFiles(root, environ)))
    )
    found = [finding for finding in judge_host(target) if finding.cause == "container-runtime"]
    assert [(f.severity, said in f.summary) for f in found] == [("warning", True)] * bool(said)
    assert "container-runtime" not in [finding.cause for finding in judge_machine(target)]


@pytest.mark.parametrize(
    ("status", "version", "is_running", "expected"),
    [
        (0, RUNNING, True, None),
        (0, None, False, None),
        (0, "580.82.07", True, ("warning", "580.82.07 is installed")),
        (802, "580.82.07", False, ("error", "580.82.07 is installed")),
        (802, RUNNING, False, ("error", "not running")),
        (802, None, False, ("error", "not installed")),
    ],
)
def test_fabric_manager(machine, tmp_path, status, version, is_running, expected):
    files = {"proc/driver/nvidia-nvswitch/devices/0000:05:00.0/information": ""}
    files["proc/7/comm"] = "nv-fabricmanage\n" if is_running else "sshd\n"
    program = {"nv-fabricmanager" if version else "other": f"echo version is : {version}"}
    target = machine(
        [A100], files=files, env=on_path(tmp_path / "bin", program), cuda_status=status
    )
    found = [(f.cause, f.severity, expected[1] in f.evidence[0]) for f in judge_host(target)]
    assert found == ([("fabric-manager", expected[0], True)] if expected else [])


@pytest.mark.parametrize(
    ("fake", "cause", "words"),
    [
        ({"cuda_status": 999}, "driver-not-visible", "lacks /dev/nvidia-uvm"),
        ({"cuda_status": 100, "devices": False}, "driver-not-visible", "no /dev/nvidiactl"),
        ({"cuda_status": 803, "driver": "535.54.03"}, "driver-mismatch", "535.54.03"),
        ({"cuda_status": 34}, "stub-library", "stub"),
    ],
)
def test_a_container_that_was_wired_by_hand(machine, fake, cause, words):
    (finding,) = judge_machine(machine([A100], files={".dockerenv": ""}, **fake))
    assert finding.cause == cause
    assert words in " ".join([finding.summary, *finding.evidence])
    assert finding.fixes[-1].command == 'cudafit run "$IMAGE"'


@pytest.mark.parametrize(
    ("text", "drivers"),
    [
        ("kind: nvidia.com/gpu\nmounts:\n- hostPath: >-\n    /libcuda.so.580.65\n", ["580.65"]),
        ("a: &p /libcuda.so.580.65\nmounts: [{hostPath: *p}]\n", ["580.65"]),
        ('{\n\t"mounts": [{"hostPath": "/libcuda.so.580.65"}]\n}', ["580.65"]),
        ("kind: nvidia.com/gpu\nmounts: [", []),
        ("a: &a [*a]", []),
    ],
)
def test_a_spec_is_read_as_yaml(tmp_path, text, drivers):
    system = MachineFiles(write_files(tmp_path, {"cdi/nvidia.yaml": text}), {})
    assert [spec.driver for spec in cdi_specs(system, ["/cdi"])] == drivers
