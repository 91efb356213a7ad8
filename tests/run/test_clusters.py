import json

import msgspec
import pytest
from msgspec.structs import replace

import cudafit
from cudafit.host.choose import choose_targets
from cudafit.host.probe import probe_machine
from tests.support.fake_driver import A100, GTX_1080, fake_driver, fake_root
from tests.support.nodes import CLUSTER, RUNS_ON, admitted, node, write_nodes
from tests.support.running import assert_refused, run
from tests.support.schemas import validate_manifest


@pytest.fixture
def cluster(tmp_path):
    return write_nodes(tmp_path / "nodes.json", CLUSTER)


@pytest.fixture(scope="module")
def folder(toolchain, tmp_path_factory):
    """As srun collects them: twins differ in their names, UUIDs and variables."""
    folder = tmp_path_factory.mktemp("hosts")
    kinds = {"big": [A100, A100], "old": [GTX_1080], "mixed": [A100, GTX_1080], "login": []}
    for kind, cards in kinds.items():
        root = fake_root(folder / f".{kind}", cards, module="580.65.06" if cards else None)
        target = probe_machine(root, fake_driver(toolchain, root / "d", cards) if cards else {})
        for number in range(2):
            gpus = tuple(replace(gpu, uuid=f"{gpu.uuid}{number}") for gpu in target.gpus)
            probe = replace(
                target.probe, hostname=f"pod{number}", nvidia_visible_devices=f"GPU-{number}"
            )
            own = replace(target, gpus=gpus, probe=probe)
            (folder / f"{kind}{number}.json").write_bytes(msgspec.json.encode(own))
    (folder / "slurm-1.out").write_text("not a target")
    return folder


def verdicts(report):
    return {result.nodes: result.verdict for result in report.results}


def test_like_nodes_are_judged_together(program, cluster):
    report = cudafit.check(program, target=cluster)
    assert verdicts(report) == {
        ("a100-0", "a100-1", "a100-2"): "fits",
        ("a100-mig",): "fits",
        ("l4",): "fits",
        ("a100-old",): "fails",
        ("a100-arm",): "fails",
        ("t4",): "fails",
        ("no-driver-label",): "unknown",
        ("no-labels", "no-plugin"): "unknown",
    }
    assert {f.cause for f in report.findings if f.severity == "undecided"} == {"unlabelled-node"}
    assert report.nodes_without_gpu == ("control", "cpu")


@pytest.mark.parametrize("form", [[], ["--markdown"], ["--html"]])
def test_reports_name_the_nodes(program, cluster, form):
    done = run("check", program, "--target", cluster, *form)
    assert done.returncode == 1
    assert "run on 5 of 11 nodes" in done.stdout
    # Markdown is for bug reports, and names no host.
    for names in ("a100-0, a100-1 and a100-2", "GPU: control and cpu"):
        assert (names in done.stdout) == (form != ["--markdown"])


def test_nodes_without_a_gpu_count_only_where_there_is_no_other(program, tmp_path):
    some = write_nodes(tmp_path / "some.json", [CLUSTER[0], node("control", {})])
    assert cudafit.check(program, target=some).verdict == "fits"
    assert [target.nodes.names for target in choose_targets(files=[some])] == [("a100-0",)]
    none = write_nodes(tmp_path / "none.json", [node("control", {})])
    assert [f.cause for f in cudafit.check(program, target=none).findings] == ["no-gpu"]


def test_a_folder_of_target_files(program, folder):
    report = cudafit.check(program, target=folder)
    assert verdicts(report) == {
        ("big0", "big1"): "fits",
        ("old0", "old1"): "fails",
        ("mixed0", "mixed1"): "caveats",
    }
    assert report.nodes_without_gpu == ("login0", "login1")
    assert "GPU-" not in str([finding.fixes for finding in report.findings])


def test_a_list_may_be_large_piped_or_saved_by_powershell(program, cluster, tmp_path):
    expected = run("check", program, "--target", cluster, "--json").stdout
    large = json.dumps({"items": [each | {"spec": "x" * 200_000} for each in CLUSTER]})
    assert run("check", program, "--target", "/dev/stdin", "--json", input=large).stdout == expected
    for encoding in ("utf-16", "utf-8-sig"):
        (tmp_path / "saved").write_text(large, encoding=encoding)
        assert run("check", program, "--target", tmp_path / "saved", "--json").stdout == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("apiVersion: v1\nitems: []\n", "-o json"),
        ('{"items": []}', "no nodes"),
        ('{"items": [{"kind": "Pod", "metadata": {"name": "p"}}]}', "Pod"),
        ('{"items": [{"kind": "No', "-o json"),
    ],
)
def test_what_is_no_list_of_nodes(program, tmp_path, text, words):
    (tmp_path / "nodes").write_text(text)
    assert_refused(run("check", program, "--target", tmp_path / "nodes"), "nodes: ", words)


def test_a_bad_file_in_a_folder_is_named(program, tmp_path):
    assert_refused(run("check", program, "--target", tmp_path), "no .json file")
    (tmp_path / "node7.json").write_text("")
    assert_refused(run("check", program, "--target", tmp_path), "node7.json")


def pod_for(image, *flags):
    done = run("run", image, "--emit", "kubernetes", *flags)
    assert done.returncode == 0, done.stderr
    validate_manifest(manifest := json.loads(done.stdout))
    return manifest["spec"]


def test_the_affinity_admits_only_the_nodes_that_it_runs_on(stored, cluster, folder):
    assert admitted(pod_for(stored.layout, "--target", cluster), CLUSTER) == RUNS_ON
    hosts = [node(path.stem, {}) for path in folder.glob("*.json")]
    assert admitted(pod_for(stored.layout, "--target", folder), hosts) == {"big0", "big1"}
    described = pod_for(stored.layout, "--gpu", "a100", "--gpu", "t4", "--driver", "580")
    assert admitted(described, CLUSTER) == RUNS_ON - {"l4"}


def test_unknown_nodes_are_the_last_resort_and_failing_ones_none(stored, tmp_path):
    others = [
        each
        for each in CLUSTER
        if each["metadata"]["name"] in ("t4", "no-driver-label", "a100-old")
    ]
    pod = pod_for(stored.layout, "--target", write_nodes(tmp_path / "a.json", others))
    assert admitted(pod, CLUSTER) == {"no-driver-label"}
    failing = write_nodes(tmp_path / "b.json", others[:2])
    done = run("run", stored.layout, "--emit", "kubernetes", "--target", failing)
    assert (done.returncode, done.stdout) == (125, "")
