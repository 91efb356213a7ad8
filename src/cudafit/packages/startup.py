"""Folders of DLLs that a Windows Python is shown as it starts, by a .pth file or sitecustomize."""

import re
from collections.abc import Iterable
from posixpath import join

from cudafit.loader.windows import WindowsSearch

_TEXT = re.compile(r"""["']([^"'\n]*[/\\][^"'\n]*)["']""")
_SETS_PATH = re.compile(r"""PATH["']\]\s*\+?=|PATH=""")


def startup_line(folder: str) -> str:
    """Returns the line of a .pth file that adds a folder of DLLs to the search and to PATH.

    `folder` is relative to the environment, which may be moved.
    """
    return (
        f"import os, sys; d = os.path.normpath(os.path.join(sys.prefix, {folder!a})); "
        "os.path.isdir(d) and (os.add_dll_directory(d), "
        "os.environ.update(PATH=d + os.pathsep + os.environ.get('PATH', '')))\n"
    )


def after_startup(search: WindowsSearch, prefix: str, site_folders: Iterable[str]) -> WindowsSearch:
    """Returns the search with the folders that .pth files and sitecustomize.py add.

    Only folders that are written out are seen.
    """
    for site in site_folders:
        for name in search.tree.names(site):
            if not (name.endswith(".pth") or name == "sitecustomize.py"):
                continue
            source = search.tree.text(join(site, name)) or ""
            texts = (re.sub(r"\\+", "/", text) for text in _TEXT.findall(source))
            folders = [text if text[1:2] == ":" else join(prefix, text) for text in texts]
            if "add_dll_directory" in source:
                search = search.adding(folders)
            if _SETS_PATH.search(source):
                search = search.with_on_path(folders)
    return search
