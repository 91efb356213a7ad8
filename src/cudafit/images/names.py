"""Parses the names of images, as Docker and skopeo spell them."""

import os
import re
from typing import NamedTuple

from cudafit.model.errors import CudafitError

DEFAULT_REGISTRY = "docker.io"

_TRANSPORT = re.compile(
    r"(docker(?=://)|docker-daemon|docker-archive|oci-archive|oci):(?://)?", re.I
)
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_HOST = re.compile(r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9a-fA-F:]+\])(?::[0-9]{1,5})?")
_REST = re.compile(
    rf"({_PART}(?:/{_PART})*)(?::(\w[\w.-]{{0,127}}))?(?:@(sha256:[0-9a-f]{{64}}))?", re.ASCII
)


class Reference(NamedTuple):
    registry: str
    repository: str
    version: str
    """A tag or a digest."""


def split_transport(name: object) -> tuple[str, str] | None:
    """Splits `docker://ubuntu` into `docker` and `ubuntu`. Returns None for any other name."""
    if not isinstance(name, str) or not (match := _TRANSPORT.match(name)) or os.path.lexists(name):
        return None
    transport = match[1].lower()
    is_path = not transport.startswith("docker") or transport.endswith("archive")
    if is_path:
        return transport, name[match.end(1) + 1 :]
    return transport, name[match.end() :].strip()


def parse_reference(text: str) -> Reference:
    """Parses an image's name, with Docker's defaults for its registry and its tag."""
    first, slash, rest = text.partition("/")
    if not (slash and (first == "localhost" or re.search(r"[.:A-Z]", first))):
        first, rest = DEFAULT_REGISTRY, text
    match = _REST.fullmatch(rest) if len(text) < 500 else None
    if not match or not _HOST.fullmatch(first):
        raise CudafitError(
            "an image's name is [REGISTRY/]NAME[:TAG][@sha256:DIGEST], with NAME in lower case; "
            "logins come from `docker login`"
        )
    registry = canonical_registry(first)
    is_official = registry == DEFAULT_REGISTRY and "/" not in match[1]
    repository = f"library/{match[1]}" if is_official else match[1]
    return Reference(registry, repository, match[3] or match[2] or "latest")


def qualified(text: str) -> str:
    """Returns an image's name with its registry, since Podman does not assume Docker Hub."""
    if parse_reference(text).registry != DEFAULT_REGISTRY or re.match(r"[^/]*\.[^/]*/", text):
        return text
    return f"{DEFAULT_REGISTRY}/{text}" if "/" in text else f"{DEFAULT_REGISTRY}/library/{text}"


def canonical_registry(host: str) -> str:
    """Returns a registry's host in lower case, with one name for all of Docker Hub's."""
    host = host.lower()
    aliases = (f"index.{DEFAULT_REGISTRY}", f"registry-1.{DEFAULT_REGISTRY}")
    return DEFAULT_REGISTRY if host in aliases else host
