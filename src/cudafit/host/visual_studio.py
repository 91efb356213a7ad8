"""Finds CUDA toolkits and Microsoft's compiler on Windows, as torch's and CMake's builds do."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from cudafit.files.disk import DiskTree
from cudafit.model.compilers import HostCompiler
from cudafit.model.versions import Version, leading_version

_ACCEPTED = re.compile(r"_MSC_VER\s*<\s*([0-9]{4})\s*\|\|\s*_MSC_VER\s*(>=?)\s*([0-9]{4})")
_COMPILERS = "VC/Tools/MSVC/14.*/bin/[Hh]ost[Xx]64/x64/cl.exe"
_PROGRAM_FOLDERS = ("PROGRAMFILES", "PROGRAMFILES(X86)")


def installed_toolkits(environ: Mapping[str, str]) -> list[Path]:
    """Returns the folders of the CUDA toolkits in Program Files, the oldest first."""
    folders = (Path(environ[name]) for name in _PROGRAM_FOLDERS[:1] if name in environ)
    homes = (h for folder in folders for h in folder.glob("NVIDIA GPU Computing Toolkit/CUDA/v*"))
    return sorted(homes, key=lambda home: leading_version(home.name[1:]))


def msvc_compilers(environ: Mapping[str, str]) -> list[HostCompiler]:
    """Returns the cl.exe on PATH, which builds take, and then the installed ones, newest first."""
    paths = dict.fromkeys(cl for home in _installations(environ) for cl in home.glob(_COMPILERS))
    installed = sorted(filter(None, map(_compiler, paths)), key=lambda cl: cl.version, reverse=True)
    on_path = shutil.which("cl.exe", path=environ.get("PATH", ""))
    first = _compiler(Path(on_path)) if on_path else None
    return list(dict.fromkeys(filter(None, [first, *installed])))


def accepted_msvc(header: str) -> tuple[Version, Version] | None:
    """Returns the oldest and newest MSVC that a toolkit's crt/host_config.h accepts, or None."""
    if not (match := _ACCEPTED.search(header)):
        return None
    oldest, newest = int(match[1]), int(match[3])
    if match[2] == ">=":
        newest -= 1
    return divmod(oldest, 100), divmod(newest, 100)


def _installations(environ: Mapping[str, str]) -> Iterator[Path]:
    """Yields the folders in which Visual Studio is installed."""
    for folder in (Path(environ[name]) for name in _PROGRAM_FOLDERS if name in environ):
        yield from folder.glob("Microsoft Visual Studio/*/*")
        # Its installer knows those that were put elsewhere.
        command = [str(folder / "Microsoft Visual Studio/Installer/vswhere.exe"), "-utf8"]
        command += ["-products", "*", "-property", "installationPath"]
        with suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=20
            )
            yield from map(Path, done.stdout.decode(errors="replace").splitlines())


def _compiler(path: Path) -> HostCompiler | None:
    """Returns the cl.exe at this path with its version, or None if that cannot be told.

    Toolset 14.44 has compiler 19.44, which nvcc knows as 1944.
    """
    tree, inside = DiskTree.around(path)
    binary = tree.binary(inside)
    toolset = re.search(r"MSVC[\\/]14\.([0-9]+)", os.fspath(path), re.IGNORECASE)
    version = binary.file_version[:2] if binary else ()
    if not version and toolset:
        version = (19, int(toolset[1]))
    return HostCompiler(path=str(path), family="msvc", version=version) if version else None
