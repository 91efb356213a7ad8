"""The CUDA versions that are not the driver's: nvcc's, and the frameworks'. Nothing is imported."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from cudafit.facts.frameworks import frameworks
from cudafit.facts.project import matches_any
from cudafit.model.target import Software
from cudafit.model.text import printable
from cudafit.model.versions import dotted


def find_compilers(environ: Mapping[str, str] = os.environ) -> list[Software]:
    """Returns the nvcc on the path, and the one that builds pick through CUDA_HOME, if another.

    On Windows, it also returns the other toolkits and Microsoft's compilers.
    """
    home = environ.get("CUDA_HOME") or environ.get("CUDA_PATH")
    on_path = shutil.which("nvcc", path=environ.get("PATH", ""))
    paths = [on_path, shutil.which("nvcc", path=os.path.join(home, "bin")) if home else None]
    if not any(paths):
        paths = [shutil.which("nvcc", path="/usr/local/cuda/bin")]
    others: list[Software] = []
    if os.name == "nt":
        from cudafit.host.visual_studio import installed_toolkits, msvc_compilers

        paths += (str(toolkit / "bin/nvcc.exe") for toolkit in installed_toolkits(environ))
        for cl in msvc_compilers(environ):
            others.append(
                Software(name="msvc", version=dotted(cl.version), path=printable(cl.path))
            )
    distinct = {os.path.realpath(path): path for path in paths if path}
    return [*filter(None, map(ask_nvcc, distinct.values())), *others]


def ask_version(path: str, pattern: str) -> re.Match[str] | None:
    """Runs the program with --version, and returns the pattern's match in what it prints."""
    try:
        done = subprocess.run(
            [path, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=10
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return re.search(pattern, done.stdout.decode(errors="replace"))


def ask_nvcc(path: str) -> Software | None:
    """Returns the version and CUDA release of this nvcc, or None if it does not answer."""
    found = ask_version(path, r"release (\d+\.\d+), V([\d.]+)")
    if not found:
        return None
    return Software(name="nvcc", version=found[2], cuda=found[1], path=printable(path))


def find_frameworks(site_dirs: Iterable[Path]) -> list[Software]:
    """Returns the installed frameworks, each with the CUDA that it was built for.

    Where a name is installed twice, the earlier folder wins, as it does for `import`.
    """
    found: dict[str, Software] = {}
    for site in site_dirs:
        for framework in _frameworks_in(site):
            found.setdefault(framework.name, framework)
    return list(found.values())


def _frameworks_in(site: Path) -> Iterator[Software]:
    """Yields the frameworks in one site folder, with the CUDA that a file or their name tells."""
    stems = (printable(folder.stem).partition("-") for folder in sorted(site.glob("*.dist-info")))
    installed = {name.lower().replace("_", "-"): version for name, _, version in stems}
    path = printable(str(site))
    for name, framework in frameworks().items():
        if not framework.build_record:
            continue
        file, key = framework.build_record
        try:
            text = (site / file).read_text("utf-8", errors="replace")
        except OSError:
            continue
        # Either an assignment, perhaps annotated, or an entry of a dict or a list of pairs.
        cuda = re.search(rf"""\b{key}(?:['"][:,]|(?:: *\S+)? *=) *['"](\d+\.\d+)""", text)
        versions = (v for own, v in installed.items() if matches_any(own, framework.packages))
        yield Software(
            name=name, version=next(versions, None), cuda=cuda[1] if cuda else None, path=path
        )
    patterns = [row.named_for_cuda for row in frameworks().values() if row.named_for_cuda]
    for name, version in installed.items():
        for named in filter(None, (re.fullmatch(pattern, name) for pattern in patterns)):
            release = ".".join(filter(None, named.groups()))
            yield Software(name=name, version=version, cuda=release, path=path)
