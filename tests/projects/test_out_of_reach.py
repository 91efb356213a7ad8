"""One source that does not answer leaves the rest judged."""

import pytest

from tests.support.projects import places


@pytest.mark.parametrize("flag", [(), ("-r",)])
@pytest.mark.parametrize("line", ["--extra-index-url {}/simple", "far @ {}/far-1-py3-none-any.whl"])
def test_the_rest_is_judged(stocked, check, home, dead_site, line, flag):
    for version, verdict in (("2.0", "fails"), ("1.0", "unknown")):
        (home / "requirements.txt").write_text(f"{line.format(dead_site)}\nkernels=={version}\n")
        result = check(*flag, "requirements.txt")
        assert (result.verdict, "not-read requirements.txt:1" in places(result)) == (verdict, True)


@pytest.mark.parametrize(
    ("pin", "gpu", "driver", "verdict", "cause"),
    [
        ("2.9.0+cu130", "a100", "535", "fails", "driver-too-old"),
        ("2.9.0+cu130", "v100", "580", "fails", "no-kernel-image"),
        ("2.8.0+cu126", "rtx 5090", "580", "fails", "cuda-predates-gpu"),
        ("2.8.0+cpu", "a100", "580", "unknown", "cpu-only-build"),
        ("2.8.0+cu126", "a100", "535", "unknown", None),
    ],
)
def test_what_the_pin_alone_settles(
    stocked, cudafit, home, dead_site, pin, gpu, driver, verdict, cause
):
    text = f"--extra-index-url {dead_site}/whl\ntorch=={pin}\n"
    (home / "requirements.txt").write_text(text)
    result = cudafit("check", "requirements.txt", "--gpu", gpu, "--driver", driver, "--json")
    causes = {finding["cause"] for finding in result.findings} - {"not-read", "no-gpu-code"}
    assert (result.verdict, causes) == (verdict, {cause} - {None})
