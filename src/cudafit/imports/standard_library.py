"""The parts of Python's library that imports use to find files and to compare versions."""

import posixpath
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from packaging.version import Version

from cudafit.imports.values import (
    UNKNOWN,
    Collection,
    NotKnownError,
    PartlyKnown,
    Standard,
    Value,
    VersionInfo,
    wrapped,
)
from cudafit.packages.site import Site

_NUMBER = re.compile(r"[0-9]+")
_ALIASES = {
    "posixpath": "os.path",
    "importlib_metadata": "importlib.metadata",
    "packaging.version.parse": "packaging.version.Version",
    "pathlib.PurePath": "pathlib.Path",
    "os.path.realpath": "os.path.abspath",
    "os.path.lexists": "os.path.exists",
    "os.getenv": "os.environ.get",
}
_PURE: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (len, int, float, bool, str, min, max, sorted, any, all)},
    "range": lambda *bounds: list(range(*bounds)[:100]) if len(range(*bounds)) <= 100 else UNKNOWN,
    "os.fspath": str,
    "pathlib.Path": PurePosixPath,
    "packaging.version.Version": Version,
    **{
        f"os.path.{name}": getattr(posixpath, name)
        for name in ("join", "dirname", "basename", "split", "splitext", "normpath", "isabs")
    },
}
_ATTRIBUTES: dict[type, str] = {
    PurePosixPath: "parent name stem suffix parts",
    Version: "release major minor micro base_version public local is_prerelease is_devrelease",
}
_METHODS: dict[type, str] = {
    str: "split rsplit partition rpartition splitlines strip lstrip rstrip lower upper replace "
    "join startswith endswith removeprefix removesuffix find rfind count isdigit",
    PurePosixPath: "joinpath with_suffix with_name as_posix",
}


def standard(name: str) -> Standard:
    """Returns the stand-in for a name of the standard library, with aliases resolved."""
    return Standard(_ALIASES.get(name, name))


def attribute_of_plain(value: Value, name: str) -> Value:
    """Returns an attribute of a path or a version. Raises NotKnownError for any other."""
    if isinstance(value, VersionInfo) and name in ("major", "minor"):
        return value[0] if name == "major" else value[1]
    if isinstance(value, PurePosixPath) and name == "parents":
        return tuple(value.parents)
    if name not in _ATTRIBUTES.get(type(value), "").split():
        raise NotKnownError
    return wrapped(getattr(value, name))


