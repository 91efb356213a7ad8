"""Windows environments, healthy and broken, each with what `import app` does there.

The usual tests hold cudafit to these labels, and the trial under Wine holds the labels to a real
Python.
"""
# ruff: noqa: E501

from typing import NamedTuple

from tests.support.making import wheel, write_files
from tests.support.mingw import I386, SITE, dll, package, venv, with_machine

EXTENSION = "app/_core.cp312-win_amd64.pyd"
PLAIN = "from . import _core\n"
ADDS = (
    "import os\n"
    "os.add_dll_directory(os.path.join(os.path.dirname(__file__), {}))\n"
    "from . import _core\n"
)


class Case(NamedTuple):
    wheels: dict
    """By name, the files of what is installed and published."""
    error: int = 0
    culprit: str = ""
    """The DLL or function to name."""
    changed: dict = {}  # noqa: RUF012
    """What then happened to the site's files. None removes one."""
    on_path: dict = {}  # noqa: RUF012
    newer: dict = {}  # noqa: RUF012
    """Wheels that are only published, as release 2.0."""
    requires: tuple = ()
    is_mendable: bool = False

    def make(self, folder, **options):
        """The environment, a folder for PATH, and one of published wheels."""
        requires = {"app": self.requires}
        installed = (
            package(n, files, requires=requires.get(n, ())) for n, files in self.wheels.items()
        )
        environment = venv(folder / "env", *installed, **options)
        for name, data in self.changed.items():
            (environment / SITE / name).unlink(missing_ok=True)
            write_files(environment / SITE, {} if data is None else {name: data})
        for name in ("wheels", "path"):
            (folder / name).mkdir()
        for version, wheels in (("1.0", self.wheels), ("2.0", self.newer)):
            for name, files in wheels.items():
                wheel(folder / "wheels", name, files, version, requires.get(name, ()), "win_amd64")
        return environment, write_files(folder / "path", self.on_path), folder / "wheels"


def app(source=PLAIN, needs=None, **files):
    core = dll("_core.pyd", needs=needs or {"Dep.dll": ["work"]})
    return {"app/__init__.py": source, EXTENSION: core, **files}


