"""`/v1/responses`, through OpenAI's own client, which checks the shapes of objects and events."""

import base64
import json
from typing import Literal

import openai
import pydantic
import pytest
from conftest import CHATTER, FIXTURES
from scripted import (
    ANSWER,
    CALLS,
    PATCH,
    PLACE,
    REMARK,
    THOUGHT,
    WEATHER,
    assert_last_prompt_was,
    chat_call,
    chat_tool,
    write_model,
)

TOOL = {"type": "function", "name": "weather", "parameters": PLACE}
FILES = {"type": "namespace", "name": "files", "description": "", "tools": [{"type": "custom", "name": "patch"}]}
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def server(start_for_module, tmp_path_factory):
    return start_for_module(write_model(tmp_path_factory.mktemp("scripted")), "--context", "2000")


def create(server, input="Hi", stream=False, **parameters):
    """Gives the response. A stream's events must add up to it."""
    reply = server.client.responses.create(model="any", input=input, stream=stream, **parameters)
    if not stream:
        return reply
    events = list(reply)
    response = events[-1].response
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [event.type for event in events[:2]] == ["response.created", "response.in_progress"]
    assert events[-1].type == f"response.{response.status}"
    indices = [event.output_index for event in events[2:-1]]
    assert indices == sorted(indices)
    for index, item in enumerate(response.output):
        added, *inner, done = (event for event in events[2:-1] if event.output_index == index)
        assert (added.type, added.item.id, done.item) == ("response.output_item.added", item.id, item)
        assert all(event.item_id == item.id for event in inner)
        for kind, whole in texts_of(item).items():
            assert "".join(event.delta for event in inner if event.type == f"response.{kind}.delta") == whole
            assert sum(event.type == f"response.{kind}.done" for event in inner) == 1
    return response


def texts_of(item):
    match item.type:
        case "reasoning":
            return {"reasoning_text": item.content[0].text, "reasoning_summary_text": item.summary[0].text}
        case "message":
            return {"output_text": item.content[0].text}
        case "function_call":
            return {"function_call_arguments": item.arguments}
        case "custom_tool_call":
            return {"custom_tool_call_input": item.input}
    return {}


def user(content):
    return {"role": "user", "content": content}


@streamed_or_not
def test_a_tool_loop_ends_in_an_answer(server, stream):
    history = [user("How is the weather?")]
    first = create(server, history, stream, tools=[TOOL])
    reasoning, remark, *calls = first.output
    assert (first.status, reasoning.content[0].text, remark.content[0].text) == ("completed", THOUGHT, REMARK)
    assert [json.loads(call.arguments) for call in calls] == CALLS
    assert 0 < first.usage.output_tokens_details.reasoning_tokens <= 3 < first.usage.output_tokens
    assert len({item.id for item in first.output} | {call.call_id for call in calls}) == 6

    history += first.output
    for call in calls:
        result = WEATHER[json.loads(call.arguments)["city"]]
        history.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
    second = create(server, history, stream, tools=[TOOL])
    assert (second.output_text, second.usage.output_tokens_details.reasoning_tokens) == (ANSWER, 0)


def test_arguments_come_as_they_are_made_and_the_clients_helper_follows(server):
    with server.client.responses.stream(model="any", input="Hi", tools=[TOOL | {"strict": False}]) as stream:
        snapshots = [event.snapshot for event in stream if event.type == "response.function_call_arguments.delta"]
        calls = stream.get_final_response().output[2:]
    assert len(snapshots) > len(calls) == 2
    assert snapshots[-1] == calls[-1].arguments


