"""Renders a plan for its engine, and starts it."""

import os
from importlib import import_module

from cudafit.run.launch import Launch
from cudafit.run.location import WITH_STORE
from cudafit.run.plan import CannotRunError, RunPlan
from cudafit.run.request import Request
from cudafit.run.roots import keep_in_use


def require_possible(request: Request, engine: str) -> None:
    """Raises for a request that the engine could not honour, before anything is read."""
    if os.name == "nt":
        raise CannotRunError("on Windows, start containers from WSL2")
    for volume in request.volumes:
        if not (volume.is_named or os.path.exists(volume.source)):
            raise CannotRunError(f"-v: {volume.source!r} does not exist")
    if request.method == "gpus" and engine == "podman":
        raise CannotRunError("--wiring gpus: podman takes cdi or mounts")
    if engine in WITH_STORE:
        return
    if request.method not in (None, "mounts"):
        raise CannotRunError(f"--wiring {request.method}: {engine} takes mounts only")
    for volume in request.volumes:
        if volume.is_named:
            raise CannotRunError(
                f"-v {volume.source}: {engine} has no named volumes; a path starts with / or ."
            )
        if volume.options:
            raise CannotRunError(
                f"-v {volume.source!r}: {engine} has no {volume.options[0]} option"
            )
    for port in request.ports:
        if port.address not in ("", "0.0.0.0") or port.outside != port.inside:
            raise CannotRunError(
                f"-p {port.text}: {engine} shares this machine's network, and maps no port; "
                "have the program listen where you want it"
            )


def launch_of(plan: RunPlan, request: Request) -> Launch:
    """Returns the engine's command for a plan."""
    module = "docker" if plan.engine in WITH_STORE else plan.engine
    launch: Launch = import_module(f"cudafit.run.engines.{module}").launch(plan, request)
    return launch


def start(plan: RunPlan, request: Request, launch: Launch) -> int:
    """Starts the container, and returns its exit status.

    Any engine but bubblewrap takes over this process, so that the call does not return.
    """
    keep_in_use(plan.image)
    if plan.engine != "bubblewrap":
        launch.replace_process()
    from cudafit.run.engines.bubblewrap import status_of_failed_start
    from cudafit.run.engines.supervising import supervise

    status = supervise(launch)
    return status_of_failed_start(plan, request) if status is None else status
