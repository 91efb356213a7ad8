import pytest

SAVINGS = pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)


def places(result):
    """Each finding that is more than a note, as `cause file:line`."""
    return [
        f"{f['cause']} {f['origin']['file']}:{f['origin']['line']}"
        for f in result.findings
        if f["severity"] != "note"
    ]


def verdicts(result):
    return {row["artifact"]: row["verdict"] for row in result.results}
