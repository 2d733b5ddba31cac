"""Biases and penalties, in the forms in which clients send them."""

import json

import openai
import pytest
from conftest import CHATTER, MODELS

VOCABULARY = json.loads((MODELS / "qwen3/hf/tokenizer.json").read_text())["model"]["vocab"]
ONE = VOCABULARY["1"]
TWO = VOCABULARY["2"]
# Far ahead of all others, and of what the model thinks of them.
FAVOURED = {str(ONE): 1050, str(TWO): 1000}


@pytest.fixture(scope="module")
def server(start_for_module):
    return start_for_module(CHATTER)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"logit_bias": FAVOURED}, "1111"),
        ({"logit_bias": FAVOURED, "presence_penalty": 100}, "1211"),
        ({"logit_bias": FAVOURED, "frequency_penalty": 100}, "1212"),
        ({"logit_bias": FAVOURED | {str(ONE): False}}, "2222"),
        ({"logit_bias": [[ONE, 1050], [TWO, 99.5], [ONE, False]]}, "2222"),
        ({"logit_bias": {str(TWO): 1e300}}, "2222"),
    ],
)
def test_biases_and_penalties_choose_the_tokens(server, parameters, expected):
    assert server.complete("1 1 1", max_tokens=4, extra_body=parameters).choices[0].text == expected
    assert server.chat(max_tokens=4, extra_body=parameters).choices[0].message.content == expected


@pytest.mark.parametrize(
    "biases", [{"Hello": 1}, {"-1": 1}, {"5": True}, {"5": "1"}, [[5]], [[5, 1, 2]], [["Hello", 1]], [[2**32, 1]], 5]
)
def test_a_bias_that_is_not_a_token_and_a_number_is_refused(server, biases):
    with pytest.raises(openai.BadRequestError, match="token ids") as refusal:
        server.complete("a", extra_body={"logit_bias": biases})
    assert refusal.value.param == "logit_bias"


def test_a_bias_outside_the_vocabulary_is_refused(server):
    with pytest.raises(openai.BadRequestError, match="token 50256 .* outside the vocabulary"):
        server.complete("a", logit_bias={"50256": -100})
