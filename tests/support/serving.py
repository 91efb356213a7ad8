"""Real servers on loopback."""

import socket
import subprocess
import time
from contextlib import contextmanager


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def eventually(answer, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := answer()):
        assert time.monotonic() < deadline, "no answer in time"
        time.sleep(0.1)
    return found


@contextmanager
def serving(command, log, port=None):
    def listens():
        assert server.poll() is None, log.read_text()[-2000:]
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    with open(log, "w") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:
        try:
            if port:
                eventually(listens)
            yield
        finally:
            server.kill()


def certificate(folder):
    """One that signs itself, for 127.0.0.1, and its key."""
    files = folder / "tls.crt", folder / "tls.key"
    words = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test"
    words += " -addext subjectAltName=IP:127.0.0.1"
    command = [*words.split(), "-out", files[0], "-keyout", files[1]]
    subprocess.run(command, check=True, capture_output=True)
    return files
