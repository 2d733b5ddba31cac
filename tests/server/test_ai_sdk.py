"""The AI SDK's default provider for OpenAI, which uses `/v1/responses`. `scripts/test-server` installs it."""

import json
import subprocess
from pathlib import Path

import pytest
from scripted import ANSWER, CALLS, REMARK, THOUGHT, WEATHER, chat_call, write_model

FOLDER = Path(__file__).parent / "ai-sdk"


@pytest.mark.skipif(not (FOLDER / "node_modules").is_dir(), reason="the AI SDK is not installed")
def test_a_tool_loop_ends_in_an_answer_and_the_next_turn_has_all_of_it(start, tmp_path):
    server = start(write_model(tmp_path), "--context", "2000")
    command = ["node", FOLDER / "converse.js", f"{server.url}/v1"]
    seen = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    calls = [chat_call(call["city"], "weather", call) for call in CALLS]
    history = [
        {"role": "user", "content": "How is the weather?"},
        {"role": "assistant", "content": REMARK, "reasoning_content": THOUGHT, "tool_calls": calls},
        *({"role": "tool", "tool_call_id": city, "content": result} for city, result in WEATHER.items()),
        {"role": "assistant", "content": ANSWER},
        {"role": "user", "content": "Thanks"},
    ]
    expected = {
        "reasoning": THOUGHT,
        "calls": CALLS,
        "texts": [REMARK, ANSWER, "Hello there."],
        "finishes": ["tool-calls", "stop"],
        "lastPrompt": server.chat(history, max_tokens=1).usage.prompt_tokens,
    }
    # Whole and streamed, each with the defaults and with `store: false`.
    assert seen == [expected] * 4
