"""`/v1/messages`, through Anthropic's own client, which checks the shapes of objects and events."""

import base64
import json
import re
from typing import Literal

import anthropic
import pydantic
import pytest
from conftest import CHATTER, FIXTURES, HI
from scripted import (
    ANSWER,
    CALLS,
    PLACE,
    REMARK,
    THOUGHT,
    WEATHER,
    assert_last_prompt_was,
    chat_call,
    chat_tool,
    write_model,
)

TOOL = {"name": "weather", "input_schema": PLACE}
CONTEXT = 2000
EVENT_ORDER = (
    "message_start( content_block_start( content_block_delta)* content_block_stop)* message_delta message_stop"
)
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def server(start_for_module, tmp_path_factory):
    return start_for_module(write_model(tmp_path_factory.mktemp("scripted")), "--context", str(CONTEXT))


def client_of(server, **credentials):
    credentials = credentials or {"api_key": "any"}
    return anthropic.Anthropic(base_url=server.url, max_retries=0, _strict_response_validation=True, **credentials)


def create(server, messages=HI, stream=False, **parameters):
    request = {"model": "any", "max_tokens": 100, "messages": messages} | parameters
    with client_of(server) as client:
        if not stream:
            return client.messages.create(**request)
        with client.messages.stream(**request) as events:
            kinds = [event.type for event in events if event.type.startswith(("message_", "content_block_"))]
            assert re.fullmatch(EVENT_ORDER, " ".join(kinds))
            return events.get_final_message()


def prompt_tokens(message):
    usage = message.usage
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def text(words, **members):
    return {"type": "text", "text": words, **members}


@streamed_or_not
def test_a_tool_loop_ends_in_an_answer(server, stream):
    first = create(server, HI, stream, tools=[TOOL])
    remark, *calls = first.content
    assert (first.stop_reason, remark.text, [call.input for call in calls]) == ("tool_use", REMARK, CALLS)

    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": WEATHER[call.input["city"]]} for call in calls
    ]
    second = create(server, [*HI, assistant(first.content), user(results)], stream, tools=[TOOL])
    assert (second.stop_reason, [block.text for block in second.content]) == ("end_turn", [ANSWER])
    assert second.usage.cache_read_input_tokens > 0


def test_a_client_is_not_told_to_run_a_call_that_proved_faulty(server):
    tools = [{"name": "faulty", "input_schema": PLACE}]
    whole = create(server, tools=tools)
    assert [block.type for block in whole.content] == ["text", "tool_use"] and whole.stop_reason == "tool_use"
    streamed = create(server, stream=True, tools=tools)
    assert [block.type for block in streamed.content] == ["tool_use", "text", "tool_use"]
    assert streamed.stop_reason == "end_turn"


def test_a_calls_input_comes_as_it_is_made(server):
    events = client_of(server).messages.create(model="any", max_tokens=100, messages=HI, tools=[TOOL], stream=True)
    pieces = [event.delta.partial_json for event in events if event.type == "content_block_delta" and event.index == 1]
    assert len(pieces) > 1
    assert json.loads("".join(pieces)) == CALLS[0]


@streamed_or_not
@pytest.mark.parametrize(
    ("thinking", "shown"),
    [({"type": "enabled", "budget_tokens": 1024}, THOUGHT), ({"type": "adaptive", "display": "omitted"}, "")],
)
def test_thinking_goes_back_to_the_model_even_if_it_is_not_shown(server, stream, thinking, shown):
    message = create(server, HI, stream, tools=[TOOL], thinking=thinking)
    thought, remark, *_ = message.content
    assert (thought.type, thought.thinking, bool(thought.signature)) == ("thinking", shown, True)
    assert 0 < message.usage.output_tokens_details.thinking_tokens < message.usage.output_tokens

    question = user(f"{stream} {thinking}")
    length = prompt_tokens(create(server, [question, assistant([thought, remark]), *HI]))
    assert_last_prompt_was(server, length, [question, assistant(REMARK) | {"reasoning_content": THOUGHT}, *HI])


