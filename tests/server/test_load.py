"""The queue, clients that leave, and stopping."""

import re
import shutil
import socket
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from conftest import CHATTER, ENDLESS, HI, ROOT, client_of, until


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_full_queue_is_a_429_and_a_client_that_leaves_frees_its_place(start):
    server = start(*ENDLESS, "--parallel", "1", "--queue", "1")
    running = server.hold()
    with socket.create_connection(("127.0.0.1", server.port)) as unstreamed:
        body = b'{"prompt": "a", "max_tokens": 499000}'
        unstreamed.sendall(b"POST /v1/completions HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % len(body) + body)
        until(lambda: server.load() == (1, 1))
        with pytest.raises(openai.RateLimitError) as refusal:
            server.complete("a")
        assert refusal.value.response.headers["retry-after"] == "1"
        running.close()
        until(lambda: server.load() == (1, 0))
    until(lambda: server.load() == (0, 0))
    assert server.complete("a").usage.completion_tokens == 16


def test_decodes_share_steps_and_go_on_during_a_long_prompt(start):
    server = start(*ENDLESS, "--parallel", "4")
    held = [server.hold() for _ in range(3)]
    until(lambda: server.load() == (3, 0))

    def counts():
        text = server.fetch("/metrics")[1]
        return [
            int(re.search(rf"^tokmill_{name}_total (\d+)", text, re.M)[1]) for name in ("steps", "generated_tokens")
        ]

    steps, tokens = counts()
    until(lambda: counts()[0] > steps + 200)
    later_steps, later_tokens = counts()
    assert later_tokens - tokens > 2.9 * (later_steps - steps)

    # This prompt takes thousands of steps, and the three get tokens all the while.
    waiting = server.complete([5] * 400_000, stream=True)
    until(lambda: server.load() == (4, 0))
    tokens = counts()[1]
    until(lambda: counts()[1] > tokens + 30)
    assert server.metric("first_token_seconds_count") == 3
    for stream in [*held, waiting]:
        stream.close()
    until(lambda: server.load() == (0, 0))


def test_sigterm_drains_what_was_accepted(start):
    server = start(*ENDLESS, "--parallel", "1")
    running = server.hold()
    with ThreadPoolExecutor() as pool:
        queued = pool.submit(server.complete, "a", max_tokens=40)
        until(lambda: server.load() == (1, 1))
        server.process.terminate()
        until(lambda: not listens(server.port))
        running.close()
        assert queued.result().usage.completion_tokens == 40
    assert server.process.wait() == 0


def test_a_drain_has_an_end(start):
    server = start(*ENDLESS, "--parallel", "1", "--drain-timeout", "1")
    with server.hold():
        server.process.terminate()
        assert server.process.wait() == 1


@pytest.fixture
def balanced(start, tmp_path, request):
    """Two replicas, and the URL of an nginx in front of them that is set up as the docs say."""
    if not shutil.which("nginx"):
        pytest.skip("it needs nginx")
    replicas = [start(CHATTER, "--threads", "1") for _ in range(2)]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    documented = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/server.md").read_text(), re.S)[1]
    for old, new in {"8081": replicas[0].port, "8082": replicas[1].port, "8080": port}.items():
        documented = documented.replace(f"127.0.0.1:{old};", f"127.0.0.1:{new};")
    folders = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    alone = "daemon off; master_process off; pid pid; events {}"
    (tmp_path / "conf").write_text(f"{alone} http {{ access_log off; {folders} {documented} }}")
    nginx = subprocess.Popen(["nginx", "-p", tmp_path, "-c", "conf", "-e", "log"])
    request.addfinalizer(lambda: nginx.kill() or nginx.wait())
    until(lambda: listens(port))
    return replicas, f"http://127.0.0.1:{port}"


def test_a_conversation_stays_on_the_replica_that_has_it_cached(balanced):
    replicas, url = balanced
    completions = client_of(url).chat.completions
    for number in range(24):
        header = ["Session-Id", "X-Claude-Code-Session-Id", "Unrelated"][number % 3]
        messages = []
        earlier_tokens = 0
        for turn in range(2):
            messages.append({"role": "user", "content": f"{number} {turn} The keeper climbs the tower."})
            asked = {"messages": messages, "max_tokens": 1, "extra_headers": {header: f"chat-{number}"}}
            usage = completions.create(model="any", **asked).usage
            assert usage.prompt_tokens_details.cached_tokens >= 0.7 * earlier_tokens
            earlier_tokens = usage.prompt_tokens
            messages.append({"role": "assistant", "content": "Yes."})
    # The hash depends on the ports, and leaves a replica out in about one run of 30,000.
    assert all(replica.metric("requests_total") for replica in replicas)


def test_no_request_fails_when_one_of_two_replicas_is_stopped(balanced):
    replicas, url = balanced
    expected = replicas[1].chat(max_tokens=60).choices[0].message.content
    enough = threading.Event()

    def keep_asking():
        completions = client_of(url).chat.completions
        while not enough.is_set():
            session = {"Session-Id": str(uuid.uuid4())}
            chunks = list(
                completions.create(model="any", messages=HI, max_tokens=60, stream=True, extra_headers=session)
            )
            assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected
            assert chunks[-1].choices[0].finish_reason

    with ThreadPoolExecutor(6) as pool:
        clients = [pool.submit(keep_asking) for _ in range(6)]

        def wait_for_requests(replica, count):
            until(lambda: replica.metric("requests_total") >= count or any(client.done() for client in clients))

        try:
            for replica in replicas:
                wait_for_requests(replica, 20)
            replicas[0].process.terminate()
            assert replicas[0].process.wait() == 0
            wait_for_requests(replicas[1], replicas[1].metric("requests_total") + 30)
        finally:
            enough.set()
        for client in clients:
            client.result()
