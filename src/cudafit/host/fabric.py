"""NVSwitch machines, whose GPUs start only once Fabric Manager has set up the switches."""

import shutil

from cudafit.host.software import ask_version
from cudafit.host.system import DRIVER_VERSION, MachineFiles
from cudafit.model.target import Fabric

_PROGRAM = "nv-fabricmanager"
_MAX_PROCESS_NAME = 15  # characters


def find_fabric(system: MachineFiles) -> Fabric | None:
    """Returns the state of Fabric Manager, or None on a machine without NVSwitch.

    A container also gets None, since it sees neither the service nor its files.
    """
    if not system.names_in("/proc/driver/nvidia-nvswitch/devices") or system.is_container():
        return None
    path = shutil.which(_PROGRAM, path=system.environ.get("PATH", ""))
    version = ask_version(path, DRIVER_VERSION) if path else None
    names = (system.text(f"/proc/{pid}/comm") for pid in system.names_in("/proc") if pid.isdigit())
    return Fabric(
        installed=path is not None,
        version=version[0] if version else None,
        running=any(name.strip() == _PROGRAM[:_MAX_PROCESS_NAME] for name in names),
    )
