//! From JSON to the library's types. Tools and calls may be flat, or wrapped in a `function` as OpenAI's are.

use serde_json::{Value, json};

use super::{Case, Fields, fields::mistyped, set};
use crate::{
    Draft, GenerateOptions, KvCache, Message, ModelBuilder, Quantization, Result, Tool, ToolCall, ToolChoice,
    error::{bail, ensure, error},
};

const KV_CACHES: [(&str, KvCache); 3] = [("f16", KvCache::F16), ("q8_0", KvCache::Q8_0), ("q4_0", KvCache::Q4_0)];
const QUANTIZATIONS: [(&str, Quantization); 2] = [("q8_0", Quantization::Q8_0), ("q4_0", Quantization::Q4_0)];
const DRAFTS: [(&str, Draft); 3] = [("none", Draft::None), ("mtp", Draft::Mtp), ("ngram", Draft::Ngram)];
/// Each token is compared with every stop string, on the thread that all of a server's replies share.
const MAX_STOP_BYTES: usize = 16 << 10;

/// Applies the options that every front end has, and refuses any other.
pub fn load_options(mut builder: ModelBuilder, mut fields: Fields) -> Result<ModelBuilder> {
    builder = set(builder, fields.count("context")?, ModelBuilder::context);
    builder = set(builder, fields.choice("kv_cache", &KV_CACHES)?, ModelBuilder::kv_cache);
    builder = set(builder, fields.choice("quantize", &QUANTIZATIONS)?, ModelBuilder::quantize);
    builder = set(builder, fields.choice("draft", &DRAFTS)?, ModelBuilder::draft);
    builder = set(builder, fields.count("draft_tokens")?, ModelBuilder::draft_tokens);
    fields.finish(builder)
}

/// Applies a member for each setter of [`GenerateOptions`], and refuses any other.
pub fn generate_options(options: GenerateOptions, mut fields: Fields) -> Result<GenerateOptions> {
    let mut options = tool_options(sampling(options, &mut fields)?, &mut fields)?;
    let (schema, regex) = (fields.value("json_schema"), fields.text("regex")?);
    ensure!(schema.is_none() || regex.is_none(), InvalidInput, "give a schema or a regex, not both");
    options = set(options, schema, GenerateOptions::json_schema);
    options = set(options, regex, GenerateOptions::regex);
    options = set(options, fields.flag("thinking")?, GenerateOptions::thinking);
    options = set(options, fields.count("logprobs")?, GenerateOptions::logprobs);
    fields.finish(options)
}

pub(crate) fn sampling(mut options: GenerateOptions, fields: &mut Fields) -> Result<GenerateOptions> {
    options = set(options, fields.take("temperature", "a number")?, GenerateOptions::temperature);
    options = set(options, fields.count("top_k")?.map(|count| count as u32), GenerateOptions::top_k);
    options = set(options, fields.take("top_p", "a number")?, GenerateOptions::top_p);
    options = set(options, fields.take("min_p", "a number")?, GenerateOptions::min_p);
    options = set(options, fields.take("repetition_penalty", "a number")?, GenerateOptions::repetition_penalty);
    options = set(options, fields.count("max_tokens")?, GenerateOptions::max_tokens);
    let seed = |value: &Value| value.as_u64().or(value.as_i64().map(i64::cast_unsigned));
    options = set(options, fields.convert("seed", "a whole number", seed)?, GenerateOptions::seed);
    let stops = |value: &Value| {
        let listed = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let stops: Vec<_> = listed.iter().map(|stop| stop.as_str().map(str::to_owned)).collect::<Option<_>>()?;
        (stops.iter().map(String::len).sum::<usize>() <= MAX_STOP_BYTES).then_some(stops)
    };
    let stops = fields.convert("stop", "a string or a list of strings, of up to 16 KiB in all", stops)?;
    Ok(set(options, stops.into_iter().flatten(), GenerateOptions::stop))
}

