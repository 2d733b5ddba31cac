"""Embeddings and reranking, against what sentence-transformers gave for the miniatures."""

import json
import math
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from conftest import BINARY, CHATTER, FIXTURES, ROOT, client_of, until

EMBEDDER = FIXTURES / "encoders/bert/hf"
SLOW_EMBEDDER = FIXTURES / "encoders/qwen3-embedding/hf"
RERANKER = FIXTURES / "encoders/bert-reranker/hf"
# Nothing in its files says that it reranks.
UNMARKED_RERANKER = FIXTURES / "encoders/qwen3-reranker/hf"
EMBEDDED, RANKED = (json.loads(model.with_name("case.json").read_text()) for model in (EMBEDDER, RERANKER))
TEXTS = EMBEDDED["texts"]
# Each of the two cases has a text here that is over the model's limit.
TOO_LONG = 2


@pytest.fixture(scope="module")
def server(start_for_module):
    return start_for_module(RERANKER, EMBEDDER, CHATTER)


def embed(server, texts, **parameters):
    return server.client.embeddings.create(model="any", input=texts, **parameters)


def vectors(server, texts, **parameters):
    # The official client asks for base64 by default and decodes it, which its strict mode does not allow for.
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="any", max_retries=0)
    return [item.embedding for item in client.embeddings.create(model="any", input=texts, **parameters).data]


def rerank(server, path="/rerank", **parameters):
    body = {"model": "any", "query": RANKED["query"], "documents": RANKED["texts"], **parameters}
    return server.client.post(path, body=body, cast_to=object)


def assert_near(actual, expected):
    assert max(math.dist(one, other) for one, other in zip(actual, expected, strict=True)) < 0.005


def test_vectors_are_the_references_in_either_encoding(server):
    response = embed(server, TEXTS, encoding_format="float", user="me")
    assert [item.index for item in response.data] == list(range(len(TEXTS)))
    assert response.usage.prompt_tokens == response.usage.total_tokens == sum(EMBEDDED["tokens"])
    assert [item.index for item in response.data if item.model_extra.get("dropped_tokens")] == [TOO_LONG]
    assert_near([item.embedding for item in response.data], EMBEDDED["vectors"])
    assert_near(vectors(server, TEXTS), EMBEDDED["vectors"])
    assert vectors(server, TEXTS[1]) == vectors(server, TEXTS)[1:2]


def test_token_ids_give_the_vector_of_their_text(server):
    def tokenize(text, *options):
        return json.loads(subprocess.check_output([BINARY, "tokenize", EMBEDDER, *options], input=text.encode()))

    assert vectors(server, tokenize(TEXTS[0])) == vectors(server, TEXTS[0])
    assert vectors(server, [tokenize(text, "--no-special") for text in TEXTS[:3]]) == vectors(server, TEXTS[:3])


def test_dimensions_and_a_named_prompt(server):
    starts = [vector[:5] for vector in vectors(server, TEXTS)]
    assert_near(vectors(server, TEXTS, dimensions=5), [[x / math.hypot(*start) for x in start] for start in starts])
    [prompted] = [variant for variant in EMBEDDED["variants"] if variant["name"] == "a named prompt"]
    assert_near(vectors(server, prompted["texts"], extra_body={"prompt_name": "passage"}), prompted["vectors"])


