"""Records as JSON that may be shown or stored."""

from typing import Any

import msgspec

from cudafit.model.logins import without_logins


def public_json(record: object) -> bytes:
    """Returns a record as indented JSON, without logins."""
    encoded = msgspec.json.encode(_masked(msgspec.to_builtins(record)))
    return msgspec.json.format(encoded) + b"\n"


def is_public(record: object) -> bool:
    """Whether a record holds nothing that would be masked when it is shown."""
    try:
        fields = msgspec.json.decode(msgspec.json.encode(record))
    except UnicodeError:  # a file's name that is not UTF-8
        return False
    return bool(_masked(fields) == fields)


def _masked(node: Any) -> Any:
    """Returns JSON data with every string made valid Unicode and cleared of logins."""
    if isinstance(node, str):
        # A file's name need not be valid Unicode.
        return without_logins(node).encode("utf-8", "replace").decode()
    if isinstance(node, dict):
        return {key: _masked(value) for key, value in node.items()}
    return [_masked(item) for item in node] if isinstance(node, list | tuple) else node
