"""A released model, which TOKMILL_REAL_MODEL names: HuggingFaceTB/SmolLM2-135M-Instruct is enough."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

MODEL = os.environ.get("TOKMILL_REAL_MODEL")
pytestmark = pytest.mark.skipif(not MODEL, reason="TOKMILL_REAL_MODEL is not set")
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 20},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "pets": {"type": "array", "items": {"enum": ["cat", "dog", "fish"]}, "maxItems": 2},
    },
    "required": ["name", "age", "pets"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def server(start_for_module):
    return start_for_module(MODEL, "--quantize", "q8_0", "--context", "512")


def user(text):
    return [{"role": "user", "content": text}]


def test_streamed_text_is_the_unstreamed_text(server):
    request = {"messages": user("What is the capital of France?"), "max_tokens": 40}
    text = server.chat(**request).choices[0].message.content
    assert "".join(chunk.choices[0].delta.content or "" for chunk in server.chat(**request, stream=True)) == text
    assert "Paris" in text


def test_fifty_sampled_replies_follow_a_schema(server):
    def ask(seed):
        response_format = {"type": "json_schema", "json_schema": {"name": "person", "schema": PERSON}}
        reply = server.chat(
            user("Invent a person, as JSON."), response_format=response_format, temperature=1, seed=seed
        )
        return reply.choices[0].message.content

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(ask, range(50)))
    assert len(set(replies)) > 25
    for reply in replies:
        jsonschema.validate(json.loads(reply), PERSON)


def test_a_required_call_is_well_formed(server):
    tools = [{"type": "function", "function": {"name": "save", "description": "Saves a person", "parameters": PERSON}}]
    choice = server.chat(user("Save Ada, who is 36 and has a cat."), tools=tools, tool_choice="required").choices[0]
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "save")
    jsonschema.validate(json.loads(call.function.arguments), PERSON)
