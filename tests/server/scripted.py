"""A model that says fixed replies, for what no miniature would say by itself.

Its next token depends only on its last. Its template looks at the conversation, and ends the prompt with the cue of a
reply. So it gives the answer of a tool loop only if the calls and their results have reached the template.
"""

import json
import struct

import numpy as np

THOUGHT = "Ask for the weather."
REMARK = "I will look."
CALLS = [{"city": "Oslo"}, {"city": "São Paulo"}]
WEATHER = {"Oslo": "Sleet", "São Paulo": "Sun"}
ANSWER = "Sleet in Oslo, sun in São Paulo."
PATCH = '*** Begin\n+"é"\\\n'
PLACE = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}

END = "<|im_end|>"
# Each cue's reply, token by token. No token comes twice, and the last leads to another cue's reply or to the end.
REPLIES = {
    "T": ["<think>Ask", " for the weather.", "</think>I will"],
    "C": [
        "I will",
        " look.",
        '<tool_call>\n{"name": "weather", "arguments": {"ci',
        'ty": "Os',
        'lo"}}\n</tool_call>\n<tool_call>\n{"name": "weather", "arguments": {',
        '"city": "São',
        ' Paulo"}}\n</tool_call>',
    ],
    "A": ["Sleet in", " Oslo,", " sun in", " São Paulo."],
    "P": [
        '<tool_call>\n{"name": "files__patch", "arguments": {"input": "***',
        " Begin\\",
        'n+\\"\\u00',
        'e9\\"\\\\\\n"}}\n</tool_call>',
    ],
    "S": ['<tool_call>\n{"name": "tool_search", "arguments": {"query": "files"}}\n</tool_call>'],
    "F": [
        '<tool_call>\n{"name": "faulty", "arguments": {"city": "Rome"}}',
        '}\n</tool_call>\n<tool_call>\n{"name": "faulty", "arguments": {}}\n</tool_call>',
    ],
    "H": ["Hello", " there", "."],
}
# After its reasoning, the model goes on as it does without any.
JOINS = {"</think>I will": " look."}

TEMPLATE = """
{%- for tool in tools or [] %}{{ tool.function | tojson }}\n{% endfor %}
{%- set seen = namespace(text='') %}
{%- for message in messages %}
    {%- set turn %}<|im_start|>{{ message.role }}\n
        {%- if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
        {{- message.content }}
        {%- for call in message.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor -%}
    <|im_end|>{% endset %}
    {{- turn }}{% set seen.text = seen.text + turn %}
{%- endfor %}
{%- set names = (tools or []) | map(attribute='function.name') | list %}
{%- if add_generation_prompt %}<|im_start|>assistant\n
    {%- if 'files__patch' in names %}P
    {%- elif 'tool_search' in names %}S
    {%- elif 'faulty' in names %}F
    {%- elif 'weather' not in names %}H
    {%- elif messages[-1].role != 'tool' %}{{ 'C' if enable_thinking is false else 'T' }}
    {%- elif NEEDED | reject('in', seen.text) | list %}H
    {%- else %}A{% endif %}
{%- endif %}""".replace("NEEDED", json.dumps([REMARK, *WEATHER, *WEATHER.values()], ensure_ascii=False))


def write_model(folder):
    """Writes a Llama whose one layer adds nothing, so that a token's embedding alone picks the next."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    letters = {byte: chr(byte) for byte in printable} | {byte: chr(256 + at) for at, byte in enumerate(others)}

    def spell(piece):
        return "".join(letters[byte] for byte in piece.encode())

    follows = {}
    for cue, pieces in REPLIES.items():
        follows |= dict(zip([cue, *pieces], [*pieces, END], strict=True))
    follows |= JOINS
    words = list(dict.fromkeys([*letters.values(), *map(spell, follows), "<|im_start|>", END]))
    ids = {word: token for token, word in enumerate(words)}

    width = 64
    embeddings = np.zeros((len(words), width))
    outputs = np.zeros((len(words), width))
    # Any token that has no part in a reply leads to the end.
    embeddings[:, 0] = outputs[ids[END], 0] = 4
    for state, (piece, following) in enumerate(follows.items(), 1):
        embeddings[ids[spell(piece)]] = np.eye(width)[state]
        outputs[ids[spell(following)], state] = 4
    tensors = {"model.embed_tokens": embeddings, "lm_head": outputs, "model.norm": np.ones(width)}
    for norm in ("input", "post_attention"):
        tensors[f"model.layers.0.{norm}_layernorm"] = np.ones(width)
    for matrix in [*(f"self_attn.{part}" for part in "qkvo"), "mlp.gate", "mlp.up", "mlp.down"]:
        tensors[f"model.layers.0.{matrix}_proj"] = np.zeros((width, width))
    write_safetensors(folder / "model.safetensors", tensors)

    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
    controls = [{"id": ids[word], "content": word, "special": True} for word in words[-2:]]
    vocabulary = {"type": "BPE", "vocab": ids, "merges": []}
    tokenizer = {"added_tokens": controls, "pre_tokenizer": byte_level, "decoder": byte_level, "model": vocabulary}
    config = {
        "model_type": "llama",
        "vocab_size": len(words),
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "rms_norm_eps": 1e-6,
        "max_position_embeddings": 1 << 17,
        "tie_word_embeddings": False,
        "eos_token_id": ids[END],
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text(TEMPLATE, encoding="utf-8")
    return folder


def write_safetensors(path, tensors):
    header = {}
    data = b""
    for name, values in tensors.items():
        start = len(data)
        data += values.astype("<f4").tobytes()
        header[f"{name}.weight"] = {"dtype": "F32", "shape": values.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def chat_tool(name, parameters=PLACE, description=""):
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def chat_call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def assert_last_prompt_was(server, length, messages, **parameters):
    """A chat completion finds all of its prompt cached only if it has the tokens of the request before it."""
    usage = server.chat(messages, max_tokens=1, **parameters).usage
    assert (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens) == (length, length - 1)
