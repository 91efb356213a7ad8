from pathlib import Path

import pytest

from tests.support.images import To

_LIBRARIES = "libc.so.6 libm.so.6 libdl.so.2 librt.so.1 libpthread.so.0 libgcc_s.so.1 libstdc++.so.6 ld-linux-x86-64.so.2"  # noqa: E501


@pytest.fixture(scope="session")
def base():
    """The least that a program needs, from this machine."""
    folder = "usr/lib/x86_64-linux-gnu"
    files = {f"{folder}/{name}": Path("/", folder, name) for name in _LIBRARIES.split()}
    return files | {"lib": To("usr/lib"), "etc/ld.so.cache": b""}


@pytest.fixture(scope="session")
def program(make):
    return make.link("app", make.cuda("sm_80", "kernel0"), cudart="static")
