"""Several models in one server: their names, their memory, their faults, and the hub cache."""

import base64
import json
import os
import shutil
import socket
import struct
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.server import ThreadingHTTPServer
from pathlib import Path
from typing import Any

import openai
import pytest
import test_hub_commands
from conftest import BINARY, CHATTER, ENDLESS, FIXTURES, MODELS, Server, until

Start = Callable[..., Server]

LLAMA = MODELS / "llama/model.gguf"
# It reads rows of a table from its file at each step.
WITH_TABLE = MODELS / "gemma4/model.gguf"
EMBEDDER = FIXTURES / "encoders/bert/hf"
SEEING = FIXTURES / "vision/qwen35"


def odds(server: Server, model: str, full_name: str | None = None) -> Any:
    """What tells one model's reply from another's."""
    reply = server.client.completions.create(model=model, prompt="The tide", max_tokens=3, temperature=0, logprobs=0)
    assert model == "any" or reply.model == (full_name or model)
    return reply.choices[0].logprobs.token_logprobs


def listed(server: Server) -> list[str]:
    return [model.id for model in server.client.models.list()]


def loaded(server: Server) -> list[str]:
    return [model.id for model in server.client.models.list() if model.loaded]


def copies(model: Path, folder: Path, names: str) -> list[Path]:
    copy = shutil.copytree if model.is_dir() else shutil.copyfile
    return [Path(copy(model, folder / name)) for name in names]


def variants(start: Start, folder: Path, names: str) -> tuple[list[Path], dict[str, Any]]:
    """Models of one size that reply differently, and the odds that each gives when it is served alone."""
    content = bytearray(LLAMA.read_bytes())
    key = b"layer_norm_rms_epsilon"
    value_offset = content.index(key) + len(key) + 4
    for index, name in enumerate(names):
        struct.pack_into("<f", content, value_offset, index / 10 + 0.01)
        (folder / name).write_bytes(content)
    expected = {name: odds(start(folder / name), "any") for name in names}
    assert len(set(map(tuple, expected.values()))) == len(names)
    return [folder / name for name in names], expected


def with_room_for(count: float, start: Start, models: list[Path], *options: str) -> Server:
    """A server whose budget holds so many models like the first."""
    size = start(models[0], *options).metric("model_bytes")
    return start(*models, *options, "--memory", str(int(count * size)))


def overwrite(path: Path, content: bytes) -> None:
    with path.open("r+b") as file:
        file.write(content)


def retuned(model: Path) -> bytes:
    """A GGUF file that differs in one bit of one weight."""
    content = bytearray(model.read_bytes())
    content[-64] ^= 1
    return bytes(content)


def ask_about_image(server: Server) -> Any:
    image = json.loads((SEEING / "case.json").read_text())["images"][0]
    url = f"data:image/png;base64,{base64.b64encode((SEEING / image).read_bytes()).decode()}"
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
    return server.chat(messages, max_tokens=2, temperature=0).choices[0].message.content


def test_a_request_gets_the_model_that_it_names(start: Start) -> None:
    server = start(CHATTER, LLAMA, EMBEDDER)
    assert listed(server) == ["qwen3/model.gguf", "llama/model.gguf", "hf"]
    assert loaded(server) == ["qwen3/model.gguf", "hf"]
    for model in (LLAMA, CHATTER):
        assert odds(server, f"{model.parent.name}/model.gguf") == odds(start(model), "any")
    assert loaded(server) == listed(server)
    assert server.metric("slots") == 16

    with pytest.raises(openai.NotFoundError, match=r"llama/model\.gguf") as refusal:
        odds(server, "gpt-5")
    assert refusal.value.code == "model_not_found"
    assert json.loads(server.fetch("/v1/completions", b'{"prompt": "a"}')[1])["model"] == "qwen3/model.gguf"
    assert server.client.embeddings.create(model="any", input="a", encoding_format="float").model == "hf"


