"""Which folders a Python package shows to Windows' loader, as far as its source text tells."""

import re
from collections.abc import Iterator
from itertools import islice
from posixpath import basename, join

from cudafit.files.tree import Tree
from cudafit.packages.site import Distribution
from cudafit.reach.imports import import_names

_MAX_FILES = 400
_PRELOADS = re.compile(r"CDLL|WinDLL|LoadLibrary|SetDllDirectory|load_librar|load_nvidia")
_LOADS = re.compile(rf"""add_dll_directory|["']PATH["']\]\s*\+?=|{_PRELOADS.pattern}""")
_LISTS_FOLDERS = re.compile(r"\b(walk|r?glob|iterdir|listdir|scandir|find_library|pathfinder)\b")
_USES_PATH = re.compile(
    r"""winmode|find_library|pathfinder|\(\s*["']PATH["']|["']PATH["']\]\.split"""
)
_USES_TOOLKIT = re.compile("CUDA_PATH|pathfinder")
_SETS_PATH = re.compile(r"""["']PATH["']\]\s*\+?=""")


class LoaderSource:
    """The source of a package's modules that load DLLs or add folders for that, read lazily."""

    def __init__(self, tree: Tree, package: Distribution) -> None:
        sources = map(tree.text, islice(_modules(tree, package), _MAX_FILES))
        self._unread = (text for text in sources if text and _LOADS.search(text))
        self._text = ""

    def names(self, folder: str, for_a_library: bool) -> bool:
        """Whether the source may make the DLLs in this folder loadable.

        `folder` is relative to site-packages. `for_a_library` is for a library's own LoadLibrary,
        which takes what is loaded or on PATH, and ignores added folders.
        """
        if for_a_library and not self._has(_PRELOADS, _SETS_PATH):
            return False
        if "/" not in folder and not folder.endswith((".libs", "_libs")):
            return self._has(_LOADS)
        named = re.compile(rf"""["'/\\]{re.escape(basename(folder))}["'/\\]""", re.IGNORECASE)
        return self._has(named, _LISTS_FOLDERS)

    @property
    def finds(self) -> tuple[str, ...]:
        """Which of "PATH" and "CUDA_PATH" the source searches, as `finds` in the facts says."""
        uses_path = self._has(_USES_PATH, _SETS_PATH)
        path = ("PATH",) if uses_path else ()
        return (*path, "CUDA_PATH") if self._has(_USES_TOOLKIT) else path

    def _has(self, *patterns: re.Pattern[str]) -> bool:
        """Whether any of the patterns occurs in the source. No more is read than it takes."""
        text: str | None = self._text
        while text is not None and not any(pattern.search(text) for pattern in patterns):
            text = next(self._unread, None)
            self._text += text or ""
        return text is not None


def _modules(tree: Tree, package: Distribution) -> Iterator[str]:
    """Yields the paths of a package's Python files, the shallowest first."""
    tops = [join(package.folder, name) for name in import_names(package)]
    yield from (f"{top}.py" for top in tops)
    folders = list(filter(tree.is_folder, tops))
    for folder in folders:
        for name, kind in sorted(tree.children(tree.resolve(folder) or folder)):
            if kind == "folder" and name not in ("__pycache__", "tests", "test", "include"):
                folders.append(join(folder, name))
            elif name.endswith(".py"):
                yield join(folder, name)