def test_blocks_make_the_prompt_of_the_same_chat(server):
    cached = {"cache_control": {"type": "ephemeral"}}
    document = {
        "type": "document",
        "title": "Log",
        "source": {"type": "text", "media_type": "text/plain", "data": "Fog"},
    }
    calls = [{"type": "tool_use", "id": name, "name": "find", "input": {"city": name}} for name in "ab"]
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "tool_reference", "tool_name": "found"}]},
        {"type": "tool_result", "tool_use_id": "b", "content": "Lost", "is_error": True},
    ]
    request = {
        "model": "any",
        "system": [text("x-anthropic-billing-header: cc_version=1;"), text("Help."), text("Be brief.", **cached)],
        "messages": [
            user("One"),
            user([document, text("Two")]),
            {"role": "system", "content": "Soon gone", "clear_at": "next_user_message"},
            assistant([{"type": "redacted_thinking", "data": "EqQB"}, text("Wait"), *calls]),
            user([*results, text("Three")]),
            {"role": "system", "content": [text("It is late.", **cached)]},
        ],
        "tools": [
            TOOL | {"name": "find", "description": "Finds."} | cached,
            TOOL | {"name": "found", "defer_loading": True},
            TOOL | {"name": "unseen", "defer_loading": True},
            {"type": "web_search_20250305", "name": "web_search"},
        ],
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "betas": ["context-management-2025-06-27"],
    }
    messages = client_of(server).beta.messages
    length = prompt_tokens(messages.create(**request, max_tokens=1, metadata={"user_id": "u"}))
    assert messages.count_tokens(**request).input_tokens == length
    chat = [
        {"role": "system", "content": "Help.\nBe brief."},
        user("One\nLog\nFog\nTwo"),
        assistant("Wait") | {"tool_calls": [chat_call(name, "find", {"city": name}) for name in "ab"]},
        {"role": "tool", "tool_call_id": "a", "content": "The tool found can now be called."},
        {"role": "tool", "tool_call_id": "b", "content": "Error:\nLost"},
        user("Three"),
        {"role": "system", "content": "It is late."},
    ]
    assert_last_prompt_was(server, length, chat, tools=[chat_tool("find", description="Finds."), chat_tool("found")])


@streamed_or_not
def test_a_message_says_why_it_ended(server, stream):
    def ending(messages=HI, **parameters):
        message = create(server, messages, stream, **parameters)
        return "".join(block.text for block in message.content), message.stop_reason, message.stop_sequence

    assert ending(stop_sequences=["never"]) == ("Hello there.", "end_turn", None)
    assert ending(stop_sequences=["here", "o th"]) == ("Hell", "stop_sequence", "o th")
    assert ending(max_tokens=2) == ("Hello there", "max_tokens", None)
    assert ending(max_tokens=0) == ("", "max_tokens", None)
    framing = prompt_tokens(create(server, [user("a")])) - 1
    assert ending([user("a" * (CONTEXT - framing - 1))])[1] == "model_context_window_exceeded"


def test_a_last_message_of_the_assistant_is_continued(server):
    # The scripted model goes on from a cue, wherever that comes from.
    assert create(server, [*HI, assistant("A")]).content[0].text == ANSWER
    assert create(server, [*HI, assistant("")]).content[0].text == "Hello there."


def test_a_choice_of_tools_reaches_the_model(server):
    def kinds(**choice):
        return [block.type for block in create(server, tools=[TOOL], tool_choice=choice).content]

    assert kinds(type="none") == ["text"]
    assert kinds(type="auto", disable_parallel_tool_use=True) == ["text", "tool_use"]


def test_formats_forced_calls_and_sampling_hold_on_a_model_that_babbles(start):
    class Trip(pydantic.BaseModel):
        city: Literal["Oslo", "São Paulo"]
        is_far: bool

    server = start(CHATTER, "--context", "1500")
    message = client_of(server).messages.parse(model="any", max_tokens=100, messages=HI, output_format=Trip)
    assert message.parsed_output.city in WEATHER
    tool = {"name": "trip", "input_schema": Trip.model_json_schema() | {"additionalProperties": False}}
    for choice in [{"type": "any"}, {"type": "tool", "name": "trip"}]:
        [call] = create(server, HI, True, tools=[tool], tool_choice=choice).content
        Trip.model_validate(call.input)
    sampling = {"max_tokens": 8, "extra_body": {"temperature": 1, "top_k": 9, "seed": 3}}
    assert create(server, **sampling).content[0].text == server.chat(**sampling).choices[0].message.content


