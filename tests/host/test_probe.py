"""Fake machines through the real child process, and the findings that follow."""

import subprocess

import msgspec
import pytest

from cudafit.host.choose import choose_targets
from cudafit.host.probe import probe_machine
from cudafit.remedies.shell import Shell
from cudafit.rules.machine.visibility import showing_only
from tests.support.fake_driver import (
    A100,
    GTX_1080,
    H100,
    RTX_4090,
    V100,
    Card,
    fake_driver,
    fake_root,
    pci_device,
    uuid_of,
)
from tests.support.machine_findings import judge_host, judge_machine

CONTAINER = {".dockerenv": ""}
WSL = {"dev/dxg": "", "proc/sys/kernel/osrelease": "5.15.153.1-microsoft-standard-WSL2\n"}


def only_finding(target, cause, severity="error"):
    (finding,) = judge_host(target)
    assert (finding.cause, finding.severity) == (cause, severity)
    if severity == "error":
        assert finding.wont_help
        assert finding.fixes
    for fix in finding.fixes:
        assert fix.command
        subprocess.run(["sh", "-n", "-c", fix.command], check=True)
    return finding


def test_healthy_machine(machine):
    target = machine([H100, H100])
    assert (target.name, target.driver, target.cuda) == ("2x H100 80GB HBM3", "580.65.06", "13.0")
    assert [(g.index, g.uuid, g.capability, g.kind, g.visible) for g in target.gpus] == [
        (0, uuid_of(0), "9.0", "datacenter", True),
        (1, uuid_of(1), "9.0", "datacenter", True),
    ]
    assert target.probe.distribution == ("ubuntu", "debian")
    assert judge_host(target) == []


def test_a_probed_machine_survives_its_own_file(machine, tmp_path):
    target = machine([GTX_1080, A100._replace(mig=2)], env={"CUDA_VISIBLE_DEVICES": "0"})
    (tmp_path / "t.json").write_bytes(msgspec.json.encode(target))
    assert choose_targets(files=[tmp_path / "t.json"]) == [target]


def test_the_reported_capability_beats_the_name(machine):
    # Cloud-gaming vGPUs really do this.
    target = machine([Card("NVIDIA GeForce RTX 3060", "8.9")])
    assert target.gpus[0].capability == "8.9"


def test_a_working_driver_beats_the_tables(machine):
    assert judge_host(machine([V100], module="590.44.01", driver="590.44.01")) == []


@pytest.mark.parametrize("library", ["libcuda", "libnvidia-ml"])
def test_either_library_lists_the_gpus(machine, library):
    target = machine([RTX_4090], libraries=[library])
    assert [(gpu.capability, gpu.uuid) for gpu in target.gpus] == [("8.9", uuid_of(0))]


@pytest.mark.parametrize(
    ("setting", "visible"),
    [
        ("0", [False, True]),  # CUDA counts the fastest first
        ("1,-1,0", [True, False]),
        (uuid_of(0)[:12], [True, False]),
        ("0,1,7", [True, True]),
    ],
)
def test_visibility_follows_cudas_order(machine, setting, visible):
    target = machine([GTX_1080, RTX_4090], env={"CUDA_VISIBLE_DEVICES": setting})
    assert [gpu.visible for gpu in target.gpus] == visible
    assert judge_host(target) == []
    assert (
        Shell().line(showing_only(target.gpus[1:])) == f"export CUDA_VISIBLE_DEVICES={uuid_of(1)}"
    )


@pytest.mark.parametrize("setting", ["", "-1", "2", "all", "0,0", "GPU-00000000"])
def test_every_gpu_hidden(machine, setting):
    target = machine([GTX_1080, RTX_4090], env={"CUDA_VISIBLE_DEVICES": setting})
    assert only_finding(target, "gpu-hidden").fixes[0].command == "unset CUDA_VISIBLE_DEVICES"


def test_a_valid_mask_is_not_blamed_for_a_broken_driver(machine):
    target = machine([RTX_4090], cuda_status=100, env={"CUDA_VISIBLE_DEVICES": "0"})
    only_finding(target, "driver-not-visible")


def test_mig_instances(machine):
    instance = f"MIG-{uuid_of(1)[4:-1]}1"
    target = machine([A100._replace(mig=2)] * 2, env={"CUDA_VISIBLE_DEVICES": instance})
    assert [(gpu.name, gpu.visible) for gpu in target.gpus] == [
        (A100.name, False),
        (A100.name, True),
    ]
    assert instance in target.gpus[1].mig
    assert judge_host(target) == []


def test_mig_mode_without_instances(machine):
    assert "MIG" in only_finding(machine([A100._replace(mig=0)]), "gpu-hidden").summary


def test_mig_instances_that_only_cuda_can_see(toolchain, tmp_path):
    fake_driver(toolchain, tmp_path / "a", [A100._replace(mig=0)], libraries=["libnvidia-ml"])
    fake_driver(toolchain, tmp_path / "b", [A100._replace(mig=1)], libraries=["libcuda"])
    target = probe_machine(tmp_path, {"LD_LIBRARY_PATH": f"{tmp_path}/a:{tmp_path}/b"})
    assert (target.gpus[0].visible, judge_host(target)) == (True, [])


