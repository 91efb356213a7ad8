"""Small Windows DLLs, extensions and environments, built with MinGW."""

import hashlib
import struct
import subprocess
from pathlib import Path

from tests.support.cache import building
from tests.support.making import distribution, write_files

SITE = "Lib/site-packages"
I386 = 0x14C

_TOOL = "x86_64-w64-mingw32-"
# PyModuleDef, without Python's headers.
_INIT = """
static struct { long long count; void *head[4]; const char *name; void *rest[7]; } module =
    { 1 << 30, { 0 }, "%s" };
__declspec(dllexport) void *PyInit_%s(void) { return PyModuleDef_Init(&module); }
"""
_FATBIN = '__asm__(".section .nv_fatb,\\"dr\\"\\n.incbin \\"kernels.fatbin\\"\\n.text");\n'


def dll(
    name,
    exports=(),
    needs=None,
    *,
    delayed=None,
    fatbin=b"",
    version=None,
    code="",
    python="python312.dll",
):
    """The bytes of a DLL, a .pyd or an .exe.

    `needs` and `delayed` map a DLL to what is imported from it. There, and in `exports`, a name is
    written as in a .def file: "f @7 NONAME" has only an ordinal, and "f = other.g" is forwarded.
    """
    recipe = (
        name,
        exports,
        needs,
        delayed,
        fatbin,
        version,
        code,
        python,
        Path(__file__).read_text(),
    )
    key = hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]
    with building(f"dll-{key}") as (folder, complete):
        if not complete:
            needs = dict(needs or {})
            needs |= {python: ["PyModuleDef_Init"]} if name.endswith(".pyd") else {}
            write_files(folder, {"kernels.fatbin": fatbin})
            code += _FATBIN * bool(fatbin)
            _link(folder, name, exports, needs, delayed or {}, version, code)
    return (folder / name).read_bytes()


def _link(folder, name, exports, needs, delayed, version, code):
    def tool(program, *arguments):
        subprocess.run([_TOOL + program, *arguments], cwd=folder, check=True)

    inputs, imported = ["main.c"], []
    for number, (library, names) in enumerate((needs | delayed).items()):
        write_files(folder, {"in.def": "\n".join([f'LIBRARY "{library}"', "EXPORTS", *names])})
        tool("dlltool", "-d", "in.def", "-y" if library in delayed else "-l", f"in{number}.a")
        inputs.append(f"in{number}.a")
        imported += (text.split()[0] for text in names)
    source = "".join(f"void *{function}();\n" for function in imported)
    source += f"void use(void) {{ {''.join(f'{function}();' for function in imported)} }}\n"
    defined = (text.split()[0] for text in exports if "=" not in text)
    source += "".join(f"int {function}(void) {{ return 0; }}\n" for function in defined)
    stem = name.partition(".")[0]
    source += _INIT % (stem, stem) if name.endswith(".pyd") else ""
    write_files(folder, {"main.c": source + code, "out.def": "\n".join(["EXPORTS", *exports, ""])})
    if version:
        write_files(folder, {"v.rc": f"1 VERSIONINFO FILEVERSION {version.replace('.', ',')} {{}}"})
        tool("windres", "v.rc", "v.o")
        inputs.append("v.o")
    shared = [] if name.endswith(".exe") else ["-shared", *["out.def"] * bool(exports)]
    tool("gcc", "-s", "-o", name, *shared, *inputs)


def with_machine(data, machine):
    return _patched(data, 4, struct.pack("<H", machine))


def with_linker(data, major, minor):
    return _patched(data, 26, bytes([major, minor]))


def _patched(data, offset, value):
    at = struct.unpack_from("<I", data, 0x3C)[0] + offset
    return data[:at] + value + data[at + len(value) :]


def package(name, files, version="1.0", requires=()):
    return distribution(name, version, files, requires, "win_amd64")


def venv(folder, *packages, home="C:\\Python312"):
    write_files(folder, {"pyvenv.cfg": f"home = {home}\r\nversion = 3.12.1\r\n"})
    write_files(folder, {"Scripts/python.exe": dll("python.exe", code="int main() { return 0; }")})
    (folder / SITE).mkdir(parents=True, exist_ok=True)
    for files in packages:
        write_files(folder / SITE, files)
    return folder
