"""A Docker Engine API on a socket of the test's own. It holds one image, and starts nothing."""

import json
import re
import socketserver
import struct
import threading
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlsplit

from tests.support.toolchain import conda_prefix

IMAGE = "team/app:1"

_DOCKER = [
    "docker-cli ==29.5.2 h280c20c_0[sha256="
    "6b952a650bc9e75b03146765cad68dae96c2adc05b29485ce677bdf430826c86]",
    "docker-compose ==5.5.1 hfc2019e_0[sha256="
    "3e0d851dd1a79de75ae7b07d4821179dac2724d870a76b207a6832670bec1bc0]",
]


def docker_client():
    """The folder of the real `docker` and `docker-compose`."""
    return conda_prefix("docker", _DOCKER) / "bin"


class Engine(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, socket, saved, config):
        super().__init__(str(socket), _Handler)
        self.saved, self.config = saved, config
        self.info = {"ServerVersion": "28.0.1", "Runtimes": {"runc": {}}}
        self.has_image, self.id, self.status = True, "sha256:" + "1" * 64, 0
        self.waits_for_signal = False
        self.requests, self.created, self.signals = [], [], []
        self.started, self.ended = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, address):
        """A client may hang up on a stream."""


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _answer(self, body=b"", status=200):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Api-Version", "1.47")
        self.send_header("Ostype", "linux")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        engine, path = self.server, self._path()
        if path in ("/_ping", "/version", "/info"):
            return self._answer(engine.info | {"ApiVersion": "1.47"})
        if path == "/images/get":
            return self._answer(engine.saved.read_bytes())
        if path == f"/images/{IMAGE}/json" and engine.has_image:
            about = {"Id": engine.id, "Architecture": "amd64", "Os": "linux"}
            layers = {"Layers": engine.config["rootfs"]["diff_ids"]}
            return self._answer(about | {"Config": engine.config["config"], "RootFS": layers})
        return self._answer({"message": "No such image"}, 404)

    def do_HEAD(self):
        self._answer()

    def do_POST(self):
        engine, path = self.server, self._path()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        action = path.rpartition("/")[2]
        if path == "/images/create":
            engine.has_image = True
            self._answer({"status": "Pulled"})
        elif action == "create":
            engine.created.append(json.loads(body))
            engine.ended.clear()
            self._answer({"Id": "c" * 64}, 201)
        elif action == "attach":
            self.wfile.write(
                b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n"
            )
            engine.ended.wait(30)
            self.wfile.write(struct.pack(">BxxxI", 1, 6) + b"hello\n")
        elif action == "wait":
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n")
            engine.ended.wait(30)
            self.wfile.write(json.dumps({"StatusCode": engine.status}).encode())
        else:
            engine.signals += parse_qs(urlsplit(self.path).query).get("signal", [])
            engine.started.set()
            if action == "kill" or not engine.waits_for_signal:
                engine.ended.set()
            self._answer(status=204)

    def _path(self):
        self.server.requests.append(path := re.sub(r"^/v[\d.]+", "", urlsplit(self.path).path))
        return unquote(path)
