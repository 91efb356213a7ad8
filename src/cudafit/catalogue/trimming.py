"""Leaves out of a reading what no verdict needs, and tells when a stack needs it after all."""

import re
from array import array
from collections.abc import Iterable, Mapping
from posixpath import basename

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from cudafit.catalogue.rows import READER, Row
from cudafit.facts.frameworks import framework_of, frameworks
from cudafit.facts.libraries import whole_library_of
from cudafit.files.zip_reading import Reading, is_source
from cudafit.model.binary import Binary, CodeGroup
from cudafit.model.symbols import gnu_hash

_KEPT_HEADER = re.compile(r"(Metadata-Version|Name|Version|Requires-Dist):", re.IGNORECASE)


def project_of(wheel: str) -> str:
    """Returns the normalised name of the project in a wheel's file name."""
    return canonicalize_name(wheel.partition("-")[0])


def trimmed(wheel: str, sha256: str, reading: Reading, keeps_exports: bool = False) -> Row:
    """Returns a wheel's reading as a row of the catalogue.

    Gone are kernel names, imports that the wheel itself supplies, and a framework's exports.
    """
    is_framework = framework_of(project_of(wheel)) is not None and not keeps_exports
    own = {h | 1 for b in reading.binaries.values() for h in array("I", b.linkage.exports)}
    binaries = {
        path: _trimmed_binary(
            binary, own, not is_framework or whole_library_of(basename(path)) is not None
        )
        for path, binary in sorted(reading.binaries.items())
    }
    texts = {
        path: _trimmed_text(path, data.decode("utf-8", "replace"), reading)
        for path, data in sorted(reading.texts.items())
    }
    return Row(reader=READER, wheel=wheel, sha256=sha256, binaries=binaries, texts=texts)


def needs_exports(wheel: str, own: Reading, others: Iterable[Binary]) -> bool:
    """Whether an extension among the others calls this framework, whose row cannot answer it."""
    framework = frameworks().get(framework_of(project_of(wheel)) or "")
    if not (framework and framework.symbols) or has_exports(own.binaries):
        return False
    calls = re.compile(rf"^(?:{framework.symbols})", re.MULTILINE)
    return any(calls.search(group.names) for b in others for group in b.linkage.imports)


def has_exports(binaries: Mapping[str, Binary]) -> bool:
    """Whether these binaries still have their exports.

    A framework's trimmed row keeps those of NVIDIA's libraries alone.
    """
    own = [b for path, b in binaries.items() if not whole_library_of(basename(path))]
    return not own or any(binary.linkage.exports for binary in own)


def _trimmed_binary(binary: Binary, own: set[int], keeps_exports: bool) -> Binary:
    """Returns a binary without kernel names, and without the imports whose hashes are in `own`."""
    linkage = binary.linkage
    imports = tuple(
        replace(group, names="\n".join(names))
        for group in linkage.imports
        if (names := [name for name in group.names.split("\n") if gnu_hash(name) | 1 not in own])
    )
    # Order and the lowest bit mean nothing, and without them the table packs better.
    exports = sorted({h | 1 for h in array("I", linkage.exports)}) if keeps_exports else []
    return replace(
        binary,
        linkage=replace(linkage, imports=imports, exports=array("I", exports).tobytes()),
        code=_without_kernel_names(binary.code),
        relocatable=_without_kernel_names(binary.relocatable),
    )


def _without_kernel_names(groups: tuple[CodeGroup, ...]) -> tuple[CodeGroup, ...]:
    return tuple(replace(group, sample=()) for group in groups)


def _trimmed_text(path: str, text: str, reading: Reading) -> str:
    """Returns the lines of a METADATA or a RECORD that a verdict needs. Other texts stay whole."""
    lines = text.splitlines()
    if path.endswith(".dist-info/METADATA"):
        lines = list(filter(_KEPT_HEADER.match, lines[: [*lines, ""].index("")]))
    elif path.endswith(".dist-info/RECORD"):
        # The Python files' names say which modules there are. Their text is fetched if need be.
        sources = [f"{name[1:]},," for name in reading.files if is_source(name)]
        lines = [line for line in lines if "/" + line.partition(",")[0] in reading.binaries]
        lines += sources
    return "".join(f"{line}\n" for line in lines)
