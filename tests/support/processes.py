"""Starts cudafit, so as to stop it."""

import os
import select
import signal
import subprocess
import sys

# Sends itself a signal just before its Nth change to the file system or new process.
_STOPPED_AT = """
import os, sys
from cudafit.cli import main

left, number = map(int, sys.argv[1:3])
del sys.argv[1:3]
CHANGES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "subprocess.Popen"}

def count(event, details):
    global left
    if event in CHANGES or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)):
        left -= 1
        if left == 0:
            os.kill(os.getpid(), number)

sys.addaudithook(count)
try:
    main()
finally:
    print(f"changes: {-left}", file=sys.stderr)
"""


def start(*arguments, program=("-m", "cudafit"), **options):
    def as_from_a_terminal():
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)

    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    command = [sys.executable, *program, *map(str, arguments)]
    return subprocess.Popen(command, preexec_fn=as_from_a_terminal, **options)


def stopped_at(change, number, *arguments):
    """Returns how many changes it made. With `change` 0 it is never stopped."""
    child = start(change, int(number), *arguments, program=("-c", _STOPPED_AT))
    _, error = child.communicate(timeout=120)
    assert "Traceback" not in error, error
    return 0 if change else int(error.rpartition("changes: ")[2])


def has_ended(pipe):
    """Whether all processes that hold the other end of this pipe go, within a few seconds."""
    return bool(select.select([pipe], [], [], 20)[0]) and not os.read(pipe.fileno(), 1)


def unprivileged(*arguments, **options):
    """Even root then heeds a file's mode."""
    drop = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (os.getuid() == 0)
    command = [*drop, sys.executable, "-m", "cudafit", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
