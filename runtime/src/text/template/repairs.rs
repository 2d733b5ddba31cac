//! Changes to a list of messages, each of which answers one thing that templates refuse or drop. None loses any text.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::text::{Message, ReplyForm, forms::prompted::calls_as_text};

pub type Repair = fn(Vec<Message>) -> Vec<Message>;

pub const REPAIR_COUNT: usize = 15;
/// How many repairs to make at once where there is no time to try each. The first stage makes up no turn, the second
/// keeps the system message and the calls, and the third keeps the turns alternating.
pub const STAGES: [usize; 4] = [8, 9, 14, REPAIR_COUNT];

/// From the smallest change to the largest. A later repair may need an earlier one to run again after it.
pub fn repairs(form: ReplyForm) -> [Repair; REPAIR_COUNT] {
    [
        wrap_broken_arguments,
        renumber_calls,
        join_opening_instructions,
        put_results_after_calls,
        drop_empty_messages,
        demote_late_instructions,
        join_turns_of_one_role,
        if form.takes_remarks_as_thought() { part_past_remarks_from_calls } else { part_remarks_from_calls },
        fill_missing_turns,
        demote_all_instructions,
        |messages| calls_as_text(&messages),
        join_turns_of_one_role,
        fill_missing_turns,
        give_replies_blank_reasoning,
        open_with_empty_question,
    ]
}

/// What the model is shown to have said where a template needs a turn of its own. Some refuse an empty one.
const SILENT_REPLY: &str = "...";

/// Templates walk a call's arguments as an object, so anything else becomes the one member of an object.
fn wrap_broken_arguments(mut messages: Vec<Message>) -> Vec<Message> {
    for call in messages.iter_mut().flat_map(|message| &mut message.tool_calls) {
        let is_object = serde_json::from_str(&call.arguments).is_ok_and(|arguments: Value| arguments.is_object());
        if !is_object && !call.arguments.trim().is_empty() {
            call.arguments = json!({ "arguments": call.arguments }).to_string();
        }
    }
    messages
}

/// Mistral's templates take only ids of nine letters or digits. An id is numbered when it first occurs, so the start of
/// a conversation stays the same as it grows.
fn renumber_calls(mut messages: Vec<Message>) -> Vec<Message> {
    let mut numbers: HashMap<String, usize> = HashMap::new();
    for message in &mut messages {
        let call_ids = message.tool_calls.iter_mut().map(|call| &mut call.id);
        for id in call_ids.chain(&mut message.tool_call_id) {
            let next_number = numbers.len();
            let number = *numbers.entry(id.clone()).or_insert(next_number);
            *id = format!("call{number:05}");
        }
    }
    messages
}

fn join_opening_instructions(mut messages: Vec<Message>) -> Vec<Message> {
    let opening = count_opening_instructions(&messages);
    if opening > 1 {
        let joined = join(&messages[..opening]);
        messages.splice(..opening, [joined]);
    }
    messages
}

/// Templates look for a result right after its call. A result of no call becomes a message of the user.
fn put_results_after_calls(messages: Vec<Message>) -> Vec<Message> {
    // A group is a message, and then the results of its calls.
    let mut groups: Vec<Vec<Message>> = Vec::new();
    let mut groups_by_call_id: HashMap<String, usize> = HashMap::new();
    for message in messages {
        for call in message.tool_calls() {
            groups_by_call_id.insert(call.id.clone(), groups.len());
        }
        match message.tool_call_id().map(|id| groups_by_call_id.get(id)) {
            None => groups.push(vec![message]),
            Some(Some(&group)) => groups[group].push(message),
            Some(None) => groups.push(calls_as_text(&[message])),
        }
    }
    groups.into_iter().flatten().collect()
}

fn drop_empty_messages(mut messages: Vec<Message>) -> Vec<Message> {
    messages.retain(|message| !message.content().is_empty() || !is_plain(message));
    messages
}

/// A late system message stays in its place, so that the prompt before it is still cached.
fn demote_late_instructions(messages: Vec<Message>) -> Vec<Message> {
    let opening = count_opening_instructions(&messages);
    demote_instructions(messages, opening)
}

