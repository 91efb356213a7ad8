"""The only functions that write to standard output and standard error. They hide logins."""

import os
import sys
from collections.abc import Iterable, Sequence

import click

from cudafit.model.logins import without_logins


def print_blocks(blocks: Iterable[Sequence[str]], *, stderr: bool = False) -> None:
    """Prints blocks of styled lines, with an empty line between them."""
    print_line("\n\n".join("\n".join(block) for block in blocks), stderr=stderr)


def print_line(text: str, *, stderr: bool = False) -> None:
    """Prints styled text with logins hidden: in colour to a terminal, and plain elsewhere."""
    stream = sys.stderr if stderr else sys.stdout
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" or not stream.isatty()
    encoding = stream.encoding or "utf-8"
    text = without_logins(text).encode(encoding, "replace").decode(encoding)
    click.echo(text, file=stream, color=not plain)


def print_document(text: str) -> None:
    """Prints a file's worth of text with logins hidden, in UTF-8 whatever the terminal takes."""
    print_verbatim(without_logins(text).encode(errors="replace"))


def print_verbatim(data: bytes) -> None:
    """Writes bytes to standard output as they are.

    It is only for what has had its logins hidden, and for the values that a container is given.
    """
    sys.stdout.flush()
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