def test_links_and_relative_paths_keep_their_names(
    start: Start, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    links = [Path(folder, "link.gguf") for folder in "ab"]
    for link in links:
        link.parent.mkdir()
        link.symlink_to(LLAMA)
    with pytest.raises(openai.NotFoundError, match=r"has a/link\.gguf, b/link\.gguf"):
        odds(start(*links), "other")
    assert listed(start(links[0])) == [LLAMA.name]


def test_a_faulty_body_loads_no_model(start: Start, tmp_path: Path) -> None:
    server = with_room_for(1.5, start, copies(LLAMA, tmp_path, "ab"))
    assert server.fetch("/v1/completions", b'{"model": "a", "model": "b", "prompt": "a", "max_tokens": 1}')[0] == 200
    for body, cause in [(b'{"model": "b",}', "must be JSON: trailing comma"), (b'{"model": 5}', "must be a string")]:
        for length in (0, 100_000):
            status, text = server.fetch("/v1/completions", body.ljust(length))
            assert (status, cause in text, loaded(server)) == (400, True, ["b"])


def test_the_model_that_was_used_longest_ago_makes_room(start: Start, tmp_path: Path) -> None:
    models, expected = variants(start, tmp_path, "abc")
    server = with_room_for(2.5, start, models)
    for name, after in [("b", "ab"), ("a", "ab"), ("c", "ac"), ("b", "bc"), ("a", "ab")]:
        assert odds(server, name) == expected[name]
        assert loaded(server) == list(after)
    assert [server.metric("model_loads_total", model=name) for name in "abc"] == [2, 2, 1]
    assert [server.metric("model_bytes", model="c"), server.metric("slots")] == [0, 16]
    server.log_until("unloaded b to make room for c")
    server.log_until("loaded c on cpu")


def test_a_crowd_is_answered_with_room_for_one_model(start: Start, tmp_path: Path) -> None:
    models, expected = variants(start, tmp_path, "abc")
    server = with_room_for(1.5, start, models)
    names = "abc" * 10
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda name: odds(server, name), names))
    assert replies == [expected[name] for name in names]
    assert len(loaded(server)) == 1
    until(lambda: server.load() == (0, 0))


def test_a_cache_that_must_grow_unloads_an_idle_model(start: Start, tmp_path: Path) -> None:
    server = with_room_for(2.01, start, copies(ENDLESS[0], tmp_path, "ab"), "--context", "128")
    size = server.metric("model_bytes")
    odds(server, "b")
    assert loaded(server) == ["a", "b"]
    # Together these need several times the context, which is all that a model counts for at first.
    server.client.completions.create(model="a", prompt=[[token] * 5 for token in range(8)], max_tokens=20)
    assert loaded(server) == ["a"]
    assert size < server.metric("model_bytes") < 2 * size


def hold(server: Server, model: str) -> Any:
    return server.client.completions.create(model=model, prompt="a", max_tokens=499000, stream=True)


def test_a_busy_model_stays_and_goes_on_serving(start: Start, tmp_path: Path) -> None:
    options = (*ENDLESS[1:], "--swap-after", "9999", "--parallel", "2", "--queue", "0")
    server = with_room_for(1.5, start, copies(ENDLESS[0], tmp_path, "ab"), *options)
    with ThreadPoolExecutor() as pool:
        with hold(server, "a"):
            waiting = [pool.submit(odds, server, "b") for _ in range(2)]
            until(lambda: server.metric("requests_waiting_for_load") == 2)
            with pytest.raises(openai.RateLimitError):
                odds(server, "b")
            expected = odds(server, "a")
            assert loaded(server) == ["a"]
        assert [reply.result() for reply in waiting] == [expected] * 2
    assert server.metric("model_loads_total", model="b") == 1


def test_an_overdue_request_goes_before_newer_ones_until_it_leaves(start: Start, tmp_path: Path) -> None:
    server = with_room_for(1.5, start, copies(ENDLESS[0], tmp_path, "ab"), *ENDLESS[1:], "--swap-after", "0")
    body = b'{"model": "b", "prompt": "a"}'
    with ThreadPoolExecutor() as pool, hold(server, "a"):
        with socket.create_connection(("127.0.0.1", server.port)) as overdue:
            overdue.sendall(
                b"POST /v1/completions HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % len(body) + body
            )
            newer = [pool.submit(odds, server, "a")]

            def is_held_back() -> bool:
                if newer[-1].done():
                    newer.append(pool.submit(odds, server, "a"))
                return bool(server.metric("requests_waiting_for_load") == 2)

            until(is_held_back)
        assert newer[-1].result()
        assert server.metric("model_loads_total") == 1


