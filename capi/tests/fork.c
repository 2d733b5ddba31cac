// What the child of a fork can do, on the miniatures in the folder argv[1]. The parent's back end is argv[2].

#define _POSIX_C_SOURCE 200809L
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "fixtures.h"

// With several threads a model has workers, which the child lacks.
#define CPU "{\"backend\": \"cpu\", \"threads\": 3}"
#define SHORT "{\"temperature\": 0, \"max_tokens\": 4}"
#define REFUSED(call, handle) FAILS(call, TOKMILL_FORKED, "the " handle " was made before a fork")
#define HANG_SECONDS 120

static const char *backend;
static const char *texts[] = {"The keeper climbs the tower at dusk."};
static tokmill_model *model;
static tokmill_chat *chat;
static tokmill_embedder *embedder;
static tokmill_reranker *reranker;
static tokmill_image *image;

/// The options last until the next call.
static const char *on(const char *backend) {
    static char options[100];
    snprintf(options, sizeof options, "{\"backend\": \"%s\", \"threads\": 3}", backend);
    return options;
}

static void in_child(void (*work)(void)) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        alarm(HANG_SECONDS);
        work();
        exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 0);
}

static void use_the_parents_handles(void) {
    tokmill_chat *another;
    const char *json;
    float vector[64];
    REFUSED(tokmill_chat_new(model, NULL, &another), "model");
    REFUSED(tokmill_model_load_vision(model, NULL, NULL), "model");
    REFUSED(tokmill_chat_send(chat, "hi", SHORT, NULL, NULL), "chat");
    REFUSED(tokmill_chat_send_images(chat, &image, 1, "hi", SHORT, NULL, NULL), "chat");
    REFUSED(tokmill_chat_send_messages(chat, "[{\"role\": \"user\", \"content\": \"hi\"}]", SHORT, NULL, NULL), "chat");
    REFUSED(tokmill_chat_prefill(chat, NULL), "chat");
    REFUSED(tokmill_chat_save(chat, "forked.state"), "chat");
    REFUSED(tokmill_chat_restore(chat, "forked.state"), "chat");
    REFUSED(tokmill_chat_last_reply(chat, &json), "chat");
    REFUSED(tokmill_chat_messages(chat, &json), "chat");
    REFUSED(tokmill_chat_cancel(chat), "chat");
    REFUSED(tokmill_chat_clear(chat), "chat");
    REFUSED(tokmill_embedder_embed(embedder, texts, 1, NULL, 64, vector, NULL), "embedder");
    REFUSED(tokmill_reranker_score(reranker, "dusk", texts, 1, NULL, vector, NULL, NULL), "reranker");
    CHECK(!strcmp(tokmill_model_backend(model), backend) && tokmill_model_context(model) > 0);
    CHECK(!tokmill_model_takes_images(model) && tokmill_embedder_dimensions(embedder) == 64);
}

static void free_all(void) {
    tokmill_chat_free(chat);
    tokmill_model_free(model);
    tokmill_embedder_free(embedder);
    tokmill_reranker_free(reranker);
    tokmill_image_free(image);
}

static void free_the_parents_handles(void) {
    free_all();
    CHECK(strstr(tokmill_last_error(), "the reranker was made before a fork"));
}

/// An image is encoded on a pool of threads that outlives the model.
static void look_with_a_new_model(void) {
    tokmill_model *own;
    tokmill_chat *own_chat;
    CHECK(tokmill_model_load(fixture("vision/qwen35/model.gguf"), CPU, NULL, NULL, &own) == TOKMILL_OK);
    CHECK(tokmill_chat_new(own, NULL, &own_chat) == TOKMILL_OK);
    CHECK(tokmill_chat_send_images(own_chat, &image, 1, "hi", SHORT, NULL, NULL) == TOKMILL_OK);
    tokmill_chat_free(own_chat);
    tokmill_model_free(own);
}

static void ask_for_a_gpu(void) {
    tokmill_model *own;
    const char *name = fixture("models/qwen3/model.gguf");
    FAILS(tokmill_model_load(name, on("wgpu"), NULL, NULL, &own), TOKMILL_FORKED, "the parent tried a GPU");
    CHECK(tokmill_model_load(name, NULL, NULL, NULL, &own) == TOKMILL_OK && !strcmp(tokmill_model_backend(own), "cpu"));
    tokmill_model_free(own);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    fixtures = argv[1];
    backend = argv[2];
    CHECK(tokmill_model_load(fixture("models/qwen3/model.gguf"), on(backend), NULL, NULL, &model) == TOKMILL_OK);
    CHECK(tokmill_chat_new(model, NULL, &chat) == TOKMILL_OK);
    CHECK(tokmill_chat_send(chat, "hi", SHORT, NULL, NULL) == TOKMILL_OK);
    CHECK(tokmill_embedder_load(fixture("encoders/bert/hf"), CPU, NULL, NULL, &embedder) == TOKMILL_OK);
    CHECK(tokmill_reranker_load(fixture("encoders/bert-reranker/hf"), CPU, NULL, NULL, &reranker) == TOKMILL_OK);
    CHECK(tokmill_image_open(fixture("vision/qwen35/0.png"), &image) == TOKMILL_OK);
    look_with_a_new_model();

    in_child(use_the_parents_handles);
    in_child(free_the_parents_handles);
    in_child(look_with_a_new_model);
    // A load that fails counts as well as one that succeeds.
    tokmill_model *absent;
    if (!strcmp(backend, "cpu")) CHECK(tokmill_model_load("./absent.gguf", NULL, NULL, NULL, &absent) != TOKMILL_OK);
    in_child(ask_for_a_gpu);

    CHECK(tokmill_chat_send(chat, "hi", SHORT, NULL, NULL) == TOKMILL_OK);
    free_all();
    CHECK(!strstr(tokmill_last_error(), "fork"));
    return 0;
}
