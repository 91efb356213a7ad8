"""The cache of answers. Each is kept with the stamps of all that it was worked out from."""

import time
from functools import cache as once
from pathlib import Path
from typing import TypeVar

import msgspec

from cudafit.facts.loading import overlay_folder
from cudafit.files import cache
from cudafit.files.stamps import Recorder, Stamps, folders_stamp
from cudafit.model.public import is_public

T = TypeVar("T")

_PACKAGE = Path(__file__).parent.parent
# A remote engine, a GPU or an index can change with no trace on this disk.
_LIFETIME_SECONDS = 24 * 3600


class _KeptAnswer(msgspec.Struct):
    made: float
    stamps: Stamps
    answer: bytes


def recall(question: str, shape: type[T]) -> T | None:
    """Returns the answer that was kept for a question, if nothing that it rests on has changed."""
    entry = cache.get("answer", _key(question), _KeptAnswer)
    if entry and 0 <= time.time() - entry.made < _LIFETIME_SECONDS and entry.stamps.still_hold():
        return msgspec.msgpack.decode(entry.answer, type=shape)
    return None


def remember(question: str, answer: object, recorder: Recorder) -> None:
    """Stores an answer, unless it holds a login or a file changed while it was being read."""
    if not cache.is_on() or _own_stamp() != _own_stamp_at_start() or not is_public(answer):
        return
    if stamps := recorder.stamps():
        entry = _KeptAnswer(time.time(), stamps, msgspec.msgpack.encode(answer))
        cache.put("answer", _key(question), entry)


def _key(question: str) -> str:
    return f"{question} {_own_stamp_at_start()}"


def _own_stamp() -> str:
    """Returns the stamp of cudafit's code and facts, and of the user's overlays."""
    return folders_stamp([_PACKAGE, overlay_folder()])


@once
def _own_stamp_at_start() -> str:
    """Returns that stamp as it first was. A process goes on with the code and facts it loaded."""
    return _own_stamp()
