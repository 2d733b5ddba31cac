//! What OpenAI's Responses and Anthropic's Messages share. Both spell a conversation as a list of typed blocks.

mod reply;
pub(crate) mod seal;
#[cfg(test)]
mod tests;
mod toolbox;
mod turns;

pub(crate) use reply::{Block, BlockKind, Blocks, Sink};
use serde_json::Value;
use tokmill::{ErrorKind, GenerateOptions};
pub(crate) use toolbox::Toolbox;
pub(crate) use turns::{Turns, refuse_too_many_images};

use crate::{
    Error, Result,
    json::{self, Fields},
    openai,
    parameters::{self, Harmless},
};

/// The parameters of a chat completion that these dialects lack, or have in another form.
const CHATS_OWN: [(&str, Harmless); 10] = [
    ("response_format", Harmless::Never),
    ("format", Harmless::Empty),
    ("json_schema", Harmless::Never),
    ("regex", Harmless::Never),
    ("n", Harmless::One),
    ("echo", Harmless::False),
    ("logprobs", Harmless::False),
    ("n_probs", Harmless::Zero),
    ("think", Harmless::Never),
    ("add_generation_prompt", Harmless::True),
];

/// Applies our own extensions, and the parameters for sampling that both dialects spell as a chat completion does.
pub(crate) fn shared_options(options: GenerateOptions, fields: &mut Fields) -> Result<GenerateOptions> {
    openai::spellings::translate(fields)?;
    if fields.peek("response_format").is_some_and(|format| format["type"] == "text") {
        fields.value("response_format");
    }
    parameters::check(fields, &CHATS_OWN)?;
    let options = openai::options::sampling(fields, options)?;
    let options = json::template_options(options, fields, "chat_template_kwargs")?;
    Ok(options.stream_tool_calls(fields.is_true("stream")))
}

/// Reads each item of the list `name`, which may be absent. An error says which item is wrong.
pub(crate) fn for_each(list: &Value, name: &str, mut read: impl FnMut(&Value) -> Result<()>) -> Result<()> {
    if list.is_null() {
        return Ok(());
    }
    let items = list.as_array().ok_or_else(|| Error::mistyped(name, "a list", list))?;
    items.iter().enumerate().try_for_each(|(index, item)| read(item).map_err(|error| error.in_item(name, index)))
}

/// The string that `object` must have as its member `name`.
pub(crate) fn required<'a>(object: &'a Value, name: &str) -> Result<&'a str> {
    if !object.is_object() {
        return Err(Error::mistyped("it", "an object", object));
    }
    optional(object, name)?.ok_or_else(|| Error::invalid(format!("it has no {name}")))
}

/// The string that `object` may have as its member `name`.
pub(crate) fn optional<'a>(object: &'a Value, name: &str) -> Result<Option<&'a str>> {
    match &object[name] {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text)),
        other => Err(Error::mistyped(name, "a string", other)),
    }
}

/// Takes a parameter that is an object. An absent one is null, and so are all its members.
pub(crate) fn take_object(fields: &mut Fields, name: &str) -> Result<Value> {
    match fields.value(name) {
        Some(other) if !other.is_object() => Err(Error::mistyped(name, "an object", &other)),
        object => Ok(object.unwrap_or_default()),
    }
}

/// Applies a level of reasoning, if the request has one at `path`.
pub(crate) fn with_effort(options: GenerateOptions, effort: &Value, path: &str) -> Result<GenerateOptions> {
    if effort.is_null() {
        return Ok(options);
    }
    match json::EFFORTS.iter().find(|(spelling, _)| effort == spelling) {
        Some(&(_, level)) => Ok(options.reasoning_effort(level)),
        None => {
            let spellings = json::EFFORTS.map(|(spelling, _)| spelling).join(", ");
            Err(Error::mistyped(path, &format!("one of {spellings}"), effort))
        }
    }
}

/// The error for something that the dialect has and we lack.
pub(crate) fn unsupported(message: impl Into<String>) -> Error {
    tokmill::Error::new(ErrorKind::Unsupported, message).into()
}
