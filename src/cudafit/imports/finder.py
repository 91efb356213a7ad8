"""Finds a module's file, as Python's path finder would."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from posixpath import join, normpath
from typing import NamedTuple

from cudafit.model.paths import tree_path
from cudafit.packages.environment import editable_folders
from cudafit.packages.site import Site

_EXTENSION = re.compile(r"\.(?:(?:cpython-|cp)(3[0-9]+)[a-z]*(?:-[\w-]+)?\.|abi3t?\.)?(?:so|pyd)")
_IMPORTED = re.compile(r"\bimport[ \t]+([\w.]+)")
_EXTENDS_PATH = re.compile(r"sys\.path\b|addsitedir")


class ModuleFile(NamedTuple):
    """Where a module lies."""

    path: str
    """Empty for a namespace package."""
    folders: list[str]
    """Where its submodules are, if it is a package."""


class Finder:
    """Finds the files of modules in one site."""

    def __init__(self, site: Site) -> None:
        self._site, self._tree = site, site.tree
        self._listings: dict[str, dict[str, list[str]]] = {}
        self.path = list(dict.fromkeys(self._initial_path()))
        """What `sys.path` holds, without the standard library."""

    def find(self, name: str, folders: Sequence[str]) -> ModuleFile | None:
        """Returns the module of this undotted name in the first of the folders that has it."""
        portions = []
        for folder in folders:
            if name in self._listing(folder).get(name, ()):
                inner = join(folder, name)
                if path := self._file("__init__", inner):
                    return ModuleFile(path, [inner])
                if self._tree.is_folder(inner):
                    portions.append(inner)
            if path := self._file(name, folder):
                return ModuleFile(path, [])
        return ModuleFile("", portions) if portions else None

    def for_another_python(self, name: str, folders: Sequence[str]) -> str | None:
        """Returns the file of an extension module that this Python passes over, if there is one."""
        files = (file for folder in folders for file in self._listing(folder).get(name, ()))
        return next((file for file in files if _EXTENSION.fullmatch(file, len(name))), None)

    def misnamed(self, name: str, folders: Sequence[str]) -> str | None:
        """Returns the file of this extension module, if its name has no ending such as `.so`."""
        for folder in folders:
            for file in self._listing(folder):
                path = join(folder, file)
                owner = self._site.owners.get(path) if file.startswith(name) else None
                if owner and owner.binaries[path].kind == "module":
                    return file
        return None

    def may_be_hooked(self, name: str) -> bool:
        """Whether code that runs as Python starts may supply this top-level module.

        What `lines_that_extend_path` add is left to the caller.
        """
        if any(name in text for text in (*self._start_up_lines, *self._start_up_modules)):
            return True
        return any(map(_EXTENDS_PATH.search, self._start_up_modules))

    @property
    def lines_that_extend_path(self) -> list[str]:
        """The Python in `.pth` files that adds to `sys.path`."""
        return list(filter(_EXTENDS_PATH.search, self._start_up_lines))

    def _file(self, name: str, folder: str) -> str | None:
        """Returns the path of a module's extension, source or bytecode in a folder, or None."""
        files = self._listing(folder).get(name, [])
        own = "".join(map(str, self._site.python_version[:2]))
        for file in files:
            extension = _EXTENSION.fullmatch(file, len(name))
            if extension and (extension[1] in (None, own) or not own):
                return join(folder, file)
        sources = (file for file in (f"{name}.py", f"{name}.pyc") if file in files)
        return next((join(folder, file) for file in sources), None)

    def _listing(self, folder: str) -> dict[str, list[str]]:
        """Returns a folder's entries by the part of their names before the first dot."""
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            for name in self._tree.names(folder):
                listing.setdefault(name.partition(".")[0], []).append(name)
        return self._listings[folder]

    def _initial_path(self) -> Iterator[str]:
        """Yields the folders that `sys.path` holds once Python has started."""
        site = self._site
        value = site.search.variables.get("PYTHONPATH", "")
        is_windows = site.search.os == "windows"
        listed = map(tree_path, value.split(";")) if is_windows else value.split(":")
        yield from (folder for folder in listed if folder.startswith("/"))
        for folder in site.site_folders:
            yield folder
            lines = (line for line in self._pth_lines(folder) if not _IMPORTED.match(line))
            yield from (normpath(join(folder, line)) for line in lines)
            yield from (path.rpartition("/")[0] for path in editable_folders(self._tree, folder))

    def _pth_lines(self, folder: str) -> Iterator[str]:
        """Yields the lines of a folder's `.pth` files, without comments."""
        for name in self._tree.names(folder):
            if name.endswith(".pth"):
                lines = map(str.strip, (self._tree.text(join(folder, name)) or "").splitlines())
                yield from (line for line in lines if line and not line.startswith("#"))

    @cached_property
    def _start_up_lines(self) -> list[str]:
        """The lines of `.pth` files that Python runs as it starts."""
        folders = self._site.site_folders
        return [line for f in folders for line in self._pth_lines(f) if _IMPORTED.match(line)]

    @cached_property
    def _start_up_modules(self) -> list[str]:
        """The source of `sitecustomize`, and of the modules that `.pth` files name."""
        names = {"sitecustomize", *re.findall(r"\w+", " ".join(self._start_up_lines))}
        files = filter(None, (self.find(name, self._site.site_folders) for name in names))
        return [self._tree.text(file.path) or "" for file in files if file.path]
