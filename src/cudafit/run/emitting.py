"""Renders a plan as another tool's document."""

from importlib import import_module

from cudafit.run.plan import CannotRunError, RunPlan
from cudafit.run.request import Request

_BY_NAME = "a variable of this shell; to have its value written, give -e NAME=VALUE"
# What a document has no place for. Nothing is left out in silence.
_LACKS = {
    "cdi": (
        "a command",
        "-p",
        "-w",
        "--wiring",
        "a named volume",
        "an option of -v",
        "--engine-arg",
        _BY_NAME,
    ),
    "compose": ("--engine-arg",),
    "kubernetes": ("--device", "--wiring", "an option of -v", "--engine-arg"),
    "jupyterhub": ("-p", "an option of -v", "--engine-arg"),
    "devcontainer": ("a command",),
}


def require_expressible(request: Request, kind: str) -> None:
    """Raises CannotRunError if the request has an option that this kind of document lacks."""
    given = {
        "a command": request.command,
        "-p": request.ports,
        _BY_NAME: request.secrets,
        "-w": request.working_folder,
        "--device": request.devices,
        "--wiring": request.method and (kind, request.method) != ("cdi", "mounts"),
        "--engine-arg": request.engine_arguments,
        "a named volume": any(volume.is_named for volume in request.volumes),
        "an option of -v": any(volume.options for volume in request.volumes),
    }
    if lacking := [what for what in _LACKS[kind] if given[what]]:
        raise CannotRunError(f"--emit {kind} has no place for {lacking[0]}")


def document_of(plan: RunPlan, request: Request) -> bytes:
    """Returns the document that --emit names, in UTF-8."""
    text: str = import_module(f"cudafit.run.emitters.{request.emit}").document(plan, request)
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        line = text[: error.end].rpartition("\n")[2].strip()
        raise CannotRunError(f"{line!a} is not UTF-8, which a document must be") from None
