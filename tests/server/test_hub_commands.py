"""`pull`, `list` and `rm`, against a hub on loopback."""

import hashlib
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from conftest import BINARY, CHATTER

WEIGHTS = CHATTER.read_bytes()
FILES = {"tiny-Q8_0.gguf": WEIGHTS, "tiny-Q4_K_M.gguf": WEIGHTS + bytes(32), "tiny-Q2_K.gguf": b"no model"}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        if "/resolve/" in self.path:
            body = FILES[self.path.rsplit("/", 1)[1]]
        elif "/tree/" in self.path:
            body = json.dumps([entry(name, content) for name, content in FILES.items()]).encode()
        else:
            body = json.dumps({"sha": "a" * 40}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def entry(name, content):
    stored = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content)}
    return {"type": "file", "path": name, "size": len(content), "oid": "b" * 40, "lfs": stored}


@pytest.fixture
def tokmill(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,)).start()
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_CACHE": str(tmp_path)}
        environment = {**os.environ, **settings, "HF_HUB_OFFLINE": "0", "NO_PROXY": "127.0.0.1"}
        yield lambda *words: subprocess.run(
            [BINARY, *words], env=environment, capture_output=True, text=True, check=False
        )
        hub.shutdown()


def test_models_are_fetched_listed_and_removed(tokmill):
    assert "no models" in tokmill("list").stderr
    assert "Downloading" in tokmill("pull", "acme/tiny", "acme/tiny:q8_0").stderr
    listed = json.loads(tokmill("list", "--json").stdout)
    sizes = [("acme/tiny:Q4_K_M", len(WEIGHTS) + 32), ("acme/tiny:Q8_0", len(WEIGHTS))]
    assert [(model["name"], model["bytes"]) for model in listed] == sizes

    for refused in [("rm", "acme/tiny"), ("rm", "acme/other"), ("pull", "acme/tiny:Q2_K"), ("pull", CHATTER)]:
        assert tokmill(*refused).returncode == 1
    assert "owner/repo" in tokmill("pull", "qwen3:4b").stderr
    assert tokmill("rm", "acme/tiny:Q4_K_M").returncode == 0
    assert [line.split()[0] for line in tokmill("list").stdout.splitlines()] == ["NAME", "acme/tiny:Q8_0"]
    assert tokmill("rm", "acme/tiny").returncode == 0
    assert json.loads(tokmill("list", "--json").stdout) == []
