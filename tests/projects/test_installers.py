"""The files that cudafit chooses, against those that pip and uv choose."""

import json
import random
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import pytest
from uv import find_uv_bin

from cudafit.facts.frameworks import families
from cudafit.inputs.opening import open_artifacts, open_declared
from cudafit.inputs.options import TargetSystem
from tests.support.packages import wheel

NAMES = ("ant", "bee", "cat", "dog")


def chosen(name):
    return {p.name: p.version for p in open_artifacts([name])[0].packages}


@pytest.fixture
def indexes(index, serve):
    """Each has every package, in releases of its own."""
    servers = [index, serve(), serve()]
    for number, server in enumerate(servers):
        for name in NAMES:
            for major in (1, 2):
                server.add(wheel(name, f"{major}.{number}", requires=["dog"] * (name == "ant")))
        server.add(wheel("bee", f"3.{number}rc1"))
    return [server.url for server in servers]


def requirements(generator):
    ends = ["", "<2", ">=1", "~=1.0", " ; python_version < '3'"]
    return [name + generator.choice(ends[: 4 + (name != "ant")]) for name in NAMES[:3]]


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(n, marks=pytest.mark.large) for n in range(2, 30))]
)
def test_as_pip_would(indexes, home, monkeypatch, seed):
    generator = random.Random(seed)
    options = ["--extra-index-url {}", "--extra-ind={}", "--index-url {}", "-i {}", "--index {}"]
    options += ["--pre", "-c pins.txt", "dog --index-url {}", "dog --pre"]
    lines = [option.format(generator.choice(indexes)) for option in generator.sample(options, 3)]
    lines += requirements(generator)
    generator.shuffle(lines)
    if seed % 2:
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", indexes[2])
    (home / "requirements.txt").write_text("\n".join(lines))
    (home / "pins.txt").write_text("dog<2")
    command = [sys.executable, "-m", "pip", "install", "-q", "--dry-run", "--report=-", "-I"]
    command += ["--disable-pip-version-check", "-r", "requirements.txt"]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    expected = {row["metadata"]["name"]: row["metadata"]["version"] for row in report["install"]}
    assert chosen("requirements.txt") == expected


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(n, marks=pytest.mark.large) for n in range(2, 30))]
)
def test_as_uv_would(indexes, home, monkeypatch, seed):
    generator = random.Random(seed)
    settings = ['constraint-dependencies = ["dog<2"]', 'override-dependencies = ["dog<1.9"]']
    settings += ['index-strategy = "unsafe-best-match"', 'prerelease = "allow"']
    settings += ['sources.bee = {index = "own"}', 'resolution = "lowest-direct"']
    text = '[project]\nname = "mine"\nversion = "1"\n'
    text += f"dependencies = {json.dumps(requirements(generator))}\n"
    text += "\n".join(["[tool.uv]", *generator.sample(settings, 3)])
    text += f'\n[[tool.uv.index]]\nname = "own"\nurl = "{indexes[generator.randrange(1, 3)]}"\n'
    text += f"explicit = {generator.choice(['true', 'false'])}\n"
    (home / "pyproject.toml").write_text(text)
    monkeypatch.setenv("UV_DEFAULT_INDEX", indexes[0])
    monkeypatch.delenv("UV_NO_CONFIG")
    command = [find_uv_bin(), "pip", "compile", "-q", "pyproject.toml", "--no-header"]
    command += ["--no-annotate", "--python", sys.executable]
    pins = subprocess.run(command, capture_output=True, check=True, text=True).stdout.split()
    assert chosen(".") == dict(pin.split("==") for pin in pins)


@pytest.fixture
def pytorch_site(home, index, serve, monkeypatch):
    """A stand-in for PyTorch's site, to which a proxy on loopback leads every TLS connection."""
    host = urlsplit(families()["torch"].site).hostname
    names = (f"subjectAltName=DNS:{host},IP:127.0.0.1", "basicConstraints=critical,CA:FALSE")
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=site"]
    command += ["-keyout", "key", "-out", "cert", *(w for n in names for w in ("-addext", n))]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert", "key")
    site = serve(tls)

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            while self.rfile.readline().strip():
                pass
            with socket.create_connection(("127.0.0.1", urlsplit(site.root).port)) as server:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {server: self.connection, self.connection: server}
                while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)

    proxy = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel)
    proxy.daemon_threads, proxy.handle_error = True, lambda *_: None
    threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.server_address[1]}")
    monkeypatch.setenv("SSL_CERT_FILE", str(home / "cert"))
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    for build in ("cu118", "cu126"):
        site.mounts[f"/whl/{build}/"] = own = serve()
        own.add(wheel("torch", f"2.7.0+{build}"))
    site.mounts["/whl/"] = serve()  # it answers 403, as the site does for what it lacks
    index.add(wheel("torch", "2.8.0"))
    index.add(wheel("model", requires=["torch"]))
    yield families()["torch"].site
    proxy.shutdown()


def test_pytorchs_own_indexes(pytorch_site, home, monkeypatch):
    (home / "requirements.txt").write_text("model")
    with monkeypatch.context() as patch:
        patch.setenv("UV_TORCH_BACKEND", "cu126")
        assert chosen("requirements.txt")["torch"] == "2.7.0+cu126"
        patch.setenv("UV_TORCH_BACKEND", "auto")
        systems = [TargetSystem(cuda=(11, 8)), TargetSystem(cuda=(12, 6))]
        (opened,) = open_declared("requirements.txt", systems, None)
        builds = [opened[system].package_named("torch").version for system in systems]
        assert builds == ["2.7.0+cu118", "2.7.0+cu126"]
    with monkeypatch.context() as patch:
        patch.setenv("UV_INDEX", f"{pytorch_site}/cu126")
        assert chosen("requirements.txt") == {"model": "1.0", "torch": "2.7.0+cu126"}
    (home / "frozen").write_text("torch==2.7.0+cu118")
    assert chosen("frozen") == {"torch": "2.7.0+cu118"}
