"""The files that an environment's installers have recorded, and which go with a package."""

from collections.abc import Collection
from functools import cached_property, lru_cache
from posixpath import dirname, join, normpath

import msgspec

from cudafit.model.text import normalised
from cudafit.packages.distributions import record_rows
from cudafit.packages.site import Site
from cudafit.packages.windows_python import is_embedded


class CondaFileList(msgspec.Struct):
    """The files that a record in conda-meta lists."""

    files: list[str] = []


class InstalledFiles:
    """The files of an installed environment, by the packages that recorded them."""

    def __init__(self, site: Site) -> None:
        assert site.environment is not None
        self._site, self._tree = site, site.tree
        self.prefix = self._tree.resolve(site.environment.prefix) or site.environment.prefix
        self.is_conda = self._tree.is_folder(join(self.prefix, "conda-meta"))
        is_venv = self._tree.resolve(join(self.prefix, "pyvenv.cfg"))
        self._is_systems = not (self.is_conda or is_venv or is_embedded(self._tree, self.prefix))
        folders = site.environment.site_folders
        self.folders = list(filter(self.is_inside, folders)) or folders[:1]
        """The site folders that are its own. New packages go into the first."""
        self._records: dict[str, dict[str, int | None]] = {}

    def is_inside(self, path: str) -> bool:
        """Whether a path is the environment's. A system's Python has files anywhere."""
        return self._is_systems or path.startswith(self.prefix + "/")

    def recorded(self, name: str) -> dict[str, int | None]:
        """Returns a distribution's files inside the environment, with their sizes."""
        if name not in self._records:
            rows = (
                (normpath(join(dirname(info), path)), size)
                for info in self.metadata_folders.get(name, ())
                for path, _, size in record_rows(self._tree.text(join(info, "RECORD")) or "")
            )
            self._records[name] = {path: size for path, size in rows if self.is_inside(path)}
        return self._records[name]

    def removed_with(self, wheels: Collection[str], conda: Collection[str] = ()) -> set[str]:
        """Returns the paths that go with these distributions and these conda packages."""
        return self._of_wheels(wheels) | self._of_conda(conda)

    def _of_wheels(self, names: Collection[str]) -> set[str]:
        """Returns the distributions' files, less those that another lists too."""
        paths = {path for name in names for path in self.recorded(name)}
        if paths:
            for other in self.metadata_folders.keys() - names:
                paths.difference_update(self.recorded(other))
        for info in (info for name in names for info in self.metadata_folders.get(name, ())):
            paths.add(info)
            if self._tree.kind(info) == "folder":
                paths.update(path for path, _ in self._tree.walk(info))
        return paths

    def _of_conda(self, names: Collection[str]) -> set[str]:
        """Returns the conda packages' files, less those that pip has since made its own."""
        paths: set[str] = set()
        for file in self._tree.names(join(self.prefix, "conda-meta")):
            if file.endswith(".json") and file.rsplit("-", 2)[0].lower() in names:
                path = join(self.prefix, "conda-meta", file)
                record = msgspec.json.decode(self._tree.text(path) or "", type=CondaFileList)
                paths |= {path, *(join(self.prefix, f.replace("\\", "/")) for f in record.files)}
        for package in self._site.packages:
            if paths and package.kind == "python" and not package.conda:
                paths.difference_update(self.recorded(package.name))
        return paths | {dirname(path) for path in paths if path.endswith("-info/METADATA")}

    @cached_property
    def metadata_folders(self) -> dict[str, list[str]]:
        """Each distribution's .dist-info or .egg-info. Mixing installers can leave several."""
        infos: dict[str, list[str]] = {}
        for folder in self.folders:
            for name in self._tree.names(folder):
                if name.endswith((".dist-info", ".egg-info")):
                    project = normalised(name.rpartition(".")[0].partition("-")[0])
                    infos.setdefault(project, []).append(join(folder, name))
        return infos


@lru_cache(maxsize=1)
def installed_files(site: Site) -> InstalledFiles:
    """Returns a site's recorded files. A search asks for the same site's many times."""
    return InstalledFiles(site)
