"""Paths inside a root folder, whose links must never lead out of it."""

import os

from cudafit.model.errors import DamagedError

_MAX_LINKS = 40  # as in Linux


def resolve_inside(root: str, path: str) -> str:
    """Returns where a path leads for a process in that root. Its end need not exist yet."""
    done: list[str] = []
    pending = path.split("/")[::-1]
    links = 0
    while pending:
        name = pending.pop()
        if name == "..":
            del done[-1:]
        elif name in ("", "."):
            continue
        elif os.path.islink(here := "/".join([root, *done, name])):
            links += 1
            if links > _MAX_LINKS:
                raise DamagedError(f"the links on the way to {path[:200]} form a loop")
            target = os.readlink(here)
            if target.startswith("/"):
                done = []
            pending += target.split("/")[::-1]
        else:
            done.append(name)
    return "/" + "/".join(done)


def on_disk(root: str, path: str) -> str:
    """Returns the path on this machine of a path inside the root, with links followed there."""
    return root.rstrip("/") + resolve_inside(root, path)
