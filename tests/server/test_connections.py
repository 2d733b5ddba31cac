"""Clients that are idle, slow or many, and the limits that keep the server answering."""

import http.client
import json
import re
import select
import socket
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import openai
import pytest
from conftest import CHATTER, ENDLESS, Server, until

Start = Callable[..., Server]
Connect = Callable[..., socket.socket]

HEALTH = b"GET /health HTTP/1.1\r\nHost: a\r\n\r\n"
HALF_A_HEADER = b"POST /v1/completions HTTP/1.1\r\nHost: a\r\n"
# Longer than any test, so that whatever closes a connection, it is not this.
NO_TIMEOUT = ("--client-timeout", "3600")


def head(length: int, route: str = "completions") -> bytes:
    return f"POST /v1/{route} HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n".encode()


def padded(length: int) -> bytes:
    """A sound request of this many bytes."""
    return b'{"prompt": "a", "max_tokens": 1}'.ljust(length)


def response_on(link: socket.socket) -> tuple[int, bytes]:
    with http.client.HTTPResponse(link) as response:
        response.begin()
        return response.status, response.read()


def wait_for_close(link: socket.socket) -> None:
    with suppress(ConnectionResetError):
        assert link.recv(1) == b""


@pytest.fixture
def connect() -> Iterator[Connect]:
    with ExitStack() as links:

        def connect(server: Server, sent: bytes = b"") -> socket.socket:
            link = links.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=60))
            link.sendall(sent)
            return link

        yield connect


def stop_reading(link: socket.socket) -> None:
    """Asks for more than the system's buffers hold, and returns once the server no longer takes requests."""
    link.settimeout(0.3)
    with suppress(TimeoutError, ConnectionError):
        while True:
            link.sendall(b"GET /%b HTTP/1.1\r\nHost: a\r\n\r\n" % (b"a" * 30_000))


def with_enough_time(scenario: Callable[[int], None]) -> None:
    """Short timeouts keep a test quick, but on a busy machine they also catch its prompt clients.

    So a scenario that fails is run again with its timeouts multiplied by `slack`, and that run decides.
    """
    try:
        scenario(1)
    except (AssertionError, OSError, http.client.HTTPException, openai.APIError):
        scenario(20)


def is_unanswered(link: socket.socket) -> bool:
    """Fails at once if it is not, since nothing more will then come of its request."""
    assert not select.select([link], [], [], 0)[0]
    return True


def test_a_client_that_falls_silent_at_any_point_is_timed_out(start: Start, connect: Connect) -> None:
    def scenario(slack: int) -> None:
        server = start(*ENDLESS, "--client-timeout", str(0.3 * slack))
        with server.hold():
            silent, halfway, kept_alive = (connect(server, sent) for sent in (b"", HALF_A_HEADER, HEALTH))
            uploading = connect(server, head(100) + b"{")
            assert response_on(kept_alive)[0] == 200
            assert response_on(uploading)[0] == 408
            for link in (silent, halfway, kept_alive, uploading):
                wait_for_close(link)
        stop_reading(connect(server))
        until(lambda: server.metric("connections") == 1)

    with_enough_time(scenario)


def test_a_wait_for_the_model_is_never_timed_out_nor_closed_for_room(start: Start, connect: Connect) -> None:
    def scenario(slack: int) -> None:
        server = start(*ENDLESS, "--parallel", "1", "--client-timeout", str(0.3 * slack), "--max-connections", "2")
        body = json.dumps({"prompt": "a", "max_tokens": 499_000}).encode()
        running = connect(server, head(len(body)) + body)
        until(lambda: is_unanswered(running) and server.load() == (1, 0))
        queued = connect(server, head(50) + padded(50))
        until(lambda: is_unanswered(queued) and server.load() == (1, 1))
        for _ in range(2):
            wait_for_close(connect(server))
        running.close()
        assert response_on(queued)[0] == 200

    with_enough_time(scenario)


def test_a_trickle_does_not_keep_an_upload_alive(start: Start, connect: Connect) -> None:
    def scenario(slack: int) -> None:
        link = connect(start(CHATTER, "--client-timeout", str(0.3 * slack)), head(100_000))
        with ThreadPoolExecutor() as pool:
            response = pool.submit(response_on, link)
            until(lambda: response.done() or not link.send(b" "))
            assert response.result()[0] == 408

    with_enough_time(scenario)


@pytest.mark.parametrize("sent", [b"", head(100) + b"{"], ids=["idle", "uploading"])
def test_the_oldest_connections_make_room_for_new_ones(start: Start, connect: Connect, sent: bytes) -> None:
    server = start(CHATTER, *NO_TIMEOUT, "--max-connections", "8")
    links = [connect(server, sent) for _ in range(10)]
    assert server.fetch("/health")[0] == 200
    wait_for_close(links[0])
    links[-1].sendall((head(100) + padded(100)).removeprefix(sent))
    assert response_on(links[-1])[0] == 200


