import random
import re
import subprocess
from pathlib import Path

import msgspec
import pytest

from cudafit.explaining.matching import matches_in
from cudafit.explaining.templates import pattern, spellings
from cudafit.facts import causes as table
from cudafit.facts.advice import advice
from cudafit.facts.signatures import signatures
from cudafit.model.errors import CudafitError
from tests.support.explaining import ERROR_35, causes, cli, explained, findings_in

LOGS = msgspec.toml.decode(Path(__file__).with_name("logs.toml").read_bytes())
CASES = [
    pytest.param(cause, log, id=f"{cause}-{index}")
    for cause, logs in LOGS.items()
    for index, log in enumerate(logs)
]
SAMPLES = {
    **dict.fromkeys(("arch", "asked_arch"), "86"),
    **dict.fromkeys(("capability", "asked_capability"), "8.6"),
    **dict.fromkeys(("code", "number"), "35"),
    **dict.fromkeys(("cuda_tag", "last_branch"), "470"),
    "archs": "sm_70 sm_80",
    "gpu": "Tesla T4",
    "gfx": "gfx1031",
    "library": "libcublas.so.12",
    "header": "cuda.h",
    "module": "peft",
    "name": "LoraConfig",
    "requirement": "peft>=0.10",
    "symbol": "ncclCommInit",
    "instructions": "AVX2",
    "no_devices": "-1",
    "billions": "8000000000",
    "end": "",
}


@pytest.mark.parametrize(("cause", "log"), CASES)
def test_the_true_cause_comes_first(cause, log):
    explanation = explained(log)
    assert explanation.findings[0].cause == cause
    assert explanation.status == (cause != "not-a-stack-problem")
    if cause == "not-a-stack-problem":
        assert "error" not in [finding.severity for finding in explanation.findings]


def test_every_cause_that_a_log_can_show_has_a_case():
    only_from_check = {"beyond-tables", "minor-version-compat"}
    shown = {cause for signature in signatures().values() for cause in signature.causes}
    worded = {cause for cause, row in table.causes().items() if row.summary}
    assert shown == set(LOGS) == worded - {"known-issue"}  # its messages are in the advisories
    assert not shown & only_from_check


def test_every_message_finds_its_own_text():
    """So that no anchor is missing from the lines that its pattern matches."""
    for name, signature in signatures().items():
        for text in (text for message in signature.messages for text in spellings(message)):
            parts = text.replace("...", "x").split("\0")
            parts[1::2] = [SAMPLES.get(value, "12.4") for value in parts[1::2]]
            line = "".join(parts)
            found = [match.signature for match in matches_in(f"C:\\Users {line}".encode())]
            assert pattern(text).search(" ".join(line.split())), line
            assert found if signature.routes or signature.fallback else name in found, line


@pytest.mark.parametrize("name", [name for name, row in signatures().items() if row.example])
def test_a_signature_finds_its_real_example(name):
    found = matches_in(signatures()[name].example.encode())
    assert name in [match.signature for match in found]


def test_every_fix_is_used_and_is_valid_shell():
    used = {name for row in signatures().values() for name in (*row.fixes, row.test)}
    used |= {name for row in table.causes().values() for name in row.fixes}
    assert {row.ahead_of or name for name, row in advice().fixes.items()} <= used
    script = "\n".join(fix.command for fix in advice().fixes.values())
    subprocess.run(["sh", "-n"], input=script, text=True, check=True)


@pytest.mark.parametrize(
    "log",
    [
        "",
        "KeyError: 'labels'\nSegmentation fault (core dumped)",
        "Using device cuda:0\nepoch 35: validation error 0.209\nCUDA error: 0",
        "cudaGetDeviceCount returned 0\nexit code 1320",
        "CUDA extension build failed with error code 2",
        'tile.cu(9): error: identifier "TILE_WIDTH" is undefined',
        "main.c:(.text+0x5): undefined reference to `curl_easy_init'",
        "Unable to register cuDNN factory\nSegmentation fault (core dumped)",
        "FileNotFoundError: /data/cuda/run1/labels.csv not found",
        'File "a.py", line 1, in f\nValueError: the GPU said no',
        "KeyError: tensor on cuda:0 not found in the cache",
        "INFO a second GPU could not be found",
        "-- Optional cuBLAS is missing",
        "link with no CUDA device runtime",
        "    if not gpu or gpu not present:",
        "ERROR: package gpu-monitor not found",
        "FATAL: GPU process isn't usable. Goodbye.",
        "/usr/include/c++/12/bits/stl_algo.h:40:9: error: no match for 'operator<'",
        "No CUDA runtime is found, using CUDA_HOME='/opt/cuda'\nRuntimeError: no such target",
        "Debug: Failed to load for cudart@.12: no cudart in java.library.path",
        "fatal error: yaml.h: No such file or directory",
        "fatal error: cuda_utils.h: No such file or directory",
        "ERROR: ld.so: object 'libfoo.so' from LD_PRELOAD cannot be preloaded "
        "(cannot open shared object file): ignored.",
        "$ docker run -it ubuntu\nexport CUDA_VISIBLE_DEVICES=-1",
    ],
)
def test_nothing_is_guessed(log):
    assert explained(log).status == 3


