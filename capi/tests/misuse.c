// Every call of the C library, used rightly and wrongly, on the miniature in argv[1].

#include <pthread.h>

#include "check.h"

#define CPU "{\"backend\": \"cpu\", \"threads\": 1, \"context\": 900}"

static tokmill_chat *chat;

struct heard {
    char text[4][2000];
    int count[4];
};

static bool keep(tokmill_event kind, const char *text, size_t length, void *user) {
    struct heard *heard = user;
    CHECK(length > 0 && text[length] == 0);
    strncat(heard->text[kind], text, sizeof heard->text[kind] - strlen(heard->text[kind]) - 1);
    heard->count[kind]++;
    return true;
}

static bool stop_at_once(tokmill_event kind, const char *text, size_t length, void *calls) {
    (void)kind, (void)text, (void)length;
    FAILS(tokmill_chat_clear(chat), TOKMILL_BUSY, "another call");
    ++*(int *)calls;
    return false;
}

static void *cancel(void *unused) {
    CHECK(tokmill_chat_cancel(chat) == TOKMILL_OK && !*tokmill_last_error());
    return unused;
}

static bool cancel_from_another_thread(tokmill_event kind, const char *text, size_t length, void *user) {
    (void)kind, (void)text, (void)length, (void)user;
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, cancel, NULL) && !pthread_join(thread, NULL));
    return true;
}

/// It ends the load if there is nowhere to note the total.
static bool note_total(tokmill_stage stage, uint64_t done, uint64_t total, void *user) {
    CHECK(stage == TOKMILL_STAGE_UPLOAD && done <= total);
    if (user) *(uint64_t *)user = total;
    return user;
}

static bool last_reply_has(const char *text) {
    const char *json;
    return tokmill_chat_last_reply(chat, &json) == TOKMILL_OK && strstr(json, text);
}

static tokmill_model *load(const char *name) {
    tokmill_model *model = (tokmill_model *)&model;
    FAILS(tokmill_model_load(NULL, NULL, NULL, NULL, &model), TOKMILL_INVALID_INPUT, "name is null");
    CHECK(model == NULL);
    FAILS(tokmill_model_load(name, NULL, NULL, NULL, NULL), TOKMILL_INVALID_INPUT, "model is null");
    FAILS(tokmill_model_load("\xff", NULL, NULL, NULL, &model), TOKMILL_INVALID_INPUT, "not UTF-8");
    FAILS(tokmill_model_load("./absent.gguf", NULL, NULL, NULL, &model), TOKMILL_NOT_FOUND, "absent.gguf");
    FAILS(tokmill_model_load(name, "{", NULL, NULL, &model), TOKMILL_INVALID_INPUT, "must be JSON");
    FAILS(tokmill_model_load(name, "{\"colour\": 1}", NULL, NULL, &model), TOKMILL_INVALID_INPUT, "colour");
    FAILS(tokmill_model_load(name, CPU, note_total, NULL, &model), TOKMILL_CANCELLED, "cancelled");

    uint64_t weights, chat_bytes, uploaded = 0;
    FAILS(tokmill_model_estimate(name, CPU, NULL, &chat_bytes), TOKMILL_INVALID_INPUT, "weight_bytes");
    CHECK(tokmill_model_estimate(name, CPU, &weights, &chat_bytes) == TOKMILL_OK && chat_bytes > 0);
    CHECK(tokmill_model_load(name, CPU, note_total, &uploaded, &model) == TOKMILL_OK && uploaded == weights);
    CHECK(!strcmp(tokmill_model_backend(model), "cpu") && tokmill_model_context(model) == 900);
    return model;
}

static void refusals(void) {
    tokmill_chat *none;
    const char *json;
    FAILS(tokmill_chat_new(NULL, NULL, &none), TOKMILL_INVALID_INPUT, "model is null");
    FAILS(tokmill_chat_send(NULL, "hi", NULL, NULL, NULL), TOKMILL_INVALID_INPUT, "chat is null");
    FAILS(tokmill_chat_send(chat, NULL, NULL, NULL, NULL), TOKMILL_INVALID_INPUT, "text is null");
    FAILS(tokmill_chat_send(chat, "\xe4\xb8", NULL, NULL, NULL), TOKMILL_INVALID_INPUT, "text is not UTF-8");
    FAILS(tokmill_chat_send(chat, "hi", "{\"top_p\": 2}", NULL, NULL), TOKMILL_INVALID_INPUT, "top-p");
    FAILS(tokmill_chat_send(chat, "hi", "{\"regex\": \"(\"}", NULL, NULL), TOKMILL_INVALID_INPUT, "unclosed");
    FAILS(tokmill_chat_send_messages(chat, "[{}]", NULL, NULL, NULL), TOKMILL_INVALID_INPUT, "messages[0]");
    FAILS(tokmill_chat_last_reply(NULL, &json), TOKMILL_INVALID_INPUT, "chat is null");
    FAILS(tokmill_chat_last_reply(chat, NULL), TOKMILL_INVALID_INPUT, "json is null");
    FAILS(tokmill_chat_cancel(NULL), TOKMILL_INVALID_INPUT, "chat is null");
    FAILS(tokmill_chat_clear(NULL), TOKMILL_INVALID_INPUT, "chat is null");
    CHECK(!*tokmill_model_backend(NULL) && !tokmill_model_context(NULL) && last_reply_has("null"));
    tokmill_chat_free(none);
    tokmill_model_free(NULL);
}

