//! A conversation.

use std::{
    ffi::{CString, c_char, c_void},
    mem::MaybeUninit,
    sync::{Mutex, MutexGuard, PoisonError, TryLockError},
};

use serde_json::{Value, json};
use tokmill::{Cancel, Event, GenerateOptions, Message, Reply, Wait};
use tokmill_protocols::json::{self, Case};

use crate::{
    arguments::{self, cleared, present},
    image::Image,
    model::Model,
    process::{Handle, Process, free, usable},
    status::{Failure, Result, Status, c_string, guard, invalid},
};

/// A conversation with its own history. It takes one call at a time, from any thread.
pub struct Chat {
    state: Mutex<State>,
    /// The signal that stops the reply that is being generated.
    cancel: Mutex<Cancel>,
    maker: Process,
}

impl Handle for Chat {
    const NAME: &str = "chat";

    fn maker(&self) -> Process {
        self.maker
    }
}

struct State {
    chat: tokmill::Chat,
    last_reply: CString,
    /// The history as it was last asked for.
    messages: CString,
}

/// What a part of a reply is. Later releases may add kinds.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EventKind {
    /// A piece of the answer.
    TOKMILL_EVENT_TEXT = 0,
    /// A piece of what the model thinks before it answers.
    TOKMILL_EVENT_REASONING = 1,
    /// A whole call, as JSON: {"id", "name", "arguments"}.
    TOKMILL_EVENT_TOOL_CALL = 2,
    /// A token, ahead of its text, as JSON: {"token", "logprob", "bytes", "top_logprobs"}.
    TOKMILL_EVENT_LOGPROB = 3,
}

/// Returns false to stop the reply. It runs on the calling thread.
///
/// `text` is `length` bytes of whole UTF-8 characters and then a NUL, and lasts until the callback returns.
pub type OnEvent =
    Option<unsafe extern "C" fn(kind: EventKind, text: *const c_char, length: usize, user: *mut c_void) -> bool>;

impl Chat {
    fn enter(&self) -> Result<MutexGuard<'_, State>> {
        self.state.try_lock().map_err(|why| match why {
            TryLockError::WouldBlock => Failure::new(Status::TOKMILL_BUSY, "the chat is in another call"),
            TryLockError::Poisoned(_) => {
                Failure::new(Status::TOKMILL_INTERNAL, "the chat met a bug in tokmill earlier")
            }
        })
    }

    fn signal(&self) -> MutexGuard<'_, Cancel> {
        self.cancel.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A new signal, which the next `tokmill_chat_cancel` gives.
    fn next_signal(&self) -> Cancel {
        let cancel = Cancel::new();
        *self.signal() = cancel.clone();
        cancel
    }

    /// Generates a whole reply. `tell` gets each event, until it returns false.
    pub(crate) fn answer(
        &self,
        messages: Vec<Message>,
        options: GenerateOptions,
        tell: impl FnMut(EventKind, String) -> bool,
    ) -> Result<()> {
        let State { chat, last_reply, .. } = &mut *self.enter()?;
        let cancel = self.next_signal();
        let mut reply = chat.send_messages(messages, &options.cancel_on(&cancel))?;
        let outcome = read_to_end(&mut reply, &cancel, tell);
        // A reply that failed is kept too, as far as it got.
        *last_reply = c_string(&summary(&reply).to_string());
        outcome
    }
}

/// When `tell` returns false, the reply is cancelled but still read, so that it ends with a finish reason.
fn read_to_end(reply: &mut Reply, cancel: &Cancel, mut tell: impl FnMut(EventKind, String) -> bool) -> Result<()> {
    let mut is_listening = true;
    while let Some(event) = reply.next_event().wait()? {
        if is_listening && let Some((kind, text)) = describe(event) {
            is_listening = tell(kind, text);
        }
        if !is_listening {
            cancel.cancel();
        }
    }
    Ok(())
}

fn describe(event: Event) -> Option<(EventKind, String)> {
    Some(match event {
        Event::Text(text) => (EventKind::TOKMILL_EVENT_TEXT, text),
        Event::Reasoning(text) => (EventKind::TOKMILL_EVENT_REASONING, text),
        Event::ToolCall(call) => (EventKind::TOKMILL_EVENT_TOOL_CALL, json::tool_call(&call).to_string()),
        Event::Logprob(entry) => (EventKind::TOKMILL_EVENT_LOGPROB, json::logprob(&entry, Case::Snake).to_string()),
        _ => return None,
    })
}

