"""Container images, root file systems and the tar archives that hold either."""

from contextlib import closing
from pathlib import Path

from cudafit.files.listed import rooted
from cudafit.files.tar import TarTree, passing
from cudafit.images.archives import IN_IMAGE_ARCHIVE, is_layout, open_stored
from cudafit.images.names import parse_reference
from cudafit.images.sif import sif_tree
from cudafit.loader.glibc import GlibcSearch
from cudafit.model.errors import DamagedError
from cudafit.packages.conda import conda_package_site
from cudafit.packages.deb import part_opener
from cudafit.packages.rootfs import RootTree, is_root, root_site
from cudafit.packages.site import Distribution, Site, binaries_below, main_arch


def named_site(name: str, transport: str, rest: str, arch: str, offline: bool) -> Site:
    """Returns the site of an image that is named with a transport, such as docker://ubuntu."""
    if transport == "docker":
        from cudafit.images.registry import open_in_registry

        image, tree = open_in_registry(parse_reference(rest), arch, offline)
    elif transport == "docker-daemon":
        from cudafit.images.engines import open_in_engine

        image, tree = open_in_engine(rest)
    else:
        path, _, wanted = (rest, "", "") if Path(rest).exists() else rest.partition(":")
        image, tree = open_stored(Path(path), arch, wanted)
    return root_site(tree, name, image)


def folder_image_site(path: Path, name: str, arch: str) -> Site | None:
    """Returns the site of an image's layout or of a root file system. None for any other folder."""
    if is_layout(path):
        image, layers = open_stored(path, arch)
        return root_site(layers, name, image)
    tree = RootTree(str(path))
    return root_site(tree, name) if is_root(tree) else None


def sif_site(path: Path, name: str) -> Site:
    return root_site(sif_tree(path), name)


def tar_site(path: Path, name: str, arch: str) -> Site:
    """Returns the site of a tar archive: an image, a conda package, a root, or loose binaries."""
    opener = part_opener(path, 0, path.stat().st_size)
    with closing(passing(opener)) as members:
        first = next((rooted(m.name) for m in members if m.kind != "folder"), None)
    if first is None:
        raise DamagedError("an archive with no files")
    if IN_IMAGE_ARCHIVE.fullmatch(first):
        image, layers = open_stored(path, arch)
        return root_site(layers, name, image)
    tree = TarTree()
    tree.read(opener)
    if tree.resolve("/info/index.json"):
        return conda_package_site(tree)
    if is_root(tree):
        return root_site(tree, name)
    if any(tree.resolve(marker) for marker in ("/oci-layout", "/repositories", "/manifest.json")):
        image, layers = open_stored(path, arch)
        return root_site(layers, name, image)
    packages = [Distribution(path.name, "/", binaries=binaries_below(tree, "/"))]
    if not packages[0].binaries:
        raise DamagedError("an archive that holds no image, package or binary")
    return Site(name, GlibcSearch(tree, main_arch(packages), system=False), packages)
