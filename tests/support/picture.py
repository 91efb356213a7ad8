"""Draws docs/report.svg from a real run on a terminal: `python -m tests.support.picture`."""

import io
import re
import shlex
import subprocess
from pathlib import Path

from rich.console import Console
from rich.text import Text

from tests.check.test_output import on_terminal

COMMAND = 'cudafit check torch==2.8.0 --no-deps --gpu "GTX 1080" --driver 535.183.01'

if __name__ == "__main__":
    console = Console(record=True, width=104, file=io.StringIO())
    console.print(f"$ {COMMAND}", markup=False, highlight=False)
    output = on_terminal("-m", *shlex.split(COMMAND), errors=subprocess.DEVNULL)
    console.print(Text.from_ansi(output.replace("\r", "").rstrip()))
    # rich's template would load its font from the web.
    picture = re.sub(r"@font-face \{.*?\}", "", console.export_svg(title=""), flags=re.DOTALL)
    Path("docs/report.svg").write_text(picture)
