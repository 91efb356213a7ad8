"""JSON output, and the schemas that describe it."""

from typing import Any

import msgspec

from cudafit.model.public import public_json
from cudafit.report.printing import print_verbatim


def print_json(record: object) -> None:
    print_verbatim(public_json(record))


def json_schema(record: type) -> dict[str, Any]:
    """Returns the JSON Schema of a record's output, in which every field is required."""
    schema = msgspec.json.schema(record)
    for definition in schema["$defs"].values():
        # Output has every field, whatever default its record gives it.
        definition["required"] = list(definition["properties"])
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
