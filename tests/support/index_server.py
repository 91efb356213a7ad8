"""A package index on loopback, which can be told to behave as the awkward ones do."""

import base64
import hashlib
import html
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Index:
    def __init__(self, tls=None):
        self.files = {}
        self.fields = {}
        """What the pages say of a file, over the truth."""
        self.ranges = self.hashes = self.json = True
        self.etags = False
        self.login = None
        self.files_at = None
        """Another index, to which requests for files are redirected."""
        self.mishaps = []
        """What happens to the next requests for a file's bytes: a status, "cut" or None."""
        self.mounts = {}
        """Other indexes, by the path under which this one serves their pages."""
        self.gate = None
        """A barrier. A request for a file meets the test there, and is never answered."""
        self.requests = []
        self.sent = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.index = self
        self._server.handle_error = lambda *_: None  # clients hang up on purpose
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.root = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.root}/simple"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def add(self, file, **fields):
        name, data = file
        self.files[name] = data
        self.fields[name] = fields
        return f"{self.root}/files/{name}"

    def forget_traffic(self):
        self.requests.clear()
        self.sent.clear()

    def rows(self, project):
        for name, data in self.files.items():
            if project in (None, re.split(r"-[0-9]", name)[0].replace("_", "-")):
                hashes = {"sha256": hashlib.sha256(data).hexdigest()} if self.hashes else {}
                row = {"filename": name, "url": f"../../files/{name}", "hashes": hashes}
                yield {**row, "size": len(data), **self.fields[name]}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        index = self.server.index
        index.requests.append((self.command, self.path, self.headers.get("Authorization")))
        for path, mounted in index.mounts.items():
            if self.path.startswith(path):
                project = self.path.removeprefix(path).strip("/")
                rows = [
                    {**row, "url": f"{mounted.root}/files/{row['filename']}"}
                    for row in mounted.rows(project or None)
                ]
                return self._page(mounted, project, rows) if rows else self._send(403)
        if index.gate and "/files/app" in self.path:
            index.gate.wait(60)
            return self.rfile.read()
        return self._route(index)

    def _route(self, index):
        _, folder, name, *_ = unquote(urlsplit(self.path).path).split("/")
        login = index.login and "Basic " + base64.b64encode(index.login.encode()).decode()
        if login and self.headers.get("Authorization") != login:
            self._send(401, headers={"WWW-Authenticate": "Basic"})
        elif folder == "simple" and (rows := list(index.rows(name))):
            self._page(index, name, rows)
        elif folder == "files" and index.files_at:
            self._send(302, headers={"Location": f"{index.files_at.root}{self.path}?signed=s3cret"})
        elif folder == "files" and name in index.files:
            self._file(index, name)
        else:
            self._send(404)

    def do_HEAD(self):
        self.do_GET()

    def _page(self, index, name, rows):
        if index.json:
            page = json.dumps({"meta": {"api-version": "1.0"}, "name": name, "files": rows})
            kind = "application/vnd.pypi.simple.v1+json"
        else:
            page, kind = "<!DOCTYPE html>" + "".join(map(_anchor, rows)), "text/html"
        self._send(200, page.encode(), {"Content-Type": kind})

    def _file(self, index, name):
        data, status = index.files[name], 200
        headers = {"Accept-Ranges": "bytes"} if index.ranges else {}
        if index.etags:
            headers["ETag"] = f'"{hashlib.sha1(data).hexdigest()}"'
        wanted = re.fullmatch(r"bytes=([0-9]+)-([0-9]*)", self.headers.get("Range", ""))
        if wanted and index.ranges:
            start, end = int(wanted[1]), min(int(wanted[2] or len(data)), len(data) - 1)
            headers["Content-Range"] = f"bytes {start}-{end}/{len(data)}"
            data, status = data[start : end + 1], 206
        mishap = index.mishaps.pop(0) if index.mishaps and self.command == "GET" else None
        if isinstance(mishap, int):
            return self._send(mishap)
        if self.command == "GET":
            index.sent[name] = index.sent.get(name, 0) + len(data)
        return self._send(status, data, headers, cut=mishap == "cut")

    def _send(self, status, body=b"", headers=None, cut=False):
        self.send_response(status)
        for key, value in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if cut else body)
        self.close_connection |= cut


def _anchor(row):
    fragment = "".join(f"#{name}={digest}" for name, digest in row["hashes"].items())
    fields = "".join(
        f' data-{key}="{html.escape(str(row[key]))}"'
        for key in ("requires-python", "yanked")
        if key in row
    )
    return f'<a href="{row["url"]}{fragment}"{fields}>{row["filename"]}</a>\n'
