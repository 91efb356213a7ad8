import io
import struct
import zipfile

import pytest
from elftools.elf.elffile import ELFFile
from msgspec.structs import replace

from cudafit.formats.binary import read_binary
from cudafit.model.symbols import not_exported
from tests.support.wheels import real_wheel


def assert_agrees_with_pyelftools(path):
    linkage = read_binary(path.name, path.read_bytes()).linkage
    with open(path, "rb") as file:
        elf = ELFFile(file)
        tags = list(elf.get_section_by_name(".dynamic").iter_tags())
        assert list(linkage.needed) == [tag.needed for tag in tags if hasattr(tag, "needed")]
        for name in ("soname", "rpath", "runpath"):
            assert getattr(linkage, name) == next(
                (getattr(t, name) for t in tags if hasattr(t, name)), None
            )
        needs = elf.get_section_by_name(".gnu.version_r")
        assert linkage.version_needs == {
            library.name: tuple(version.name for version in versions)
            for library, versions in (needs.iter_versions() if needs else ())
        }
        symbols = [s for s in elf.get_section_by_name(".dynsym").iter_symbols() if s.name]
    defined = [s.name for s in symbols if s["st_shndx"] != "SHN_UNDEF"]
    undefined = {s.name for s in symbols} - set(defined)
    assert not_exported([*defined, "no_such_name"], [linkage.exports]) == ["no_such_name"]
    assert {name for group in linkage.imports for name in group.names.split()} <= undefined
    return linkage


@pytest.mark.parametrize(
    "pin",
    [
        "torchvision==0.3.0",
        "torchvision==0.23.0",
        "nvidia-cufile-cu12==1.13.1.3@manylinux_2_27_aarch64",
    ],
)
def test_real_libraries(pin, tmp_path):
    with zipfile.ZipFile(real_wheel(pin)) as archive:
        paths = [archive.extract(name, tmp_path) for name in archive.namelist() if ".so" in name]
    assert paths
    for path in paths:
        assert_agrees_with_pyelftools(tmp_path / path)


@pytest.mark.parametrize("hash_style", ["gnu", "sysv"])
@pytest.mark.parametrize("tags", ["enable", "disable"])
def test_search_paths_versions_and_imports(make, tmp_path, hash_style, tags):
    (tmp_path / "map").write_text("V1 { global: f; };")
    provider = make.link(
        "libp.so.1", make.c("void f(void) {}"), f"-Wl,--version-script={tmp_path}/map"
    )
    flags = f"-Wl,--hash-style={hash_style},--{tags}-new-dtags,-rpath,$ORIGIN/lib"
    code = make.c("void f(void), plain(void); void g(void) { f(); plain(); }")
    linkage = assert_agrees_with_pyelftools(make.link("libu.so", code, provider, flags))
    assert (linkage.runpath if tags == "enable" else linkage.rpath) == "$ORIGIN/lib"
    assert {(g.library, g.version, g.names) for g in linkage.imports} == {
        ("libp.so.1", "V1", "f"),
        ("", "", "plain"),
    }
    assert "V1" in assert_agrees_with_pyelftools(provider).version_defs


def test_a_table_that_spans_two_adjoining_segments(make):
    """As patchelf left the ptxas of triton 2.0.0."""
    whole = make.module("_spans").read_bytes()
    elf = ELFFile(io.BytesIO(whole))
    kinds = [segment["p_type"] for segment in elf.iter_segments()]
    first, spare = (elf["e_phoff"] + 56 * kinds.index(k) for k in ("PT_LOAD", "PT_GNU_STACK"))
    size = elf.get_segment(kinds.index("PT_LOAD"))["p_filesz"]
    cut = elf.get_section_by_name(".dynsym")["sh_offset"] + 30
    split = bytearray(whole)
    for at, start, length in ((first, 0, cut), (spare, cut, size - cut)):
        struct.pack_into("<IIQQQQQQ", split, at, 1, 4, start, start, start, length, length, 1)
    # The second segment took the place of the one that says whether the stack is executable.
    reading = replace(read_binary("a.so", bytes(split)), executable_stack=False)
    assert reading == read_binary("a.so", whole)