def test_items_make_the_prompt_of_the_same_chat(server):
    items = [
        {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "Be brief."}]},
        user([{"type": "input_text", "text": "One"}, {"type": "input_text", "text": "Two"}]),
        {"type": "web_search_call", "id": "ws_1", "status": "completed"},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}], "encrypted_content": "gAAAA"},
        {"type": "function_call", "call_id": "a", "name": "find", "namespace": "maps", "arguments": '{"city": "Rome"}'},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Wait"}]},
        {"type": "custom_tool_call", "call_id": "b", "name": "run", "input": "ls"},
        {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_text", "text": "Found"}]},
        {"type": "custom_tool_call_output", "call_id": "b", "output": "Ran"},
    ]
    maps = {"type": "namespace", "name": "maps", "description": "Maps.", "tools": [TOOL | {"name": "find"}]}
    usage = create(server, items, instructions="Help.", tools=[maps]).usage
    calls = [chat_call("a", "maps__find", {"city": "Rome"}), chat_call("b", "run", {"input": "ls"})]
    messages = [
        {"role": "system", "content": "Help."},
        {"role": "system", "content": "Be brief."},
        user("One\nTwo"),
        {"role": "assistant", "content": "Wait", "reasoning_content": "Hm", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "a", "content": "Found"},
        {"role": "tool", "tool_call_id": "b", "content": "Ran"},
    ]
    tools = [chat_tool("maps__find", description="Maps.")]
    assert_last_prompt_was(server, usage.input_tokens, messages, tools=tools)
    counted = server.client.responses.input_tokens.count(model="any", input=items, instructions="Help.", tools=[maps])
    assert counted.input_tokens == usage.input_tokens


def test_references_and_encrypted_reasoning_stand_for_their_text(server):
    def check(question, items):
        usage = create(server, [user(question), *items, user("Go on")]).usage
        reply = {"role": "assistant", "content": REMARK, "reasoning_content": THOUGHT}
        assert_last_prompt_was(server, usage.input_tokens, [user(question), reply, user("Go on")])

    reasoning, remark, *_ = create(server, tools=[TOOL]).output
    check("By reference", [{"type": "item_reference", "id": reasoning.id}, {"id": remark.id}])

    reasoning, remark, *_ = create(server, tools=[TOOL], store=False).output
    check("Encrypted", [{"type": "reasoning", "summary": [], "encrypted_content": reasoning.encrypted_content}, remark])
    with pytest.raises(openai.BadRequestError, match="does not have the item .* store: false"):
        create(server, [{"type": "item_reference", "id": remark.id}])


@streamed_or_not
def test_the_tools_of_an_agent_come_back_as_they_were_offered(server, stream):
    request = {
        "tools": [{"type": "tool_search", "execution": "client", "parameters": {}}, {"type": "web_search"}],
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "reasoning": {"summary": "auto"},
        "text": {"verbosity": "low"},
        "prompt_cache_key": "a",
        "extra_body": {"client_metadata": {"turn_id": "b"}},
    }
    [search] = create(server, "Hi", stream, **request).output
    assert (search.type, search.execution, search.arguments) == ("tool_search_call", "client", {"query": "files"})

    found = {"type": "tool_search_output", "call_id": search.call_id, "tools": [FILES]}
    added = {"type": "additional_tools", "role": "developer", "tools": [FILES]}
    for items in [[user("Hi"), search, found], [added, user("Hi")]]:
        [call] = create(server, items, stream, **request).output
        assert (call.type, call.namespace, call.name, call.input) == ("custom_tool_call", "files", "patch", PATCH)


