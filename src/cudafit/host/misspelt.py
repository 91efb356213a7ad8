"""Tells a slip in a hand-written target file from a field that a later release added."""

import re
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher
from typing import Any

from cudafit.model.errors import CudafitError

# The fields that can change a verdict.
_OF_MACHINE = ("gpus", "driver", "cuda", "glibc", "cpu", "arch", "jit")
_OF_GPU = ("capability", "visible")
_BEFORE = re.compile(r"^(nvidia|gpu|cuda|compute|cpu)")
_AFTER = re.compile(r"(version|ver|branch|name|model|type|itecture)s?$")


def refuse_misspelt(fields: dict[str, Any]) -> None:
    """Raises an error if a key looks like a misspelt or misplaced field that a verdict needs.

    Only a field that is absent can have been meant, and `cudafit host` writes them all.
    """
    absent = [name for name in _OF_MACHINE if name not in fields]
    for key in fields:
        if key not in _OF_MACHINE and (meant := _meant(key, absent)):
            raise CudafitError(f'no field is called {key!r}; did you mean "{meant}"?')
    gpus = fields.get("gpus")
    for number, gpu in enumerate(gpus if isinstance(gpus, list) else ()):
        if not isinstance(gpu, dict):
            continue
        for key in gpu:
            problem = f"gpus[{number}]: no field is called {key!r}"
            if meant := _meant(key, (name for name in _OF_GPU if name not in gpu)):
                raise CudafitError(f'{problem}; did you mean "{meant}"?')
            if meant := _meant(key, (name for name in ("driver", "glibc") if name in absent)):
                raise CudafitError(f'{problem}; put "{meant}" beside "gpus"')


def _meant(key: str, names: Iterable[str]) -> str | None:
    """Returns the first of these field names that the key may be a slip for, or None."""
    whole = re.sub(r"[\W_]", "", key)[:100]
    stem = _AFTER.sub("", whole)
    readings = {whole, stem, _BEFORE.sub("", stem)}
    return next((name for name in names if _is_near(name, readings)), None)


def _is_near(name: str, readings: Collection[str]) -> bool:
    """Whether a reading is an anagram of the name, its start, or nearly the same."""
    return any(
        sorted(text) == sorted(name)
        or (len(text) > 2 and name.startswith(text))
        or SequenceMatcher(None, text, name).ratio() >= 0.8
        for text in readings
    )
