//! Tools, calls and results as plain text, for a model that has no form of its own.

use super::{table::PROMPTED, turns::name_and_arguments};
use crate::text::{Message, Tool};

// There is no example of a call, since a small model would copy its placeholders into its reply.
const HOW_TO_CALL: &str = "To call functions, reply only with a JSON list between <tool_call> and </tool_call>. \
    Each item has the \"name\" of a function and its \"arguments\".\n\
    Call only the functions above. If none of them helps, or you already have their results, do not call any: \
    answer in plain words.";
const AFTER_RESULTS: &str = "Answer my question from these results, in plain words.";

/// The `messages` with a description of the tools, and with their calls and results as text.
///
/// Models heed the description best in a system message. If the template may not take one, it leads the first turn.
pub(super) fn with_tools_as_text(messages: &[Message], tools: &[Tool], takes_system: bool) -> Vec<Message> {
    let mut messages = calls_as_text(messages);
    if tools.is_empty() {
        return messages;
    }
    let description = describe_tools(tools);
    match messages.first_mut() {
        Some(first) if first.role() == "system" => {
            *first = with_text(first, format!("{}\n\n{description}", first.content()))
        }
        Some(first) if !takes_system => *first = with_text(first, format!("{description}\n\n{}", first.content())),
        _ => messages.insert(0, Message::system(description)),
    }
    messages
}

/// The `messages` with their calls and results as text.
///
/// Some templates insist that the user and the model alternate, so a run of results and the user's next message become
/// one turn of the user.
pub(in crate::text) fn calls_as_text(messages: &[Message]) -> Vec<Message> {
    let share_a_turn = |first: &Message, next: &Message| is_result(first) && (is_result(next) || next.role() == "user");
    let join_run = |run: &[Message]| {
        let mut lines: Vec<_> = run.iter().map(as_text).collect();
        if run.last().is_some_and(is_result) {
            lines.push(AFTER_RESULTS.into());
        }
        let text = lines.join("\n");
        if is_result(&run[0]) { Message::user(text) } else { with_text(&run[0], text) }
    };
    messages.chunk_by(share_a_turn).map(join_run).collect()
}

fn is_result(message: &Message) -> bool {
    message.role() == "tool"
}

/// A copy of `message` that has this text and no calls.
fn with_text(message: &Message, text: String) -> Message {
    message.clone().with_content(text).with_tool_calls([])
}

/// A message's content and calls, or the result that it carries.
fn as_text(message: &Message) -> String {
    let content = message.content();
    if is_result(message) {
        return format!("<tool_response>\n{content}\n</tool_response>");
    }
    if message.tool_calls().is_empty() {
        return content.to_owned();
    }
    let calls: Vec<_> = message.tool_calls().iter().map(name_and_arguments).collect();
    let separator = if content.is_empty() { "" } else { "\n" };
    [content, separator, &PROMPTED.write(&calls)].concat()
}

fn describe_tools(tools: &[Tool]) -> String {
    let listed: String = tools.iter().map(|tool| format!("{}\n", tool.to_json()["function"])).collect();
    format!("You can call these functions:\n<tools>\n{listed}</tools>\n\n{HOW_TO_CALL}")
}