def test_large_bodies_take_turns_and_a_stalled_one_loses_its_turn(start: Start, connect: Connect) -> None:
    server = start(CHATTER, *NO_TIMEOUT, "--body-memory", "1MB")
    stalled = connect(server, head(900_000) + b" " * 100_000)
    until(lambda: server.metric("body_bytes") == 900_000)
    assert server.fetch("/v1/completions", padded(100))[0] == 200
    assert server.metric("body_bytes") == 900_000

    # One is larger than the whole memory, and one comes in chunks, with no length.
    bodies = [padded(600_000), padded(600_000), padded(3_000_000), iter([padded(100), b" " * 200_000])]
    with ThreadPoolExecutor(len(bodies)) as pool:
        assert set(pool.map(lambda body: server.fetch("/v1/completions", body)[0], bodies)) == {200}
    assert response_on(stalled)[0] == 408
    until(lambda: server.metric("body_bytes") == 0)


def test_a_refusal_reaches_a_client_that_is_still_sending(start: Start, connect: Connect) -> None:
    server = start(CHATTER, "--api-key", "secret", "--max-body", "1000")
    large = b" " * (16 << 20)
    assert server.fetch("/v1/completions", large)[0] == 401
    assert server.fetch("/nothing", large)[0] == 404
    for body in (large, iter([large])):
        assert server.fetch("/v1/completions", body, Authorization="Bearer secret")[0] == 413
    announced = head(10**15).replace(b"Host: a", b"Host: a\r\nX-Api-Key: secret\r\nExpect: 100-continue")
    assert connect(server, announced).recv(12) == b"HTTP/1.1 413"


def test_no_silent_client_holds_up_a_drain_but_an_upload_may_end(start: Start, connect: Connect) -> None:
    def scenario(slack: int) -> None:
        server = start(CHATTER, *NO_TIMEOUT, "--drain-timeout", str(3 * slack))
        stop_reading(connect(server))
        for sent in (HEALTH, HALF_A_HEADER, head(100) + b"{", head(900_000) + b" " * 100_000):
            connect(server, sent)
        idle = connect(server)
        uploading = connect(server, head(100) + padded(50))
        until(lambda: server.metric("connections") == 8)
        server.process.terminate()
        wait_for_close(idle)
        uploading.sendall(b" " * 50)
        assert response_on(uploading)[0] == 200
        assert server.process.wait() == 0

    with_enough_time(scenario)


def megabytes(server: Server, kind: str) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(rf"{kind}:\s*(\d+) kB", status)[0]) * 1024 / 1e6


def send_what_is_taken(links: list[socket.socket], data: bytes) -> None:
    """Sends `data` on each link, until none takes any more."""
    unsent = dict.fromkeys(links, memoryview(data))
    before = None
    while before != (before := sum(map(len, unsent.values()))):
        for link in links:
            link.setblocking(False)
            with suppress(BlockingIOError, ConnectionError):
                unsent[link] = unsent[link][link.send(unsent[link]) :]
        time.sleep(0.02)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the server's memory from /proc")
def test_a_crowd_of_idle_slow_and_oversized_requests_stops_nothing(start: Start, connect: Connect) -> None:
    import resource

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    server = start(CHATTER, *NO_TIMEOUT, "--drain-timeout", "4", most_files=1024)
    assert server.chat(max_tokens=3).usage.completion_tokens == 3
    idle_megabytes = megabytes(server, "VmRSS")

    for _ in range(1100):
        connect(server)
    unended_chunk = HALF_A_HEADER + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n" % 4_000_000
    send_what_is_taken([connect(server, unended_chunk) for _ in range(100)], b" " * 3_999_000)
    send_what_is_taken([connect(server, head(4_000_000)) for _ in range(100)], b" " * 3_999_000)
    until(lambda: server.metric("body_bytes") >= 40_000_000)

    def abandon(index: int) -> None:
        text = "word " * 780_000 if index % 2 else "w" * 3_900_000
        chat = {"messages": [{"role": "user", "content": text}]}
        route, request = ("chat/completions", chat) if index % 4 < 2 else ("completions", {"prompt": text})
        body = json.dumps(request).encode()
        with socket.create_connection(("127.0.0.1", server.port), timeout=60) as link:
            link.sendall(head(len(body), route) + body)
            # Half of them stay, so that the server is sure to do the work of refusing them.
            if index < 16:
                assert b"the prompt has at least" in response_on(link)[1]

    with ThreadPoolExecutor(32) as pool:
        abandoned = pool.map(abandon, range(32))
        assert server.fetch("/health")[0] == 200
        assert server.chat(max_tokens=3).usage.completion_tokens == 3
        list(abandoned)
    assert server.fetch("/v1/completions", padded(300_000))[0] == 200

    growth = megabytes(server, "VmHWM") - idle_megabytes
    print(f"The memory peaked at {growth:.0f} MB over its idle {idle_megabytes:.0f} MB.")
    assert growth < 200
    server.process.terminate()
    assert server.process.wait() == 0
