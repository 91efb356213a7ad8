"""Runs bubblewrap, and passes signals on to the command, which bubblewrap does not."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from types import FrameType

from cudafit.run.launch import Launch

_FORWARDED = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")
_SHELL_SIGNAL_BASE = 128
_PR_SET_CHILD_SUBREAPER = 36


def supervise(launch: Launch) -> int | None:
    """Runs bubblewrap, and returns the command's exit status as a shell gives it.

    Returns None if the command never started.
    """
    at_terminal = os.isatty(0)
    if at_terminal:
        _adopt_orphans()
    sandbox = _Sandbox(at_terminal)
    for name in _FORWARDED:
        signal.signal(getattr(signal, name), sandbox.forward)
    reader, writer = os.pipe()
    program, *rest = launch.arguments
    with open(reader, "rb") as status:
        child = subprocess.Popen(
            [program, "--json-status-fd", str(writer), *rest],
            env=launch.environment(),
            pass_fds=[writer],
            start_new_session=not at_terminal,
        )
        os.close(writer)
        sandbox.note_start(status.readline())
        code = child.wait()
        if code < 0 and at_terminal and sandbox.init:
            with suppress(ChildProcessError):
                code = os.waitstatus_to_exitcode(os.waitpid(sandbox.init, 0)[1])
                return _SHELL_SIGNAL_BASE - code if code < 0 else code
        if at_terminal:
            sandbox.end()
        if sandbox.early or code < 0:
            return _SHELL_SIGNAL_BASE + (sandbox.early or -code)
        return code if b'"exit-code"' in status.readline() else None


class _Sandbox:
    """A running bubblewrap sandbox, to whose command signals are passed."""

    def __init__(self, at_terminal: bool) -> None:
        self._at_terminal = at_terminal
        self.init = 0
        """The sandbox's first process, which is the command's parent."""
        self.early = 0
        """A signal that came while there was no command to take it."""

    def note_start(self, line: bytes) -> None:
        """Takes the first process from bubblewrap's status line, and ends it if signalled."""
        self.init = int(found[1]) if (found := re.search(rb'"child-pid": *(\d+)', line)) else 0
        if self.early:
            self.end()

    def forward(self, number: int, _: FrameType | None) -> None:
        """Passes a signal to the command, or ends the sandbox if there is no command yet."""
        if not (command := self._command_pid()):
            self.early = number
            self.end()
        elif not (signal.Signals(number).name in _FROM_KEYBOARD and self._is_in_foreground()):
            with suppress(ProcessLookupError):
                os.kill(command, number)

    def end(self) -> None:
        """Kills the sandbox's first process, and with it whatever the command left running."""
        if self.init:
            with suppress(ProcessLookupError):
                os.kill(self.init, signal.SIGKILL)

    def _is_in_foreground(self) -> bool:
        """Whether this is the terminal's foreground job, so the command got Ctrl-C too."""
        with suppress(OSError):
            return self._at_terminal and os.tcgetpgrp(0) == os.getpgrp()
        return False

    def _command_pid(self) -> int | None:
        """Returns the command's process id, the second of the sandbox's namespace, or None."""
        if self.init:
            for pid in filter(str.isdigit, os.listdir("/proc")):
                with suppress(OSError), open(f"/proc/{pid}/status", "rb") as file:
                    text = file.read()
                    if b"\nPPid:\t%d\n" % self.init in text and re.search(rb"NSpid:.*\t2\n", text):
                        return int(pid)
        return None


def _adopt_orphans() -> None:
    """Makes this process the parent of its orphaned descendants.

    Ctrl-C ends bubblewrap, and the sandbox's status can then still be read.
    """
    import ctypes

    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