static void replies(void) {
    // The miniature spells each of these characters with several tokens.
    struct heard heard = {0};
    CHECK(tokmill_chat_send(chat, "hi", "{\"regex\": \"é中🦙\", \"logprobs\": 1}", keep, &heard) == TOKMILL_OK);
    CHECK(!strcmp(heard.text[TOKMILL_EVENT_TEXT], "é中🦙") && heard.count[TOKMILL_EVENT_TEXT] == 3);
    CHECK(heard.count[TOKMILL_EVENT_LOGPROB] == 9 && last_reply_has("\"finish_reason\":\"stop\""));

    int calls = 0;
    CHECK(tokmill_chat_send(chat, "hi", NULL, stop_at_once, &calls) == TOKMILL_OK);
    CHECK(calls == 1 && last_reply_has("cancelled"));
    CHECK(tokmill_chat_send(chat, "hi", NULL, cancel_from_another_thread, NULL) == TOKMILL_OK);
    CHECK(last_reply_has("cancelled") && tokmill_chat_clear(chat) == TOKMILL_OK);

    const char *tools = "{\"tools\": [{\"name\": \"time\"}], \"tool_choice\": \"required\"}";
    CHECK(tokmill_chat_send(chat, "hi", tools, keep, &heard) == TOKMILL_OK);
    CHECK(strstr(heard.text[TOKMILL_EVENT_TOOL_CALL], "\"name\":\"time\",\"arguments\":\"{}\""));
    const char *result = "[{\"role\": \"tool\", \"tool_call_id\": \"1\", \"content\": \"noon\"}]";
    CHECK(tokmill_chat_send_messages(chat, result, "{\"max_tokens\": 2}", NULL, NULL) == TOKMILL_OK);
    CHECK(last_reply_has("\"generated\":2") && last_reply_has("\"dropped_messages\":0"));
}

static void saving(tokmill_model *model) {
    const char *path = "keeper.state", *json;
    tokmill_chat *first;
    CHECK(tokmill_chat_new(model, "You keep the lamp.", &first) == TOKMILL_OK);
    FAILS(tokmill_chat_prefill(NULL, NULL), TOKMILL_INVALID_INPUT, "chat is null");
    FAILS(tokmill_chat_save(first, NULL), TOKMILL_INVALID_INPUT, "path is null");
    FAILS(tokmill_chat_save(first, "absent/keeper.state"), TOKMILL_NOT_FOUND, "absent/keeper.state");
    CHECK(tokmill_chat_prefill(first, NULL) == TOKMILL_OK && tokmill_chat_save(first, path) == TOKMILL_OK);
    tokmill_chat_free(first);
    tokmill_model_free(model);

    // The chat's model is another load, which has never seen that system message.
    FAILS(tokmill_chat_restore(NULL, path), TOKMILL_INVALID_INPUT, "chat is null");
    FAILS(tokmill_chat_restore(chat, "absent.state"), TOKMILL_NOT_FOUND, "absent.state");
    FAILS(tokmill_chat_messages(chat, NULL), TOKMILL_INVALID_INPUT, "json is null");
    CHECK(tokmill_chat_restore(chat, path) == TOKMILL_OK && tokmill_chat_messages(chat, &json) == TOKMILL_OK);
    CHECK(!strcmp(json, "[{\"role\":\"system\",\"content\":\"You keep the lamp.\"}]"));
    CHECK(tokmill_chat_send(chat, "hi", "{\"max_tokens\": 1}", NULL, NULL) == TOKMILL_OK);
    CHECK(tokmill_chat_last_reply(chat, &json) == TOKMILL_OK && atoi(strchr(strstr(json, "\"cached\""), ':') + 1) > 10);

    FILE *file = fopen(path, "a");
    CHECK(file && fputc(0, file) == 0 && !fclose(file));
    FAILS(tokmill_chat_restore(chat, path), TOKMILL_INVALID_INPUT, "keeper.state: it is damaged");
    CHECK(!remove(path));
}

int main(int argc, char **argv) {
    CHECK(argc == 2 && *tokmill_version());
    tokmill_model *model = load(argv[1]);
    FAILS(tokmill_chat_new(model, "\xff", &chat), TOKMILL_INVALID_INPUT, "system is not UTF-8");
    CHECK(tokmill_chat_new(model, NULL, &chat) == TOKMILL_OK);
    tokmill_model_free(model);
    refusals();
    replies();
    CHECK(tokmill_model_load(argv[1], CPU, NULL, NULL, &model) == TOKMILL_OK);
    saving(model);
    tokmill_chat_free(chat);
    return 0;
}
