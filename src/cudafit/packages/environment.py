"""Finds the folders of a Python environment from its files, without running its interpreter."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from posixpath import basename, dirname, isabs, join, normpath
from typing import NamedTuple

from cudafit.files.disk import DiskTree
from cudafit.files.stamps import note_unrecordable
from cudafit.files.tree import Tree
from cudafit.model.errors import CudafitError
from cudafit.model.paths import tree_path
from cudafit.packages.windows_python import (
    WindowsPython,
    bundled_python,
    is_embedded,
    is_windows_environment,
    prefix_of,
    windows_python,
)

# The journal of `cudafit fix`, inside an environment.
FIXES, FIX_RECORD, FIX_DONE = ".cudafit-fixes", "record.json", "done"
EDITED_FILES = f"{FIXES}/edited"

_MARKERS = ("pyvenv.cfg", "conda-meta")
_PYTHON = re.compile(r"python[0-9.]*t?(w?\.exe)?", re.IGNORECASE)
_PYTHON_FOLDER = re.compile(r"python[0-9]\.[0-9]+t?")
_SETTING = re.compile(r"^[ \t]*([\w-]+)[ \t]*=[ \t]*(.*?)\s*$", re.MULTILINE)
# setuptools' editable installs keep their folders in a dictionary in a generated module.
_MAPPING = re.compile(r"^MAPPING\b[^=]*=(.*)$", re.MULTILINE)
_MAPPED_FOLDER = re.compile(r": '([^']+)'")


class Environment(NamedTuple):
    """A Python environment: its folder, its interpreter and its site folders."""

    prefix: str
    python: str | None
    site_folders: list[str]
    """In the order of sys.path."""
    on_windows: WindowsPython | None = None


def is_environment(tree: Tree, prefix: str) -> bool:
    """Whether a folder is a venv, a conda environment, or a Python with site folders of its own."""
    is_made = any(tree.resolve(join(prefix, marker)) for marker in _MARKERS)
    return (
        is_made
        or is_windows_environment(tree, prefix)
        or (
            tree.resolve(join(prefix, "bin/python3")) is not None
            and bool(_own_folders(tree, prefix))
        )
    )


def has_stopped_fix(tree: Tree, prefix: str) -> bool:
    """Whether a `cudafit fix` began to swap files here, and has not finished."""
    entries = (tree.names(join(prefix, FIXES, name)) for name in tree.names(join(prefix, FIXES)))
    return any(FIX_RECORD in names and FIX_DONE not in names for names in entries)


def active_environment() -> tuple[DiskTree, Environment]:
    """Returns the disk, and the environment that this shell would use.

    That is VIRTUAL_ENV, else CONDA_PREFIX, else that of `python3`: never simply cudafit's own.
    """
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if value := os.environ.get(variable):
            tree, prefix = DiskTree.around(Path(value))
            if not tree.is_folder(prefix):
                raise CudafitError(f"{variable} names {value}, which is not a folder")
            return tree, environment_at(tree, prefix, os.environ, active=True)
    # On Windows, python3 is mostly a stub that opens the Microsoft Store.
    python = None if os.name == "nt" else shutil.which("python3")
    python = python or shutil.which("python")
    if not python:
        raise CudafitError("no Python environment is active; name an environment or a file")
    tree, path = DiskTree.around(Path(python))
    return tree, environment_of(tree, _behind_shim(tree, path), os.environ)


def meant_environment(path: Path) -> Path:
    """Returns the environment of an interpreter or a portable application, or else the path."""
    tree, inside = DiskTree.around(path)
    if tree.is_folder(inside):
        return Path(tree.on_disk(bundled_python(tree, inside) or inside))
    if not _PYTHON.fullmatch(path.name):
        return path
    is_exe = path.suffix.lower() == ".exe"
    prefix = Path(tree.on_disk(prefix_of(inside) if is_exe else dirname(dirname(inside)))).resolve()
    return prefix if is_environment(*DiskTree.around(prefix)) else path


def environment_folder(name: str | None) -> tuple[Path, bool]:
    """Returns the folder of the named or the active environment, and whether it is no system's."""
    if name is None:
        tree, environment = active_environment()
        folder = Path(tree.on_disk(environment.prefix)).resolve()
    else:
        path = Path(name).absolute()
        folder = Path(os.path.realpath(meant_environment(path)))
        if not (os.path.lexists(path) and is_environment(*DiskTree.around(folder))):
            raise CudafitError(
                f"{name} is not a Python environment; name its folder, such as .venv"
            )
    is_made = any((folder / marker).exists() for marker in _MARKERS)
    return folder, is_made or is_embedded(*DiskTree.around(folder))


def active_site_dirs() -> list[Path]:
    """Returns the site folders of the active environment. Empty if there is none."""
    try:
        tree, environment = active_environment()
    except CudafitError:
        return []
    return [Path(tree.on_disk(folder)) for folder in environment.site_folders]


def environment_of(tree: Tree, python: str, variables: Mapping[str, str]) -> Environment:
    """Returns the environment in which this interpreter runs."""
    if python.lower().endswith(".exe"):
        return environment_at(tree, prefix_of(python), variables, active=True)
    prefix = dirname(dirname(python))
    if not tree.resolve(join(prefix, "pyvenv.cfg")):
        python = tree.resolve(python) or python
        prefix = dirname(dirname(python))
    return environment_at(tree, prefix, variables, active=True, python=python)


