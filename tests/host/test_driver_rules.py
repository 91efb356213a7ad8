import re

import pytest
from msgspec.structs import replace

from cudafit.cures.drivers import driver_remedies
from cudafit.facts.cuda import chips, cuda_of_driver, toolkits
from cudafit.host.choose import choose_targets
from cudafit.host.visibility import visible_positions
from cudafit.model.target import Gpu, Probe, Target
from cudafit.remedies.findings import fix_of
from tests.support.machine_findings import judge_gpu, judge_machine


def described(gpu, driver=None, **probe):
    (target,) = choose_targets(gpus=[gpu], driver=driver)
    return replace(target, probe=Probe(**probe)) if probe else target


def driver_fixes(target, gpu, cuda):
    return tuple(map(fix_of, driver_remedies(target, gpu, cuda=cuda)))


def fixes(gpu, driver, cuda, **probe):
    target = described(gpu, driver, **probe)
    return driver_fixes(target, target.gpus[0], cuda=cuda)


@pytest.mark.parametrize(
    ("gpu", "driver", "expected"),
    [
        ("GTX 1080", None, []),
        ("GTX 1080", "580", []),
        ("GTX 1080", "582.28", []),  # Windows' number for branch 580
        ("GTX 1080", "590.44.01", [("driver-too-new", "error")]),
        ("GTX 1080", "700", [("driver-too-new", "error")]),
        ("K80", "470", []),
        ("K80", "535", [("driver-too-new", "error")]),
        ("RTX 5090", "565", [("driver-too-old", "error")]),
        ("RTX 5090", "570.124.06", []),
        ("H100", "515", [("driver-too-old", "error")]),
        ("sm_107", "595", [("driver-too-old", "undecided")]),
        ("H100", "700", [("beyond-tables", "note")]),
        ("sm_130", None, [("beyond-tables", "note")]),
        ("sm_130", "535", [("beyond-tables", "note"), ("driver-too-old", "undecided")]),
        ("Jetson Nano", "32.7", []),
    ],
)
def test_gpu_against_driver(gpu, driver, expected):
    target = described(gpu, driver)
    findings = judge_gpu(target.gpus[0], target)
    assert [(finding.cause, finding.severity) for finding in findings] == expected
    assert judge_machine(target) == []
    for finding in findings:
        assert finding.fixes[0].command or finding.cause == "beyond-tables"
        assert finding.wont_help or finding.severity != "error"


def test_every_offered_driver_passes_the_rules_itself():
    offered = 0
    for capability in (capability for capability, chip in chips().items() if not chip.tegra):
        for cuda in toolkits():
            for fix in fixes(capability.sm, None, cuda):
                branch = re.search(r"nvidia-driver-(\d+)", fix.command)[1]
                target = described(capability.sm, branch)
                assert cuda_of_driver((int(branch),)) >= cuda
                assert judge_gpu(target.gpus[0], target) == []
                assert fix.needs_root
                assert fix.needs_reboot
                offered += 1
    assert offered > 500


@pytest.mark.parametrize(
    ("gpu", "cuda"),
    [("K80", (12, 0)), ("V100", (13, 1)), ("V100", (14,)), ("Jetson Nano", (11, 0))],
)
def test_no_driver_can_help(gpu, cuda):
    assert fixes(gpu, None, cuda) == ()


@pytest.mark.parametrize(
    ("gpu", "driver", "cuda", "package"),
    [
        ("H100", "570.124.06", (13, 0), "13.2"),
        ("A100", "535", (12, 4), "12.9"),
        ("V100", "535", (12, 8), "12.9"),
        ("V100", "535", (13, 0), None),  # the package for 13.2 has dropped Volta
        ("H100", "550", (13,), None),  # and does not accept branch 550
        ("RTX 4090", "570", (13, 0), None),
        ("sm_89", "570", (13, 0), None),  # it may be a GeForce
    ],
)
def test_forward_compatibility_comes_first_where_it_works(gpu, driver, cuda, package):
    *compat, upgrade = fixes(gpu, driver, cuda)
    assert upgrade.needs_root
    assert [re.search(r"cuda-compat=(\S+)", fix.command)[1] for fix in compat] == [package] * bool(
        package
    )
    assert not any(fix.needs_root or fix.needs_reboot for fix in compat)


@pytest.mark.parametrize(
    ("gpu", "probe", "text"),
    [
        ("RTX 5090", {"distribution": ("linuxmint", "ubuntu")}, "nvidia-driver-580-open"),
        ("GTX 1080", {"distribution": ("rocky", "rhel", "fedora")}, "nvidia-driver:580-dkms"),
        ("RTX 4090", {"wsl": True, "distribution": ("ubuntu",)}, "In Windows"),
        ("RTX 4090", {"container": True, "distribution": ("arch",)}, "container's host"),
        ("Jetson Orin", {}, "JetPack 7.2"),
    ],
)
def test_the_fix_suits_the_machine(gpu, probe, text):
    (fix,) = fixes(gpu, None, (13, 0), **probe)
    assert text in f"{fix.summary} {fix.command}"


def test_an_upgrade_keeps_the_machines_older_gpu_if_it_can():
    old, new = Gpu(name="GTX 1080", capability="6.1"), Gpu(name="RTX 4090", capability="8.9")
    target = Target(gpus=(old, new), driver="535")
    assert driver_fixes(target, new, cuda=(13, 0))[0].command.endswith("nvidia-driver-580")
    assert "gives up GTX 1080" in driver_fixes(target, new, cuda=(13, 2))[0].summary


TWINS = [Gpu(name="A", uuid=f"GPU-a{n}", mig=(f"MIG-b{n}",)) for n in range(3)]
MIXED = [Gpu(name="A"), Gpu(name="B")]


@pytest.mark.parametrize(
    ("gpus", "setting", "order", "visible"),
    [
        (TWINS, "2,0", None, {0, 2}),
        (TWINS, "0, 2,-1,1", None, {0, 2}),
        (TWINS, "1,1", None, set()),
        (TWINS, "3", None, set()),
        (TWINS, "GPU-a1", None, {1}),
        (TWINS, "GPU-a", None, set()),
        (TWINS, "MIG-b2", None, {2}),
        (TWINS, "MIG-GPU-a0/1/0", None, {0}),
        (MIXED, "1", None, {0, 1}),
        (MIXED, "1", "PCI_BUS_ID", {1}),
        (MIXED, "GPU-a1", None, {0, 1}),
    ],
)
def test_visibility_without_a_driver(gpus, setting, order, visible):
    environ = {"CUDA_VISIBLE_DEVICES": setting, "CUDA_DEVICE_ORDER": order}
    assert visible_positions(gpus, environ) == visible