def test_an_unknown_message_is_never_more_than_a_possibility():
    (finding,) = explained("start\nsetup: sorry, no nvcc here").findings
    assert finding.severity == "undecided"
    assert finding.evidence[0].startswith("line 2:")
    assert "does not know this message" in finding.evidence[1]
    assert causes("setup: sorry, no nvcc here\nCUDA out of memory") == ["not-a-stack-problem"]


def test_a_message_is_put_together_across_the_edges_of_a_box():
    log = "\u2502 ops.so: undefined     \u2502\n\u2502 symbol: _ZN3c104cuda9SetDeviceEi  \u2502"
    assert causes(log) == ["framework-abi"]


def test_a_broken_message_settles_a_vague_one():
    log = "The CUDA compiler identification is unknown\n  #error -- unsupported GNU\n  version!"
    assert causes(log) == ["unsupported-compiler"]


def test_text_outweighs_a_number_that_changed_its_meaning():
    assert causes("CUDA error 34: device not ready") == []
    assert causes("CUDA error 38: out of memory") == ["not-a-stack-problem"]


def test_source_code_in_a_traceback_is_not_a_message():
    log = """
        if _is_in_bad_fork():
            raise RuntimeError(
                "Cannot re-initialize CUDA in forked subprocess. To use CUDA with "
        if not hasattr(torch._C, "_cuda_getDeviceCount"):
            raise AssertionError("Torch not compiled with CUDA enabled")
>       torch._C._cuda_init()
E       RuntimeError: Found no NVIDIA driver on your system.
"""
    assert causes(log) == ["driver-not-visible", "no-gpu"]


@pytest.mark.parametrize("message", ["a ... b ... cdef ... g", "error {nonsense}"])
def test_a_message_that_could_be_slow_or_wrong_is_refused(message):
    with pytest.raises(CudafitError, match="signature message"):
        pattern(spellings(message)[0])


def test_a_user_can_add_a_signature(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDAFIT_FACTS", str(tmp_path))
    table = tmp_path / "signatures-driver.toml"
    table.write_text('[ours]\ncauses = ["gpu-hidden"]\nmessages = ["job has no {GPU|card} share"]')
    done = cli("--json", log="queue: job has no card share")
    assert findings_in(done)[0]["cause"] == "gpu-hidden"

    table.write_text('[ours]\ncauses = ["gpu-hidden"]\nfixes = ["ask-the-admin"]')
    done = cli(log="anything")
    assert done.returncode == 2
    assert b"ask-the-admin" in done.stderr


def test_no_mixture_of_messages_and_odd_numbers_breaks_it():
    texts = [
        text for row in signatures().values() for one in row.messages for text in spellings(one)
    ]
    with_values = [text for text in texts if "\0" in text]
    odd = ["0", "00", "0.0", "9", "35", "99.9", "100f", "470", "12080", "999999", "1.2.3.4", "12.4"]
    rng = random.Random(0)
    explained_some = 0
    for _ in range(1500):
        lines = []
        for text in (*rng.sample(with_values, 4), rng.choice(texts), ERROR_35)[: rng.randint(4, 6)]:
            parts = text.split("\0")
            parts[1::2] = [rng.choice([*odd, SAMPLES.get(name, "11.0")]) for name in parts[1::2]]
            lines.append("".join(parts))
        findings = explained("\n".join(lines)).findings
        explained_some += bool(findings)
        assert len({finding.cause for finding in findings}) == len(findings)
        assert not any(re.search(r"\{\w+\}", finding.summary) for finding in findings)
    assert explained_some > 1000
