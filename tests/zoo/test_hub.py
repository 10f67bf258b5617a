"""Downloads, against a small server on this machine that plays Hugging Face."""

import http.server
import os
import re
import signal
import socket
import subprocess
import sys
import threading

import pytest

from tests.systems import posix_only

FETCH = """
import sys
from cenote.zoo.hub import fetch
try:
    print(fetch("timm/tiny").read_text(), "huggingface_hub" in sys.modules)
except ConnectionError as error:
    print(error)
"""


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.headers)
        found = re.fullmatch(r"/timm/[^/]+/resolve/main/model\.safetensors", self.path)
        status = self.server.troubles.pop() if self.server.troubles else 200 if found else 404
        if self.server.token and self.headers["Authorization"] != f"Bearer {self.server.token}":
            status = 401
        self.send_response(status)
        self.send_header("Retry-After", 0)
        for name, value in {"X-Repo-Commit": "a" * 40, "ETag": '"b"', "Content-Length": 7}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"wei")
        self.server.started.set()
        if not self.server.stalls:
            self.wfile.write(b"ghts")
        else:
            self.rfile.read()  # until the client has gone

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.started, server.stalls = [], threading.Event(), False
        server.troubles, server.token = [], None
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def environment_for(home, port, **settings):
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("HF_", "HUGGING")) and not name.lower().endswith("_proxy")
    }
    return (
        environment | {"HF_HOME": str(home), "HF_ENDPOINT": f"http://127.0.0.1:{port}"} | settings
    )


def fetch(home, port, **settings):
    environment = environment_for(home, port, **settings)
    result = subprocess.run(
        [sys.executable, "-c", FETCH], env=environment, capture_output=True, text=True, check=True
    )
    return result.stdout.strip(), result.stderr


def test_weights_are_downloaded_once_from_a_busy_hub_that_wants_a_token(tmp_path, server):
    server.token = "made-up"
    assert "refused with 401. Set HF_TOKEN" in fetch(tmp_path, server.server_port)[0]
    server.troubles = [429, 503]
    assert fetch(tmp_path, server.server_port, HF_TOKEN="made-up")[0] == "weights True"
    server.requests.clear()
    assert fetch(tmp_path, server.server_port)[0] == "weights False"
    assert server.requests == []


def test_offline_mode_is_one_message(tmp_path, server):
    message, noise = fetch(tmp_path, server.server_port, HF_HUB_OFFLINE="1")
    assert "HF_HUB_OFFLINE is set" in message
    assert (noise, server.requests) == ("", [])


def test_no_connection_is_one_message_and_no_retries(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        message, noise = fetch(tmp_path, deaf.getsockname()[1])
    assert message.startswith("cannot download the weights of timm/tiny")
    assert "--weights" in message
    assert noise == ""


@posix_only
def test_a_stalled_download_can_be_stopped_and_leaves_no_part(tmp_path, server):
    server.stalls = True
    command = [sys.executable, "-m", "cenote", "classify", "--sample"]
    environment = environment_for(tmp_path, server.server_port, HF_HUB_DOWNLOAD_TIMEOUT="1000")
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert server.started.wait(60)
            process.send_signal(signal.SIGTERM)  # a background job may inherit SIGINT ignored
            assert "Traceback" not in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 128 + signal.SIGTERM
    assert not list(tmp_path.rglob("blobs/*"))
