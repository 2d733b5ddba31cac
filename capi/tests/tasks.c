// Embedders, rerankers and images, used rightly and wrongly, on the miniatures in the folder argv[1].
// The expected values are from the case.json beside each.

#include "check.h"
#include "fixtures.h"

#define CPU "{\"backend\": \"cpu\", \"threads\": 1}"
#define NEAR(actual, expected) ((actual) - (expected) < 0.003 && (expected) - (actual) < 0.003)

static char long_text[200];
static const char *texts[] = {"The keeper climbs the tower at dusk.", long_text};

static bool count_call(tokmill_stage stage, uint64_t done, uint64_t total, void *calls) {
    (void)stage, (void)done, (void)total;
    if (calls) ++*(int *)calls;
    return calls;
}

static void embedding(void) {
    tokmill_embedder *embedder;
    const char *name = fixture("encoders/bert-reranker/hf");
    FAILS(tokmill_embedder_load(name, CPU, NULL, NULL, &embedder), TOKMILL_INVALID_INPUT, "rerank");
    CHECK(!embedder && !tokmill_embedder_dimensions(NULL) && !*tokmill_embedder_backend(NULL));
    CHECK(tokmill_embedder_load(fixture("encoders/bert/hf"), CPU, NULL, NULL, &embedder) == TOKMILL_OK);
    CHECK(tokmill_embedder_dimensions(embedder) == 64 && tokmill_embedder_max_tokens(embedder) == 48);
    CHECK(!strcmp(tokmill_embedder_backend(embedder), "cpu"));

    // On the heap, valgrind sees a write past the end.
    float *whole = malloc(2 * 64 * sizeof *whole), *pair = malloc(2 * sizeof *pair);
    size_t dropped[2];
    CHECK(tokmill_embedder_embed(embedder, texts, 2, NULL, 64, whole, dropped) == TOKMILL_OK);
    CHECK(NEAR(whole[0], 0.02052) && NEAR(whole[1], 0.22398) && dropped[0] == 0 && dropped[1] > 0);
    CHECK(tokmill_embedder_embed(embedder, texts, 1, NULL, 2, pair, NULL) == TOKMILL_OK);
    CHECK(NEAR(pair[0] * pair[0] + pair[1] * pair[1], 1) && NEAR(pair[0] / pair[1], whole[0] / whole[1]));
    CHECK(tokmill_embedder_embed(embedder, NULL, 0, NULL, 64, NULL, NULL) == TOKMILL_OK);

    const char *faulty[] = {"a", NULL}, *prompt = "{\"prompt_name\": \"other\"}", *shorter = "{\"dimensions\": 2}";
    FAILS(tokmill_embedder_embed(NULL, texts, 1, NULL, 64, whole, NULL), TOKMILL_INVALID_INPUT, "embedder is null");
    FAILS(tokmill_embedder_embed(embedder, NULL, 1, NULL, 64, whole, NULL), TOKMILL_INVALID_INPUT, "texts is null");
    FAILS(tokmill_embedder_embed(embedder, faulty, 2, NULL, 64, whole, NULL), TOKMILL_INVALID_INPUT, "texts[1]");
    FAILS(tokmill_embedder_embed(embedder, texts, 1, NULL, 64, NULL, NULL), TOKMILL_INVALID_INPUT, "vectors is null");
    FAILS(tokmill_embedder_embed(embedder, texts, 1, NULL, 0, whole, NULL), TOKMILL_INVALID_INPUT, "dimensions");
    FAILS(tokmill_embedder_embed(embedder, texts, 1, shorter, 64, whole, NULL), TOKMILL_INVALID_INPUT, "differs");
    FAILS(tokmill_embedder_embed(embedder, texts, 1, prompt, 64, whole, NULL), TOKMILL_INVALID_INPUT, "passage");
    free(whole);
    free(pair);
    tokmill_embedder_free(embedder);
}

static void reranking(void) {
    tokmill_reranker *reranker;
    const char *name = fixture("encoders/bert-reranker/hf"), *query = "When does the keeper light the lamp?";
    FAILS(tokmill_reranker_load(name, CPU, count_call, NULL, &reranker), TOKMILL_CANCELLED, "cancelled");
    CHECK(tokmill_reranker_load(name, CPU, NULL, NULL, &reranker) == TOKMILL_OK);
    CHECK(tokmill_reranker_max_tokens(reranker) == 48 && !strcmp(tokmill_reranker_backend(reranker), "cpu"));

    float scores[2], logits[2];
    size_t dropped[2];
    CHECK(tokmill_reranker_score(reranker, query, texts, 2, NULL, scores, logits, dropped) == TOKMILL_OK);
    CHECK(NEAR(logits[0], -0.07011) && NEAR(scores[0], 0.48248) && dropped[0] == 0 && dropped[1] > 0);
    CHECK(tokmill_reranker_score(reranker, query, texts, 1, NULL, scores, NULL, NULL) == TOKMILL_OK);
    FAILS(tokmill_reranker_score(reranker, NULL, texts, 1, NULL, scores, NULL, NULL), TOKMILL_INVALID_INPUT, "query");
    FAILS(tokmill_reranker_score(reranker, query, texts, 1, NULL, NULL, NULL, NULL), TOKMILL_INVALID_INPUT, "scores");
    tokmill_reranker_free(reranker);
}

