"""What really happens in an install. No GPU takes part, and nothing here asks cudafit.

The packages run under bubblewrap, with no network and no way to write outside a scratch folder.
They see NVIDIA's real libcuda, which finds no device, as a machine with a driver would supply it.
"""

import csv
import json
import os
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from random import Random

from census.installer import PYTHON, WORK
from census.records import Outcome
from census.subjects import FOLDER, Subject, frameworks, subject_named
from cudafit.index.conda import install_conda, solve_conda, virtual_packages

_DRIVER = ["cuda-compat=13.2", "cuda-nvml-dev"]
_SECONDS = 400
_MAX_LATER = 25
_MAX_HIDDEN = 2
_LIBRARY = re.compile(r"\.so(\.[0-9a-z]+)*$")
# Every process has these, and they would be most of the record.
_UNREMARKABLE = re.compile(
    r"\.cpython-|\.abi3\.|/lib(c|m|dl|rt|z|util|pthread|python.*|ffi)[.-]|/ld-"
)


def observe(env: Path, name: str, *, in_depth: bool = True, search_path: str = "") -> Outcome:
    """Returns what the package does. In depth, its libraries are also tried and hidden."""
    subject, site = subject_named(name), env / f"lib/python{PYTHON}/site-packages"
    own = _libraries(site, name) if in_depth and name not in frameworks() else []
    random = Random(name)
    result = run_in(env, name, subject, random.sample(own, min(len(own), _MAX_LATER)), search_path)
    outcome = Outcome(
        failed_at=result["failed_at"],
        error=_plain(result.get("error", ""), site) if result["failed_at"] else "",
        raised_in=result.get("raised_in", "") if result["failed_at"] else "",
        misfit=_plain(result.get("misfit", ""), site),
        later={_plain(p, site): _plain(e, site, 120) for p, e in result.get("later", {}).items()},
    )
    loaded = result.get("loaded", [])
    if own:
        outcome.loaded = _by_folder(loaded, site)
    hideable = [] if outcome.failed_at else [path for path in own if path in loaded]
    for path in random.sample(hideable, min(len(hideable), _MAX_HIDDEN)):
        os.rename(path, f"{path}.hidden")
        try:
            without = run_in(env, name, subject, [])
        finally:
            os.rename(f"{path}.hidden", path)
        is_missed = without["failed_at"] or without.get("misfit") != result.get("misfit")
        outcome.essential[_plain(path, site)] = bool(is_missed)
    return outcome


@cache
def driver_folder() -> Path:
    """Returns a folder that holds a real libcuda and a stub of NVML, from conda-forge."""
    prefix = WORK / "driver"
    if not prefix.exists():
        virtual = virtual_packages((2, 36), (13, 2), "x86_64")
        install_conda(solve_conda(_DRIVER, virtual, "linux-64"), prefix)
        monitor = next(prefix.glob("targets/*/lib/stubs/libnvidia-ml.so"))
        (prefix / "cuda-compat/libnvidia-ml.so.1").symlink_to(monitor)
    return prefix / "cuda-compat"


def run_in(
    env: Path, name: str, subject: Subject, libraries: list[str], search_path: str = ""
) -> dict:
    """Runs the subject's lines in the sandbox, and returns the report of probe.py."""
    imports = subject.imports or f"import {name.replace('-', '_')}"
    stages = {"import": imports, "use": subject.use, "gpu": subject.gpu}
    request = json.dumps({"stages": stages, "libraries": libraries})
    bytecode = WORK / "bytecode"
    bytecode.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        variables = {
            "HOME": scratch,
            "TMPDIR": scratch,
            "PATH": f"{env}/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            "LANG": "C.UTF-8",
            "JAX_PLATFORMS": "cpu",
            "LD_LIBRARY_PATH": ":".join(filter(None, [search_path, str(driver_folder())])),
            "PYTHONPYCACHEPREFIX": str(bytecode),
        }
        command = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
        command += ["--bind", scratch, scratch, "--bind", bytecode, bytecode, "--chdir", scratch]
        command += [
            "--bind",
            scratch,
            "/tmp",
            "--unshare-net",
            "--unshare-pid",
            "--die-with-parent",
        ]
        report = Path(scratch, "report.json")
        command += [env / "bin/python", "-P", FOLDER / "probe.py", request, report]
        done = subprocess.run(
            command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS
        )
        result = json.loads(report.read_text())
    if result["failed_at"] and "loaded" not in result:
        last = done.stderr.decode(errors="replace").strip().splitlines()[-2:]
        result["error"] = f"the process ended with status {done.returncode}: {' '.join(last)}"
    return result


def _libraries(site: Path, name: str) -> list[str]:
    """Returns the shared libraries that a distribution installed."""
    spelling = re.compile(re.sub("-", "[-_.]", name) + r"-[0-9].*\.dist-info", re.IGNORECASE)
    infos = [info for info in site.iterdir() if spelling.fullmatch(info.name)]
    rows = [row for info in infos for row in csv.reader((info / "RECORD").read_text().splitlines())]
    paths = (os.path.normpath(site / row[0]) for row in rows if _LIBRARY.search(row[0]))
    return sorted(filter(os.path.isfile, paths))


def _by_folder(paths: list[str], site: Path) -> dict[str, str]:
    folders: dict[str, list[str]] = {}
    for path in paths:
        if not _UNREMARKABLE.search(path):
            folder, _, name = _plain(path, site).rpartition("/")
            stem = re.sub(r"(-[0-9a-f]{8})*\.so.*", "", name).removeprefix("lib")
            folders.setdefault("system" if folder.startswith("/") else folder, []).append(stem)
    return {folder: " ".join(stems) for folder, stems in folders.items()}


def _plain(text: str, site: Path, longest: int = 400) -> str:
    """Returns the text on one line, without this machine's folders."""
    text = text.replace(f"{site}/", "").replace(f"{WORK}/", "").replace(str(Path.home()), "~")
    text = " ".join(text.split())
    half = longest // 2
    return text if len(text) <= longest else f"{text[:half]} ... {text[-half:]}"
