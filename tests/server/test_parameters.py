"""Choices, echoes, other servers' spellings and unknown parameters."""

import json
from typing import Any

import numpy as np
import openai
import pytest
from conftest import CHATTER, ENDLESS, HI, MODELS, Server

LLAMA = MODELS / "llama/hf"
SAMPLED = {"max_tokens": 12, "temperature": 1.5, "seed": 3}
WRAPPED = {"name": "digit", "schema": {"enum": [1, 2]}}


@pytest.fixture(scope="module")
def server(start_for_module: Any) -> Server:
    return start_for_module(CHATTER, "--context", "1500", "--parallel", "2")


def post(server: Server, route: str, **body: Any) -> Any:
    status, text = server.fetch(f"/v1/{route}", json.dumps(body).encode())
    assert status == 200, text
    return json.loads(text)


def test_choices_differ_repeat_with_a_seed_and_count_their_prompt_once(server: Server) -> None:
    alone = server.chat(**SAMPLED)
    whole = server.chat(n=5, **SAMPLED)
    texts = [choice.message.content for choice in whole.choices]
    assert [choice.index for choice in whole.choices] == [0, 1, 2, 3, 4]
    assert len(set(texts)) == 5 and texts[0] == alone.choices[0].message.content
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (alone.usage.prompt_tokens, 5 * 12)
    assert server.chat(**SAMPLED | {"seed": 4}).choices[0].message.content not in texts

    request = {"model": "any", "messages": HI, "n": 5, "stream_options": {"include_usage": True}, **SAMPLED}
    streamed = [""] * 5
    *chunks, last = server.client.chat.completions.create(**request, stream=True)
    for [choice] in (chunk.choices for chunk in chunks):
        streamed[choice.index] += choice.delta.content or ""
    assert streamed == texts
    assert last.usage.total_tokens == whole.usage.total_tokens


def test_openais_client_adds_up_a_stream_of_several_choices(server: Server) -> None:
    def summary(reply: Any) -> Any:
        return [
            (choice.message.content, [entry.bytes for entry in choice.logprobs.content]) for choice in reply.choices
        ]

    for n in (3, 8):
        request = {"n": n, "temperature": 1, "max_tokens": 6, "seed": 3, "logprobs": True}
        with server.client.chat.completions.stream(model="any", messages=HI, **request) as stream:
            for _ in stream:
                pass
            assert summary(stream.current_completion_snapshot) == summary(server.chat(**request))


def test_log_probabilities_are_bounded_for_a_whole_request(start: Any) -> None:
    server = start(*ENDLESS)
    for route, body in [
        ("completions", {"prompt": [70] * 300, "n": 128, "echo": True, "logprobs": 20, "max_tokens": 0}),
        ("completions", {"prompt": "a", "logprobs": 20, "max_tokens": 40_000}),
        ("chat/completions", {"messages": HI, "n": 128, "logprobs": True, "top_logprobs": 20, "max_tokens": 89}),
        ("responses", {"input": "Hi", "top_logprobs": 20, "max_output_tokens": 6000}),
    ]:
        status, text = server.fetch(f"/v1/{route}", json.dumps(body).encode())
        assert status == 400 and "tokens in all" in text
    # A stream begins once its request has been accepted.
    server.complete([[70] * 4096] * 64, echo=True, logprobs=1, max_tokens=1, stream=True).close()