def test_a_failed_load_fails_only_its_requests(start: Start, tmp_path: Path) -> None:
    models = copies(LLAMA, tmp_path, "ab")
    server = with_room_for(1.5, start, models)
    os.truncate(models[1], 20_000)
    with pytest.raises(openai.InternalServerError, match="cannot load b") as refusal:
        odds(server, "b")
    assert refusal.value.code == "model_load_failed"
    assert (loaded(server), server.fetch("/health")[0]) == (["a"], 200)
    shutil.copyfile(LLAMA, models[1])
    assert odds(server, "b") == odds(server, "a")


def test_a_model_comes_back_only_from_the_same_bytes(start: Start, tmp_path: Path) -> None:
    models = copies(LLAMA, tmp_path, "ab")
    server = with_room_for(1.5, start, models)
    expected = odds(server, "a")
    other = tmp_path / "other"
    other.write_bytes(retuned(LLAMA))
    shutil.copystat(models[0], other)
    other.replace(models[0])
    assert odds(server, "a") == odds(server, "b") == expected
    with pytest.raises(openai.InternalServerError, match="files have changed"):
        odds(server, "a")
    assert loaded(server) == ["b"]
    shutil.copyfile(LLAMA, models[0])
    assert odds(server, "a") == expected


@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, 999), lambda path: overwrite(path, retuned(path))])
def test_health_recovers_with_a_file_that_changed(start: Start, tmp_path: Path, damage: Callable[[Path], None]) -> None:
    [model] = copies(WITH_TABLE, tmp_path, "a")
    server = start(model)
    expected = odds(server, "a")
    damage(model)
    for _ in range(2):
        with pytest.raises(openai.InternalServerError, match="changed"):
            odds(server, "a")
        assert (server.fetch("/health")[0], server.metric("healthy")) == (503, 0)
    overwrite(model, WITH_TABLE.read_bytes())
    until(lambda: server.fetch("/health")[0] == 200)
    assert odds(server, "a") == expected


def test_a_projector_that_changed_before_the_first_image_is_an_error(start: Start, tmp_path: Path) -> None:
    folder = shutil.copytree(SEEING, tmp_path / "model", ignore=shutil.ignore_patterns("*q8_0*"))
    projector = folder / "mmproj-f16.gguf"
    server = start(folder / "model.gguf")
    overwrite(projector, retuned(projector))
    for _ in range(2):
        with pytest.raises(openai.InternalServerError, match="changed"):
            ask_about_image(server)
    overwrite(projector, (SEEING / projector.name).read_bytes())
    assert ask_about_image(server) == ask_about_image(start(SEEING / "model.gguf"))


def test_a_projector_that_turns_up_is_no_change(start: Start, tmp_path: Path) -> None:
    models = [Path(shutil.copyfile(SEEING / "model.gguf", tmp_path / f"{name}.gguf")) for name in "ab"]
    server = with_room_for(1.9, start, models)
    expected = odds(server, "a.gguf")
    for source in (FIXTURES / "vision/smolvlm", FIXTURES / "vision/qwen3-vl", SEEING):
        odds(server, "b.gguf")
        assert loaded(server) == ["b.gguf"]
        shutil.copyfile(source / "mmproj-f16.gguf", tmp_path / f"mmproj-{'f16' if source == SEEING else 'bf16'}.gguf")
        assert odds(server, "a.gguf") == expected


def put_in_cache(cache: Path, repo: str, files: dict[str, Path], commit: str = "a" * 40) -> Path:
    """Lays a repository out as huggingface_hub does where it cannot make links."""
    folder = cache / f"models--{repo.replace('/', '--')}"
    (folder / "snapshots" / commit).mkdir(parents=True)
    for name, source in files.items():
        shutil.copyfile(source, folder / "snapshots" / commit / name)
    (folder / "refs").mkdir(exist_ok=True)
    (folder / "refs/main").write_text(commit)
    return folder