def environment_at(
    tree: Tree,
    prefix: str,
    variables: Mapping[str, str],
    *,
    active: bool = False,
    python: str | None = None,
) -> Environment:
    """Returns the environment in a folder.

    Only the active environment gets this user's own site folder and PYTHONPATH.
    """
    if is_windows_environment(tree, prefix):
        found = windows_python(tree, prefix, variables, active=active)
        return Environment(prefix, found.python, found.site_folders, found)
    pythons = (join(prefix, "bin", name) for name in ("python", "python3"))
    python = python or next((path for path in pythons if tree.resolve(path)), None)
    real = basename(tree.resolve(python) or "") if python else ""
    version = real if _PYTHON_FOLDER.fullmatch(real) else None
    own = _own_folders(tree, prefix, version) or _own_folders(tree, prefix)
    version = version or next((m[0] for f in own if (m := _PYTHON_FOLDER.search(f))), None)
    config = tree.text(join(prefix, "pyvenv.cfg"))
    settings = {key.lower(): value for key, value in _SETTING.findall(config or "")}
    sees_system = (
        config is None or settings.get("include-system-site-packages", "").lower() == "true"
    )
    user = _user_folders(variables, version) if active and sees_system else []
    if config is None:
        folders = user + own
    else:
        base = _own_folders(tree, dirname(settings.get("home", "")), version) if sees_system else []
        folders = own + user + base
    if active:
        listed = variables.get("PYTHONPATH", "").split(":")
        from_path = [folder for folder in listed if isabs(folder) and _is_site(tree, folder)]
        folders = from_path + folders
    existing = (tree.resolve(folder) for folder in folders if tree.is_folder(folder))
    return Environment(prefix, python, list(dict.fromkeys(filter(None, existing))))


def editable_folders(tree: Tree, site_folder: str) -> Iterator[str]:
    """Yields the Python packages that .pth files and editable installs add from elsewhere."""
    for name in tree.names(site_folder):
        path = join(site_folder, name)
        if name.endswith(".pth"):
            for line in map(str.strip, (tree.text(path) or "").splitlines()):
                if line and not line.startswith(("#", "import ", "import\t")):
                    yield from _packages_in(tree, normpath(join(site_folder, _in_tree(line))))
        elif name.startswith("__editable__") and name.endswith(".py"):
            for mapping in _MAPPING.findall(tree.text(path) or ""):
                yield from filter(tree.is_folder, map(_in_tree, _MAPPED_FOLDER.findall(mapping)))


def _in_tree(path: str) -> str:
    """Returns a path of this machine as a tree has it."""
    return tree_path(path) if os.name == "nt" else path


def _packages_in(tree: Tree, folder: str) -> Iterator[str]:
    """Yields the Python packages and extension modules that lie directly in a folder."""
    # A project's root also holds build/ and often the environment itself.
    for name in tree.names(folder):
        if name.endswith((".so", ".pyd")) or tree.resolve(join(folder, name, "__init__.py")):
            yield join(folder, name)


def _is_site(tree: Tree, folder: str) -> bool:
    """Whether a folder holds installed distributions."""
    return any(name.endswith(".dist-info") for name in tree.names(folder))


def _own_folders(tree: Tree, prefix: str, version: str | None = None) -> list[str]:
    """Returns the site folders below a prefix, for one version such as `python3.12` or for all.

    Debian and Fedora put pip's packages under local/, ahead of their own.
    """
    folders = [join(prefix, "Lib/site-packages")]
    for lib in ("local/lib64", "local/lib", "lib64", "lib"):
        pythons = list(filter(_PYTHON_FOLDER.fullmatch, tree.names(join(prefix, lib))))
        if version:
            pythons = [version]
        for name in pythons:
            folders += [join(prefix, lib, name, end) for end in ("site-packages", "dist-packages")]
    folders.append(join(prefix, "lib/python3/dist-packages"))
    return list(filter(tree.is_folder, folders))


def _user_folders(variables: Mapping[str, str], version: str | None) -> list[str]:
    """Returns the user's own site folder, unless the variables turn it off."""
    base = variables.get("PYTHONUSERBASE") or join(variables.get("HOME", "/root"), ".local")
    if not version or variables.get("PYTHONNOUSERSITE"):
        return []
    return [join(base, "lib", version, "site-packages")]


def _behind_shim(tree: Tree, python: str) -> str:
    """Returns the interpreter that pyenv's shim would start. Any other is returned as it is.

    The shim is a script that picks one by its version files.
    """
    if basename(dirname(python)) != "shims":
        return python
    root = dirname(dirname(python))
    here = Path.cwd()
    files = [*(str(f / ".python-version") for f in (here, *here.parents)), join(root, "version")]
    chosen = os.environ.get("PYENV_VERSION") or next(filter(None, map(tree.text, files)), "")
    for wanted in chosen.replace(":", " ").split():
        installed = tree.names(join(root, "versions"))
        names = [name for name in installed if name == wanted or name.startswith(wanted + ".")]
        if names:
            newest = max(names, key=lambda name: (name == wanted, len(name), name))
            return join(root, "versions", newest, "bin/python3")
    rest = os.pathsep.join(p for p in os.get_exec_path() if os.path.normpath(p) != dirname(python))
    note_unrecordable()
    if system := shutil.which("python3", path=rest):
        return system
    raise CudafitError(f"cannot tell which Python {python} starts; name the environment's folder")