def test_a_default_length_gives_way_to_the_bound_on_log_probabilities(server: Server) -> None:
    # It is the context that ends this one.
    server.chat(logprobs=True, top_logprobs=20, max_tokens=10**6, stream=True).close()
    request = {"n": 128, "logprobs": True, "top_logprobs": 20, "stream": True, "extra_body": {"regex": "é{2000}"}}
    tokens = 0
    with server.chat(**request) as stream:
        for [choice] in (chunk.choices for chunk in stream):
            if choice.index == 0 and choice.logprobs:
                tokens += len(choice.logprobs.content)
            if choice.index == 0 and choice.finish_reason:
                break
    assert (choice.finish_reason, tokens) == ("length", 250_000 // 22 // 128)


def test_choices_compute_their_prompt_once(server: Server) -> None:
    before = server.metric("prompt_tokens_total") - server.metric("cached_tokens_total")
    usage = server.complete("Nobody has asked about the reef yet. " * 12, n=4, max_tokens=2).usage
    computed = server.metric("prompt_tokens_total") - server.metric("cached_tokens_total") - before
    assert usage.prompt_tokens - 1 <= computed < 1.5 * usage.prompt_tokens


def test_each_of_several_prompts_has_its_choices_in_order(server: Server) -> None:
    prompts = ["The keeper", [5, 17, 3], "A lamp"]
    alone = [server.complete(prompt, n=2, **SAMPLED) for prompt in prompts]
    together = server.complete(prompts, n=2, **SAMPLED)
    assert [choice.text for choice in together.choices] == [choice.text for one in alone for choice in one.choices]
    assert together.usage.prompt_tokens == sum(one.usage.prompt_tokens for one in alone)
    for too_many, parameter in [({"prompt": ["a"] * 129}, "prompt"), ({"prompt": ["a", "b"], "n": 65}, "n")]:
        with pytest.raises(openai.BadRequestError, match="128 choices") as refusal:
            server.complete(**too_many)
        assert refusal.value.param == parameter


def test_an_echo_has_the_scores_that_transformers_gives(start: Any) -> None:
    tokens = json.loads((LLAMA.parent / "case.json").read_text())["tokens"]
    logits = np.load(LLAMA.parent / "logits.npy").astype(np.float64)
    expected = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    server = start(LLAMA)
    # This is lm-evaluation-harness's request. It drops the last score, which must be there even for an end token.
    ending = {str(json.loads((LLAMA / "config.json").read_text())["eos_token_id"]): 100}
    for more in [{}, {"logit_bias": ending}]:
        reply = post(server, "completions", prompt=[tokens], echo=True, logprobs=1, max_tokens=1, temperature=0, **more)
        scores = reply["choices"][0]["logprobs"]
        assert [len(column) for column in scores.values()] == [len(tokens) + 1] * 4
        assert scores["token_logprobs"][0] is None and scores["top_logprobs"][0] is None
        rows = range(len(tokens) - 1)
        assert scores["token_logprobs"][1:-1] == pytest.approx(expected[rows, tokens[1:]], abs=0.02)
        assert [max(top.values()) for top in scores["top_logprobs"][1:]] == pytest.approx(expected.max(1), abs=0.02)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"n_predict": 3, "n_cmpl": 2}, {"max_tokens": 3, "n": 2}),
        ({"max_tokens": 9, "max_completion_tokens": 3.0}, {"max_tokens": 3}),
        ({"options": {"num_predict": 30, "repeat_penalty": 0.2, "num_ctx": 9}}, {"repetition_penalty": 0.2}),
        ({"repeat_penalty": 0.2, "repeat_last_n": 0}, {}),
        ({"repeat_penalty": 0.2, "repeat_last_n": -1}, {"repetition_penalty": 0.2}),
        ({"repeat_penalty": 0.2, "repeat_last_n": 2}, {"repetition_penalty": 0.2, "repetition_window": 2}),
        ({"top_k": -1, "min_keep": 1, "typical_p": 1, "cache_prompt": True, "best_of": 1}, {"top_k": 0}),
        ({"format": "json"}, {"response_format": {"type": "json_object"}}),
        ({"format": {"enum": [1, 2]}}, {"regex": "1|2"}),
        ({"json_schema": WRAPPED}, {"regex": "1|2"}),
        ({"response_format": {"type": "json_object", "schema": {"enum": [1, 2]}}}, {"regex": "1|2"}),
        ({"response_format": {"type": "json_object"}, "guided_json": {"enum": [1, 2]}}, {"regex": "1|2"}),
        ({"format": WRAPPED}, {"regex": "1|2"}),
        ({"response_format": {"type": "json_object", "schema": WRAPPED}}, {"regex": "1|2"}),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": WRAPPED}}}, {"regex": "1|2"}),
        ({"guided_json": json.dumps(WRAPPED)}, {"regex": "1|2"}),
        ({"json_schema": {"type": "text"}}, {}),
        ({"n_probs": 2}, {"logprobs": True, "top_logprobs": 2}),
    ],
)
def test_another_servers_spelling_means_the_same(server: Server, theirs: dict[str, Any], ours: dict[str, Any]) -> None:
    def choices(parameters: dict[str, Any]) -> Any:
        length = {} if {"n_predict", "options"} & parameters.keys() else {"max_tokens": 30}
        return post(server, "chat/completions", messages=HI, temperature=1, seed=1, **length | parameters)["choices"]

    assert choices(theirs) == choices(ours)


