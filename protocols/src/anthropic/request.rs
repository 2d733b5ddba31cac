//! Reads the parameters of `/v1/messages`.

use serde_json::{Value, json};
use tokmill::{GenerateOptions, Message, ToolChoice};

use super::{messages::Conversation, response::Settings};
use crate::{
    Error, Request, Result,
    blocks::{self, Toolbox},
    json::{self, Fields, images},
    parameters::{self, Harmless},
    request::OwnedPrompt,
};

const NOT_ACTED_ON: [(&str, Harmless); 13] = [
    ("cache_control", Harmless::Always),
    ("diagnostics", Harmless::Always),
    ("inference_geo", Harmless::Always),
    ("speed", Harmless::Always),
    ("fallbacks", Harmless::Always),
    ("anthropic_version", Harmless::Always),
    ("anthropic_beta", Harmless::Always),
    ("mcp_servers", Harmless::Empty),
    ("container", Harmless::Never),
    ("compaction", Harmless::Never),
    ("thread", Harmless::Never),
    ("top_logprobs", Harmless::Zero),
    ("parallel_tool_calls", Harmless::True),
];

pub(crate) fn read(fields: &mut Fields, defaults: GenerateOptions, read_image: images::Reader) -> Result<Request> {
    parameters::check(fields, &NOT_ACTED_ON)?;
    check_context_management(fields)?;
    let thinking = blocks::take_object(fields, "thinking")?;
    let mut options = with_thinking(defaults, &thinking)?;
    options = blocks::shared_options(options, fields)?;
    let max_tokens = options.get_max_tokens().map(|tokens| tokens as u64);
    options = with_stops(options, fields)?;
    options = with_output_config(options, fields)?;

    let mut conversation = Conversation::new(read_image);
    conversation.read_tools(&fields.value("tools").unwrap_or_default())?;
    conversation.read_system(&fields.value("system").unwrap_or_default())?;
    conversation.read_messages(&fields.value("messages").unwrap_or_default())?;
    let Conversation { turns, mut toolbox, effort, .. } = conversation;
    options = blocks::with_effort(options, &effort, "output_config.effort")?;
    options = with_tool_choice(options, fields, &mut toolbox)?;
    let passed_over = toolbox.passed_over();
    options = toolbox.offer(options)?;

    let mut messages = turns.into_messages();
    // An empty message at the end has nothing to go on from.
    messages.pop_if(|last| is_prefill(last) && last.content().is_empty());
    let Some(last) = messages.last() else {
        return Err(Error::invalid("every message is empty").about("messages"));
    };
    if is_prefill(last) {
        options = options.continue_final_message(true);
    }

    let settings = Settings { max_tokens, omits_thinking: thinking["display"] == "omitted" };
    let mut request = Request::new(vec![OwnedPrompt::Messages(messages)], options, settings);
    request.passed_over.extend(passed_over);
    Ok(request)
}

/// Whether a last message is the start of the reply.
fn is_prefill(message: &Message) -> bool {
    message.role() == "assistant" && message.tool_calls().is_empty()
}

/// The template decides what past reasoning the model sees. Any other edit is one that we would have to make.
fn check_context_management(fields: &mut Fields) -> Result<()> {
    let management = blocks::take_object(fields, "context_management")?;
    let is_about_thinking = |edit: &Value| edit["type"].as_str().is_some_and(|kind| kind.starts_with("clear_thinking"));
    if !management["edits"].as_array().into_iter().flatten().all(is_about_thinking) {
        return Err(parameters::unsupported("context_management", &management));
    }
    Ok(())
}

fn with_thinking(options: GenerateOptions, thinking: &Value) -> Result<GenerateOptions> {
    match thinking["type"].as_str() {
        // A client that has not asked for thinking reads the first block as the answer. As a variable, this yields to
        // an effort and to the request's own variables.
        None if thinking.is_null() => Ok(options.template_variables(json!({ "enable_thinking": false }))),
        Some("disabled") => Ok(options.thinking(false)),
        Some("enabled" | "adaptive" | "between_tools") => Ok(options.thinking(true)),
        _ => Err(Error::mistyped("thinking", "of the type enabled, adaptive, between_tools or disabled", thinking)),
    }
}

fn with_stops(mut options: GenerateOptions, fields: &mut Fields) -> Result<GenerateOptions> {
    let stops = fields.convert("stop_sequences", "a list of strings, of up to 16 KiB in all", json::stops)?;
    for stop in stops.unwrap_or_default() {
        options = options.stop(stop);
    }
    Ok(options.report_stop_string(true))
}

fn with_output_config(options: GenerateOptions, fields: &mut Fields) -> Result<GenerateOptions> {
    let config = blocks::take_object(fields, "output_config")?;
    let options = blocks::with_effort(options, &config["effort"], "output_config.effort")?;
    // Older clients send the format on its own.
    let older = blocks::take_object(fields, "output_format")?;
    let format = if config["format"].is_null() { &older } else { &config["format"] };
    if format.is_null() {
        return Ok(options);
    }
    if format["type"] != "json_schema" || format["schema"].is_null() {
        return Err(Error::mistyped("output_config.format", "of the type json_schema, with a schema", format));
    }
    Ok(json::with_schema(options, format["schema"].clone()))
}

fn with_tool_choice(options: GenerateOptions, fields: &mut Fields, toolbox: &mut Toolbox) -> Result<GenerateOptions> {
    let Some(given) = fields.value("tool_choice") else { return Ok(options) };
    let choice = match (given["type"].as_str(), given["name"].as_str()) {
        (Some("auto"), _) => ToolChoice::Auto,
        (Some("none"), _) => ToolChoice::None,
        (Some("any"), _) => ToolChoice::Required,
        (Some("tool"), Some(name)) => {
            toolbox.show(name, true);
            ToolChoice::Named(name.into())
        }
        _ => return Err(Error::mistyped("tool_choice", "of the type auto, any, none, or tool with a name", &given)),
    };
    Ok(options.tool_choice(choice).parallel_tool_calls(given["disable_parallel_tool_use"] != true))
}
