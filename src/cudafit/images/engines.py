"""Images in the local Docker or Podman, asked through their own command lines."""

import shutil
import subprocess
import tempfile
import threading
from functools import partial

from msgspec import Struct, field

from cudafit.files.progress import Advance
from cudafit.files.span import Span, span_aside
from cudafit.files.spool import CHUNK
from cudafit.images.archives import archive_store, describe
from cudafit.images.documents import Config, ImageSettings, decoded
from cudafit.images.layers import ImageFiles, Layer, read_layers
from cudafit.model.errors import DamagedError
from cudafit.model.text import shortened

ENGINES = ("docker", "podman")
_INSPECT_SECONDS = 60


class NotInEngineError(DamagedError):
    """No engine has the image, or none answers."""


class _Layers(Struct, rename="pascal"):
    layers: list[str] | None = None


class _Inspected(Struct, rename="pascal"):
    id: str
    architecture: str = ""
    os: str = ""
    config: ImageSettings | None = None
    root: _Layers = field(name="RootFS", default_factory=_Layers)


def open_in_engine(name: str, engines: tuple[str, ...] = ENGINES) -> ImageFiles:
    """The image is saved only if one of its layers is not in the cache."""
    if not name or name.startswith("-") or not name.isprintable():
        raise DamagedError("that is not the name of an image")
    complaints = []
    for engine in filter(shutil.which, engines):
        command = [engine, "image", "inspect", name]
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_INSPECT_SECONDS
            )
        except subprocess.TimeoutExpired:
            complaints.append(f"{engine} does not answer")
            continue
        if done.returncode == 0:
            for found in decoded(done.stdout, list[_Inspected], f"{engine}'s answer"):
                return _opened(engine, found)
        complaints.append(_complaint(engine, done.stderr))
    raise NotInEngineError("; ".join(complaints) or f"{' or '.join(engines)} is not on the PATH")


def _opened(engine: str, found: _Inspected) -> ImageFiles:
    image = Config(found.architecture, found.os, found.config).image()
    saved = _Saved(engine, found.id, image.arch)
    layers = [
        Layer(partial(saved.layer, position), 0, diff_id, diff_id=diff_id)
        for position, diff_id in enumerate(found.root.layers or [])
    ]
    return ImageFiles(image, read_layers(layers))


def _complaint(engine: str, text: bytes) -> str:
    lines = text.decode(errors="replace").strip().splitlines()
    return f"{engine}: {shortened(lines[-1], 200) if lines else 'it failed'}"


class _Saved:
    def __init__(self, engine: str, image_id: str, arch: str) -> None:
        self._command = [engine, "image", "save", image_id]
        self._arch = arch
        self._lock = threading.Lock()
        self._layers: list[Layer] | None = None

    def layer(self, position: int, advance: Advance) -> Span:
        with self._lock:
            if self._layers is None:
                self._layers = describe(archive_store(self._save(advance), None), self._arch)[1]
        if position >= len(self._layers):
            raise DamagedError("the image that the engine saved lacks a layer")
        return self._layers[position].fetch(advance)

    def _save(self, advance: Advance) -> Span:
        with (
            tempfile.TemporaryFile() as errors,
            subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
            ) as child,
        ):

            def read() -> bytes:
                assert child.stdout is not None
                advance(len(chunk := child.stdout.read(CHUNK)))
                return chunk

            span = span_aside(iter(read, b""))
            if child.wait():
                errors.seek(0)
                raise DamagedError(_complaint(self._command[0], errors.read(CHUNK)))
        return span
