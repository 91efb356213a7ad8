"""General against specialised code, on the shapes that real libraries have."""

import pytest

from cudafit.model.arch import Arch, Capability
from cudafit.model.binary import Binary, CodeGroup, FatbinEntry
from cudafit.rules.compatibility import runs
from cudafit.rules.gpu.coverage import assess


def entry(code):
    """`80` is machine code, and `c80` is PTX."""
    digits = code.strip("caf")
    return FatbinEntry(
        "ptx" if code[0] == "c" else "sass", Arch(int(digits), code.split(digits)[1])
    )


def library(shape):
    """Fatbins by architectures; a second number is the size of each."""
    groups = []
    for codes, weight in shape.items():
        count, size = weight if isinstance(weight, tuple) else (weight, 100)
        groups.append(CodeGroup(tuple(map(entry, codes.split())), count, count, count * size))
    return Binary(kind="library", code=tuple(groups))


@pytest.mark.parametrize(
    ("code", "yes", "no"),
    [
        ("50", "5.0 5.2", "5.3 6.0 3.7"),
        ("86", "8.6 8.9", "8.0 8.7 9.0"),
        ("87", "8.7", "8.9 8.6"),
        ("72", "7.2", "7.5"),
        ("90a", "9.0", "10.0"),
        ("100", "10.0 10.3 10.7", "10.1 11.0 12.0"),
        ("100a", "10.0", "10.3"),
        ("103f", "10.3 10.7", "10.0 12.0"),
        ("101", "10.1 11.0", "10.3"),
        ("c70", "7.0 7.2 8.7 12.0 15.0", "6.1"),
        ("c90a", "9.0", "10.0 12.0"),
        ("c100f", "10.0 10.3", "11.0 12.0"),
    ],
)
def test_what_runs_where(code, yes, no):
    assert all(runs(entry(code), Capability.parse(gpu)) for gpu in yes.split())
    assert not any(runs(entry(code), Capability.parse(gpu)) for gpu in no.split())


def test_orin_runs_the_cards_code_from_cuda_13_2():
    assert runs(entry("80"), Capability(8, 7), (13, 2))
    assert not runs(entry("80"), Capability(8, 7), (13, 1))


PER_ARCHITECTURE = {
    "75 80 90 100 120": (42, 4000),
    "90 120": (868, 6),
    "80 90 120": (220, 8),
    "90a": 272,
    "75": 18,
    "80": 28,
}
FEATURE_LADDER = {"75 80 90 100": 172, "80 90 100": 3, "90 100": 1}


@pytest.mark.parametrize(
    ("shape", "gpu", "state"),
    [
        # A statically linked third party does not make the library run.
        ({"52 60 70": 274, "52 60 70 80 c80": 1}, "8.0", "none"),
        ({"52": 100, "80": 1}, "8.0", "none"),
        ({"52 60": 10, "52 60 80": 2, "50 60 70 80 90": 1}, "8.0", "none"),
        ({"80 90": 100, "60 70 80 90": 1}, "6.1", "none"),
        # Nor do kernels for other GPUs make it fail.
        (PER_ARCHITECTURE, "7.5", "whole"),
        (PER_ARCHITECTURE, "10.0", "whole"),
        (PER_ARCHITECTURE, "7.0", "none"),
        (FEATURE_LADDER, "7.5", "whole"),
        ({"75 80 90": 1, "90a": 30}, "7.5", "whole"),
        ({"75 80 90": 2, "80": 5, "90": 20}, "7.5", "whole"),
        ({"70": 5, "80": 5, "90": 5}, "8.6", "whole"),
        ({"70": 5, "80": 5, "90": 5}, "12.0", "none"),
        ({"90a": 5}, "8.0", "none"),
        # What nothing explains is missing.
        ({"52 61": 3, "52": 1}, "6.1", "part"),
        ({"61 80": 3, "80": 1}, "6.1", "part"),
        ({"75 80 90": 400, "90a": 3, "50 60 70 80": 10}, "9.0", "part"),
        ({"70 80 90": 5, "80 90": 12}, "7.0", "part"),
        ({"70 80 90": 1, "90": 4}, "8.0", "unclear"),
    ],
)
def test_state(shape, gpu, state):
    assert assess(library(shape), Capability.parse(gpu)).state == state


def test_a_library_known_to_pick_its_kernels_is_believed_but_not_blindly():
    assert (
        assess(library({"70 80 90": 7, "90 c90": 9}), Capability(8, 0), picks=True).state == "whole"
    )
    assert assess(library({"75 80 90": 7, "75": 2}), Capability(9, 0), picks=True).state == "whole"
    assert assess(library({"75 80 90": 7, "75": 2}), Capability(7, 0), picks=True).state == "none"


def test_an_entry_of_an_unknown_kind_is_not_a_failure():
    binary = Binary(
        kind="library", code=(CodeGroup((entry("70"), FatbinEntry("other", Arch(100))), 1, 1),)
    )
    assert assess(binary, Capability(10, 0)).state == "unclear"
