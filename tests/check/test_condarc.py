"""The channels and mirrors in a .condarc."""

import pytest

from cudafit.index.condarc import channel_location, configured_channels
from cudafit.model.errors import CudafitError

MIRROR = "https://mirror.invalid/conda"


@pytest.fixture
def condarc(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("CONDARC", "CONDA_CHANNEL_ALIAS"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / ".condarc"


@pytest.mark.parametrize(
    "text",
    [
        f"channel_alias: {MIRROR}/",
        f"channel_alias: https://other.invalid\ncustom_channels: {{main: '{MIRROR}'}}",
        f"channels:\ndefault_channels:\n  - {MIRROR}/main  # ours",
        f"denylist_channels:\n  - https://other.invalid/main\nchannel_alias: {MIRROR}",
    ],
)
def test_a_mirror(condarc, text):
    condarc.write_text(text)
    assert channel_location("defaults") == f"{MIRROR}/main"


@pytest.mark.parametrize("text", ["channels: [a, b]", "channels:\n  - a\n  # why\n  - 'b'"])
def test_the_channels_of_the_first_file_that_lists_some(condarc, text):
    condarc.with_name(".mambarc").write_text("# nothing")
    condarc.write_text(text)
    assert configured_channels() == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: b\nchannel_alias: https://me:s3cret@mirror.invalid: x", ", line 2: not YAML"),
        ("channels: s3cret", ": not valid conda settings"),
        ("- s3cret", ": not valid conda settings"),
    ],
)
def test_a_broken_file_is_named_and_not_quoted(condarc, text, message):
    condarc.write_text(text)
    with pytest.raises(CudafitError) as raised:
        channel_location()
    assert str(raised.value).startswith(f"{condarc}{message}")
    assert "s3cret" not in str(raised.value)