class StandardLibrary:
    """The standard library as it would answer in one site.

    Its calls take and give real Python objects.
    """

    def __init__(self, site: Site) -> None:
        self._site, self._tree = site, site.tree
        self.variables: dict[str, Value] = dict(site.search.variables)
        on_windows, python = site.search.os == "windows", site.python_version[:2]
        self.reads_annotations = () < python < (3, 14)
        """Whether a function's annotations are worked out where it is defined."""
        self._constants: dict[str, Value] = {
            "sys.platform": "win32" if on_windows else "linux",
            "os.name": "nt" if on_windows else "posix",
            "typing.TYPE_CHECKING": False,
            "os.pardir": "..",
            "os.curdir": ".",
            "sys.version_info": VersionInfo((*python, 99, "final", 0)) if python else UNKNOWN,
        }
        self._calls: dict[str, Callable[..., Any]] = {
            **_PURE,
            "platform.system": lambda: "Windows" if on_windows else "Linux",
            "os.path.abspath": self._absolute,
            "os.path.exists": self._exists,
            "os.path.isfile": lambda path: self._exists(path) and not self._is_folder(path),
            "os.path.isdir": self._is_folder,
            "os.listdir": self._names,
            "glob.glob": self._glob,
        }
        if not on_windows:
            self._constants |= {"os.sep": "/", "os.path.sep": "/", "os.pathsep": ":"}
            self._calls["platform.machine"] = lambda: site.search.arch
        if python and not on_windows:
            own = f".cpython-{python[0]}{python[1]}-{site.search.arch}-linux-gnu.so"
            self._constants["importlib.machinery.EXTENSION_SUFFIXES"] = (own, ".abi3.so", ".so")

    def attribute(self, owner: Standard, name: str) -> Value:
        """Returns the value of a known constant, or else a stand-in for the dotted name."""
        dotted = f"{owner.name}.{name}"
        return self._constants[dotted] if dotted in self._constants else standard(dotted)

    def knows(self, function: Standard) -> bool:
        """Whether `call` can work out this function."""
        return function.name in self._calls

    def call(self, function: Standard, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        return self._calls[function.name](*arguments, **keywords)

    def call_method(self, owner: Any, name: str, arguments: list[Any]) -> Any:
        """Calls a method of a string or a path."""
        if isinstance(owner, str) and name == "format" and _is_simple_format(owner):
            return owner.format(*arguments)
        if name in _METHODS.get(str if isinstance(owner, str) else type(owner), "").split():
            return getattr(owner, name)(*arguments)
        if not isinstance(owner, PurePosixPath):
            raise NotKnownError
        match name:
            case "resolve" | "absolute":
                return PurePosixPath(self._absolute(owner))
            case "exists" | "is_file" | "is_dir":
                function = "os.path." + name.replace("_", "")
                return self._calls[function](owner)
            case "glob":
                return list(map(PurePosixPath, self._glob(str(owner / arguments[0]))))
            case "iterdir":
                return [owner / child for child in self._names(owner)]
        raise NotKnownError

    def variable(self, name: Value, default: Value = None) -> Value:
        """Returns `os.environ.get(name, default)`."""
        return self.variables.get(name, default) if isinstance(name, str) else UNKNOWN

    def _absolute(self, path: str | PurePosixPath) -> str:
        """Returns an absolute path normalised. Raises NotKnownError for a relative one."""
        if not str(path).startswith("/"):
            raise NotKnownError
        return "/" + posixpath.normpath(path).lstrip("/")

    def _visible_path(self, path: str | PurePosixPath) -> str:
        """Returns the path normalised. Raises NotKnownError unless the site shows it truly."""
        path = self._absolute(path)
        top = path.removeprefix(self._site.site_folders[0]).lstrip("/").partition("/")[0]
        is_inside = any(path.startswith(folder) for folder in self._site.site_folders)
        # The machine's own files, such as /dev/nvidia0, are the target's to have.
        is_listed = self._tree.resolve(posixpath.join(self._site.site_folders[0], top))
        if not (is_inside and (is_listed or self._site.installed)):
            raise NotKnownError
        return path

    def _exists(self, path: str | PurePosixPath) -> bool:
        """Stands in for `os.path.exists`. Raises NotKnownError where absence proves nothing."""
        if self._tree.resolve(path := self._visible_path(path)):
            return True
        # Of a wheel, only the binaries and the Python are sure to be listed.
        is_code = ".so" in posixpath.basename(path) or path.endswith((".py", ".dll", ".pyd"))
        if not (is_code or self._is_beside_other_builds(path)):
            raise NotKnownError
        return False

    def _is_beside_other_builds(self, path: str) -> bool:
        """Whether a folder of binaries beside the path has its name, but for the numbers."""
        parent, name = posixpath.split(path)
        shape = _NUMBER.sub("0", name)
        alike = [other for other in self._tree.names(parent) if _NUMBER.sub("0", other) == shape]
        files = (file for other in alike for file, _ in self._tree.walk(f"{parent}/{other}"))
        return any(".so" in posixpath.basename(file) for file in files)

    def _is_folder(self, path: str | PurePosixPath) -> bool:
        return self._exists(path) and self._tree.is_folder(self._visible_path(path))

    def _names(self, path: str | PurePosixPath) -> list[str]:
        """Stands in for `os.listdir`."""
        if not self._is_folder(path):
            raise NotKnownError
        return self._tree.names(self._visible_path(path))

    def _glob(self, pattern: str) -> list[str]:
        """Stands in for `glob.glob`, without `**`. No match is trusted only for libraries."""
        if "**" in pattern:
            raise NotKnownError
        found = list(self._matches(self._absolute(pattern)))
        if not found and ".so" not in pattern:
            raise NotKnownError
        return found

    def _matches(self, pattern: str) -> Iterator[str]:
        """Yields the paths that match an absolute pattern."""
        folder, name = posixpath.split(pattern)
        parents = self._matches(folder) if "*" in folder else [self._visible_path(folder)]
        for parent in parents:
            names = (child for child in self._tree.names(parent) if fnmatchcase(child, name))
            yield from (posixpath.join(parent, child) for child in names)


def _is_simple_format(template: str) -> bool:
    """Whether a template for `str.format` has no colon, and no field that reads an attribute."""
    fields = (part.partition("}")[0] for part in template.split("{")[1:])
    return ":" not in template and not any("." in field for field in fields)


def spec(name: Value, origin: Value, folders: list[str] | None = None) -> PartlyKnown:
    """Returns what importlib calls a module's spec."""
    locations = Collection(list(folders)) if folders else None
    attributes = {"name": name, "origin": origin, "submodule_search_locations": locations}
    return PartlyKnown("spec", attributes | {"loader": PartlyKnown("loader", {})})