static tokmill_image *image_from_memory(const char *path) {
    static uint8_t bytes[1 << 16];
    tokmill_image *image;
    FILE *file = fopen(path, "rb");
    CHECK(file);
    size_t length = fread(bytes, 1, sizeof bytes, file);
    CHECK(!fclose(file));
    FAILS(tokmill_image_from_bytes(NULL, length, &image), TOKMILL_INVALID_INPUT, "bytes is null");
    FAILS(tokmill_image_from_bytes(bytes, length / 2, &image), TOKMILL_INVALID_INPUT, "damaged");
    CHECK(tokmill_image_from_bytes(bytes, length, &image) == TOKMILL_OK);
    return image;
}

static void seeing(void) {
    const uint8_t red[] = {255, 0, 0, 255};
    tokmill_image *images[4] = {NULL};
    FAILS(tokmill_image_open("absent.png", &images[0]), TOKMILL_NOT_FOUND, "absent.png");
    FAILS(tokmill_image_from_rgba(red, UINT32_MAX, UINT32_MAX, &images[0]), TOKMILL_INVALID_INPUT, "limit");
    CHECK(tokmill_image_open(fixture("vision/qwen35/0.png"), &images[0]) == TOKMILL_OK);
    images[1] = image_from_memory(fixture("vision/qwen35/1.png"));
    CHECK(tokmill_image_from_rgba(red, 1, 1, &images[2]) == TOKMILL_OK);

    tokmill_model *model;
    tokmill_chat *chat;
    const char *name = fixture("vision/qwen35/model.gguf"), *json;
    const char *prompt = "The keeper climbs the tower", *greedy = "{\"temperature\": 0, \"max_tokens\": 4}";
    int calls = 0;
    CHECK(tokmill_model_load(name, CPU, count_call, &calls, &model) == TOKMILL_OK && tokmill_model_takes_images(model));
    CHECK(tokmill_chat_new(model, NULL, &chat) == TOKMILL_OK);
    FAILS(tokmill_chat_send_images(chat, images, 4, prompt, greedy, NULL, NULL), TOKMILL_INVALID_INPUT, "image is null");
    // The tower loads now, and must not reach the callback of a call that has returned.
    calls = 0;
    CHECK(tokmill_chat_send_images(chat, images, 2, prompt, greedy, NULL, NULL) == TOKMILL_OK && calls == 0);
    CHECK(tokmill_chat_last_reply(chat, &json) == TOKMILL_OK && strstr(json, "\"content\":\"I] andI\""));
    CHECK(tokmill_chat_send_images(chat, images + 2, 1, "", greedy, NULL, NULL) == TOKMILL_OK);
    CHECK(tokmill_chat_messages(chat, &json) == TOKMILL_OK && strstr(json, "data:image/png;base64,"));
    CHECK(tokmill_chat_clear(chat) == TOKMILL_OK);
    CHECK(tokmill_chat_send_messages(chat, json, greedy, NULL, NULL) == TOKMILL_OK);
    tokmill_chat_free(chat);
    tokmill_model_free(model);

    CHECK(tokmill_model_load(name, CPU, NULL, NULL, &model) == TOKMILL_OK);
    FAILS(tokmill_model_load_vision(model, count_call, NULL), TOKMILL_CANCELLED, "cancelled");
    CHECK(tokmill_model_load_vision(model, NULL, NULL) == TOKMILL_OK);
    tokmill_model_free(model);

    CHECK(tokmill_model_load(fixture("models/qwen3/model.gguf"), CPU, NULL, NULL, &model) == TOKMILL_OK);
    CHECK(!tokmill_model_takes_images(model) && tokmill_chat_new(model, NULL, &chat) == TOKMILL_OK);
    FAILS(tokmill_chat_send_images(chat, images, 1, prompt, NULL, NULL, NULL), TOKMILL_INVALID_INPUT, "no images");
    tokmill_chat_free(chat);
    tokmill_model_free(model);
    for (int index = 0; index < 4; index++) tokmill_image_free(images[index]);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    fixtures = argv[1];
    memset(long_text, '!', sizeof long_text - 1);
    embedding();
    reranking();
    seeing();
    return 0;
}
