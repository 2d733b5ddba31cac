"""Starts `tokmill serve` on loopback, as the tests ask for it."""

import os
import re
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("TOKMILL", ROOT / "target/debug/tokmill")
FIXTURES = ROOT / "tests/fixtures"
MODELS = FIXTURES / "models"
# It babbles, so only a grammar keeps it in line.
CHATTER = MODELS / "qwen3/model.gguf"
RECITER = MODELS / "bonsai2/ptq1_0.gguf"
# It never ends a reply, and with this context one outlasts any test.
ENDLESS = (MODELS / "mistral/hf", "--context", "500000")
HI = [{"role": "user", "content": "Hi"}]


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def client_of(url, key="any"):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, _strict_response_validation=True)


class Server:
    def __init__(self, model, *options, most_files=None):
        command = [BINARY, "serve", model, *options, "--backend", "cpu", "--port", "0"]
        if most_files:
            command = ["sh", "-c", f'ulimit -n {most_files} && exec "$@"', "sh", *command]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        said = ""
        while not (found := re.search(r"Serving .* at (http://127\.0\.0\.1:(\d+))/v1", said)):
            said += (line := self.process.stderr.readline())
            assert line, said
        self.url, self.port = found[1], int(found[2])
        self.client = client_of(self.url)

    def log_until(self, pattern):
        """The lines of the log that have not been read yet, up to the first that matches."""
        lines = []
        while not (lines and re.search(pattern, lines[-1])):
            lines.append(self.process.stderr.readline())
            assert lines[-1], lines
        return lines

    def chat(self, messages=HI, **parameters):
        return self.client.chat.completions.create(model="any", messages=messages, **parameters)

    def complete(self, prompt, **parameters):
        return self.client.completions.create(model="any", prompt=prompt, **parameters)

    def hold(self):
        """Starts a reply that lasts until it is closed."""
        return self.complete("a", max_tokens=499000, stream=True)

    def fetch(self, path, body=None, **headers):
        try:
            with urllib.request.urlopen(urllib.request.Request(self.url + path, body, headers)) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, name, **labels):
        samples = (s for family in text_string_to_metric_families(self.fetch("/metrics")[1]) for s in family.samples)
        return sum(s.value for s in samples if s.name == f"tokmill_{name}" and labels.items() <= s.labels.items())

    def load(self):
        return self.metric("requests_running"), self.metric("requests_waiting")


def starter():
    servers = []
    yield lambda *arguments, **settings: servers.append(Server(*arguments, **settings)) or servers[-1]
    for server in servers:
        server.process.kill()
        server.process.communicate()


start = pytest.fixture(starter, name="start")
start_for_module = pytest.fixture(starter, name="start_for_module", scope="module")
