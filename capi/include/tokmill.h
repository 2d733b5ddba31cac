// tokmill: chat, embed and rerank with GGUF and safetensors models.
//
// Strings are UTF-8 and end in a NUL. Options are a JSON object, or NULL for none. A call that fails gives a status
// other than TOKMILL_OK, and leaves its message in tokmill_last_error. A callback must return: it must not throw or
// longjmp, nor return in the child of a fork. File names are UTF-8 on Windows too.
//
// A model, chat, embedder or reranker belongs to the process that made it. In the child of a fork, using one gives
// TOKMILL_FORKED, and freeing one only leaves that error's message. The child may load models of its own, but only on
// the CPU if the parent has begun a load with any backend but "cpu". Do not fork while another thread is inside
// tokmill, unless the child will load nothing.
//
// The library starts threads that outlive its handles, so a program must not unload it.
//
// cbindgen writes this file from capi/src.

#ifndef TOKMILL_H
#define TOKMILL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// How a call went. Later releases may add codes.
typedef enum tokmill_status {
  TOKMILL_OK = 0,
  // A null pointer, bad UTF-8, a faulty option, schema or image, or a prompt that does not fit.
  TOKMILL_INVALID_INPUT = 1,
  // A file, folder or hub model does not exist.
  TOKMILL_NOT_FOUND = 2,
  // Reading or writing a local file failed.
  TOKMILL_IO = 3,
  // The hub could not be reached, or refused a request.
  TOKMILL_DOWNLOAD = 4,
  // A model's files are damaged.
  TOKMILL_INVALID_MODEL = 5,
  // A model needs something that tokmill does not implement.
  TOKMILL_UNSUPPORTED = 6,
  // The chat template is missing or faulty, or refused the conversation.
  TOKMILL_TEMPLATE = 7,
  // This machine does not have the back end.
  TOKMILL_UNAVAILABLE = 8,
  // The back end failed while running.
  TOKMILL_DEVICE = 9,
  // The model or its context does not fit.
  TOKMILL_OUT_OF_MEMORY = 10,
  // The progress callback ended a load.
  TOKMILL_CANCELLED = 11,
  // The chat is in another call.
  TOKMILL_BUSY = 12,
  // A bug in tokmill. A chat that it happens to can only be freed.
  TOKMILL_INTERNAL = 13,
  // The handle, or the GPU, belongs to the process that this one was forked from.
  TOKMILL_FORKED = 14,
} tokmill_status;

// What a part of a reply is. Later releases may add kinds.
typedef enum tokmill_event {
  // A piece of the answer.
  TOKMILL_EVENT_TEXT = 0,
  // A piece of what the model thinks before it answers.
  TOKMILL_EVENT_REASONING = 1,
  // A whole call, as JSON: {"id", "name", "arguments"}.
  TOKMILL_EVENT_TOOL_CALL = 2,
  // A token, ahead of its text, as JSON: {"token", "logprob", "bytes", "top_logprobs"}.
  TOKMILL_EVENT_LOGPROB = 3,
} tokmill_event;

// A part of a load. Later releases may add stages.
typedef enum tokmill_stage {
  // Counts bytes from the hub.
  TOKMILL_STAGE_DOWNLOAD = 0,
  // Counts kinds of step whose kernels are ready.
  TOKMILL_STAGE_COMPILE = 1,
  // Counts bytes of weights on the device.
  TOKMILL_STAGE_UPLOAD = 2,
} tokmill_stage;

// A conversation with its own history. It takes one call at a time, from any thread.
typedef struct tokmill_chat tokmill_chat;

// A model that turns texts into vectors. Any number of threads may use it at once.
typedef struct tokmill_embedder tokmill_embedder;

// A picture for a model to look at. Any thread may use it, in any number of chats.
typedef struct tokmill_image tokmill_image;

// A loaded model. Any thread may use it, and its chats share its weights.
typedef struct tokmill_model tokmill_model;

// A model that scores documents against a query. Any number of threads may use it at once.
typedef struct tokmill_reranker tokmill_reranker;

// Returns false to stop the reply. It runs on the calling thread.
//
// `text` is `length` bytes of whole UTF-8 characters and then a NUL, and lasts until the callback returns.
typedef bool (*tokmill_on_event)(enum tokmill_event kind, const char *text, size_t length, void *user);

