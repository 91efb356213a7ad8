"""An environment as it would be after a change, laid over the one that is on disk."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from posixpath import join
from typing import NoReturn

from cudafit.files.disk import DiskTree
from cudafit.files.listed import Symlink
from cudafit.files.tree import FileKind, Tree
from cudafit.files.zip_reading import Archive, OverlaidTree, Reading
from cudafit.formats.window import Buffer
from cudafit.model.binary import Binary, CodeGroup
from cudafit.packages.distributions import installed_name, record_rows
from cudafit.packages.local import environment_site
from cudafit.packages.site import Site
from cudafit.packages.startup import startup_line


class PlannedTree(DiskTree):
    """What was read of the disk is shared with the tree below, and is not read again."""

    def __init__(self, disk: DiskTree, hidden: Collection[str], above: Sequence[Tree]) -> None:
        super().__init__(disk.on_disk(""))
        self._disk, self._hidden, self._above = disk, hidden, above
        self.sizes: dict[str, int] = {}
        """Of the files that wheels would bring, as their records say."""

    def _holder(self, path: str) -> Tree:
        return next((tree for tree in self._above if tree.kind(path)), self._disk)

    def kind(self, path: str) -> FileKind | None:
        holder = self._holder(path)
        return None if holder is self._disk and path in self._hidden else holder.kind(path)

    def size(self, path: str) -> int | None:
        return self.sizes.get(path) or self._holder(path).size(path)

    def link_target(self, path: str) -> str:
        return self._holder(path).link_target(path)

    def children(self, folder: str) -> Iterator[tuple[str, FileKind]]:
        found: dict[str, FileKind] = {}
        if self._disk.kind(folder) == "folder":
            prefix = folder.rstrip("/") + "/"
            found = {n: k for n, k in self._disk.children(folder) if prefix + n not in self._hidden}
        for tree in self._above:
            found.update(tree.children(folder) if tree.kind(folder) == "folder" else ())
        return iter(found.items())

    def binaries(self, paths: Collection[str]) -> dict[str, Binary]:
        by_holder: dict[Tree, list[str]] = {}
        for path in paths:
            by_holder.setdefault(self._holder(path), []).append(path)
        return {p: b for tree, own in by_holder.items() for p, b in tree.binaries(own).items()}

    def small_file(self, path: str) -> bytes | None:
        return self._holder(path).small_file(path)

    def contents(self, path: str) -> AbstractContextManager[Buffer]:  # type: ignore[override]
        return self._holder(path).contents(path)

    def kernel_names(self, path: str, groups: Collection[CodeGroup]) -> list[str]:
        return self._holder(path).kernel_names(path, groups)


def _never_opened() -> NoReturn:
    raise AssertionError("all of it is in its reading")


def wheel_record(archive: Archive) -> Iterator[tuple[str, str, int | None]]:
    for path, text in archive.reading.texts.items():
        if path.endswith("/RECORD"):
            yield from record_rows(text.decode(errors="replace"))


def after(
    site: Site,
    folder: str,
    *,
    hidden: Collection[str] = (),
    wheels: Sequence[Archive] = (),
    links: Mapping[str, str] | None = None,
    staged: Tree | None = None,
    variables: Mapping[str, str] | None = None,
) -> Site:
    """The wheels go into `folder`. `staged` has further files, at the paths they would take."""
    assert site.environment is not None
    assert isinstance(site.tree, DiskTree)
    laid = OverlaidTree()
    tree = PlannedTree(site.tree, hidden, [laid, *filter(None, [staged])])
    for archive in wheels:
        laid.lay(archive, lambda name: join(folder[1:], installed_name(name)))
        rows = wheel_record(archive)
        tree.sizes |= {join(folder, installed_name(n)): size for n, _, size in rows if size}
    for path, target in (links or {}).items():
        if path.endswith(".pth"):
            texts = {path: startup_line(target).encode()}
            reading = Reading(reader="", files=(path,), binaries={}, texts=texts)
            laid.lay(Archive(reading, None, _never_opened))
        else:
            laid.add(path, Symlink(target))
    return environment_site(tree, site.environment, site.name, variables)