@pytest.mark.parametrize("status", [803, 804])
def test_upgraded_but_not_rebooted(machine, status):
    target = machine([RTX_4090], module="570.124.06", cuda_status=status, nvml_status=18)
    assert [(gpu.name, gpu.capability) for gpu in target.gpus] == [(RTX_4090.name, "8.9")]
    finding = only_finding(target, "driver-mismatch")
    assert "kernel module: 570.124.06" in finding.evidence
    assert [fix.needs_reboot for fix in finding.fixes] == [False, True, True]


def test_only_nvml_is_stale(machine):
    only_finding(machine([H100], module="580.60.01", nvml_status=18), "driver-mismatch", "warning")


def test_an_assumed_driver_replaces_what_was_seen(machine):
    broken = machine([RTX_4090], module="570.124.06", cuda_status=804, nvml_status=18)
    (target,) = choose_targets(files=[broken], driver="535")
    assert (target.driver, target.cuda, target.gpus) == ("535", None, broken.gpus)
    assert judge_host(target) == []
    (target,) = choose_targets(files=[broken], glibc="2.17")
    only_finding(target, "driver-mismatch")


def test_a_working_compat_library_raises_cuda(machine):
    target = machine([H100], module="535.183.01", folder="cuda-13.0/compat", libraries=["libcuda"])
    assert (target.driver, target.cuda, target.probe.state.compat) == ("535.183.01", "13.0", True)
    assert judge_host(target) == []


@pytest.mark.parametrize(
    ("card", "module", "status", "reason"),
    [
        (RTX_4090, "535.183.01", 804, "data-centre GPUs only"),
        (H100, "595.45.04", 803, "older than the driver"),
        (H100, "545.23.06", 803, "refused"),
    ],
)
def test_a_refused_compat_library(machine, tmp_path, card, module, status, reason):
    target = machine(
        [card], module=module, cuda_status=status, folder="compat", libraries=["libcuda"]
    )
    assert target.cuda is None
    finding = only_finding(target, "forward-compat-unsupported")
    assert reason in finding.summary
    after = subprocess.check_output(
        ["sh", "-c", finding.fixes[0].command + '; echo "$LD_LIBRARY_PATH"'],
        env={"PATH": "/usr/bin:/bin", "LD_LIBRARY_PATH": f"/a:{tmp_path}/compat/:/b c"},
    )
    assert after == b"/a:/b c\n"


def test_fabric_manager_is_missing(machine):
    only_finding(machine([H100], cuda_status=802), "fabric-manager")


@pytest.mark.parametrize(("fault", "word"), [("hang_in", "hung"), ("crash_in", "crashed")])
def test_a_fault_in_cuda_keeps_what_was_learnt(machine, fault, word):
    target = machine([H100], seconds=4, **{fault: "cuInit"})
    assert (target.driver, target.cuda, target.gpus[0].capability) == ("580.65.06", "13.0", "9.0")
    finding = only_finding(target, "driver-not-visible", "undecided")
    assert finding.summary == f"the driver {word} in cuInit"


def test_a_hang_in_nvml_does_not_cost_cudas_answer(machine):
    target = machine([H100], seconds=4, hang_in="nvmlInit")
    assert target.probe.state.interrupted == "hung in nvmlInit"
    assert (target.probe.state.cuda_status, target.gpus[0].capability) == (0, "9.0")


def test_no_driver_at_all(tmp_path, monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")  # no library, so no child
    audio = pci_device("0000:1a:00.1", 0x10DE, 0x10F0, "0x040300")
    target = probe_machine(fake_root(tmp_path, [GTX_1080], held_by="nouveau", files=audio), {})
    monkeypatch.undo()
    assert [(gpu.name, gpu.capability) for gpu in target.gpus] == [("GeForce GTX 1080", "6.1")]
    assert target.driver is None
    assert only_finding(target, "driver-not-visible").fixes[0].command.endswith("nvidia-driver-580")


def test_cards_newer_than_the_tables(tmp_path):
    cards = [Card("", "", 0x2BFE), Card("", "", 0x7777)]
    target = probe_machine(fake_root(tmp_path, cards), {})
    assert [gpu.capability for gpu in target.gpus] == ["12.0", None]
    assert [f.cause for f in judge_host(target)] == ["driver-not-visible", "beyond-tables"]


def test_the_module_is_not_loaded(machine):
    target = machine([RTX_4090], module=None, cuda_status=100, nvml_status=9)
    assert only_finding(target, "driver-not-visible").fixes[0].command == "sudo modprobe nvidia"


def test_the_module_does_not_load_because_it_dropped_the_gpu(machine):
    target = machine([GTX_1080], module=None, driver="590.44.01", cuda_status=100, nvml_status=9)
    assert only_finding(target, "driver-too-new").fixes[0].command.endswith("nvidia-driver-580")


def test_device_files_are_missing(machine):
    target = machine([RTX_4090], devices=False, cuda_status=100)
    assert "/dev/nvidia" in only_finding(target, "driver-not-visible").summary


def test_a_library_off_the_search_path(toolchain, tmp_path):
    root = fake_root(tmp_path, [H100], module="580.65.06", files=CONTAINER)
    fake_driver(toolchain, root / "usr/local/nvidia/lib64", [H100])
    finding = only_finding(probe_machine(root, {}), "driver-not-visible")
    assert finding.fixes[0].command.startswith("export LD_LIBRARY_PATH=/usr/local/nvidia/lib64")


def test_a_damaged_library(tmp_path):
    root = fake_root(tmp_path, [H100], module="580.65.06", files={"bad/libcuda.so.1": ""})
    target = probe_machine(root, {"LD_LIBRARY_PATH": str(root / "bad")})
    assert "file too short" in str(only_finding(target, "driver-not-visible").evidence)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("all", "driver-not-visible"), ("void", "gpu-hidden"), ("none", "gpu-hidden")],
)
def test_a_container_without_a_driver(tmp_path, setting, cause):
    root = fake_root(tmp_path, [H100], module="580.65.06", devices=False, files=CONTAINER)
    finding = only_finding(probe_machine(root, {"NVIDIA_VISIBLE_DEVICES": setting}), cause)
    assert "--gpus all" in finding.fixes[0].command