// Returns false to end the load. Calls may come from several threads, but one at a time.
typedef bool (*tokmill_on_progress)(enum tokmill_stage stage, uint64_t done, uint64_t total, void *user);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0".
const char *tokmill_version(void);

// Starts a conversation in `*chat`, which is null on a failure. `system` may be null.
enum tokmill_status tokmill_chat_new(const struct tokmill_model *model, const char *system, struct tokmill_chat **chat);

// Adds a user's message, and generates the whole reply. A reply that is stopped is no failure.
//
// Options: temperature, top_k, top_p, min_p, repetition_penalty, repetition_window, presence_penalty,
// frequency_penalty, logit_bias, seed, max_tokens, stop, json_schema, regex, tools, tool_choice, parallel_tool_calls,
// thinking, reasoning_effort, template_variables, continue_final_message, logprobs. In logit_bias,
// {"42": 1.5, "7": false} adds 1.5 to the logit of token 42 and bans token 7. `on_event` may be null.
enum tokmill_status tokmill_chat_send(const struct tokmill_chat *chat,
                                      const char *text,
                                      const char *options,
                                      tokmill_on_event on_event,
                                      void *user);

// As tokmill_chat_send, for a message that has `count` images before its text.
enum tokmill_status tokmill_chat_send_images(const struct tokmill_chat *chat,
                                             struct tokmill_image *const *images,
                                             size_t count,
                                             const char *text,
                                             const char *options,
                                             tokmill_on_event on_event,
                                             void *user);

// As tokmill_chat_send, with a JSON list of messages in OpenAI's shape: results of tool calls, or a saved history.
//
// An image is an image_url part with a data: URL.
enum tokmill_status tokmill_chat_send_messages(const struct tokmill_chat *chat,
                                               const char *messages,
                                               const char *options,
                                               tokmill_on_event on_event,
                                               void *user);

// Sets `*json` to the last reply, {"message", "logprobs", "finish_reason", "usage", "dropped_messages"}, or to "null"
// before the first. "dropped_messages" counts the oldest messages that the chat dropped to make room for the reply.
//
// It lasts until the chat's next reply, or until the chat is freed.
enum tokmill_status tokmill_chat_last_reply(const struct tokmill_chat *chat, const char **json);

// Computes the history and generates nothing, so that the next reply, or tokmill_chat_save, finds it cached.
//
// The history may be a system message alone. Give the options that the next reply will have.
enum tokmill_status tokmill_chat_prefill(const struct tokmill_chat *chat, const char *options);

// Writes the chat's messages, and what is cached of them, to a file. The file is replaced atomically.
enum tokmill_status tokmill_chat_save(const struct tokmill_chat *chat, const char *path);

// Brings back a saved state, whose messages replace the history. After a failure the chat is as it was.
//
// A missing file gives TOKMILL_NOT_FOUND, and one that is damaged or of another model TOKMILL_INVALID_INPUT.
enum tokmill_status tokmill_chat_restore(const struct tokmill_chat *chat, const char *path);

// Sets `*json` to the history, as the list that tokmill_chat_send_messages takes.
//
// It lasts until the next call of this function on the chat, or until the chat is freed.
enum tokmill_status tokmill_chat_messages(const struct tokmill_chat *chat, const char **json);

// Stops the reply or the prefill that is running, if any, within one step. Any thread may call it at any time.
enum tokmill_status tokmill_chat_cancel(const struct tokmill_chat *chat);

// Forgets all but the system message.
enum tokmill_status tokmill_chat_clear(const struct tokmill_chat *chat);

// Frees a chat that is in no call, or does nothing for null.
void tokmill_chat_free(struct tokmill_chat *chat);

// As tokmill_model_load, for an embedding model. The option context is the most tokens that a text keeps.
enum tokmill_status tokmill_embedder_load(const char *name,
                                          const char *options,
                                          tokmill_on_progress on_progress,
                                          void *user,
                                          struct tokmill_embedder **embedder);

// Embeds `count` texts, and writes `dimensions` floats for each to `vectors`, one vector after another.
//
// With fewer `dimensions` than tokmill_embedder_dimensions, each vector is shortened and normalised again.
// `dropped_tokens` may be null, or else gets for each text the tokens that it lost to the model's limit.
// Options: prompt_name.
enum tokmill_status tokmill_embedder_embed(const struct tokmill_embedder *embedder,
                                           const char *const *texts,
                                           size_t count,
                                           const char *options,
                                           size_t dimensions,
                                           float *vectors,
                                           size_t *dropped_tokens);

