"""Images in chat completions, against what transformers gave for a miniature."""

import base64
import json
import socket

import openai
import pytest
from conftest import CHATTER, FIXTURES

FOLDER = FIXTURES / "vision/qwen35"
CASE = json.loads((FOLDER / "case.json").read_text())
FILES = [(FOLDER / name).read_bytes() for name in CASE["images"]]


@pytest.fixture(scope="module")
def server(start_for_module):
    return start_for_module(FOLDER / "model.gguf")


def url_of(file):
    return f"data:image/png;base64,{base64.b64encode(file).decode()}"


def ask(server, urls, text=CASE["prompt"]):
    images = [{"type": "image_url", "image_url": {"url": url, "detail": "low"}} for url in urls]
    content = [*images, {"type": "text", "text": text}]
    return server.chat([{"role": "user", "content": content}], temperature=0, max_tokens=len(CASE["tokens"]))


def test_the_reply_is_the_references_and_the_cache_tells_images_apart(server):
    urls = [url_of(file) for file in FILES]
    reply = ask(server, urls)
    assert (reply.choices[0].message.content, reply.usage.prompt_tokens) == (CASE["text"], len(CASE["prompt_tokens"]))
    again, other = (ask(server, order).usage.prompt_tokens_details.cached_tokens for order in (urls, urls[::-1]))
    assert other < 10 < again


def test_only_images_may_take_a_body_past_the_limit_for_text(server):
    # What follows the end of a PNG is not read.
    assert ask(server, [url_of(FILES[0] + bytes(4 << 20)), url_of(FILES[1])]).choices[0].message.content == CASE["text"]
    with pytest.raises(openai.APIStatusError, match="apart from images") as refusal:
        ask(server, [], "data:" + "a" * (5 << 20))
    assert refusal.value.status_code == 413


def test_no_url_is_fetched_or_opened(server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for url in [f"http://127.0.0.1:{listener.getsockname()[1]}/0.png", (FOLDER / "0.png").as_uri()]:
            with pytest.raises(openai.BadRequestError, match="fetches nothing"):
                ask(server, [url])
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    ("urls", "cause"),
    [
        ([url_of(FILES[0]), "data:image/png;base64,*"], r"messages\[0\]: content\[1\]: .*base64"),
        ([url_of(b"GIF89a")], "PNG"),
        ([url_of(FILES[0][:60])], "damaged"),
        (["data:image/png;base64,"] * 33, "33 images, but the limit is 32"),
    ],
)
def test_a_faulty_image_is_a_400(server, urls, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as refusal:
        ask(server, urls)
    assert refusal.value.param == "messages"


def test_a_text_model_says_that_it_takes_no_images(start):
    server = start(CHATTER)
    with pytest.raises(openai.BadRequestError, match="model.gguf takes no images"):
        ask(server, [url_of(FILES[0])])
    with pytest.raises(openai.APIStatusError, match="the body is over"):
        ask(server, [url_of(bytes(4 << 20))])
