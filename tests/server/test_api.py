"""Requests and responses, through OpenAI's own client, which checks their shapes."""

import http.client
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import jsonschema
import openai
import pytest
from conftest import BINARY, CHATTER, HI, RECITER, client_of

CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "São Paulo"]}, "days": {"type": "integer", "minimum": 1, "maximum": 7}},
    "required": ["city", "days"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY, "strict": True}}]


@pytest.fixture(scope="module")
def server(start_for_module):
    return start_for_module(CHATTER, "--context", "1500")


def test_a_stream_has_the_text_the_odds_and_the_usage_of_the_whole(server):
    request = {"max_tokens": 20, "temperature": 1, "seed": 7, "logprobs": True, "top_logprobs": 2}
    whole = server.chat(**request)
    *chunks, last = server.chat(**request, stream=True, stream_options={"include_usage": True})
    choice, choices = whole.choices[0], [chunk.choices[0] for chunk in chunks]
    assert "".join(part.delta.content or "" for part in choices) == choice.message.content != ""
    assert [entry for part in choices for entry in part.logprobs.content] == choice.logprobs.content
    assert [len(entry.top_logprobs) for entry in choice.logprobs.content] == [2] * 20
    assert (choices[0].delta.role, choices[-1].finish_reason, choice.finish_reason) == ("assistant", "length", "length")
    assert last.usage.total_tokens == whole.usage.total_tokens == whole.usage.prompt_tokens + 20
    assert last.usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1
    assert server.chat(**request | {"seed": 8}).choices[0].message != choice.message


def test_a_text_completion_stops_and_counts(start):
    server = start(RECITER, "--draft", "mtp")
    whole = server.complete("The keeper climbs", stop=[" at dusk"], max_tokens=50, logprobs=1).choices[0]
    assert (whole.text, whole.finish_reason) == (" the tower", "stop")
    assert "".join(whole.logprobs.tokens).startswith(" the tower at dusk")
    # The client's types do not allow a text chunk without a reason, though OpenAI's own have none.
    body = json.dumps({"prompt": "The keeper climbs", "stop": " at dusk", "stream": True}).encode()
    *events, done = server.fetch("/v1/completions", body)[1].split("data: ")[1:]
    assert ("".join(json.loads(event)["choices"][0]["text"] for event in events), done) == (whole.text, "[DONE]\n\n")
    assert server.complete("The keeper climbs").usage.completion_tokens == 16


def test_formats_hold(server):
    response_format = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
    replies = {
        server.chat(response_format=response_format, temperature=2).choices[0].message.content for _ in range(20)
    }
    assert len(replies) > 1
    for reply in replies:
        jsonschema.validate(json.loads(reply), CITY)
    assert server.chat(response_format={"type": "json_object"}, max_tokens=3).choices[0].message.content[0] == "{"
    assert server.chat(extra_body={"regex": "é中"}).choices[0].message.content == "é中"


def test_a_call_comes_back_and_its_result_goes_in(server):
    request = {"model": "any", "messages": HI, "tools": TOOLS, "tool_choice": "required"}
    choice = server.client.chat.completions.create(**request).choices[0]
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content, call.function.name) == ("tool_calls", None, "weather")
    jsonschema.validate(json.loads(call.function.arguments), CITY)
    with server.client.chat.completions.stream(**request) as stream:
        pieces = [event.arguments_delta for event in stream if event.type == "tool_calls.function.arguments.delta"]
        streamed = stream.get_final_completion().choices[0].message
    assert len(pieces) > 2 and "".join(pieces) == call.function.arguments
    assert streamed.tool_calls[0].function.parsed_arguments == json.loads(call.function.arguments)

    result = {"role": "tool", "tool_call_id": call.id, "content": "Sleet"}
    prompts = [
        server.chat([*HI, choice.message, result | {"content": text}], tools=TOOLS, max_tokens=1).usage.prompt_tokens
        for text in ("Sleet", "Sleet and snow")
    ]
    assert prompts[0] < prompts[1]


@pytest.mark.parametrize("model", [(CHATTER,), (RECITER, "--draft", "mtp")])
def test_company_changes_no_reply(start, model):
    server = start(*model, "--context", "600", "--parallel", "6")

    def ask(index):
        sampling = {"temperature": 1, "seed": index} if index % 2 else {"temperature": 0}
        regex = {"regex": "[a-z ]+"} if index % 5 == 0 else {}
        prompt = f"{index} " + "The keeper climbs. " * (index * 2)
        return server.complete(prompt, max_tokens=150, extra_body=regex, **sampling).choices[0].text

    alone = [ask(index) for index in range(16)]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, range(16))) == alone
    assert len(set(alone)) > 4


