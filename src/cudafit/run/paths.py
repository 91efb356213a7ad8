"""Paths inside a root folder, whose links must never lead out of it."""

import os

from cudafit.model.errors import DamagedError

_MAX_LINKS = 40  # as in Linux


def landing(root: str, path: str) -> str:
    """Where a path leads for a process in that root. Its end need not exist yet."""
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
            if (links := links + 1) > _MAX_LINKS:
                raise DamagedError(f"the links on the way to {path[:200]} form a loop")
            target = os.readlink(here)
            done = [] if target.startswith("/") else done
            pending += target.split("/")[::-1]
        else:
            done.append(name)
    return "/" + "/".join(done)


def on_disk(root: str, path: str) -> str:
    return root.rstrip("/") + landing(root, path)