def test_a_repetition_window_changes_the_reply(server: Server) -> None:
    def text(window: int) -> str:
        penalty = {"repeat_penalty": 0.2, "repeat_last_n": window}
        return server.complete("The keeper lit the lamp", temperature=0, extra_body=penalty).choices[0].text

    assert len({text(0), text(1), text(-1)}) == 3


@pytest.mark.parametrize("route", ["responses", "messages"])
def test_the_other_dialects_honour_or_refuse_what_a_chat_knows(server: Server, route: str) -> None:
    request = {"input" if route == "responses" else "messages": HI, "max_tokens": 12, "temperature": 0}

    def text(**more: Any) -> str:
        reply = post(server, route, **request, **more)
        return (reply["output"][-1] if route == "responses" else reply)["content"][-1]["text"]

    plain = text(n=1, mirostat=0, response_format={"type": "text"})
    assert text(repeat_penalty=0.2) == text(repetition_penalty=0.2) != plain
    wrapped = {"format": {"type": "json_schema", "name": "digit", "schema": WRAPPED}}
    assert text(**{"text" if route == "responses" else "output_config": wrapped}) in ("1", "2")
    refused = {"response_format": {"type": "json_object"}, "guided_regex": "a", "grammar": "a", "mirostat": 2, "n": 3}
    for name, value in refused.items():
        status, error = server.fetch(f"/v1/{route}", json.dumps(request | {name: value}).encode())
        assert status == 400 and f"{name} is not supported" in error


def test_reasoning_is_switched_in_any_spelling(start: Any) -> None:
    template = "{{ 'a' if enable_thinking is false else 'b b b' }}{{ ' c' * 9 if reasoning_effort == 'high' }}"
    server = start(CHATTER, "--chat-template", template + "{{ messages[0].content }}")

    def length(**parameters: Any) -> int:
        return server.chat(max_tokens=0, extra_body=parameters).usage.prompt_tokens

    off = [length(think=False), length(enable_thinking=False), length(thinking={"type": "disabled"})]
    high = [length(think="high"), length(reasoning={"effort": "high"})]
    assert off == [length(reasoning_effort="none")] * 3
    assert high == [length(reasoning_effort="high")] * 2
    assert off[0] < length() < high[0]


def test_minus_one_leaves_the_length_and_the_seed_to_the_server(server: Server) -> None:
    assert server.complete("a", max_tokens=-1, extra_body={"regex": "(é中){20}"}).choices[0].text == "é中" * 20
    assert len({server.chat(**SAMPLED | {"seed": -1}).choices[0].message.content for _ in range(2)}) == 2


def test_the_servers_defaults_give_way_to_a_request(start: Any) -> None:
    server = start(CHATTER, "--max-tokens", "20", "--seed", "3", "--temperature", "1.5")
    reply = server.complete("a", n=2)
    assert reply.usage.completion_tokens == 2 * 20
    assert reply.choices[0].text != reply.choices[1].text
    assert server.complete("a", n=2).choices == reply.choices
    assert server.complete("a", max_tokens=2).usage.completion_tokens == 2


def test_an_unknown_parameter_is_logged_once_by_name(start: Any) -> None:
    server = start(CHATTER)
    plain = server.chat(max_tokens=3).choices
    for _ in range(2):
        unknown = {"colour": "secret", "two\nlines": 1, "x" * 5000: 1, "store": True, "keep_alive": "5m"}
        assert server.chat(max_tokens=3, extra_body=unknown).choices == plain
    tools = [{"type": "web_search"}, {"type": "function", "name": "f"}]
    post(server, "responses", input="Hi", tools=tools, max_output_tokens=0)
    for batch in range(12):
        server.chat(max_tokens=0, extra_body={f"p{batch}_{index}": 1 for index in range(30)})
    server.process.terminate()
    log = list(server.process.stderr)
    assert sum("tool web_search is not supported" in line for line in log) == 1
    lines = [line for line in log if "is unknown" in line]
    names = [line.split('"')[1] for line in lines]
    assert names[:3] == ["colour", "two\\nlines", "x" * 64]
    assert len(names) == len(set(names)) == 256 - 1
    assert "secret" not in "".join(lines)