def test_choices_of_tools_and_of_effort_reach_the_model(server):
    def kinds(**parameters):
        return [item.type for item in create(server, **{"tools": [TOOL, TOOL | {"name": "other"}]} | parameters).output]

    def allow(name):
        return {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": name}]}

    assert kinds(reasoning={"effort": "none"}, parallel_tool_calls=False) == ["message", "function_call"]
    assert kinds(tool_choice="none") == kinds(tool_choice=allow("other")) == ["message"]
    assert kinds(tool_choice=allow("weather"))[-1] == "function_call"
    assert kinds(tools=[TOOL | {"defer_loading": True}]) == ["message"]
    assert kinds(tools=[TOOL | {"defer_loading": True}, {"type": "tool_search"}])[-1] == "function_call"


@streamed_or_not
def test_a_reply_that_is_cut_off_is_incomplete(server, stream):
    response = create(server, "Hi", stream, max_output_tokens=2, metadata={"a": "b"})
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (response.output_text, response.output[0].status) == ("Hello there", "incomplete")
    assert (response.max_output_tokens, response.metadata) == (2, {"a": "b"})
    in_a_call = create(server, "Hi", stream, tools=[TOOL], max_output_tokens=6)
    # Only a stream has begun the call by then.
    statuses = [item.status for item in in_a_call.output if item.type == "function_call"]
    assert statuses == (["incomplete"] if stream else [])


def test_formats_forced_calls_and_odds_hold_on_a_model_that_babbles(start):
    class Trip(pydantic.BaseModel):
        city: Literal["Oslo", "São Paulo"]
        is_far: bool

    server = start(CHATTER, "--context", "1500")
    assert server.client.responses.parse(model="any", input="Hi", text_format=Trip).output_parsed.city in WEATHER
    assert create(server, text={"format": {"type": "json_object"}}, max_output_tokens=2).output_text[0] == "{"
    tool = {
        "type": "function",
        "name": "trip",
        "parameters": Trip.model_json_schema() | {"additionalProperties": False},
    }
    for choice in ["required", {"type": "function", "name": "trip"}]:
        [call] = create(server, "Hi", True, tools=[tool], tool_choice=choice).output
        Trip.model_validate_json(call.arguments)

    sampling = {"temperature": 1.5, "top_p": 0.9, "top_logprobs": 2, "extra_body": {"seed": 3}}
    [part] = create(server, max_output_tokens=8, **sampling).output[0].content
    choice = server.chat(max_tokens=8, logprobs=True, **sampling).choices[0]
    assert part.text == choice.message.content
    assert [entry.model_dump() for entry in part.logprobs] == [entry.model_dump() for entry in choice.logprobs.content]


def test_images_give_the_references_reply(start):
    folder = FIXTURES / "vision/qwen35"
    case = json.loads((folder / "case.json").read_text())
    files = [base64.b64encode((folder / name).read_bytes()).decode() for name in case["images"]]
    images = [{"type": "input_image", "image_url": f"data:image/png;base64,{file}"} for file in files]
    question = user([*images, {"type": "input_text", "text": case["prompt"]}])
    response = create(start(folder / "model.gguf"), [question], temperature=0, max_output_tokens=len(case["tokens"]))
    assert (response.output_text, response.usage.input_tokens) == (case["text"], len(case["prompt_tokens"]))


@pytest.mark.parametrize(
    ("change", "parameter", "cause"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "stores no conversations"),
        ({"background": True}, "background", "not supported"),
        ({"input": []}, "input", "no input"),
        ({"input": [user("a"), {"type": "computer_call"}]}, "input", r"input\[1\]: .*computer_call"),
        ({"input": [user([{"type": "input_file", "file_id": "a"}])]}, "input", r"content\[0\]: .*input_file"),
        ({"input": [user([{"type": "input_image", "image_url": ""}] * 33)]}, "input", "33 images"),
        ({"input": [{"type": "function_call_output", "output": ""}]}, "input", "no call_id"),
        ({"input": [7]}, "input", "an object"),
        ({"tools": [TOOL, {"type": "file_search"}]}, "tools", "no built-in tools such as file_search"),
        ({"tools": [{"type": "web_search"}]}, "tools", "cannot search the web"),
        ({"tools": [TOOL, TOOL]}, "tools", "two tools"),
        ({"tools": [TOOL], "tool_choice": {"type": "web_search"}}, "tool_choice", "auto, none"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format", "with a schema"),
        ({"reasoning": {"effort": "vast"}}, "reasoning.effort", "one of none"),
        ({"input": "reef " * 2000, "stream": True}, None, "context holds"),
    ],
)
def test_what_cannot_be_honoured_is_a_400(server, change, parameter, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as refusal:
        create(server, **change)
    assert refusal.value.param == parameter


def test_what_the_context_does_not_bound_has_limits_of_its_own(server):
    response = create(server, metadata={"a": "b" * (256 << 10)}, temperature=0.5)
    assert (response.metadata, response.temperature) == ({}, 0.5)
    tools = [{"type": "function", "name": f"f{index}", "defer_loading": True} for index in range(4097)]
    status, body = server.fetch("/v1/responses", json.dumps({"input": "Hi", "tools": tools}).encode())
    assert (status, json.loads(body)["error"]["message"]) == (400, "tools[4096]: a request can have 4096 tools")


def test_events_are_named_and_nothing_follows_the_last(server):
    events = server.fetch("/v1/responses", b'{"input": "Hi", "stream": true}')[1].strip().split("\n\n")
    for event in events:
        lines = dict(line.split(": ", 1) for line in event.split("\n"))
        assert lines["event"] == json.loads(lines["data"])["type"]
    assert lines["event"] == "response.completed"
