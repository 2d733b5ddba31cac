// Sends each argument after the model as one turn of a chat, and streams the replies.
//
//     cc chat.c $(pkg-config --cflags --libs tokmill) -o chat
//     ./chat HuggingFaceTB/SmolLM2-360M-Instruct "Name a planet." "How far away is it?"

#include <stdio.h>
#include <tokmill.h>

static bool print(tokmill_event kind, const char *text, size_t length, void *out) {
    if (kind == TOKMILL_EVENT_TEXT) fwrite(text, 1, length, out);
    return fflush(out) == 0;
}

int main(int argc, char **argv) {
    if (argc < 3) {
        fprintf(stderr, "usage: %s MODEL MESSAGE...\n", argv[0]);
        return 2;
    }
    tokmill_model *model = NULL;
    tokmill_chat *chat = NULL;
    tokmill_status status = tokmill_model_load(argv[1], NULL, NULL, NULL, &model);
    if (status == TOKMILL_OK) status = tokmill_chat_new(model, "Be brief.", &chat);
    for (int turn = 2; turn < argc && status == TOKMILL_OK; turn++) {
        status = tokmill_chat_send(chat, argv[turn], "{\"max_tokens\": 100}", print, stdout);
        putchar('\n');
    }
    if (status != TOKMILL_OK) fprintf(stderr, "error %d: %s\n", status, tokmill_last_error());
    tokmill_chat_free(chat);
    tokmill_model_free(model);
    return status != TOKMILL_OK;
}