@pytest.mark.parametrize(
    ("change", "parameter", "cause"),
    [
        ({"n": 0}, "n", "1 to 128"),
        ({"modalities": ["text", "audio"]}, "modalities", "not supported"),
        ({"extra_body": {"grammar": 'root ::= "a"'}}, "grammar", "not supported"),
        ({"extra_body": {"options": {"mirostat": 2}}}, "mirostat", "not supported"),
        ({"extra_body": {"repeat_last_n": -2}}, "repeat_last_n", "whole number"),
        ({"extra_body": {"min_keep": 2}}, "min_keep", "not supported"),
        ({"extra_body": {"n_predict": "all"}}, "n_predict", "whole number"),
        ({"extra_body": {"format": "json", "regex": "a"}}, None, "only one"),
        ({"max_tokens": -3}, "max_tokens", "whole number"),
        ({"temperature": -1}, None, "temperature"),
        ({"messages": []}, "messages", "at least one"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages", "with a url"),
        ({"messages": [{"role": "user", "content": "reef " * 2000}], "stream": True}, None, "context holds"),
        ({"tool_choice": "required"}, None, "no tools"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "x"}}}}, None, "enforced"),
    ],
)
def test_what_cannot_be_honoured_is_a_400(server, change, parameter, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as refusal:
        server.chat(**change)
    assert (refusal.value.type, refusal.value.param) == ("invalid_request_error", parameter)
    assert (refusal.value.code == "context_length_exceeded") == (cause == "context holds")


def test_a_request_reaches_a_template_that_the_server_was_given(start):
    template = "{{ opening }}{{ reasoning_effort }}{{ messages[-1].content }}<|im_end|>"
    server = start(RECITER, "--chat-template", template, "--template-variables", '{"opening": "The "}')

    def ask(text, **parameters):
        messages = [{"role": "assistant", "content": text}]
        extra = {"continue_final_message": True, "add_generation_prompt": False, **parameters}
        reply = server.chat(messages, max_tokens=4, extra_body=extra)
        return reply.usage.prompt_tokens, reply.choices[0].message.content

    def complete(prompt):
        reply = server.complete(prompt, max_tokens=4)
        return reply.usage.prompt_tokens, reply.choices[0].text

    assert ask("keeper climbs") == complete("The keeper climbs")
    assert ask(" climbs", chat_template_kwargs={"opening": "The keeper"}) == complete("The keeper climbs")
    assert ask(" tide", reasoning_effort="high") == complete("The high tide")


def test_every_refusal_has_openais_shape(server):
    for expected, (status, body) in [
        (400, server.fetch("/v1/chat/completions", b"{")),
        (400, server.fetch("/v1/chat/completions", b"[" * 100_000)),
        (400, server.fetch("/v1/completions", b'{"prompt": [999999]}')),
        (404, server.fetch("/v1/embeddings", b"{}")),
        (404, server.fetch("/v1/models/other")),
        (405, server.fetch("/v1/completions")),
        (413, server.fetch("/v1/completions", b" " * (5 << 20))),
        (415, server.fetch("/v1/completions", b'{"prompt": "a"}', Origin="http://localhost:1")),
    ]:
        assert (status, list(json.loads(body)["error"])) == (expected, ["message", "type", "param", "code"])
    assert server.chat(n=1, frequency_penalty=0, user="u", max_tokens=0).choices[0].message.content == ""


def test_a_key_guards_all_but_health(start):
    server = start(CHATTER, "--api-key", "secret", "--name", "acme/tiny")
    for call in [server.chat, server.client.models.list, client_of(server.url, "secre").models.list]:
        with pytest.raises(openai.AuthenticationError):
            call()
    assert [server.fetch(path)[0] for path in ("/health", "/metrics")] == [200, 401]
    models = client_of(server.url, "secret").models
    assert [model.id for model in models.list()] == [models.retrieve("acme/tiny").id] == ["acme/tiny"]


def test_a_refusal_before_the_body_says_that_the_connection_ends(start):
    server = start(CHATTER, "--api-key", "secret")
    for path, status in [("/v1/chat/completions", 401), ("/nothing", 404), ("/health", 405)]:
        with closing(http.client.HTTPConnection(urlsplit(server.url).netloc)) as connection:
            connection.request("POST", path, headers={"Content-Length": "100"})
            response = connection.getresponse()
            assert (response.status, response.getheader("Connection")) == (status, "close")


def test_metrics_count_requests_and_tokens(start):
    server = start(CHATTER)
    usage = server.chat(max_tokens=5).usage
    server.fetch("/v1/completions", b"{")
    assert [server.metric("requests_total", status=status) for status in ("200", "400")] == [1, 1]
    names = ("prompt_tokens_total", "generated_tokens_total", "first_token_seconds_count", "reply_seconds_count")
    assert [server.metric(name) for name in names] == [usage.prompt_tokens, 5, 1, 1]


def test_the_first_request_finds_a_saved_system_prompt_cached(start, tmp_path):
    system, cache = "You keep the lamp on the reef. " * 8, tmp_path / "keeper.state"
    make = [BINARY, "chat", CHATTER, "--backend", "cpu", "--system", system, "--prompt-cache", cache]
    subprocess.run(make, stdin=subprocess.DEVNULL, check=True)
    server = start(CHATTER, "--prompt-cache", cache)
    usage = server.chat([{"role": "system", "content": system}, *HI], max_tokens=1).usage
    assert usage.prompt_tokens_details.cached_tokens > 0.8 * usage.prompt_tokens
