"""Source-only packages, releases that the tables rule out, and a search that runs out of time."""

from tests.support.making import write_files
from tests.support.packages import sdist, wheel
from tests.support.running import run_json

H100 = ("--gpu", "h100", "--driver", "580")
T4 = ("--gpu", "t4", "--driver", "580")


def stub(name, site):
    project = f'[tool.wheel_stub]\nindex_url = "{site}"\n'
    return sdist(name, files={"pyproject.toml": project})


def test_a_stub_is_followed_to_the_index_that_it_names(index, serve, publish, cudafit):
    vendor = serve()
    publish("engine", "1.0", "sm_90", to=vendor)
    index.add(stub("engine", vendor.url))
    assert cudafit("check", "engine", *H100, "--json").verdict == "fits"
    assert cudafit("check", "engine", *T4, "--json").findings[0]["cause"] == "no-kernel-image"


def test_where_check_cannot_tell_neither_can_resolve(index, dead_site, cudafit, resolve):
    index.add(stub("engine", dead_site))
    checked, resolved = cudafit("check", "engine", *H100, "--json"), resolve("engine", *H100)
    assert (checked.verdict, resolved.verdict) == ("unknown", "unknown")
    assert (checked.status, dead_site in str(checked.findings)) == (resolved.status, True)


def test_no_build_is_offered_for_a_gpu_that_the_source_refuses(index, cudafit):
    index.add(sdist("flash_attn", "2.8.3", {"csrc/k.cu": "__global__ void k() {}"}))
    refused, possible = (cudafit("check", "flash-attn", *gpu, "--json") for gpu in (T4, H100))
    assert (refused.verdict, refused.findings[0]["cause"]) == ("fails", "gpu-feature")
    assert "cudafit build" not in refused.out
    assert (possible.verdict, "cudafit build" in possible.out) == ("unknown", True)


def test_releases_that_refuse_the_gpu_are_not_fetched(index, publish, resolve):
    for version in ("1.0.9", "2.0.0", "2.8.3"):
        publish("flash_attn", version, "sm_75 sm_80")
    result = resolve("flash-attn", *T4)
    assert result.pins == ["flash-attn==1.0.9"]
    assert result.reasons == {"2.0.0": "gpu-feature", "2.8.3": "gpu-feature"}
    assert not [name for name in index.sent if "-2." in name]


def test_past_its_budget_a_search_says_so_and_how_to_go_on(index, publish, resolve):
    index.add(wheel("helper"))
    publish("app", "1", "sm_90", requires=["helper"])
    late = resolve("app", *H100, "--budget", "0.000001")
    assert (late.verdict, late.pins, late.passed_over) == ("unknown", [], [])
    assert "--budget" in str(late.fixes)
    assert resolve("app", *H100).pins == ["app==1"]


def test_the_wheel_that_a_setup_py_would_fetch_is_judged(index, serve, publish, kernels, home):
    releases, tag = serve(), "cp312-cp312-linux_x86_64"
    publish("torch", "2.8.0", "sm_75 sm_90", path="torch/_C.cpython-312-x86_64-linux-gnu.so")
    index.add(sdist("scan", "1.0", {"k.cu": "__global__ void k() {}"}, requires=["torch"]))
    address = f"{releases.root}/files/scan-{{version}}+cu{{cuda}}torch{{torch}}-{tag}.whl"
    row = f'[packages.scan]\nnames = ["scan"]\nprebuilt = "{address}"\nsource = "setup.py"'
    facts = {"CUDAFIT_FACTS": str(write_files(home / "facts", {"packages.toml": row}))}

    def verdict(target):
        return run_json("check", "scan", "--python=3.12", *target, env=facts)["verdict"]

    assert verdict(H100) == "unknown"
    releases.add(wheel("scan", "1.0+cu12torch2.8", {"scan/k.so": kernels("sm_90")}, tag=tag))
    assert (verdict(H100), verdict(T4)) == ("fits", "fails")

    # Older releases spell the CUDA by the minor version that their wheels were built on.
    write_files(home / "facts", {"packages.toml": row + '\nprebuilt_for = ["11.8", "12.2"]'})
    releases.add(wheel("scan", "1.0+cu122torch2.8", {"scan/k.so": kernels("sm_75")}, tag=tag))
    assert (verdict(H100), verdict(T4)) == ("fails", "fits")