def test_with_no_model_the_cache_is_served_and_nothing_is_fetched(
    start: Start, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    put_in_cache(tmp_path, "acme/Llama-GGUF", {"llama-F16.gguf": LLAMA})
    put_in_cache(tmp_path, "acme/Junk-GGUF", {"junk-F16.gguf": Path(__file__)})
    with socket.create_server(("127.0.0.1", 0)) as hub:
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.getsockname()[1]}")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        server = start("--parallel", "2")
        assert (listed(server), loaded(server)) == (["acme/Llama-GGUF:F16"], [])
        expected = odds(server, "any")
        for other in ("acme/Other", "acme/Junk-GGUF:F16", "acme/Llama-GGUF:Q4_0", "llama-gguf:q4_0"):
            with pytest.raises(openai.NotFoundError, match="tokmill pull"):
                odds(server, other)

        qwen = put_in_cache(tmp_path, "acme/Qwen", {file.name: file for file in CHATTER.with_name("hf").iterdir()})
        put_in_cache(tmp_path, "acme/Gone-GGUF", {"gone-F16.gguf": LLAMA})
        assert odds(server, "qwen", full_name="acme/Qwen") == odds(start(CHATTER.with_name("hf")), "any")
        assert odds(server, "acme/llama-gguf", full_name="acme/Llama-GGUF:F16") == expected
        shutil.rmtree(qwen.with_name("models--acme--Gone-GGUF"))
        for absent in ("acme/Gone-GGUF:F16", "acme/Gone-GGUF", "acme/Llama-GGUF:Q4_0", str(LLAMA)):
            with pytest.raises(openai.NotFoundError, match="tokmill pull"):
                odds(server, absent)
        assert listed(server) == ["acme/Llama-GGUF:F16", "acme/Qwen"]
        assert server.fetch("/v1/completions", b'{"prompt": "a"}')[0] == 400

        hub.setblocking(False)
        with pytest.raises(BlockingIOError):
            hub.accept()


def test_a_newer_revision_asks_for_a_restart(start: Start, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    names = ["acme/a:F16", "acme/b:F16"]
    for repo in ("acme/a", "acme/b"):
        put_in_cache(tmp_path, repo, {"model-F16.gguf": LLAMA})
    server = with_room_for(1.5, start, list(map(Path, names)))
    odds(server, names[1])
    put_in_cache(tmp_path, "acme/a", {"model-F16.gguf": CHATTER}, commit="b" * 40)
    with pytest.raises(openai.InternalServerError, match="newer revision has been pulled"):
        odds(server, names[0])


def test_a_projector_is_fetched_at_the_start_or_not_at_all(
    start: Start, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    files = {"seeing-F16.gguf": SEEING / "model.gguf", "mmproj-f16.gguf": SEEING / "mmproj-f16.gguf"}
    monkeypatch.setattr(test_hub_commands, "FILES", {name: path.read_bytes() for name, path in files.items()})
    asked = []

    class CountingHub(test_hub_commands.Hub):
        def log_request(self, *_: Any) -> None:
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), CountingHub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        named = start("acme/seeing")
        asked.clear()
        assert ask_about_image(named) == ask_about_image(start(SEEING / "model.gguf"))

        [projector] = tmp_path.glob("*/snapshots/*/mmproj*")
        projector.resolve().unlink()
        with pytest.raises(openai.BadRequestError, match="takes no images"):
            ask_about_image(start("--parallel", "2"))
        hub.shutdown()
    assert asked == []


def test_a_request_starts_from_the_servers_sampling(start: Start) -> None:
    def text(server: Server, **parameters: Any) -> Any:
        return server.chat(**parameters).choices[0].message.content

    plain = start(CHATTER)
    server = start(CHATTER, "--temperature", "2", "--top-k", "50", "--seed", "7", "--max-tokens", "9")
    assert text(server) == text(plain, temperature=2, seed=7, max_tokens=9, extra_body={"top_k": 50})
    assert server.complete("a", temperature=0).usage.completion_tokens == 9
    assert text(server, temperature=0, max_tokens=12) == text(plain, temperature=0, max_tokens=12) != text(server)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([LLAMA, CHATTER, "--name", "x", "--name", "x"], "two models are called x"),
        ([LLAMA, CHATTER, "--mmproj", LLAMA], "--mmproj suits only one model"),
        ([LLAMA, "--memory", "1K"], "--memory allows"),
        ([LLAMA, "--temperature", "-1"], "default sampling"),
    ],
)
def test_a_faulty_command_line_fails_at_the_start(arguments: list[Any], cause: str) -> None:
    command = [BINARY, "serve", *arguments, "--backend", "cpu", "--port", "0"]
    done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=120)
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