pub(crate) fn tool_options(mut options: GenerateOptions, fields: &mut Fields) -> Result<GenerateOptions> {
    let choice = |value: &Value| match value.as_str() {
        Some("auto") => Some(ToolChoice::Auto),
        Some("none") => Some(ToolChoice::None),
        Some("required") => Some(ToolChoice::Required),
        _ => Some(ToolChoice::Named(function(value)?.get("name")?.as_str()?.into())),
    };
    let choice = fields.convert("tool_choice", "auto, none, required or an object that names a tool", choice)?;
    options = set(options, choice, GenerateOptions::tool_choice);
    options = set(options, fields.value("tools").as_ref().map_or(Ok(Vec::new()), tools)?, GenerateOptions::tool);
    Ok(set(options, fields.flag("parallel_tool_calls")?, GenerateOptions::parallel_tool_calls))
}

fn function(value: &Value) -> Option<&Value> {
    value.get("type").is_none_or(|kind| kind == "function").then(|| value.get("function").unwrap_or(value))
}

/// Reads each item of a list, and says which one is wrong.
fn each<T>(list: &Value, name: &str, read: impl Fn(&Value) -> Result<T>) -> Result<Vec<T>> {
    let items = list.as_array().ok_or_else(|| mistyped(name, "a list", list))?.iter().enumerate();
    items
        .map(|(index, item)| read(item).map_err(|error| error.within(format_args!("{name}[{index}]")).about(name)))
        .collect()
}

fn function_fields(value: &Value) -> Result<Fields> {
    let function = function(value).ok_or_else(|| mistyped("type", "function", &value["type"]))?;
    Fields::new(function.clone(), "it", Case::Snake)
}

fn required(fields: &mut Fields, name: &str) -> Result<String> {
    fields.text(name)?.ok_or_else(|| error!(InvalidInput, "it has no {name}"))
}

/// Each has a `name`, and may have a `description`, `parameters` and `strict`.
pub fn tools(list: &Value) -> Result<Vec<Tool>> {
    each(list, "tools", |tool| {
        let mut fields = function_fields(tool)?;
        let parameters = fields.value("parameters").unwrap_or_else(|| json!({ "type": "object", "properties": {} }));
        let tool =
            Tool::new(required(&mut fields, "name")?, fields.text("description")?.unwrap_or_default(), parameters)?;
        Ok(tool.strict(fields.flag("strict")?.unwrap_or(false)))
    })
}

/// Members that mean nothing to a model are passed over, since clients send back all that a server gave them.
pub fn messages(list: &Value, case: Case) -> Result<Vec<Message>> {
    let messages = each(list, "messages", |message| {
        let mut fields = Fields::new(message.clone(), "it", case)?;
        let content = fields.convert("content", "a string or a list of text parts", content)?.unwrap_or_default();
        Ok(match &*required(&mut fields, "role")? {
            "system" | "developer" => Message::system(content),
            "user" => Message::user(content),
            "tool" => Message::tool(required(&mut fields, "tool_call_id")?, content),
            "assistant" => {
                let reasoning = fields.text("reasoning_content")?.or(fields.text("reasoning")?);
                let calls =
                    fields.value("tool_calls").map_or(Ok(Vec::new()), |calls| each(&calls, "tool_calls", call))?;
                Message::assistant(content).with_reasoning(reasoning.unwrap_or_default()).with_tool_calls(calls)
            }
            role => bail!(InvalidInput, "a message cannot have the role {role:.100}"),
        })
    })?;
    if messages.is_empty() { Err(mistyped("messages", "a list of at least one message", list)) } else { Ok(messages) }
}

fn content(value: &Value) -> Option<String> {
    let Some(parts) = value.as_array() else { return value.as_str().map(str::to_owned) };
    let texts = parts.iter().map(|part| part["text"].as_str().filter(|_| part["type"] == "text"));
    Some(texts.collect::<Option<Vec<_>>>()?.join("\n"))
}

fn call(value: &Value) -> Result<ToolCall> {
    let mut fields = function_fields(value)?;
    let arguments = match fields.value("arguments") {
        Some(Value::String(text)) => text,
        other => other.unwrap_or_else(|| json!({})).to_string(),
    };
    Ok(ToolCall::new(value["id"].as_str().unwrap_or_default(), required(&mut fields, "name")?, arguments))
}
