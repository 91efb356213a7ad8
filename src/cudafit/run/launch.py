"""An engine's command line, to print or to run."""

import os
import shlex
import signal
import sys
from typing import NamedTuple, NoReturn


class Launch(NamedTuple):
    """An engine's command line, and the variables that it is started with."""

    arguments: list[str]
    variables: dict[str, str] = {}  # noqa: RUF012
    borrowed: dict[str, str] = {}  # noqa: RUF012
    """Variables that get the value of one of this shell's, which is never printed."""
    is_bare: bool = False
    """The engine gets no other variable."""

    def environment(self) -> dict[str, str]:
        """Returns the whole environment for the engine's process."""
        borrowed = {name: os.environ[own] for name, own in self.borrowed.items()}
        return {**({} if self.is_bare else os.environ), **self.variables, **borrowed}

    def shell_line(self) -> str:
        """Returns the launch as one line for a shell, with borrowed values left as references."""
        words = ["-i"] if self.is_bare else []
        words += [shlex.quote(f"{name}={value}") for name, value in self.variables.items()]
        words += [f"{shlex.quote(name)}={reference(own)}" for name, own in self.borrowed.items()]
        command = shlex.join(self.arguments)
        return " ".join(["env", *words, command]) if words else command

    def replace_process(self) -> NoReturn:
        """Becomes the engine, which then owns the terminal, signals and exit status."""
        sys.stderr.flush()
        # Python ignores these, and a program would inherit that.
        for name in ("SIGPIPE", "SIGXFSZ"):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
        os.execvpe(self.arguments[0], self.arguments, self.environment())


def reference(name: str) -> str:
    """Returns the word that a shell replaces with a variable's value."""
    is_plain = name.isascii() and name.isidentifier()
    return f'"${name}"' if is_plain else f'"$(printenv -- {shlex.quote(name)})"'


def has_terminal() -> bool:
    return os.isatty(0) and os.isatty(1)


def csv_fields(*fields: str) -> str:
    """Returns the fields as one CSV line, as --mount and --gpus take them."""
    quoted = (
        '"{}"'.format(field.replace('"', '""')) if set(field) & set(',"\n') else field
        for field in fields
    )
    return ",".join(quoted)


def fits_csv(*paths: str) -> bool:
    """Whether these paths survive as CSV fields of --mount.

    Go's reader drops carriage returns, and Docker refuses a value with space at its end.
    """
    return all("\r" not in path and path == path.strip() for path in paths)
