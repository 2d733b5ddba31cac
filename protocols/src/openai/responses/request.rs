//! Reads the parameters of `/v1/responses`.

use serde_json::{Value, json};
use tokmill::GenerateOptions;

use super::{input::Conversation, response::Settings, tools::Origin};
use crate::{
    Error, Request, Result,
    blocks::{self, unsupported},
    json::{self, Fields, images},
    parameters::{self, Harmless},
    request::OwnedPrompt,
    scoring::Scoring,
};

/// A response holds the parameters that it repeats for as long as it lasts, and a stream writes them three times.
const MAX_REPEATED_BYTES: usize = 256 << 10;
/// An entry takes about 2 kB while it is written, since a stream ends with several copies of each.
const MAX_LOGPROB_ENTRIES: usize = 1 << 17;
/// These refer to what a server has stored.
const STORED: [&str; 3] = ["previous_response_id", "conversation", "prompt"];
const NOT_ACTED_ON: [(&str, Harmless); 9] = [
    ("client_metadata", Harmless::Always),
    ("stream_options", Harmless::Always),
    ("storage_routing", Harmless::Always),
    ("access_programs", Harmless::Always),
    // It counts only the calls of built-in tools.
    ("max_tool_calls", Harmless::Always),
    // It says what becomes of a prompt that does not fit, which is always refused.
    ("truncation", Harmless::Among(&["auto", "disabled"])),
    ("background", Harmless::False),
    ("context_management", Harmless::Empty),
    ("moderation", Harmless::Never),
];

pub(crate) fn read(fields: &mut Fields, defaults: GenerateOptions, read_image: images::Reader) -> Result<Request> {
    let repeated = repeated_parameters(fields);
    refuse_stored(fields)?;
    parameters::check(fields, &NOT_ACTED_ON)?;
    let mut options = blocks::shared_options(defaults, fields)?;
    if let Some(tokens) = fields.count("max_output_tokens")? {
        options = options.max_tokens(tokens);
    }
    if let Some(allowed) = fields.flag("parallel_tool_calls")? {
        options = options.parallel_tool_calls(allowed);
    }
    options = with_format(options, &blocks::take_object(fields, "text")?["format"])?;
    options = blocks::with_effort(options, &blocks::take_object(fields, "reasoning")?["effort"], "reasoning.effort")?;

    let included: Vec<String> = fields.take("include", "a list of strings")?.unwrap_or_default();
    let includes = |what: &str| included.iter().any(|name| name == what);
    let top_logprobs = fields.count("top_logprobs")?.unwrap_or(0);
    let mut scoring = None;
    if top_logprobs > 0 || includes("message.output_text.logprobs") {
        scoring = Some(Scoring { top: top_logprobs, has_prompts: false, max_entries: MAX_LOGPROB_ENTRIES });
        options = options.logprobs(top_logprobs);
    }

    let mut conversation = Conversation::new(read_image);
    conversation.tools.read(&fields.value("tools").unwrap_or_default(), Origin::Offered)?;
    conversation.read(fields.text("instructions")?, &fields.value("input").unwrap_or_default())?;
    let Conversation { turns, mut tools, effort, .. } = conversation;
    let messages = turns.into_messages();
    if messages.is_empty() {
        return Err(Error::invalid("the request has no input").about("input"));
    }
    options = blocks::with_effort(options, &effort, "reasoning.effort")?;
    if let Some(choice) = fields.value("tool_choice") {
        options = options.tool_choice(tools.choose(&choice)?);
    }
    let passed_over = tools.toolbox.passed_over();
    options = tools.toolbox.offer(options)?;

    let is_stored = fields.flag("store")?.unwrap_or(true);
    let seals_reasoning = !is_stored || includes("reasoning.encrypted_content");
    let settings = Settings { repeated, callees: tools.callees, is_stored, seals_reasoning };
    let mut request = Request::new(vec![OwnedPrompt::Messages(messages)], options, settings);
    request.scoring = scoring;
    request.passed_over.extend(passed_over);
    Ok(request)
}

/// The parameters that a response repeats, as JSON. One that is absent or has no room shows its default.
fn repeated_parameters(fields: &Fields) -> String {
    let mut repeated = json!({
        "instructions": null,
        "max_output_tokens": null,
        "max_tool_calls": null,
        "metadata": {},
        "parallel_tool_calls": true,
        "prompt_cache_key": null,
        "reasoning": { "effort": null, "summary": null },
        "safety_identifier": null,
        "temperature": null,
        "text": { "format": { "type": "text" } },
        "tool_choice": "auto",
        "tools": [],
        "top_logprobs": 0,
        "top_p": null,
        "user": null,
    });
    let mut room = MAX_REPEATED_BYTES;
    for (name, value) in repeated.as_object_mut().into_iter().flatten() {
        let Some(given) = fields.peek(name) else { continue };
        if let Some(left) = room.checked_sub(given.to_string().len()) {
            room = left;
            *value = given.clone();
        }
    }
    repeated.to_string()
}

fn refuse_stored(fields: &mut Fields) -> Result<()> {
    for name in STORED {
        if fields.value(name).is_some_and(|value| value != "") {
            let message = format!("tokmill stores no conversations or prompts, so send all of it in input, not {name}");
            return Err(unsupported(message).about(name));
        }
    }
    Ok(())
}

fn with_format(options: GenerateOptions, format: &Value) -> Result<GenerateOptions> {
    match format["type"].as_str() {
        None if format.is_null() => Ok(options),
        Some("text") => Ok(options),
        Some("json_object") => Ok(options.json_schema(json!({ "type": "object" }))),
        Some("json_schema") if !format["schema"].is_null() => Ok(json::with_schema(options, format["schema"].clone())),
        _ => Err(Error::mistyped("text.format", "of the type text, json_object, or json_schema with a schema", format)),
    }
}
