"""How to get software that is not downloaded yet. It costs nothing in imports."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from cudafit.model.target import Os

_HOST = re.compile(r"(?i)https?://(?:[^\s/]*@)?([^\s/?#]+)")


class IndexOptions(NamedTuple):
    """How to choose and get such software."""

    python: str | None = None
    index_url: str | None = None
    dependencies: bool = True
    offline: bool = False
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    trusted: tuple[str, ...] = ()
    """The hosts, variables and folders that a project's files may use."""

    def trusting(self, names: Iterable[object]) -> "IndexOptions":
        """Adds the hosts of the URLs that the user has named."""
        hosts = (host for name in names for host in _HOST.findall(str(name)))
        return self._replace(trusted=(*self.trusted, *hosts))

    def __repr__(self) -> str:
        return "IndexOptions(...)"  # the URL may hold a password


class TargetSystem(NamedTuple):
    """What the choice of a file depends on, of all that a target says."""

    arch: str = "x86_64"
    glibc: str | None = None
    cuda: tuple[int, ...] = ()
    """The newest that the driver supports. Only conda and uv's `torch-backend` go by it."""
    os: Os = "linux"
