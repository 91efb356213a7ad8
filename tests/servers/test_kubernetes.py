"""The real API server takes what is emitted, and the real scheduler binds it where it runs."""

import json
import re
import ssl
import subprocess
from contextlib import ExitStack, closing

import httpx
import pytest

from tests.support.images import layout
from tests.support.making import write_files
from tests.support.nodes import CLUSTER, SLICED
from tests.support.running import run, run_json
from tests.support.serving import certificate, eventually, free_port, serving
from tests.support.toolchain import conda_prefix

pytestmark = pytest.mark.servers

PODS = "/api/v1/namespaces/default/pods"
STRICT = {"fieldValidation": "Strict"}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    programs = conda_prefix("kubernetes", ["kubernetes-server ==1.34.3", "etcd ==3.4.16"]) / "bin"
    folder = tmp_path_factory.mktemp("kubernetes")
    crt, key = certificate(folder)
    store, peer, port = (free_port() for _ in range(3))
    address, etcd = f"https://127.0.0.1:{port}", f"http://127.0.0.1:{store}"
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "own",
        "clusters": [
            {"name": "own", "cluster": {"server": address, "certificate-authority": str(crt)}}
        ],
        "users": [{"name": "own", "user": {"token": "own"}}],
        "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
    }
    write_files(folder, {"tokens": "own,own,1,system:masters\n", "config": json.dumps(config)})

    def start(name, port, **flags):
        words = (f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items())
        stack.enter_context(serving([programs / name, *words], folder / f"{name}.log", port))

    with ExitStack() as stack:
        start(
            "etcd",
            store,
            data_dir=folder / "etcd",
            listen_client_urls=etcd,
            advertise_client_urls=etcd,
            listen_peer_urls=f"http://127.0.0.1:{peer}",
        )
        start(
            "kube-apiserver",
            port,
            etcd_servers=etcd,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            secure_port=port,
            tls_cert_file=crt,
            tls_private_key_file=key,
            token_auth_file=folder / "tokens",
            service_account_issuer=address,
            service_account_key_file=key,
            service_account_signing_key_file=key,
            service_cluster_ip_range="10.0.0.0/24",
            # They wait for a controller manager and for kubelets.
            disable_admission_plugins="ServiceAccount,TaintNodesByCondition",
        )
        client = httpx.Client(
            base_url=address,
            verify=ssl.create_default_context(cafile=crt),
            headers={"Authorization": "Bearer own"},
            trust_env=False,
            timeout=60,
        )
        eventually(lambda: client.get("/api/v1/namespaces/default").is_success)
        start(
            "kube-scheduler", None, kubeconfig=folder / "config", secure_port=0, leader_elect=False
        )
        yield stack.enter_context(closing(client))


def create(api, path, manifest):
    answer = api.post(path, json=manifest, params=STRICT)
    assert answer.status_code == 201, answer.text
    assert "warning" not in answer.headers


@pytest.fixture(scope="module")
def nodes(api, tmp_path_factory):
    """The API server's own list of them. Each offers one of a kind, so a Pod fills it."""
    for node in (*CLUSTER, *SLICED):
        offered = {k: "1" if "/" in k else v for k, v in node["status"]["capacity"].items()}
        taints = [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]
        own = {"spec": {"taints": taints}, "status": {"capacity": offered}}
        create(api, "/api/v1/nodes", node | own)
    path = tmp_path_factory.mktemp("nodes") / "nodes.json"
    path.write_bytes(api.get("/api/v1/nodes").content)
    return path


@pytest.fixture(scope="module")
def image(base, program, tmp_path_factory):
    return layout(tmp_path_factory.mktemp("image") / "app", base, {"app": program}, cmd=["/app"])


def emitted(image, *flags):
    done = run("run", image, "--emit", "kubernetes", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def filled(api, pod):
    """The nodes that copies of a Pod are bound to, until one finds no place."""

    def outcome():
        found = api.get(f"{PODS}/{name}").json()
        reasons = [c.get("reason") for c in found["status"].get("conditions", [])]
        return found["spec"].get("nodeName") or ("Unschedulable" in reasons and "nowhere")

    bound = []
    while "nowhere" not in bound:
        name = f"copy-{len(bound)}"
        create(api, PODS, pod | {"metadata": {"name": name}})
        bound.append(eventually(outcome))
    api.delete(PODS, params={"gracePeriodSeconds": 0}).raise_for_status()
    return set(bound[:-1])


def test_pods_reach_every_node_that_fits_and_no_other(api, nodes, image):
    results = run_json("check", image, "--target", nodes)["results"]
    fitting = {name for r in results if r["verdict"] == "fits" for name in r["nodes"]}
    assert {"a100-0", "a100-mig", "a100-sliced", "a100-shared"} < fitting
    pod, said = emitted(image, "--target", nodes)
    reached = filled(api, pod)
    assert f"can go to {len(reached)} of" in said
    for resource in re.findall(r"--gpu-resource (\S+)", said):
        pod, said = emitted(image, "--target", nodes, "--gpu-resource", resource)
        bound = filled(api, pod)
        assert f"can go to {len(bound)} of" in said
        reached |= bound
    assert reached == fitting


def test_jobs_and_every_option_are_accepted(api, nodes, image, tmp_path):
    options = ["-v", "/data:/data:ro", "-v", "claim:/kept", "-e", "A=$(B)", "-p", "8080:80/udp"]
    options += ["-w", "/data", "--gpu", "a100", "--driver", "580"]
    jobs = "/apis/batch/v1/namespaces/default/jobs"
    create(api, jobs, emitted(image, "--job", *options, "--", "sh", "-c", "echo $$")[0])
    create(api, PODS, emitted(image, *options)[0])
    api.delete(PODS, params={"gracePeriodSeconds": 0}).raise_for_status()

    source = write_files(tmp_path / "My_Project", {"CMakeLists.txt": "project(k CUDA)"})
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm x"
    subprocess.run(commit, shell=True, cwd=source, check=True)
    done = run("build", f"git+file://{source}", "--gpu", "t4", "--emit", "kubernetes")
    create(api, jobs, json.loads(done.stdout))
