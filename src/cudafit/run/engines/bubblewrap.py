"""Bubblewrap over a root folder, which it never changes."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from posixpath import basename, dirname, join

from cudafit.model.image import DEFAULT_PATH
from cudafit.run.launch import Launch
from cudafit.run.paths import on_disk, resolve_inside
from cudafit.run.plan import CannotRunError, Mount, RunPlan
from cudafit.run.request import Request

_DEFAULTS = {
    "PATH": DEFAULT_PATH,
    "HOME": "/root",
    "container": "bubblewrap",
}
_OF_THE_MACHINE = ("/sys", "/etc/resolv.conf", "/etc/hosts")
_PLAIN_IN_DEV = r"/dev/(?!(fd|core|stdin|stdout|stderr)\b).+"
# Started by root, bubblewrap would keep every capability. These are among Docker's defaults.
_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "SETUID", "SETGID")
_NOT_STARTED, _NOT_EXECUTABLE, _NOT_FOUND = 125, 126, 127


def launch(plan: RunPlan, request: Request) -> Launch:
    """Returns the command line that starts the plan in bubblewrap."""
    if not (command := plan.whole_command(request.command)):
        raise CannotRunError(f"{request.image} names no command; give one after --")
    root, wiring = plan.image, plan.wiring
    folder = request.working_folder or plan.working_folder
    machine = [Mount(path, path) for path in _OF_THE_MACHINE if os.path.exists(path)]
    volumes = sorted(request.volumes, key=lambda volume: volume.destination.count("/"))
    mounts = [(m, _mount_point(root, m.destination)) for m in (*machine, *wiring.files, *volumes)]
    proc, dev, scratch, work = (
        _mount_point(root, path) for path in ("/proc", "/dev", "/tmp", folder)
    )
    words = [_program(), *_isolation()]
    if plan.has_overlay:
        words += ["--overlay-src", root, "--tmp-overlay", "/"]
    else:
        points = [proc, dev, scratch, work, *(point for _, point in mounts)]
        words += _read_only(root, "/", [p for p in points if not os.path.lexists(root + p)])
        home = _variables(plan, request)["HOME"] or "/root"
        fresh = (_mount_point(root, path) for path in ("/tmp", "/var/tmp", home))
        words += [word for path in fresh if _is_unused(root + path) for word in ("--tmpfs", path)]
    words += ["--proc", proc, "--dev", dev, "--dir", scratch]
    for device in wiring.devices:
        words += ["--dev-bind", device.source, dev + device.destination.removeprefix("/dev")]
    for mount, point in mounts:
        words += ["--ro-bind" if mount.read_only else "--bind", mount.source, point]
    for path, real in wiring.links:
        words += [
            "--symlink",
            basename(real),
            join(_mount_point(root, dirname(path)), basename(path)),
        ]
    words += ["--dir", work, "--chdir", folder]
    variables = _variables(plan, request)
    for name, value in variables.items():
        if value is not None:
            words += ["--setenv", name, value]
    return Launch(
        [*words, *request.engine_arguments, "--", *command],
        borrowed={name: name for name, value in variables.items() if value is None},
        is_bare=True,
    )


def _mount_point(root: str, path: str) -> str:
    """Returns the mount point for a path in the container, with the image's links followed.

    Bubblewrap would follow them from outside the root. For the same reason, a path in /proc or
    below a link of /dev raises CannotRunError.
    """
    point = resolve_inside(root, path)
    for special in ("/proc", "/dev"):
        is_inside = point.startswith(resolve_inside(root, special).rstrip("/") + "/")
        if is_inside and (special == "/proc" or not re.fullmatch(_PLAIN_IN_DEV, point)):
            raise CannotRunError(f"bubblewrap cannot make {path!r}, which lies in {special}")
    return point


def _program() -> str:
    return shutil.which("bwrap") or "bwrap"


def _variables(plan: RunPlan, request: Request) -> dict[str, str | None]:
    """Returns the container's variables. None takes the value from this shell."""
    terminal = {"TERM": None} if os.isatty(1) and "TERM" in os.environ else {}
    own = {name: value for name, value in plan.variables.items() if name}
    return {**_DEFAULTS, **terminal, **own, **dict(request.variables), **plan.wiring.variables}


def _isolation() -> Iterator[str]:
    """Yields the flags for namespaces, the user and capabilities."""
    yield from ("--unshare-pid", "--unshare-ipc", "--unshare-uts")
    if os.getuid():
        yield from ("--unshare-user", "--uid", "0", "--gid", "0")
    else:
        yield from ("--cap-drop", "ALL")
        yield from (word for name in _CAPABILITIES for word in ("--cap-add", f"CAP_{name}"))
    # At a terminal, Ctrl-C ends bubblewrap itself, and the command must be free to outlive that.
    if not os.isatty(0):
        yield "--die-with-parent"


def _read_only(root: str, folder: str, missing: Sequence[str]) -> Iterator[str]:
    """Yields the flags that mount a folder's contents read-only, one by one.

    That way the `missing` mount points can be made beside them.
    """
    for entry in sorted(os.scandir(root + folder), key=lambda entry: entry.name):
        path = join(folder, entry.name)
        if entry.is_symlink():
            yield from ("--symlink", os.readlink(entry.path), path)
        elif entry.is_dir() and any(point.startswith(f"{path}/") for point in missing):
            yield from ("--dir", path, *_read_only(root, path, missing))
        else:
            yield from ("--ro-bind", root + path, path)


def _is_unused(folder: str) -> bool:
    """Whether a folder holds nothing but a shell's start-up files."""
    is_readable = os.path.isdir(folder) and os.access(folder, os.R_OK)
    return is_readable and set(os.listdir(folder)) <= {".bashrc", ".profile"}


def can_overlay(root: str) -> bool:
    """Whether bubblewrap can lay a throwaway layer over this root, as a trial run shows.

    That takes bubblewrap 0.11, Linux 5.11, and a file system that can lie below an overlay.
    """
    trial = ["--ro-bind", "/", "/", "--overlay-src", root, "--tmp-overlay", "/tmp", "true"]
    try:
        done = subprocess.run([_program(), *trial], stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return False
    return done.returncode == 0


def status_of_failed_start(plan: RunPlan, request: Request) -> int:
    """Returns the exit status for a command that did not start, as `docker run` would give it."""
    program = plan.whole_command(request.command)[0]
    path = _variables(plan, request)["PATH"] or os.environ.get("PATH", "")
    folder = request.working_folder or plan.working_folder
    entries = [""] if "/" in program else path.split(":")
    inside = [join(folder, entry, program) for entry in entries]
    found = [file for each in inside if os.path.exists(file := _outside(plan, request, each))]
    if not found:
        return _NOT_FOUND
    is_executable = any(os.path.isfile(file) and os.access(file, os.X_OK) for file in found)
    return _NOT_STARTED if is_executable else _NOT_EXECUTABLE


def _outside(plan: RunPlan, request: Request, path: str) -> str:
    """Returns where a path of the container lies on disk."""
    for mount in (*request.volumes, *plan.wiring.files):
        if f"{path}/".startswith(f"{mount.destination}/"):
            return mount.source + path.removeprefix(mount.destination)
    return on_disk(plan.image, path)
