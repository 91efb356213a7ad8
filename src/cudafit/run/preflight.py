"""Keeps a plan for as long as nothing that it rests on changes. Using one imports little."""

import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import Struct

from cudafit.facts.loading import overlay_folder
from cudafit.files import cache
from cudafit.run.location import ImageLocation
from cudafit.run.plan import RunPlan
from cudafit.run.request import Request

# A remote engine or a GPU can change with no trace on this disk.
_LIFETIME = 24 * 3600
_TICK = 20_000_000  # nanoseconds: a change this soon after a file's last could go unseen

_MAY_MATTER = re.compile(r"PATH$|LD_|CUDA|NVIDIA_|DOCKER_|CONTAINERS?_|PYTHON|CONDA|VIRTUAL_ENV$")
_READ = (
    "/proc/sys/kernel/random/boot_id",
    "/proc/driver/nvidia/version",
    "/proc/self/cgroup",  # a scheduler's job may be given other GPUs than the last
)
_OF_THE_MACHINE = (
    *("/dev", "/dev/nvidia-caps", "/etc/ld.so.cache", "/etc/cdi", "/var/run/cdi"),
    *("/etc/docker/daemon.json", "/var/run/docker.pid"),
)
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_NOT_THE_JUDGE = ("__pycache__", "build", "catalogue", "explain", "index", "resolve")


class Kept(Struct, frozen=True):
    plan: RunPlan
    report: list[list[str]]
    """What was said about it, as blocks of lines."""
    made: float
    stamps: dict[str, int]


def key_of(request: Request, location: ImageLocation, engine: str, machine: object) -> str | None:
    """None where the image has no identity short of asking its registry."""
    if request.emit or not (location.kind == "path" or location.identity or "@" in location.name):
        return None
    # The rest is rendered anew each time, and secrets stay out of the cache.
    asked = request._replace(
        variables=tuple(pair for pair in request.values.items() if _MAY_MATTER.match(pair[0])),
        ports=(),
        engine_arguments=(),
        dry_run=False,
    )
    shell = sorted(pair for pair in os.environ.items() if _MAY_MATTER.match(pair[0]))
    return repr((asked, location, engine, machine, os.getcwd(), shell, list(map(_text, _READ))))


def recall(key: str | None) -> Kept | None:
    kept = cache.get("preflight", key, Kept) if key else None
    if not (kept and 0 <= time.time() - kept.made < _LIFETIME):
        return None
    is_there = not kept.plan.image.startswith("/") or os.path.exists(kept.plan.image)
    is_same = all(_stamp(path) == stamp for path, stamp in kept.stamps.items())
    return kept if is_there and is_same else None


def remember(
    key: str, plan: RunPlan, report: list[list[str]], consulted: Iterable[str], start: int
) -> None:
    """Not if anything changed since `start`, in nanoseconds, when the reading began."""
    stamps = {path: _stamp(path) for path in (*consulted, *_always_consulted())}
    if all(0 <= stamp < start - _TICK for stamp in stamps.values()):
        cache.put("preflight", key, Kept(plan, report, time.time(), stamps))


def with_contents(paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        yield path
        with suppress(OSError):
            yield from (os.path.join(path, n) for n in os.listdir(path) if n != "__pycache__")


def _always_consulted() -> Iterator[str]:
    docker = os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")
    for folder, below, names in os.walk(_PACKAGE):
        below[:] = [name for name in below if name not in _NOT_THE_JUDGE]
        yield from (os.path.join(folder, name) for name in names)
    yield from (*with_contents([str(overlay_folder())]), f"{docker}/config.json", *_OF_THE_MACHINE)
    yield from os.get_exec_path()


def _stamp(path: str) -> int:
    """The change time, which unlike the modification time cannot be set. A pipe never holds."""
    try:
        status = os.stat(path)
    except OSError:
        return 0
    return status.st_ctime_ns if not stat.S_ISFIFO(status.st_mode) else -1


def _text(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.read()
    return b""
