"""The tokenizer's routes, in the forms of llama.cpp and vLLM, and a prompt's tokens in an echo."""

import json
import shutil
from pathlib import Path
from typing import Any

import pytest
from conftest import HI, MODELS, Server

FOLDER = MODELS / "llama/hf"
CONTEXT = 200


@pytest.fixture(scope="module")
def server(start_for_module: Any, tmp_path_factory: pytest.TempPathFactory) -> Server:
    """A miniature with a tokenizer like Llama 2's, which puts a BOS and a space before a text."""
    folder = shutil.copytree(FOLDER, tmp_path_factory.mktemp("spaced") / "model")
    special = ["<unk>", "<s>", "</s>"]
    pieces = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), *"▁Thekpr", "▁T", "he", "▁k"]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "added_tokens": [{"id": pieces.index(text), "content": text, "special": True, **flags} for text in special],
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
        },
        "model": {
            "type": "BPE",
            "byte_fallback": True,
            "vocab": {piece: index for index, piece in enumerate(pieces)},
            "merges": ["▁ T", "h e", "▁ k"],
        },
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "</s>"}))
    return start_for_module(folder, "--context", str(CONTEXT))


def post(server: Server, route: str, **body: Any) -> Any:
    return json.loads(server.fetch(route, json.dumps(body).encode())[1])


def test_each_form_has_its_own_default_for_the_bos_and_its_way_back(server: Server) -> None:
    text = "The é中 keeper"
    tokens = post(server, "/tokenize", content=text)["tokens"]
    vllms = post(server, "/tokenize", model="any", prompt=text, return_token_strs=True)
    assert (vllms["tokens"][1:], vllms["token_strs"][0]) == (tokens, "<s>")
    assert vllms["count"] == server.complete(text, max_tokens=0).usage.prompt_tokens
    assert post(server, "/tokenize", content=text, add_special=True)["tokens"] == vllms["tokens"]
    assert post(server, "/tokenize", prompt=text, add_special_tokens=False)["tokens"] == tokens
    assert post(server, "/detokenize", tokens=tokens) == {"content": " " + text, "prompt": text}
    assert post(server, "/detokenize", tokens=vllms["tokens"])["prompt"] == "<s> " + text

    entries = post(server, "/tokenize", content=text, with_pieces=True)["tokens"]
    pieces = [entry["piece"] for entry in entries]
    assert [entry["id"] for entry in entries] == tokens
    assert b"".join(p.encode() if isinstance(p, str) else bytes(p) for p in pieces).decode() == " " + text


@pytest.mark.parametrize("model", [FOLDER, FOLDER.parent / "model.gguf"])
def test_the_special_tokens_are_named_and_parsed_unless_that_is_refused(start: Any, model: Path) -> None:
    server = start(model)
    info = json.loads(server.fetch("/tokenizer_info")[1])
    config = json.loads((FOLDER / "tokenizer_config.json").read_text())
    assert (info["bos_token"], info["eos_token"]) == (None, config["eos_token"])
    assert info["chat_template"] == (FOLDER / "chat_template.jinja").read_text()
    end = json.loads((FOLDER / "config.json").read_text())["eos_token_id"]
    assert post(server, "/tokenize", content=info["eos_token"])["tokens"] == [end]
    literal = post(server, "/tokenize", content=info["eos_token"], parse_special=False)["tokens"]
    assert end not in literal and post(server, "/detokenize", tokens=literal)["prompt"] == info["eos_token"]


def test_messages_are_counted_as_a_chat_counts_them_and_past_the_context(server: Server) -> None:
    assert post(server, "/tokenize", messages=HI)["count"] == server.chat(max_tokens=0).usage.prompt_tokens
    long = post(server, "/tokenize", messages=[{"role": "user", "content": "reef " * 20_000}])
    assert long["count"] >= 20_000 and long["max_model_len"] == CONTEXT
    for route, name in [("/v1/messages/count_tokens", "messages"), ("/v1/responses/input_tokens", "input")]:
        assert post(server, route, **{name: HI})["input_tokens"] == post(server, "/tokenize", messages=HI)["count"]


def test_an_echo_has_its_prompt_and_offsets_into_it_streamed_or_not(server: Server) -> None:
    prompt = "The é中 keeper"
    request = {"prompt": prompt, "echo": True, "logprobs": 0, "max_tokens": 6, "regex": "[a-z ]{40}"}
    [whole] = post(server, "/v1/completions", **request)["choices"]
    scores = whole["logprobs"]
    assert whole["text"].startswith(prompt) and len(whole["text"]) > len(prompt)
    # The BOS and SentencePiece's first space are not in the text.
    assert (scores["tokens"][0], scores["text_offset"][:2]) == ("<s>", [0, 0])
    for token, offset in list(zip(scores["tokens"], scores["text_offset"], strict=True))[2:]:
        assert token == "\ufffd" or whole["text"].startswith(token, offset)

    *events, _ = server.fetch("/v1/completions", json.dumps(request | {"stream": True}).encode())[1].split("data: ")
    parts = [json.loads(event)["choices"][0] for event in events[1:]]
    assert "".join(part["text"] for part in parts) == whole["text"]
    for name in ("tokens", "text_offset"):
        assert [item for part in parts for item in part["logprobs"][name]] == scores[name]
    assert server.complete(prompt, echo=True, max_tokens=0).choices[0].text == prompt
    tokens = post(server, "/tokenize", content=prompt)["tokens"]
    assert server.complete(tokens, echo=True, max_tokens=0).choices[0].text == prompt


def test_faults_are_named(server: Server) -> None:
    for route, body, parameter in [
        ("/tokenize", {}, "content"),
        ("/tokenize", {"content": 5}, "content"),
        ("/detokenize", {"tokens": [-1]}, "tokens"),
        ("/detokenize", {"tokens": [10**6]}, "tokens"),
    ]:
        assert post(server, route, **body)["error"]["param"] == parameter
    assert post(server, "/detokenize", tokens=[])["content"] == ""


def test_a_response_spells_only_so_many_tokens(server: Server) -> None:
    many = 2**18 + 1
    assert "can spell" in post(server, "/detokenize", tokens=[1] * many)["error"]["message"]
    assert "can spell" in post(server, "/tokenize", content="<s>" * many, with_pieces=True)["error"]["message"]


def test_one_of_several_models_must_be_named(start: Any) -> None:
    server = start(MODELS / "qwen3/model.gguf", MODELS / "mistral/hf", "--name", "a", "--name", "b/c")
    for route, body in [
        ("/tokenize", b'{"prompt": "a"}'),
        ("/detokenize", b'{"tokens": []}'),
        ("/tokenizer_info", None),
    ]:
        status, text = server.fetch(route, body)
        assert status == 400 and "name one" in text
    tokens = post(server, "/tokenize", model="b/c", content="The lamp")["tokens"]
    assert post(server, "/detokenize", model="b/c", tokens=tokens)["prompt"] == "The lamp"
    assert [server.fetch(f"/tokenizer_info/{name}")[0] for name in ("a", "b/c", "other")] == [200, 200, 404]
