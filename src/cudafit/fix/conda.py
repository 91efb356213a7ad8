"""Conda's packages in an environment, and their replacements laid out beside it."""

import re
import shutil
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from posixpath import join
from typing import TYPE_CHECKING

from cudafit.files.disk import DiskTree
from cudafit.files.staging import remove, scratch_folder
from cudafit.fix.change import Change
from cudafit.fix.inventory import Inventory
from cudafit.index.conda import install_conda
from cudafit.index.urls import redacted
from cudafit.model.errors import CudafitError
from cudafit.model.text import decoded

if TYPE_CHECKING:
    from rattler import PrefixRecord, RepoDataRecord

RecordChanges = Mapping[str, "RepoDataRecord | None"]

_HISTORY, _COPY = "conda-meta/history", ".copy"
_NOT_A_PACKAGES = (_HISTORY, "CACHEDIR.TAG", ".guard")


class CondaPrefix:
    def __init__(self, inventory: Inventory, scratch: ExitStack) -> None:
        self._inventory, self._scratch = inventory, scratch
        self._staged: dict[frozenset[str], DiskTree] = {}

    @cached_property
    def installed(self) -> "dict[str, PrefixRecord]":
        from rattler import PrefixRecord

        records = []
        for path in sorted(self._inventory.root.glob("conda-meta/[!.]*.json")):
            try:
                records.append(PrefixRecord.from_path(path))
            except Exception as error:  # rattler's errors share no base class
                raise CudafitError(f"{path} is not a whole conda record ({error})") from None
        return {record.name.normalized: record for record in records}

    def files_of(self, names: Iterable[str]) -> set[str]:
        """What goes with these packages, less what pip has since made its own."""
        inventory, paths = self._inventory, set()
        for record in filter(None, map(self.installed.get, names)):
            paths |= {join(inventory.prefix, name) for name in _paths(record)}
        for package in filter(inventory.is_pips, inventory.site.packages):
            paths.difference_update(inventory.recorded(package.name))
        infos = {path.rpartition("/")[0] for path in paths if path.endswith("-info/METADATA")}
        return paths | infos

    def staged(self, records: RecordChanges) -> DiskTree:
        """A tree that has these packages at the environment's own paths."""
        key = frozenset(record.file_name for record in records.values() if record)
        if key not in self._staged:
            tree = self._staged[key] = DiskTree(self._scratch.enter_context(scratch_folder()))
            self.lay_out(records, Path(tree.on_disk(self._inventory.prefix)))
        return self._staged[key]

    @cached_property
    def pinned(self) -> list[str]:
        """The specs in conda-meta/pinned, to which conda holds every install."""
        text = self._inventory.tree.text(join(self._inventory.prefix, "conda-meta/pinned")) or ""
        return [spec for line in text.splitlines() if (spec := line.partition("#")[0].strip())]

    def lay_out_for_swap(self, change: Change, folder: Path) -> None:
        """Lays out the new packages, and the history that conda would have written."""
        if any(change.records.values()):
            self.lay_out(change.records, folder)
        for path in folder.rglob("*"):
            # Through a link, an edit would reach conda's cache and other environments.
            if path.is_file() and not path.is_symlink() and path.stat().st_nlink > 1:
                shutil.copy2(path, copy := folder / _COPY)
                copy.replace(path)
        path = self._inventory.root / _HISTORY
        before = path.read_bytes() if path.exists() else b""
        lines = self._history(change, decoded(before))
        (folder / "conda-meta").mkdir(exist_ok=True)
        (folder / _HISTORY).write_bytes((before.rstrip() + b"\n").lstrip() + lines.encode())

    def _history(self, change: Change, before: str) -> str:
        """conda keeps to the specs in its history, and would otherwise take the fix back."""
        specs = " ".join(re.findall(r"(?m)^#.* specs:(.*)", before))
        asked = {*re.findall(r"""["' ](?:[^"' ]*::)?([\w.-]+)""", specs), *change.chosen}
        old = filter(None, map(self.installed.get, change.records))
        new = {name: record for name, record in change.records.items() if record}
        updated = [f"{name}={record.version}" for name, record in new.items() if name in asked]
        removed = [name for name in change.records if name in asked and name not in new]
        lines = [f"==> {time.strftime('%Y-%m-%d %H:%M:%S')} <==", "# cmd: cudafit fix"]
        lines += (f"-{_in_history(record)}" for record in old)
        lines += (f"+{_in_history(record)}" for record in new.values())
        lines += [f"# remove specs: {removed}"] if removed else []
        lines += [f"# update specs: {updated}"] if updated else []
        return "\n".join([*lines, ""])

    def lay_out(self, records: RecordChanges, folder: Path) -> None:
        """Only beside Python can rattler tell where a pure package's files go."""
        new = list(filter(None, records.values()))
        is_pure = any(record.noarch.python for record in new)
        python = self.installed.get("python") if is_pure and "python" not in records else None
        install_conda([*new, *filter(None, [python])], folder, self._inventory.root)
        spare = [*_NOT_A_PACKAGES, *(_paths(python) if python else ())]
        for name in spare:
            remove(folder / name)


def _in_history(record: "RepoDataRecord") -> str:
    channel = redacted(str(record.url)).rpartition("/")[0]
    return f"{channel}::{record.name.normalized}-{record.version}-{record.build}"


def _paths(record: "PrefixRecord") -> list[str]:
    own = f"conda-meta/{record.name.normalized}-{record.version}-{record.build}.json"
    return [own, *(Path(path).as_posix() for path in record.files)]
