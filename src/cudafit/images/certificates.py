"""A registry's own certificates, from the certs.d folders of Podman and Docker."""

import os
import ssl
from pathlib import Path

from cudafit.model.errors import CudafitError

_FOLDERS = (
    "~/.config/containers/certs.d",
    "/etc/containers/certs.d",
    "/etc/docker/certs.d",
    "~/.config/docker/certs.d",
    "~/.docker/certs.d",
)


def add_certificates(context: ssl.SSLContext, registry: str) -> None:
    """Loads a registry's certificates into a TLS context.

    An authority's ends in .crt, and the client's own in .cert, with its .key beside it.
    """
    folders = (Path(os.path.expanduser(folder), registry) for folder in _FOLDERS)
    for folder in (folder for folder in folders if os.access(folder, os.R_OK | os.X_OK)):
        for path in sorted(folder.iterdir()):
            try:
                if path.suffix == ".crt":
                    context.load_verify_locations(path)
                elif path.suffix == ".cert":
                    context.load_cert_chain(path, path.with_suffix(".key"), password="")
            except PermissionError:
                continue  # it is the daemon's, and the registry may not ask for it
            except OSError as error:
                raise CudafitError(f"cannot use the certificate {path}: {error.strerror}") from None
