"""resolve beside `uv pip compile`, and the wheels that it fetches: `python -m benchmarks.resolve`.

Both use the configured index and pip's constraints. The frameworks' own sites are left out, since
uv does not ask them. uv is given the variant that cudafit chose, without its pins.
"""

import json
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from uv import find_uv_bin

from benchmarks.timing import CUDAFIT, ENV, medians, print_machine, row, seconds
from cudafit.catalogue.rows import SHIPPED, row_files_in
from cudafit.facts.frameworks import families
from cudafit.index.urls import local_path
from cudafit.index.uv import variables_for
from cudafit.inputs.options import IndexOptions
from cudafit.inputs.remote import open_session

PYTHON = "3.12"
CASES = [
    ("torch", "GTX 1080", "535"),
    ("torch", "A100", "535"),
    ("tensorflow", "A100", "535"),
    ("jax", "V100", "580"),
    ("cupy", "H100", "570"),
    ("onnxruntime-gpu", "A100", "535"),
    ("paddlepaddle-gpu", "A100", "535"),
]
MAX_TIMES_UV = 3
# Resolves as the command does. It names each wheel of which it fetches any part, and each whose
# binaries it reads.
WATCHED = """
import sys
sys.modules["httpx._main"] = None
import httpx
from cudafit.cli import main
from cudafit.packages import remote_wheel
send = httpx.Client.send
def watched(client, request, **options):
    if request.url.path.endswith(".whl"):
        sys.stderr.write(f"fetched {request.url.path.rpartition('/')[2]}\\n")
    return send(client, request, **options)
httpx.Client.send = watched
read_zip = remote_wheel.read_zip
def reading(tree, **options):
    sys.stderr.write(f"read {tree._label}\\n")
    return read_zip(tree, **options)
remote_wheel.read_zip = reading
main()
"""


def watched(arguments, env):
    """The answer, the releases of which a wheel was fetched, and the wheels that were read."""
    command = [sys.executable, "-c", WATCHED, *arguments]
    done = subprocess.run(command, env=ENV | env, capture_output=True, text=True, check=True)
    fetched = {release(unquote(name)) for name in re.findall(r"(?m)^fetched (\S+)", done.stderr)}
    return json.loads(done.stdout), fetched, set(re.findall(r"(?m)^read (\S+)", done.stderr))


def release(wheel):
    return tuple(wheel.split("-")[:2])


def race(project, gpu, driver, folder):
    env = {f"CUDAFIT_INDEX_{name.upper()}": "off" for name in families()}
    env["CUDAFIT_CACHE"] = f"{folder}/cache"
    arguments = ["resolve", project, "--gpu", gpu, "--driver", driver, "--python", PYTHON, "--json"]
    answer, cold, read = watched(arguments, env)
    _, warm, _ = watched(arguments, env)
    needless = read & {entry.wheel for entry in row_files_in(SHIPPED)}

    settings = open_session(IndexOptions()).settings
    Path(folder, "requirements.in").write_text(answer["pins"][0].partition("==")[0])
    peer = [find_uv_bin(), "pip", "compile", f"{folder}/requirements.in", "--no-build"]
    # Or uv would spend its time looking for an interpreter of that version.
    peer += [f"--python={sys.executable}"]
    peer += [f"--python-version={PYTHON}", "--python-platform=x86_64-manylinux_2_40"]
    peer += [f"--constraints={local_path(url) or url}" for url in settings.constraint_files]
    ours, theirs = medians(
        partial(seconds, [CUDAFIT, *arguments], env),
        partial(seconds, peer, variables_for(settings)),
    )
    row(f"{project} for {gpu} / {driver}", ours, "uv pip compile", theirs)
    print(f"    wheels fetched from: {len(cold)} with an empty cache, {len(warm)} with a warm one")
    print(f"    wheels whose binaries were read: {len(read)}, of them catalogued: {len(needless)}")
    return not warm, not needless, ours <= MAX_TIMES_UV * theirs


def main():
    print_machine()
    met = []
    for case in (case for case in CASES if case[0] in sys.argv[1:] or not sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            met += race(*case, folder)
    print(f"{sum(met)} of {len(met)} goals met")
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