fn summary(reply: &Reply) -> Value {
    json!({
        "message": json::message(reply.message(), Case::Snake),
        "logprobs": reply.logprobs().iter().map(|entry| json::logprob(entry, Case::Snake)).collect::<Value>(),
        "finish_reason": reply.finish().map(json::finish_reason),
        "usage": json::usage(reply.usage()),
        "dropped_messages": reply.dropped_messages(),
    })
}

unsafe fn send(
    chat: Option<&Chat>,
    messages: Vec<Message>,
    options: *const c_char,
    on_event: OnEvent,
    user: *mut c_void,
) -> Result<()> {
    // SAFETY: the string is the caller's.
    let options = json::generate_options(GenerateOptions::new(), unsafe { arguments::options(options) }?)?;
    usable(chat)?.answer(messages, options, |kind, text| {
        let text = text + "\0";
        // SAFETY: the callback gets its own pointer, and text that outlives the call.
        on_event.is_none_or(|tell| unsafe { tell(kind, text.as_ptr().cast(), text.len() - 1, user) })
    })
}

/// Starts a conversation in `*chat`, which is null on a failure. `system` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tokmill_chat_new(
    model: Option<&Model>,
    system: *const c_char,
    chat: Option<&mut MaybeUninit<*mut Chat>>,
) -> Status {
    guard(|| {
        let place = cleared(chat, "chat")?;
        // SAFETY: the string is the caller's.
        let system = unsafe { arguments::optional_text(system, "system") }?;
        let mut chat = usable(model)?.loaded.chat().wait()?;
        if let Some(system) = system {
            chat = chat.with_system(system);
        }
        let state = Mutex::new(State { chat, last_reply: c"null".into(), messages: CString::default() });
        *place = Box::into_raw(Box::new(Chat { state, cancel: Mutex::default(), maker: Process::current() }));
        Ok(())
    })
}

/// Adds a user's message, and generates the whole reply. A reply that is stopped is no failure.
///
/// Options: temperature, top_k, top_p, min_p, repetition_penalty, repetition_window, presence_penalty,
/// frequency_penalty, logit_bias, seed, max_tokens, stop, json_schema, regex, tools, tool_choice, parallel_tool_calls,
/// thinking, reasoning_effort, template_variables, continue_final_message, logprobs. In logit_bias,
/// {"42": 1.5, "7": false} adds 1.5 to the logit of token 42 and bans token 7. `on_event` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tokmill_chat_send(
    chat: Option<&Chat>,
    text: *const c_char,
    options: *const c_char,
    on_event: OnEvent,
    user: *mut c_void,
) -> Status {
    // SAFETY: the pointers are the caller's.
    guard(|| unsafe { send(chat, vec![Message::user(arguments::text(text, "text")?)], options, on_event, user) })
}

/// As tokmill_chat_send, for a message that has `count` images before its text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tokmill_chat_send_images(
    chat: Option<&Chat>,
    images: *const *mut Image,
    count: usize,
    text: *const c_char,
    options: *const c_char,
    on_event: OnEvent,
    user: *mut c_void,
) -> Status {
    guard(|| {
        // SAFETY: the array is the caller's.
        let handles = unsafe { arguments::list(images, count, "images") }?;
        // SAFETY: so is each image in it.
        let images = handles.iter().map(|image| Ok(present(unsafe { image.as_ref() }, "an image")?.0.clone()));
        // SAFETY: and the string.
        let message = Message::user(unsafe { arguments::text(text, "text") }?);
        let message = message.with_images(images.collect::<Result<Vec<_>>>()?);
        // SAFETY: and so are the other pointers.
        unsafe { send(chat, vec![message], options, on_event, user) }
    })
}

