"""Docker and Podman, which share a command line."""

from collections.abc import Iterator

from cudafit.run.launch import Launch, csv_fields, fits_csv, has_terminal
from cudafit.run.plan import CannotRunError, Mount, RunPlan, Wiring
from cudafit.run.request import Request


def launch(plan: RunPlan, request: Request) -> Launch:
    """Returns the `docker run` or `podman run` command line for the plan."""
    words = [plan.engine, "run", "--rm", "--interactive"]
    if has_terminal():
        words.append("--tty")
    words += flags(plan.wiring, request)
    for name, value in (dict(request.variables) | variables_of(plan.wiring)).items():
        # Without a value, Podman takes a name that ends in * for a pattern.
        if value is None and name.endswith("*"):
            raise CannotRunError(f"-e {name}: give this variable its value")
        words += ["--env", name if value is None else f"{name}={value}"]
    return Launch([*words, *request.engine_arguments, plan.image, *request.command])


def variables_of(wiring: Wiring) -> dict[str, str]:
    """Returns the variables that the wiring sets in the container.

    Mounts and CDI turn off NVIDIA's runtime: as the default, it would give a CUDA image all GPUs
    and a second driver.
    """
    variables = dict(wiring.variables)
    if wiring.method in ("mounts", "cdi"):
        variables["NVIDIA_VISIBLE_DEVICES"] = "void"
    return variables


def flags(wiring: Wiring, request: Request) -> Iterator[str]:
    """Yields the flags for the GPUs, mounts, ports and working folder."""
    if wiring.runtime:
        yield from ("--runtime", wiring.runtime)
    if wiring.method == "gpus":
        chosen = csv_fields("device=" + ",".join(wiring.chosen))
        yield from ("--gpus", chosen if wiring.chosen else "all")
    for device in device_texts(wiring):
        yield from ("--device", device)
    for mount in (*wiring.mounts, *request.volumes):
        yield from _mount(mount)
    for port in request.ports:
        yield from ("--publish", port.text)
    if request.working_folder:
        yield from ("--workdir", request.working_folder)


def device_texts(wiring: Wiring) -> list[str]:
    """Returns the values for --device.

    They allow reading and writing, which CUDA needs, but not making other devices.
    """
    if wiring.method == "cdi":
        return wiring.cdi_names
    if odd := [device.source for device in wiring.devices if ":" in device.source]:
        raise CannotRunError(f"{odd[0]!r}: an engine takes no device with a colon in its path")
    return [f"{device.source}:{device.destination}:rw" for device in wiring.devices]


def _mount(mount: Mount) -> tuple[str, str]:
    """Returns the flag and value for a mount: --mount where that can express it, else --volume."""
    if fits_csv(mount.source, mount.destination) and not mount.options:
        kind = "volume" if mount.is_named else "bind"
        fields = (f"type={kind}", f"source={mount.source}", f"target={mount.destination}")
        options = ["readonly"] if mount.read_only else []
        return "--mount", csv_fields(*fields, *options)
    return "--volume", volume_text(mount)


def volume_text(mount: Mount) -> str:
    """Returns a mount as --volume takes it."""
    if ":" in mount.source:
        raise CannotRunError(f"{mount.source!r}: this mount cannot have a colon in its path")
    options = ",".join(["ro" if mount.read_only else "rw", *mount.options])
    return f"{mount.source}:{mount.destination}:{options}"
