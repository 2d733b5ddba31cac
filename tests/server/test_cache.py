"""Long contexts, shared prefixes, and a cache that is full."""

import json
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from conftest import CHATTER, MODELS, Server

Start = Callable[..., Server]
Message = dict[str, str]

DENSE_AND_RECURRENT = pytest.mark.parametrize(
    "model", [CHATTER, MODELS / "qwen35/model.gguf"], ids=["dense", "recurrent"]
)
STORY = "the mill and the river. " * 40


def said(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def trained_for(tokens: int, folder: Path) -> Path:
    """A miniature whose header says that it was trained for this context."""
    shutil.copytree(MODELS / "lfm2/hf", folder, dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text())
    config["max_position_embeddings"] = tokens
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@DENSE_AND_RECURRENT
def test_concurrent_requests_all_reuse_a_system_prompt(start: Start, model: Path) -> None:
    server = start(model)

    def ask(question: str) -> tuple[int, int]:
        usage = server.chat([said("system", STORY), said("user", question)], max_tokens=4).usage
        return usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens

    beside_the_story = server.chat([said("user", "00?")], max_tokens=0).usage.prompt_tokens
    ask("warm up")
    with ThreadPoolExecutor(8) as pool:
        for prompt, cached in pool.map(ask, [f"{number:02}?" for number in range(30)]):
            assert cached > 400
            assert prompt - cached <= beside_the_story


@DENSE_AND_RECURRENT
def test_two_long_chats_keep_their_history_between_short_requests(start: Start, model: Path) -> None:
    server = start(model, "--parallel", "1")
    chats = {name: [said("user", f"{name}: {STORY}")] for name in ("north", "south")}
    opening = len("<|im_start|>assistant\n")
    earlier_prompt = dict.fromkeys(chats, 0)
    for turn in range(3):
        for name, messages in chats.items():
            usage = server.chat(messages, max_tokens=4).usage
            assert usage.prompt_tokens_details.cached_tokens >= earlier_prompt[name] - opening
            earlier_prompt[name] = usage.prompt_tokens
            messages += [said("assistant", "Yes."), said("user", "And then?")]
            for short in range(3):
                server.chat([said("user", f"{short} {turn} {name}")], max_tokens=2)


def test_with_no_flags_a_prompt_may_be_as_long_as_the_model_was_trained_for(start: Start, tmp_path: Path) -> None:
    server = start(trained_for(32_768, tmp_path))
    assert json.loads(server.fetch("/v1/models")[1])["data"][0]["max_model_len"] == 32_768
    usage = server.complete([index % 250 for index in range(20_000)], max_tokens=2).usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (20_000, 2)
    with pytest.raises(openai.BadRequestError) as refusal:
        server.complete([5] * 32_769)
    assert refusal.value.code == "context_length_exceeded"


def test_the_limit_on_a_body_grows_with_the_context(start: Start, tmp_path: Path) -> None:
    server = start(trained_for(262_144, tmp_path))
    request = b'{"prompt": "a", "max_tokens": 1}'
    assert [server.fetch("/v1/completions", request.ljust(mib << 20))[0] for mib in (7, 9)] == [200, 413]


def test_a_small_cache_shortens_the_context_and_makes_requests_wait(
    start: Start,
) -> None:
    server = start(MODELS / "llama/model.gguf", "--cache-memory", "64K")
    context = json.loads(server.fetch("/v1/models")[1])["data"][0]["max_model_len"]
    assert 64 <= context < 2048

    def fill_context(first: int) -> list[float]:
        reply = server.complete([first, 5, 6], max_tokens=4096, temperature=0, logprobs=0)
        assert reply.usage.total_tokens == context
        return reply.choices[0].logprobs.token_logprobs

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fill_context, range(4))) == [fill_context(first) for first in range(4)]
    assert server.fetch("/health")[0] == 200
