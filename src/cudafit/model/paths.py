"""A tree's paths as Windows writes them. On Windows, the drives lie below the tree's root."""

import re

_ON_A_DRIVE = re.compile(r"/([A-Za-z]:|\\\\)")
_MOUNTED_IN_WSL = re.compile(r"/mnt/([a-z])(?=/|$)")


def shown_path(path: str) -> str:
    """Returns a tree's path as users write it: `C:\\env` for `/C:/env`. Others stay as they are."""
    return path[1:].replace("/", "\\") if _ON_A_DRIVE.match(path) else path


def windows_path(path: str) -> str:
    """Returns a path for a command that runs on Windows. WSL's `/mnt/c/env` is `C:\\env` too."""
    drive = _MOUNTED_IN_WSL.match(path)
    return shown_path(f"/{drive[1].upper()}:{path[drive.end() :]}" if drive else path)


def tree_path(path: str) -> str:
    """Returns a Windows path as a tree has it: `/C:/env` for `C:\\env`.

    A network share is one name below the root, as a drive is.
    """
    from pathlib import PureWindowsPath

    pure = PureWindowsPath(path.replace("\\\\?\\UNC\\", "\\\\").removeprefix("\\\\?\\"))
    if not pure.drive:
        return pure.as_posix()
    drive = pure.drive.upper() if pure.drive.endswith(":") else pure.drive
    return "/".join(["", drive, *pure.parts[1:]])
