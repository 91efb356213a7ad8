"""Fills a draw's file: each install's pins, then what happens in it. It can be resumed."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

from census.drawing import draw_install
from census.installer import InstallerError, installed
from census.oracle import driver_folder, observe
from census.records import Install, append_install, read_installs, write_installs


def take_census(draw: str, seed: int, size: int, unseen: str | None, jobs: int) -> None:
    drawn = {install.number for install in read_installs(draw)}
    with ThreadPoolExecutor(2 * jobs) as pool:
        numbers = [number for number in range(size) if number not in drawn]
        for install in pool.map(lambda number: draw_install(seed, number, unseen), numbers):
            append_install(draw, install)
    waiting = [i for i in read_installs(draw) if not (i.outcomes or i.problem)]
    if not waiting:
        return
    driver_folder()
    # Installs of one framework release share its download and its bytecode.
    waiting.sort(key=lambda install: install.framework_pin)
    with ThreadPoolExecutor(jobs, thread_name_prefix="env") as pool:
        for done in as_completed(pool.submit(_observed, install) for install in waiting):
            install = done.result()
            append_install(draw, install)
            errors = [f"{name}: {o.error[:150]}" for name, o in install.failures.items()]
            print(install.number, *install.asked, "->", install.problem or errors or "works")
    write_installs(draw, read_installs(draw))


def _observed(install: Install) -> Install:
    try:
        with installed(install.pins.split(), threading.current_thread().name) as env:
            install.outcomes = {name: observe(env, name) for name in install.subjects}
    except InstallerError as error:
        install.problem = f"it does not install: {error}"
    except subprocess.TimeoutExpired:
        install.problem = "the oracle ran out of time"
    return install