def test_images_give_the_references_reply_and_have_their_own_allowance(start):
    folder = FIXTURES / "vision/qwen35"
    case = json.loads((folder / "case.json").read_text())
    files = [(folder / name).read_bytes() for name in case["images"]]
    # What follows the end of a PNG is not read.
    files[0] += bytes(4 << 20)
    sources = [{"type": "base64", "media_type": "image/png", "data": base64.b64encode(file).decode()} for file in files]
    messages = [user([*({"type": "image", "source": source} for source in sources), text(case["prompt"])])]
    server = start(folder / "model.gguf")
    # The reference leaves thinking to the template, which then thinks.
    extra = {"temperature": 0, "chat_template_kwargs": {"enable_thinking": None}}
    message = create(server, messages, max_tokens=len(case["tokens"]), extra_body=extra)
    assert (message.content[0].text, prompt_tokens(message)) == (case["text"], len(case["prompt_tokens"]))


def test_a_prompt_that_is_too_long_is_counted_and_refused(server):
    def count(words):
        return client_of(server).messages.count_tokens(model="any", messages=[user(words)]).input_tokens

    assert count("a" * 3 * CONTEXT) - count("a") == 3 * CONTEXT - 1
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        create(server, [user("a" * 3 * CONTEXT)], stream=True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"messages": []}, "at least one"),
        ({"messages": [{"role": "tool", "content": "a"}]}, "role tool"),
        ({"messages": [{"role": "user"}]}, "no content"),
        ({"messages": [user([])]}, "every message is empty"),
        ({"messages": [*HI, user([{"type": "text"}])]}, r"messages\[1\]: content\[0\]: it has no text"),
        ({"messages": [user([{"type": "document", "source": {"type": "base64", "data": ""}}])]}, "no PDFs"),
        ({"messages": [user([{"type": "tool_result", "content": [{"type": "image"}] * 33}])]}, "33 images"),
        ({"tools": [TOOL, {"type": "bash_20250124", "name": "bash"}]}, "no built-in tools such as bash"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "cannot search the web"),
        ({"tools": [TOOL], "tool_choice": {"type": "tool", "name": "other"}}, "no tool called"),
        ({"thinking": {"type": "deep"}}, "thinking must be"),
        ({"stop_sequences": [1]}, "stop_sequences must be"),
        ({"extra_body": {"mcp_servers": [{"name": "a"}]}}, "mcp_servers is not supported"),
        ({"extra_body": {"context_management": {"edits": [{"type": "compact_20260112"}]}}}, "context_management"),
    ],
)
def test_what_cannot_be_honoured_is_a_400(server, change, cause):
    with pytest.raises(anthropic.BadRequestError, match=cause) as refusal:
        create(server, **change)
    assert (refusal.value.body["type"], refusal.value.body["error"]["type"]) == ("error", "invalid_request_error")


def test_a_key_comes_in_either_header_and_every_refusal_has_anthropics_shape(start):
    server = start(CHATTER, "--api-key", "secret")
    for credentials in [{"api_key": "secret"}, {"auth_token": "secret"}]:
        assert client_of(server, **credentials).messages.count_tokens(model="any", messages=HI).input_tokens > 0
    key = {"x-api-key": "secret"}
    for expected, (status, body) in [
        ((401, "authentication_error"), server.fetch("/v1/messages", b"{}")),
        ((400, "invalid_request_error"), server.fetch("/v1/messages/count_tokens", b"{", **key)),
        ((404, "not_found_error"), server.fetch("/v1/messages/batches", b"{}", **key)),
        ((413, "request_too_large"), server.fetch("/v1/messages", b" " * (5 << 20), **key)),
    ]:
        assert json.loads(body)["type"] == "error"
        assert (status, json.loads(body)["error"]["type"]) == expected