fn demote_all_instructions(messages: Vec<Message>) -> Vec<Message> {
    demote_instructions(messages, 0)
}

/// Makes the system messages from the index `first` on a part of the user's turn beside them.
fn demote_instructions(mut messages: Vec<Message>, first: usize) -> Vec<Message> {
    let later = messages.split_off(first);
    let is_input = |message: &Message| is_system(message) || message.role() == "user";
    for run in later.chunk_by(|message, next| is_input(message) && is_input(next)) {
        if run.iter().any(is_system) {
            messages.push(Message::user(join(run).content()));
        } else {
            messages.extend_from_slice(run);
        }
    }
    messages
}

/// A message with calls ends its turn, since their results come next.
fn join_turns_of_one_role(messages: Vec<Message>) -> Vec<Message> {
    messages.chunk_by(|message, next| is_plain(message) && message.role() == next.role()).map(join).collect()
}

/// Some templates write either a message's calls or its content, so the content becomes a message before the calls.
fn part_remarks_from_calls(messages: Vec<Message>) -> Vec<Message> {
    let mut parted = Vec::new();
    for message in messages {
        if message.tool_calls().is_empty() || message.content().is_empty() {
            parted.push(message);
        } else {
            parted.push(Message::assistant(message.content()));
            parted.push(message.with_content(""));
        }
    }
    parted
}

/// Leaves the calls that are still under way alone. A remark of its own would read as the answer, and a template drops
/// the reasoning before an answer.
fn part_past_remarks_from_calls(mut messages: Vec<Message>) -> Vec<Message> {
    let last_question_or_answer = messages.iter().rposition(|message| is_plain(message) && !is_system(message));
    let current = messages.split_off(last_question_or_answer.unwrap_or(0));
    let mut parted = part_remarks_from_calls(messages);
    parted.extend(current);
    parted
}

/// Makes the user speak first, and the model answer before the user speaks again. Calls and results are no answer.
fn fill_missing_turns(messages: Vec<Message>) -> Vec<Message> {
    let mut filled: Vec<Message> = Vec::new();
    let mut awaits_answer = false;
    for message in messages {
        // Such turns are better joined than kept apart by one that nobody said.
        let repeats_role = filled.last().is_some_and(|last| last.role() == message.role() && is_plain(&message));
        match message.role() {
            "user" => {
                if awaits_answer && !repeats_role {
                    filled.push(Message::assistant(SILENT_REPLY));
                }
                awaits_answer = true;
            }
            "assistant" => {
                if !awaits_answer && !repeats_role {
                    filled.push(Message::user(""));
                }
                awaits_answer = !message.tool_calls().is_empty();
            }
            _ => {}
        }
        filled.push(message);
    }
    if filled.iter().all(is_system) {
        filled.push(Message::user(""));
    }
    filled
}

/// Some templates refuse a past reply that has no field for its reasoning.
fn give_replies_blank_reasoning(mut messages: Vec<Message>) -> Vec<Message> {
    for reply in messages.iter_mut().filter(|message| message.role() == "assistant" && message.reasoning.is_empty()) {
        reply.reasoning.push('\n');
    }
    messages
}

/// Some templates need a question, and do not count a message of the user that reads like a tool's result as one.
fn open_with_empty_question(mut messages: Vec<Message>) -> Vec<Message> {
    messages.insert(count_opening_instructions(&messages), Message::user(""));
    messages
}

pub(crate) fn count_opening_instructions(messages: &[Message]) -> usize {
    messages.iter().take_while(|message| is_system(message)).count()
}

fn is_system(message: &Message) -> bool {
    message.role() == "system"
}

/// Whether a message is neither calls nor a result.
fn is_plain(message: &Message) -> bool {
    message.tool_calls().is_empty() && message.tool_call_id().is_none()
}

/// The last message of `run`, which is not empty, with the content and the reasoning of them all.
fn join(run: &[Message]) -> Message {
    let paragraphs = |text_of: fn(&Message) -> &str| {
        let texts: Vec<_> = run.iter().map(text_of).filter(|text| !text.is_empty()).collect();
        texts.join("\n\n")
    };
    run[run.len() - 1].clone().with_content(paragraphs(Message::content)).with_reasoning(paragraphs(Message::reasoning))
}
