"""The loader model beside the real loader."""

import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from cudafit.files.disk import DiskTree
from cudafit.formats.ld_cache import read_ld_cache
from cudafit.loader.glibc import GlibcSearch
from cudafit.loader.process import Process
from cudafit.loader.search import Loaded
from cudafit.packages.local import cpu_levels
from cudafit.packages.site import binaries_below

LD_SO = "/lib64/ld-linux-x86-64.so.2"


def by_ld_so(path, variables, folder="/"):
    """What `ld.so --list` does, but going on past a library that it does not find."""
    env = {**variables, "LD_TRACE_LOADED_OBJECTS": "1"}
    done = subprocess.run(
        [LD_SO, path], env=env, cwd=folder, capture_output=True, text=True, check=True
    )
    found = re.findall(r"^\t(?:\S+ => )?(\S+) \(0x", done.stdout, re.M)
    files = {
        os.path.realpath(os.path.join(folder, p))
        for p in found
        if "ld-linux" not in p and "vdso" not in p
    }
    return files, set(re.findall(r"^\t(\S+) => not found", done.stdout, re.M))


def by_model(path, variables, folder="/", tree=None):
    search = GlibcSearch(
        tree or DiskTree(),
        "x86_64",
        variables=variables,
        working_folder=str(folder),
        cpu_levels=cpu_levels,
    )
    process = Process(search, str(path))
    loaded, pending = set(), [process.main, *process.preloaded]
    while pending:
        if isinstance(member := pending.pop(), Loaded) and member not in loaded:
            loaded.add(member)
            pending += member.needs.values()
    missing = {
        name
        for member in loaded
        for name, result in member.needs.items()
        if not isinstance(result, Loaded)
    }
    return {m.found.real for m in loaded - {process.main} if "ld-linux" not in m.name}, missing


def random_tree(make, root, draw):
    names = [f"lib{letter}.so.1" for letter in "abcde"]
    folders = [root / name for name in ("one", "two", "three", "deep/four")]
    empty = make.c("int x;")
    stand_ins = {name: make.link(name, empty) for name in names}

    def search_path(origin):
        spellings = (
            lambda f: str(f),
            lambda f: f"$ORIGIN/{os.path.relpath(f, origin)}",
            lambda f: f"${{ORIGIN}}/{os.path.relpath(f, origin)}/",
        )
        return ":".join(draw.choice(spellings)(f) for f in draw.sample(folders, draw.randint(1, 3)))

    def place(name, folder, needs):
        tags = draw.choice(["disable", "disable", "enable", None])
        flags = [f"-Wl,--{tags}-new-dtags,-rpath,{search_path(folder)}"] if tags else []
        folder.mkdir(parents=True, exist_ok=True)
        return Path(
            shutil.copy(make.link(name, empty, *(stand_ins[n] for n in needs), *flags), folder)
        )

    for position, name in enumerate(names):
        later = names[position + 1 :]
        homes = draw.sample(folders, draw.randint(1, 3))
        copy = place(name, homes[0], draw.sample(later, min(len(later), draw.randint(0, 2))))
        for folder in homes[1:]:
            if draw.random() < 0.3:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / name).symlink_to(copy)
            else:
                where = folder / "glibc-hwcaps/x86-64-v2" if draw.random() < 0.2 else folder
                place(name, where, draw.sample(later, min(len(later), draw.randint(0, 2))))
    variables = {
        "LD_LIBRARY_PATH": draw.choice(":;").join(
            draw.sample([*map(str, folders), "two", ""], draw.randint(0, 2))
        )
    }
    if draw.random() < 0.3:
        variables["LD_PRELOAD"] = str(draw.choice(sorted(root.rglob("lib*"))))
    return place("program", root / "bin", draw.sample(names[:4], 2)), variables


@pytest.mark.parametrize("seed", range(30))
def test_random_trees(make, tmp_path, seed):
    program, variables = random_tree(make, tmp_path, random.Random(seed))
    real_files, real_missing = by_ld_so(program, variables, tmp_path)
    files, missing = by_model(program, variables, tmp_path)
    assert missing == real_missing
    assert files == real_files


def test_the_cache_is_read_as_ldconfig_prints_it():
    printed = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True)
    cache = read_ld_cache(Path("/etc/ld.so.cache").read_bytes())
    rows = {(name, entry.path) for name, entries in cache.items() for entry in entries}
    assert rows == set(re.findall(r"^\t(\S+) .* => (.*)$", printed, re.M))


def test_links_resolve_inside_the_root_and_loops_end(make, tmp_path):
    library = make.link("libx.so.1", make.c("int x;"))
    for folder in ("usr/lib64", "opt/real", "bin"):
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(make.link("program", library), tmp_path / "bin")
    shutil.copy(library, tmp_path / "opt/real")
    link = tmp_path / "usr/lib64/libx.so.1"
    for target, expected in [
        ("/opt/real/libx.so.1", {"/opt/real/libx.so.1"}),
        ("../../../../../opt/real/libx.so.1", {"/opt/real/libx.so.1"}),
        (str(library), set()),
        ("libx.so.1", set()),
    ]:
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        assert by_model("/bin/program", {}, tree=DiskTree(tmp_path))[0] == expected


@pytest.mark.large
def test_every_elf_file_of_an_installed_torch(torch_env):
    tree = DiskTree()
    binaries = binaries_below(tree, str((torch_env / "lib").resolve()))
    paths = [path for path, binary in binaries.items() if binary.linkage.needed]
    assert len(paths) > 100
    for path in paths:
        assert by_model(path, {}, tree=tree) == by_ld_so(path, {}), path