def all_cases():
    dep, old = dll("Dep.dll", ["work"]), dll("Dep.dll", ["older"])
    deep = dll("Dep.dll", ["work"], {"deep.dll": ["dig"]})
    bottom = dll("deep.dll", ["dig"])
    forwarding = dll("Dep.dll", ["work = deep.dig"])
    numbered = {"Dep.dll": ["work @7 NONAME"]}
    beside = app() | {"app/Dep.dll": dep}
    two = app() | {"app/Dep.dll": deep, "app/deep.dll": bottom}
    forwarded = app() | {"app/Dep.dll": forwarding, "app/deep.dll": bottom}
    in_libs = app(ADDS.format("'..', 'app.libs'")) | {"app.libs/Dep.dll": dep}
    user = app("import helper\n" + PLAIN)
    helper = {
        "helper/__init__.py": ADDS.format("'bin'").replace(PLAIN, ""),
        "helper/bin/Dep.dll": dep,
    }
    by_ctypes = {
        "app/__init__.py": "import ctypes, os\n"
        "ctypes.CDLL(os.path.join(os.path.dirname(__file__), 'Dep.dll'))\n",
        "app/Dep.dll": deep,
    }
    with_path = by_ctypes["app/__init__.py"].replace("'))", "'), winmode=8)")
    older_python = dll("_core.pyd", needs={"Dep.dll": ["work"]}, python="python310.dll")
    untagged = {"app/__init__.py": PLAIN, "app/_core.pyd": app()[EXTENSION], "app/Dep.dll": dep}
    lazy = dll("_core.pyd", delayed={"extra.dll": ["work"]})
    cublas = {"nvidia/cublas/bin/cublas64_12.dll": dll("cublas64_12.dll", ["cublasCreate_v2"])}
    on_cublas = app(needs={"cublas64_12.dll": ["cublasCreate_v2"]})

    def mendable(wheels, error, culprit, **others):
        return Case(wheels, error, culprit, is_mendable=True, **others)

    def damaged(files, error, culprit, name, data):
        return mendable({"app": files}, error, culprit, changed={name: data})

    return {
        "beside": Case({"app": beside}),
        "other letter case": Case({"app": app() | {"app/DEP.DLL": dep}}),
        "two deep": Case({"app": two}),
        "added folder": Case({"app": in_libs}),
        "added by a dependency": Case({"app": user, "helper": helper}, requires=("helper",)),
        "forwarded": Case({"app": forwarded}),
        "by ordinal": Case({"app": app(needs=numbered) | {"app/Dep.dll": dll("Dep.dll", numbered["Dep.dll"])}}),
        "delayed and absent": Case({"app": {"app/__init__.py": PLAIN, EXTENSION: lazy}}),
        "a bad copy on PATH": Case({"app": beside}, on_path={"Dep.dll": old}),
        "ctypes with PATH": Case({"app": by_ctypes | {"app/__init__.py": with_path}}, on_path={"deep.dll": bottom}),
        "never shipped": Case({"app": app()}, 126, "Dep.dll"),
        "only on PATH": Case({"app": app()}, 126, "Dep.dll", on_path={"Dep.dll": dep}),
        "ctypes ignores PATH": Case({"app": by_ctypes}, 126, "deep.dll", on_path={"deep.dll": bottom}),
        "deleted": damaged(beside, 126, "Dep.dll", "app/Dep.dll", None),
        "deleted two deep": damaged(two, 126, "deep.dll", "app/deep.dll", None),
        "deleted from an added folder": damaged(in_libs | {"app.libs/x.txt": ""}, 126, "Dep.dll", "app.libs/Dep.dll", None),
        "forwarded to nothing": damaged(forwarded, 126, "deep.dll", "app/deep.dll", None),
        "deleted from a dependency": mendable({"app": user, "helper": helper | {"helper/bin/x.txt": ""}}, 126, "Dep.dll", requires=("helper",), changed={"helper/bin/Dep.dll": None}),
        "folder never added": mendable({"app": app() | {"app/lib/Dep.dll": dep}}, 126, "Dep.dll"),
        "another folder added": mendable({"app": app(ADDS.format("'data'")) | {"app/data/x.txt": "", "app/lib/Dep.dll": dep}}, 126, "Dep.dll"),
        "NVIDIA's wheel out of sight": mendable({"app": on_cublas, "nvidia-cublas-cu12": cublas}, 126, "cublas64_12.dll"),
        "NVIDIA's wheel not installed": mendable({"app": on_cublas}, 126, "cublas64_12.dll", newer={"nvidia-cublas-cu12": cublas}),
        "shipped by the next release": mendable({"app": app()}, 126, "Dep.dll", newer={"app": beside}),
        "for another Python": damaged(untagged, 126, "python310.dll", "app/_core.pyd", older_python),
        "an older copy over it": damaged(beside, 127, "work", "app/Dep.dll", old + b"\0"),
        "an older copy two deep": damaged(two, 127, "dig", "app/deep.dll", dll("deep.dll", ["older"]) + b"\0"),
        "an older dependency": mendable({"app": user, "helper": helper | {"helper/bin/Dep.dll": old}}, 127, "work", requires=("helper",), newer={"helper": helper}),
        "a stray copy comes first": Case({"app": in_libs}, 127, "work", changed={"app/Dep.dll": old}),
        "no such ordinal": Case({"app": app(needs=numbered) | {"app/Dep.dll": dep}}, 127, "#7"),
        "32-bit dependency": damaged(beside, 193, "Dep.dll", "app/Dep.dll", with_machine(dep, I386)),
        "32-bit extension": damaged(beside, 193, "_core", EXTENSION, with_machine(beside[EXTENSION], I386)),
        "cut short": damaged(beside, 193, "Dep.dll", "app/Dep.dll", dep[:2000]),
        "text in its place": damaged(beside, 193, "Dep.dll", "app/Dep.dll", b"version https://git-lfs\n"),
    }  # fmt: skip