/// As tokmill_chat_send, with a JSON list of messages in OpenAI's shape: results of tool calls, or a saved history.
///
/// An image is an image_url part with a data: URL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tokmill_chat_send_messages(
    chat: Option<&Chat>,
    messages: *const c_char,
    options: *const c_char,
    on_event: OnEvent,
    user: *mut c_void,
) -> Status {
    guard(|| {
        // SAFETY: the string is the caller's.
        let list = serde_json::from_str(unsafe { arguments::text(messages, "messages") }?);
        let list = list.map_err(|cause| invalid(format!("messages must be JSON: {cause}")))?;
        // SAFETY: so are the other pointers.
        unsafe { send(chat, json::messages(&list, Case::Snake)?, options, on_event, user) }
    })
}

/// Sets `*json` to the last reply, {"message", "logprobs", "finish_reason", "usage", "dropped_messages"}, or to "null"
/// before the first. "dropped_messages" counts the oldest messages that the chat dropped to make room for the reply.
///
/// It lasts until the chat's next reply, or until the chat is freed.
#[unsafe(no_mangle)]
pub extern "C" fn tokmill_chat_last_reply(
    chat: Option<&Chat>,
    json: Option<&mut MaybeUninit<*const c_char>>,
) -> Status {
    guard(|| {
        let json = present(json, "json")?.write(std::ptr::null());
        *json = usable(chat)?.enter()?.last_reply.as_ptr();
        Ok(())
    })
}

/// Computes the history and generates nothing, so that the next reply, or tokmill_chat_save, finds it cached.
///
/// The history may be a system message alone. Give the options that the next reply will have.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tokmill_chat_prefill(chat: Option<&Chat>, options: *const c_char) -> Status {
    guard(|| {
        // SAFETY: the string is the caller's.
        let options = json::generate_options(GenerateOptions::new(), unsafe { arguments::options(options) }?)?;
        let chat = usable(chat)?;
        let mut state = chat.enter()?;
        state.chat.prefill(&options.cancel_on(&chat.next_signal())).wait()?;
        Ok(())
    })
}

/// Writes the chat's messages, and what is cached of them, to a file. The file is replaced atomically.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tokmill_chat_save(chat: Option<&Chat>, path: *const c_char) -> Status {
    guard(|| {
        // SAFETY: the string is the caller's.
        let path = unsafe { arguments::text(path, "path") }?;
        Ok(usable(chat)?.enter()?.chat.save(path).wait()?)
    })
}

/// Brings back a saved state, whose messages replace the history. After a failure the chat is as it was.
///
/// A missing file gives TOKMILL_NOT_FOUND, and one that is damaged or of another model TOKMILL_INVALID_INPUT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tokmill_chat_restore(chat: Option<&Chat>, path: *const c_char) -> Status {
    guard(|| {
        // SAFETY: the string is the caller's.
        let path = unsafe { arguments::text(path, "path") }?;
        Ok(usable(chat)?.enter()?.chat.restore(path).wait()?)
    })
}

/// Sets `*json` to the history, as the list that tokmill_chat_send_messages takes.
///
/// It lasts until the next call of this function on the chat, or until the chat is freed.
#[unsafe(no_mangle)]
pub extern "C" fn tokmill_chat_messages(chat: Option<&Chat>, json: Option<&mut MaybeUninit<*const c_char>>) -> Status {
    guard(|| {
        let json = present(json, "json")?.write(std::ptr::null());
        let mut state = usable(chat)?.enter()?;
        let list: Value = state.chat.messages().iter().map(|message| json::message(message, Case::Snake)).collect();
        state.messages = c_string(&list.to_string());
        *json = state.messages.as_ptr();
        Ok(())
    })
}

/// Stops the reply or the prefill that is running, if any, within one step. Any thread may call it at any time.
#[unsafe(no_mangle)]
pub extern "C" fn tokmill_chat_cancel(chat: Option<&Chat>) -> Status {
    guard(|| {
        usable(chat)?.signal().cancel();
        Ok(())
    })
}

/// Forgets all but the system message.
#[unsafe(no_mangle)]
pub extern "C" fn tokmill_chat_clear(chat: Option<&Chat>) -> Status {
    guard(|| {
        usable(chat)?.enter()?.chat.clear();
        Ok(())
    })
}

/// Frees a chat that is in no call, or does nothing for null.
#[unsafe(no_mangle)]
pub extern "C" fn tokmill_chat_free(chat: Option<Box<Chat>>) {
    free(chat);
}