@pytest.mark.parametrize(
    ("texts", "parameters", "cause"),
    [
        ([], {}, "1 to 2048 texts"),
        (["a"] * 2049, {}, "1 to 2048 texts"),
        (["a", 1], {}, "input must be"),
        ([[-1]], {}, "input must be"),
        ([[5], [9906]], {}, "9906.*tiktoken.*check_embedding_ctx_length"),
        ("a", {"dimensions": 65}, "from 1 to 64"),
        ("a", {"encoding_format": "int8"}, "float, base64"),
        ("a", {"extra_body": {"prompt_name": "other"}}, "passage"),
        ("a", {"extra_body": {"normalize": False}}, "not supported"),
    ],
)
def test_a_faulty_request_for_embeddings_is_a_400(server, texts, parameters, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        embed(server, texts, **parameters)


def test_documents_come_best_first_with_the_references_scores(server):
    response = rerank(server)
    results = response["results"]
    assert [result["index"] for result in results] == sorted(range(5), key=lambda index: -RANKED["scores"][index])
    assert response["usage"]["total_tokens"] == sum(RANKED["tokens"])
    for result in results:
        logit = RANKED["scores"][result["index"]]
        assert result["logit"] == pytest.approx(logit, abs=0.003)
        assert result["relevance_score"] == pytest.approx(1 / (1 + math.exp(-logit)), abs=0.001)
        assert result["document"]["text"] == RANKED["texts"][result["index"]]
        assert ("dropped_tokens" in result) == (result["index"] == TOO_LONG)

    assert rerank(server, documents=[{"text": text} for text in RANKED["texts"]], top_n=99) == response
    assert rerank(server, f"{server.url}/v2/rerank", top_n=2)["results"] == results[:2]
    assert "document" not in rerank(server, return_documents=False)["results"][0]
    assert rerank(server, instruction="the book: ")["usage"] != response["usage"]


@pytest.mark.parametrize("change", [{"query": None}, {"documents": []}, {"documents": [{}]}, {"top_n": -1}])
def test_a_faulty_request_to_rerank_names_its_parameter(server, change):
    with pytest.raises(openai.BadRequestError) as refusal:
        rerank(server, **change)
    assert [refusal.value.param] == list(change)


def test_all_models_are_listed_and_counted(server):
    listed = [(model.id, model.task) for model in server.client.models.list()]
    assert listed == [("model.gguf", "generate"), ("hf-embed", "embed"), ("hf", "rerank")]
    assert server.client.models.retrieve("hf-embed").max_model_len == EMBEDDED["limit"]
    assert server.chat(max_tokens=1).model == "model.gguf"

    def counts():
        names = ("texts_total", "cut_texts_total", "text_tokens_total")
        return [server.metric("requests_total", status="200"), *(server.metric(name, task="embed") for name in names)]

    before = counts()
    vectors(server, TEXTS)
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [1, 5, 1, sum(EMBEDDED["tokens"])]


def test_the_key_the_body_limit_and_a_missing_model(start):
    server = start(EMBEDDER, "--api-key", "secret", "--max-body", "1000", "--context", "8")
    for call in [lambda: embed(server, "a"), lambda: rerank(server)]:
        with pytest.raises(openai.AuthenticationError):
            call()
    server.client = client_of(server.url, "secret")
    assert embed(server, TEXTS[0], encoding_format="float").usage.total_tokens == 8
    with pytest.raises(openai.APIStatusError, match="over 1000 bytes"):
        embed(server, "a" * 1000)
    with pytest.raises(openai.NotFoundError, match="needs a language model"):
        server.chat()
    with pytest.raises(openai.NotFoundError, match="needs a reranker"):
        rerank(server)


def test_a_model_can_be_given_its_task_and_its_limit(start):
    server = start(CHATTER, "--reranker", UNMARKED_RERANKER, "--embedder", EMBEDDER, "--embedder-context", "8")
    limits = [(model.task, model.max_model_len) for model in server.client.models.list()]
    assert (limits[1], limits[2][0]) == (("embed", 8), "rerank")
    assert len(rerank(server)["results"]) == 5


def test_a_lone_reranker_that_can_generate_serves_completions_too(start, tmp_path):
    model = shutil.copytree(UNMARKED_RERANKER, tmp_path / "Qwen3-Reranker")
    server = start(model)
    assert [(listed.id, listed.task) for listed in server.client.models.list()] == [(model.name, "rerank")]
    assert rerank(server)["model"] == server.complete("a", max_tokens=1).model == model.name
    with pytest.raises(openai.NotFoundError):
        start("--reranker", model).complete("a")


@pytest.mark.parametrize(
    ("more", "cause"),
    [([EMBEDDER], "two models are called hf"), (["--embedder-context", "99"], "cannot load hf as an embedding model")],
)
def test_a_faulty_command_line_names_its_model(more, cause):
    done = subprocess.run([BINARY, "serve", EMBEDDER, *more, "--port", "0"], capture_output=True, text=True)
    assert (done.returncode, cause in done.stderr) == (1, True)


def hold(server):
    """Sends a request that takes far longer than any test. Closing the connection leaves it."""
    body = json.dumps({"input": ["x" * 4000] * 2000}).encode()
    connection = socket.create_connection(("127.0.0.1", server.port))
    connection.sendall(b"POST /v1/embeddings HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % len(body) + body)
    return connection


def test_a_full_queue_a_client_that_leaves_and_the_drain(start):
    server = start("--embedder", SLOW_EMBEDDER, "--context", "4000", "--parallel", "1", "--queue", "1")

    def queue_behind_another(pool):
        until(lambda: server.metric("encodings_pending") == 1)
        queued = pool.submit(embed, server, "a", encoding_format="float")
        until(lambda: server.metric("encodings_pending") == 2)
        return queued

    with ThreadPoolExecutor() as pool:
        with hold(server):
            queued = queue_behind_another(pool)
            with pytest.raises(openai.RateLimitError):
                embed(server, "a")
        assert queued.result().data
        assert server.metric("texts_total") == 1

        with hold(server):
            queued = queue_behind_another(pool)
            server.process.terminate()
            server.log_until("Finishing")
        assert queued.result().data
    assert server.process.wait() == 0


def test_the_example_finds_a_page_and_answers(server, tmp_path):
    (tmp_path / "lamp.md").write_text("# Lamp\n\nThe keeper lights it.\n\n| a | b |\n| - | - |\n| dusk | lit |")
    (tmp_path / "other.md").write_text("# Fog\n\nA bell rings.")
    command = [sys.executable, ROOT / "examples/ask_docs.py", "Fog: A bell rings.", "--docs", tmp_path]
    printed = subprocess.check_output([*command, "--url", f"{server.url}/v1"], text=True)
    answer, sources = printed.rsplit("Sources: ", 1)
    assert (bool(answer.strip()), sources) == (True, "other.md, lamp.md\n")
