"""An image that skopeo pushed to the real registry gets the verdict of its archive."""

import base64
import json
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support.images import layout
from tests.support.making import write_files
from tests.support.running import assert_refused, run, run_json
from tests.support.serving import certificate, free_port, serving

pytestmark = pytest.mark.servers

LOGIN = "me:s3cret"
HTPASSWD = "me:$2b$04$wPcoFtr1J/9dk.s9wyn7qusWLMXMwpknNHY/ufCd3DGAmQDeXCH1S\n"


def encoded(text):
    return base64.b64encode(text.encode()).decode()


@pytest.fixture
def tls(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_RUNTIME_DIR", "CUDAFIT_CACHE"):
        monkeypatch.setenv(name, str(tmp_path))
    for name in ("DOCKER_CONFIG", "DOCKER_AUTH_CONFIG", "REGISTRY_AUTH_FILE", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    return certificate(tmp_path)


@pytest.fixture
def archive(base, program, tmp_path):
    image = layout(tmp_path / "image", base, {"app": program}, cmd=["/app"])
    skopeo("copy", f"oci:{image}", f"docker-archive:{tmp_path}/saved.tar:app:1")
    return tmp_path / "saved.tar"


def skopeo(*arguments):
    done = subprocess.run(["skopeo", "--insecure-policy", *arguments], capture_output=True)
    assert done.returncode == 0, done.stderr


def judged(name, **env):
    report = run_json("check", name, "--gpu", "t4", "--gpu", "a100", "--no-cache", env=env)
    assert [result["verdict"] for result in report["results"]] == ["fails", "fits"]
    return [(f["cause"], f["summary"], f["evidence"]) for f in report["findings"]]


@contextmanager
def registry(folder, tls, auth, **more):
    host = f"127.0.0.1:{(port := free_port())}"
    config = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(folder / "store")}},
        "http": {"addr": host, "tls": {"certificate": str(tls[0]), "key": str(tls[1]), **more}},
        "auth": auth,
    }
    write_files(folder, {"config.yml": json.dumps(config)})
    with serving(["docker-registry", "serve", folder / "config.yml"], folder / "log", port):
        assert_refused(run("check", f"docker://{host}/app", "--gpu", "t4"))
        files = {"ca.crt": tls[0], "client.cert": tls[0], "client.key": tls[1]}
        write_files(folder / ".config/containers/certs.d" / host, files)
        yield host


@pytest.mark.parametrize("asks_for_certificate", [False, True])
def test_with_a_password(archive, tls, tmp_path, asks_for_certificate):
    write_files(tmp_path, {"htpasswd": HTPASSWD})
    auth = {"htpasswd": {"realm": "test", "path": str(tmp_path / "htpasswd")}}
    more = {"clientcas": [str(tls[0])]} if asks_for_certificate else {}
    with registry(tmp_path, tls, auth, **more) as host:
        name = f"docker://{host}/app:1"
        skopeo("copy", f"--dest-creds={LOGIN}", f"docker-archive:{archive}", name)
        assert_refused(run("check", name, "--gpu", "t4"), "without a login")
        in_variable = json.dumps({"auths": {host: {"auth": encoded(LOGIN)}}})
        assert judged(name, DOCKER_AUTH_CONFIG=in_variable) == judged(archive)
        skopeo("login", "-u", "me", "-p", "s3cret", host)
        assert judged(name) == judged(archive)


def token_service(tls):
    """Anyone may pull `public`, and only the login anything else. The registry checks its work."""

    def part(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            given = self.headers["Authorization"]
            if given not in (None, f"Basic {encoded(LOGIN)}"):
                return self.send_error(401)
            scopes = (s.split(":") for s in parse_qs(urlsplit(self.path).query).get("scope", []))
            access = [
                {"type": kind, "name": name, "actions": actions.split(",") if given else ["pull"]}
                for kind, name, actions in scopes
                if given or name == "public"
            ]
            now, signer = int(time.time()), "".join(tls[0].read_text().splitlines()[1:-1])
            header = {"typ": "JWT", "alg": "RS256", "x5c": [signer]}
            claims = {"iss": "test", "aud": "test", "nbf": now - 9, "exp": now + 600}
            text = b".".join(
                part(json.dumps(each).encode()) for each in (header, claims | {"access": access})
            )
            sign = ["openssl", "dgst", "-sha256", "-sign", tls[1]]
            token = text + b"." + part(subprocess.check_output(sign, input=text))
            body = json.dumps({"token": token.decode()}).encode()
            self.send_response(200)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            return self.wfile.write(body)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*tls)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def test_with_tokens(archive, tls, tmp_path):
    with token_service(tls) as service:
        realm = f"https://127.0.0.1:{service.server_port}/token"
        auth = {"realm": realm, "service": "test", "issuer": "test", "rootcertbundle": str(tls[0])}
        with registry(tmp_path, tls, {"token": auth}) as host:
            public, private = (f"docker://{host}/{name}" for name in ("public", "private"))
            for name in (public, private):
                skopeo("copy", f"--dest-creds={LOGIN}", f"docker-archive:{archive}", name)
            expected = judged(archive)
            assert judged(public) == expected
            stale = {"DOCKER_AUTH_CONFIG": json.dumps({"auths": {host: {"auth": encoded("a:b")}}})}
            assert judged(public, **stale) == expected
            assert_refused(run("check", private, "--gpu", "t4", env=stale), "the stored login")
            skopeo("login", "-u", "me", "-p", "s3cret", host)
            assert judged(private) == expected
        service.shutdown()
