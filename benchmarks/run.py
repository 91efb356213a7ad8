"""A cluster of 5,000 nodes beside one of ten, and what a kept check adds to a container's start."""

import json
import os
import shlex
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from benchmarks.timing import CUDAFIT, ENV, medians, print_machine, row, seconds
from cudafit.host.gpu_names import identify
from cudafit.model.target import DriverState, Gpu, Probe, Target
from tests.support.debian import debian_root
from tests.support.engine_api import IMAGE, Engine, docker_client
from tests.support.images import layout
from tests.support.making import Maker
from tests.support.nodes import labels, node, write_nodes
from tests.support.toolchain import install_toolchain
from tests.support.wheels import real_wheel

MODELS = ("Tesla-T4", "NVIDIA-A100-SXM4-80GB", "NVIDIA-A10G", "NVIDIA-L4", "NVIDIA-H100-80GB-HBM3")
DRIVERS = (("570.124.06", "12.8"), ("580.65.06", "13.0"))
KINDS = [(model, *driver) for model in MODELS for driver in DRIVERS]
ROUNDS = 15


def listed_node(number):
    """With a real node's bulk, about 20 kB as kubectl indents it: features, images, conditions."""
    model, driver, cuda = KINDS[number % len(KINDS)]
    features = {f"feature.node.kubernetes.io/cpu-cpuid.FEATURE{n}": "true" for n in range(60)}
    own = labels(model, identify(model).capability, driver, cuda)
    found = node(f"node-{number}", features | own, 8)
    images = [[f"example.org/team/app{n}@sha256:{n:064x}", f"team/app{n}:1"] for n in range(30)]
    condition = dict.fromkeys(
        ("lastHeartbeatTime", "message", "reason", "status", "type"), "x" * 24
    )
    found["status"]["images"] = [{"names": names, "sizeBytes": 1 << 30} for names in images]
    found["status"]["conditions"] = [condition] * 5
    return found


def write_hosts(folder, count):
    folder.mkdir()
    for number in range(count):
        name, driver, cuda = KINDS[number % len(KINDS)]
        model = identify(name)
        gpu = Gpu(name=model.name, capability=model.capability, kind=model.kind)
        gpus = tuple(replace(gpu, index=n, uuid=f"GPU-{number:032x}{n}") for n in range(8))
        state = DriverState(libcuda="/usr/lib/libcuda.so.1", libcuda_version=driver, cuda_status=0)
        probe = Probe(kernel_module=driver, state=state, hostname=f"node-{number}")
        target = Target(gpus=gpus, driver=driver, cuda=cuda, glibc="2.35", probe=probe)
        (folder / f"node-{number}.json").write_bytes(
            msgspec.json.format(msgspec.json.encode(target))
        )
    return folder


def clusters(folder):
    wheel = real_wheel("bitsandbytes==0.50.2")
    writers = {
        "kubectl's list": lambda n: write_nodes(
            folder / f"{n}.json", list(map(listed_node, range(n)))
        ),
        "a folder of target files": lambda n: write_hosts(folder / str(n), n),
    }
    for what, write in writers.items():
        paths = [write(5000), write(10)]
        timers = (partial(seconds, [CUDAFIT, "check", wheel, "--target", path]) for path in paths)
        many, few = medians(*timers, rounds=ROUNDS)
        size = sum(file.stat().st_size for file in [*paths[0].glob("*")] or paths[:1])
        row(f"5,000 nodes, {what} ({size / 1e6:.0f} MB)", many, "ten nodes", few)


def added(what, call):
    """The engine's own time is that of the very command which cudafit would run."""
    ours = [CUDAFIT, "run", *map(str, call)]
    time.sleep(0.1)
    printed = subprocess.check_output(
        [*ours[:2], "--dry-run", *ours[2:]], env=ENV, text=True, stderr=subprocess.DEVNULL
    )
    commands = (ours, shlex.split(printed), [CUDAFIT, "--help"])
    whole, bare, usage = medians(*(partial(seconds, c) for c in commands), rounds=ROUNDS)
    row(f"added to {what}, which takes {bare:.3f} s", whole - bare, "cudafit --help", usage)


def preflights(folder):
    toolchain = install_toolchain()
    make = Maker(toolchain, folder)
    flags = ["--gpu", "a100", "--driver-root", toolchain.prefix / "cuda-compat"]
    added("bubblewrap over a Debian root", [debian_root(), *flags, "--", "true"])

    program = make.link("app", make.cuda("sm_80", "kernel0"), cudart="static")
    image, saved = layout(folder / "image", {"app": program}), folder / "saved.tar"
    copy = ["skopeo", "--insecure-policy", "copy", "-q", f"oci:{image}", f"docker-archive:{saved}"]
    subprocess.run(copy, check=True)
    config = json.loads(subprocess.check_output(["skopeo", "inspect", "--config", f"oci:{image}"]))
    engine = Engine(folder / "engine.sock", saved, config)
    ENV.pop("DOCKER_CONTEXT", None)
    ENV["DOCKER_HOST"], ENV["DOCKER_CONFIG"] = f"unix://{engine.server_address}", str(folder / "no")
    ENV["PATH"] = str(docker_client())
    # The image lacks a C library, and the server starts nothing anyway.
    added("the docker client against a recording server", [IMAGE, *flags, "--force"])


if __name__ == "__main__":
    print_machine()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with tempfile.TemporaryDirectory() as scratch:
        ENV["CUDAFIT_CACHE"] = f"{scratch}/cache"
        clusters(Path(scratch))
        preflights(Path(scratch))