// The floats in a whole vector, or 0 for null.
size_t tokmill_embedder_dimensions(const struct tokmill_embedder *embedder);

// The most tokens that a text keeps, or 0 for null.
size_t tokmill_embedder_max_tokens(const struct tokmill_embedder *embedder);

// As tokmill_model_backend.
const char *tokmill_embedder_backend(const struct tokmill_embedder *embedder);

// Frees an embedder that is in no call, or does nothing for null.
void tokmill_embedder_free(struct tokmill_embedder *embedder);

// As tokmill_model_load, for a reranker. The option context is the most tokens that a query and a document keep.
enum tokmill_status tokmill_reranker_load(const char *name,
                                          const char *options,
                                          tokmill_on_progress on_progress,
                                          void *user,
                                          struct tokmill_reranker **reranker);

// Scores `count` documents against a query, and writes a score from 0 to 1 for each to `scores`, in their order.
//
// `logits` may be null, or else gets the model's raw scores. `dropped_tokens` is as for tokmill_embedder_embed.
// Options: instruction.
enum tokmill_status tokmill_reranker_score(const struct tokmill_reranker *reranker,
                                           const char *query,
                                           const char *const *documents,
                                           size_t count,
                                           const char *options,
                                           float *scores,
                                           float *logits,
                                           size_t *dropped_tokens);

// The most tokens that a query and a document keep together, or 0 for null.
size_t tokmill_reranker_max_tokens(const struct tokmill_reranker *reranker);

// As tokmill_model_backend.
const char *tokmill_reranker_backend(const struct tokmill_reranker *reranker);

// Frees a reranker that is in no call, or does nothing for null.
void tokmill_reranker_free(struct tokmill_reranker *reranker);

// Reads a PNG, JPEG or WebP file into `*image`, which is null on a failure.
enum tokmill_status tokmill_image_open(const char *path, struct tokmill_image **image);

// As tokmill_image_open, for a file that is in memory. The bytes are copied.
enum tokmill_status tokmill_image_from_bytes(const uint8_t *bytes, size_t length, struct tokmill_image **image);

// As tokmill_image_open, for `width` * `height` * 4 bytes of red, green, blue and alpha, row by row from the top.
//
// The colours are not multiplied by alpha. The bytes are copied.
enum tokmill_status tokmill_image_from_rgba(const uint8_t *pixels,
                                            uint32_t width,
                                            uint32_t height,
                                            struct tokmill_image **image);

// Frees an image, or does nothing for null. The chats that it was sent to keep it.
void tokmill_image_free(struct tokmill_image *image);

// Loads a GGUF file, a safetensors folder or a hub name into `*model`, which is null on a failure.
//
// Options: backend, threads, context, cache_memory (in bytes), quantize, kv_cache, draft, draft_tokens, draft_model,
// chat_template, gpu_layers, cpu_experts, projector, max_image_tokens. `on_progress` may be null.
enum tokmill_status tokmill_model_load(const char *name,
                                       const char *options,
                                       tokmill_on_progress on_progress,
                                       void *user,
                                       struct tokmill_model **model);

// The bytes that a model's weights will take, and those of a chat with a full context. It reads only headers.
//
// `name` and `options` are as for tokmill_model_load.
enum tokmill_status tokmill_model_estimate(const char *name,
                                           const char *options,
                                           uint64_t *weight_bytes,
                                           uint64_t *chat_bytes);

// "cuda", "metal", "wgpu" or "cpu", which lasts as long as the model; or "" for null.
const char *tokmill_model_backend(const struct tokmill_model *model);

// The most tokens that a prompt and its reply have together, or 0 for null.
size_t tokmill_model_context(const struct tokmill_model *model);

// Whether the model's chats take images, or false for null.
bool tokmill_model_takes_images(const struct tokmill_model *model);

// Downloads and loads the model's vision tower now. Otherwise the first image does so, and reports no progress.
//
// `on_progress` may be null.
enum tokmill_status tokmill_model_load_vision(const struct tokmill_model *model,
                                              tokmill_on_progress on_progress,
                                              void *user);

// Frees a model, or does nothing for null. Its chats keep the weights until they are freed too.
void tokmill_model_free(struct tokmill_model *model);

// The message of this thread's last failure, or "". It lasts until the thread's next one.
const char *tokmill_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TOKMILL_H */
