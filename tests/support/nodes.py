"""Nodes as `kubectl get nodes -o json` lists them, labelled as GPU Feature Discovery does."""

import json


def labels(product=None, capability=None, driver=None, cuda=None, *, deprecated=False):
    found = {"gpu.product": product}
    if capability:
        found |= zip(("gpu.compute.major", "gpu.compute.minor"), capability.split("."), strict=True)
    if driver:
        keys = (f"cuda.driver.{part}" for part in ("major", "minor", "rev"))
        found |= zip(keys, [*driver.split("."), ""], strict=False)
    if driver and not deprecated:
        found |= {"cuda.driver-version.full": driver, "cuda.driver-version.major": driver[:3]}
    if cuda:
        found |= zip(("cuda.runtime.major", "cuda.runtime.minor"), cuda.split("."), strict=True)
    return {f"nvidia.com/{key}": value for key, value in found.items() if value is not None}


def node(name, own, gpus=None, resource="gpu"):
    usual = {"kubernetes.io/arch": "amd64", "kubernetes.io/hostname": name}
    capacity = {"cpu": "64", "pods": "110"} | (
        {f"nvidia.com/{resource}": str(gpus)} if gpus else {}
    )
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": usual | own},
        "status": {"capacity": capacity},
    }


def write_nodes(path, nodes):
    path.write_text(json.dumps({"apiVersion": "v1", "items": nodes, "kind": "List"}, indent=4))
    return path


A100 = labels("NVIDIA-A100-SXM4-40GB", "8.0", "580.65.06", "13.0")
CLUSTER = [
    *(node(f"a100-{number}", A100, 8) for number in range(3)),
    node("a100-mig", A100 | {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb"}, 7),
    node("l4", labels("NVIDIA-L4", "8.9", "575.51", deprecated=True), 1),
    node("a100-old", labels("NVIDIA-A100-SXM4-40GB", "8.0", "470.256.02", "11.4"), 8),
    node("a100-arm", A100 | {"kubernetes.io/arch": "arm64"}, 2),
    node("t4", labels("Tesla-T4", "7.5", "580.65.06", "13.0"), 1),
    node("no-driver-label", labels("NVIDIA-A100-SXM4-40GB", "8.0"), 8),
    node("no-labels", {}, 4),
    node("no-plugin", {"feature.node.kubernetes.io/pci-10de.present": "true"}),
    node("control", {}),
    node("cpu", {"nvidia.com/gpu.present": "false"}),
]
RUNS_ON = {"a100-0", "a100-1", "a100-2", "a100-mig", "l4"}
"""For sm_80 code from CUDA 12.9 on x86-64."""

SLICED = [
    node("a100-sliced", A100, 7, "mig-1g.5gb"),
    node("a100-shared", A100, 16, "gpu.shared"),
    node("t4-shared", labels("Tesla-T4", "7.5", "580.65.06", "13.0"), 4, "gpu.shared"),
]
"""Nodes that offer no whole GPU."""


def admitted(pod, nodes):
    """The nodes that the scheduler's rule for node affinity leaves."""
    required = pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]

    def holds(expression, own):
        if expression["operator"] == "DoesNotExist":
            return expression["key"] not in own
        assert expression["operator"] == "In"
        return own.get(expression["key"]) in expression["values"]

    return {
        each["metadata"]["name"]
        for each in nodes
        for term in required["nodeSelectorTerms"]
        if all(holds(e, each["metadata"]["labels"]) for e in term["matchExpressions"])
    }