def test_a_container_with_one_of_the_hosts_gpus(toolchain, tmp_path):
    root = fake_root(tmp_path / "root", [H100, H100], module="580.65.06", files=CONTAINER)
    env = fake_driver(toolchain, tmp_path / "lib", [H100])
    target = probe_machine(root, env | {"NVIDIA_VISIBLE_DEVICES": "void"})  # as CDI sets it
    assert (len(target.gpus), target.probe.other_gpus, judge_host(target)) == (1, (), [])


def test_wsl(toolchain, tmp_path):
    root = fake_root(tmp_path / "root", files=WSL)
    env = fake_driver(toolchain, tmp_path / "lib", [GTX_1080], driver="581.57")
    (tmp_path / "lib/libcuda.so.581.57").replace(tmp_path / "lib/libcuda.so.1")
    target = probe_machine(root, env)
    assert (target.driver, target.probe.wsl, target.probe.kernel_module) == ("581.57", True, None)
    assert judge_host(target) == []


def test_a_linux_driver_inside_wsl(toolchain, tmp_path):
    root = fake_root(tmp_path / "root", files=WSL | {"usr/lib/wsl/lib/libcuda.so.1": ""})
    env = fake_driver(toolchain, tmp_path / "lib", [], cuda_status=100, nvml_status=9)
    (finding,) = judge_machine(probe_machine(root, env))
    assert finding.cause == "driver-not-visible"
    assert "/usr/lib/wsl/lib" in finding.fixes[0].command


JETSON = {
    "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 38968081, BOARD: generic\n",
    "proc/device-tree/compatible": "nvidia,p3767-0005\0nvidia,tegra234\0",
    "proc/device-tree/model": "NVIDIA Jetson Orin Nano Engineering Reference Developer Kit Super\0",
    "dev/nvmap": "",
}


def test_a_jetson_from_its_files(tmp_path):
    target = probe_machine(fake_root(tmp_path, files=JETSON), {})
    assert (target.name, target.gpus[0].capability) == ("Jetson Orin Nano Super", "8.7")
    assert (target.driver, target.cuda, target.probe.l4t) == (None, "12.6", "36.4.3")
    assert "nvidia-l4t-cuda" in only_finding(target, "driver-not-visible").fixes[0].command


def test_a_jetsons_driver_number_is_not_a_cards(toolchain, tmp_path):
    orin = [Card("Orin (nvgpu)", "8.7")]
    env = fake_driver(toolchain, tmp_path / "lib", orin, driver="540.4.0", cuda="12.6")
    target = probe_machine(fake_root(tmp_path / "root", files=JETSON), env)
    assert (target.driver, target.cuda, judge_host(target)) == (None, "12.6", [])


def test_other_vendors(tmp_path):
    files = pci_device("0000:00:02.0", 0x8086, 0xA7A0) | pci_device("0000:03:00.0", 0x1002, 0x744C)
    target = probe_machine(fake_root(tmp_path, files=files), {"CUDA_VISIBLE_DEVICES": ""})
    assert target.probe.other_gpus == ("Intel GPU (8086:a7a0)", "AMD GPU (1002:744c)")
    assert (target.gpus, judge_host(target)) == ((), [])


@pytest.mark.parametrize(
    ("env", "jit"),
    [
        ({}, "auto"),
        ({"CUDA_FORCE_JIT": "1"}, "forced"),
        ({"CUDA_FORCE_JIT": "1", "CUDA_FORCE_PTX_JIT": "0"}, "auto"),
        ({"CUDA_DISABLE_PTX_JIT": "1"}, "disabled"),
    ],
)
def test_jit_switches(tmp_path, env, jit):
    assert probe_machine(tmp_path, env).jit == jit
