"""Who may call the server, and what it tells its clients and its operator."""

import base64
import http.client
import json
import re
import shutil
import socket
import subprocess
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import openai
import pytest
from conftest import BINARY, CHATTER, ENDLESS, FIXTURES, Server, until

Start = Callable[..., Server]

PAGE = "http://localhost:5173"
SECRET = "Rumpelstiltskin"


def send(server: Server, method: str, headers: dict[str, str], body: str | None = None) -> http.client.HTTPResponse:
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request(method, "/v1/completions", body, headers)
        response = connection.getresponse()
        response.read()
        return response


def preflight(server: Server, origin: str) -> http.client.HTTPResponse:
    asked = {"Method": "POST", "Headers": "authorization,content-type,x-stainless-os", "Private-Network": "true"}
    headers = {f"Access-Control-Request-{name}": value for name, value in asked.items()}
    return send(server, "OPTIONS", {"Origin": origin, **headers})


def test_only_the_listed_origins_get_consent_and_they_can_read_refusals_too(start: Start) -> None:
    server = start(CHATTER, "--api-key", "secret", "--allow-origin", f"{PAGE}/", "--allow-origin", "app://a,app://b")
    consent = preflight(server, PAGE)
    assert (consent.status, consent.headers["Access-Control-Allow-Origin"]) == (200, PAGE)
    assert consent.headers["Access-Control-Allow-Headers"] == "authorization,content-type,x-stainless-os"
    assert consent.headers["Access-Control-Allow-Private-Network"] == "true"
    assert preflight(server, "app://b").headers["Access-Control-Allow-Origin"] == "app://b"
    for other in ("http://localhost:5174", f"{PAGE}.example", "https://localhost:5173", "null"):
        assert "Access-Control-Allow-Origin" not in preflight(server, other).headers

    headers = {"Origin": PAGE, "Content-Type": "application/json"}
    streamed = '{"prompt": "a", "stream": true}'
    for key, body, status in [("secret", streamed, 200), ("secret", "{", 400), ("wrong", streamed, 401)]:
        response = send(server, "POST", headers | {"Authorization": f"Bearer {key}"}, body)
        assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (status, PAGE)
        assert response.headers["Access-Control-Expose-Headers"] == "retry-after"
        assert "origin" in response.headers["Vary"]


@pytest.mark.parametrize(("options", "granted"), [((), None), (("--allow-origin", "*"), "*")])
def test_no_page_may_call_by_default_and_any_with_a_star(start: Start, options: tuple[str], granted: str) -> None:
    assert preflight(start(CHATTER, *options), PAGE).headers["Access-Control-Allow-Origin"] == granted


@pytest.mark.parametrize("option", [("--allow-origin", "localhost"), ("--client-timeout", "0"), ("--body-memory", "0")])
def test_a_setting_that_cannot_work_is_refused(option: tuple[str, str]) -> None:
    done = subprocess.run([BINARY, "serve", CHATTER, "--port", "0", *option], capture_output=True, text=True)
    assert (done.returncode, option[0] in done.stderr) == (2, True)


def test_the_key_may_come_in_either_header(start: Start) -> None:
    server = start(CHATTER, "--api-key", "secret")
    for headers, status in [
        ({"x-api-key": "secret"}, 200),
        ({"x-api-key": "secret", "Authorization": "Bearer unused"}, 200),
        ({"x-api-key": "unused", "Authorization": "Bearer secret"}, 200),
        ({"x-api-key": "secre"}, 401),
        ({"x-api-key": ""}, 401),
    ]:
        assert server.fetch("/v1/models", **headers)[0] == status


def test_each_request_has_one_line_with_nothing_of_what_it_says(start: Start) -> None:
    server = start(*ENDLESS, "--name", "tiny")
    usage = server.client.completions.create(model=SECRET, prompt=SECRET, max_tokens=5).usage
    # These errors quote the request.
    with pytest.raises(openai.BadRequestError, match=SECRET):
        server.complete(SECRET, max_tokens=SECRET)
    assert server.fetch(f"/nothing?key={SECRET}", Authorization=f"Bearer {SECRET}")[0] == 404
    log = server.log_until("/nothing")

    with server.hold():
        until(lambda: server.metric("generated_tokens_total") > 10)
    log += server.log_until("POST")
    with socket.create_connection(("127.0.0.1", server.port)) as link:
        body = json.dumps({"prompt": SECRET, "max_tokens": 499_000}).encode()
        link.sendall(b"POST /v1/completions HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        until(lambda: server.metric("prompt_tokens_total") > 2 * usage.prompt_tokens)
    log += server.log_until("POST")

    assert SECRET not in "".join(log)
    start_of_line = r"\d{4}-\d\d-\d\dT[\d:.]+Z (.*) seconds=[\d.]+ client=127\.0\.0\.1(.*)\n"
    lines = ["".join(re.findall(start_of_line, line)[0]) for line in log if "/metrics" not in line]
    answered, faulty, unknown, cut_off, left = lines
    tokens = f"prompt_tokens={usage.prompt_tokens} cached_tokens=0 generated_tokens=5"
    assert answered == f'POST /v1/completions 200 model="tiny" {tokens}'
    assert faulty == 'POST /v1/completions 400 model="tiny"'
    assert unknown == 'GET /nothing 404 error="unknown_url"'
    assert re.fullmatch(r'POST /v1/completions 200 .* generated_tokens=\d+ error="connection_closed"', cut_off)
    assert re.fullmatch(r'POST /v1/completions 499 .* error="connection_closed"', left)


def test_the_lines_for_requests_can_be_left_out(start: Start) -> None:
    server = start(CHATTER, "--no-request-log")
    server.chat(max_tokens=1)
    server.process.terminate()
    assert len(server.log_until("Finishing")) == 1


def test_a_log_that_nobody_reads_stops_nothing(start: Start) -> None:
    server = start(CHATTER)
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
        # Their lines are several times what a pipe holds.
        for _ in range(600):
            connection.request("GET", "/" + "a" * 200)
            assert connection.getresponse().read()
    server.process.terminate()
    assert server.process.wait(60) == 0


def test_an_error_names_a_file_but_not_the_folders_of_the_server(start: Start, tmp_path: Path) -> None:
    folder = tmp_path / "private models"
    folder.mkdir()
    for name in ("model.gguf", "mmproj-f16.gguf"):
        shutil.copy(FIXTURES / "vision/qwen35" / name, folder)
    server = start(folder / "model.gguf")
    # The tower is first read when an image comes.
    (folder / "mmproj-f16.gguf").write_bytes(b"")
    image = base64.b64encode((FIXTURES / "vision/qwen35/0.png").read_bytes()).decode()
    content = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}]
    with pytest.raises(openai.InternalServerError, match="mmproj-f16.gguf") as refusal:
        server.chat([{"role": "user", "content": content}])
    assert not re.search("private|/", refusal.value.response.text)
    assert str(folder) in server.log_until("POST")[-1]
