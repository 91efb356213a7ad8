"""Wheels and source distributions, as (file name, bytes)."""

import io
import random
import tarfile
import zipfile

LINUX = "py3-none-manylinux_2_17_x86_64"


def wheel(name, version="1.0", files=None, requires=(), tag=LINUX, padding=0):
    info = f"{name}-{version}.dist-info"
    members = {
        f"{name}/__init__.py": "",
        **(files or {}),
        f"{name}/weights.npy": random.Random(0).randbytes(padding),
        f"{info}/METADATA": _metadata(name, version, requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    members[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in members)
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for path, contents in members.items():
            archive.writestr(zipfile.ZipInfo(path), contents, zipfile.ZIP_DEFLATED, 1)
    return f"{name}-{version}-{tag}.whl", data.getvalue()


def sdist(name, version="1.0", files=None, requires=()):
    """Its setup.py leaves a mark if anything runs it."""
    setup = "import os\nopen(os.environ['BUILD_MARK'], 'w')\n"
    members = {"PKG-INFO": _metadata(name, version, requires), "setup.py": setup, **(files or {})}
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for path, text in members.items():
            member = tarfile.TarInfo(f"{name}-{version}/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return f"{name}-{version}.tar.gz", data.getvalue()


def _metadata(name, version, requires):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    return "\n".join([*lines, *(f"Requires-Dist: {line}" for line in requires)]) + "\n"
