//! Sorts a reply's text into reasoning, answer and tool calls as it arrives.

use std::mem;

use super::{
    CallForm, Tool, ToolCall,
    calls::{CLOSE_CALL, NoCall, OPEN_CALL},
};

pub(super) const OPEN_THOUGHT: &str = "<think>";
pub(super) const CLOSE_THOUGHT: &str = "</think>";
/// Some vocabularies have these as control tokens, which otherwise give no text.
pub(super) const MARKERS: [&str; 4] = [OPEN_THOUGHT, CLOSE_THOUGHT, OPEN_CALL, CLOSE_CALL];

/// Whether a reply begins with reasoning.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Thought {
    Never,
    Possible,
    /// The prompt has opened it.
    Open,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ReplySegment {
    Reasoning(String),
    Text(String),
    /// It has no id yet.
    Call(ToolCall),
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    BeforeThought,
    ThoughtStart,
    Thought,
    /// So many more line ends belong to the markup.
    AfterThought(u8),
    AnswerStart,
    Answer,
    Call,
    AfterCall,
}

pub(crate) struct Splitter {
    state: State,
    /// Text that may yet prove to be markup.
    held: String,
    form: CallForm,
    /// With none, nothing is a call.
    tools: Vec<Tool>,
    parts: Vec<ReplySegment>,
}

impl Splitter {
    pub fn new(thought: Thought, form: CallForm, tools: &[Tool]) -> Self {
        let state = match thought {
            Thought::Never => State::AnswerStart,
            Thought::Possible => State::BeforeThought,
            Thought::Open => State::ThoughtStart,
        };
        Self { state, held: String::new(), form, tools: tools.to_vec(), parts: Vec::new() }
    }

    /// The parts that `text` settles. At the end that is all, and a call that is faulty or cut short is text.
    pub fn push(&mut self, text: &str, at_end: bool) -> Vec<ReplySegment> {
        self.held += text;
        while let Some(state) = self.next_state(at_end) {
            self.state = state;
        }
        mem::take(&mut self.parts)
    }

    /// `None` while it takes more text to tell.
    fn next_state(&mut self, at_end: bool) -> Option<State> {
        let start = self.held.trim_start();
        if self.held.is_empty() {
            return None;
        }
        Some(match self.state {
            State::BeforeThought if start.starts_with(OPEN_THOUGHT) => {
                self.skip(self.held.len() - start.len() + OPEN_THOUGHT.len(), State::ThoughtStart)
            }
            State::BeforeThought if OPEN_THOUGHT.starts_with(start) && !at_end => return None,
            State::ThoughtStart if self.held.starts_with('\n') => self.skip(1, State::ThoughtStart),
            State::ThoughtStart => State::Thought,
            State::Thought => {
                self.release_before(CLOSE_THOUGHT, ReplySegment::Reasoning, at_end)?;
                self.skip(self.held.find(CLOSE_THOUGHT)? + CLOSE_THOUGHT.len(), State::AfterThought(2))
            }
            State::AfterThought(left @ 1..) if self.held.starts_with('\n') => {
                self.skip(1, State::AfterThought(left - 1))
            }
            State::BeforeThought | State::AfterThought(_) => State::AnswerStart,
            State::AfterCall if start.is_empty() => return None,
            State::AfterCall if self.form == CallForm::Llama && start.starts_with(';') => {
                self.skip(self.held.len() - start.len() + 1, State::AfterCall)
            }
            State::AnswerStart | State::AfterCall if self.form == CallForm::Llama && !self.tools.is_empty() => {
                State::Call
            }
            State::AnswerStart | State::AfterCall => State::Answer,
            State::Answer if self.form == CallForm::Llama || self.tools.is_empty() => {
                self.release(self.held.len(), ReplySegment::Text);
                return None;
            }
            State::Answer => self.release_before(OPEN_CALL, ReplySegment::Text, at_end).map(|()| State::Call)?,
            State::Call => self.call(at_end)?,
        })
    }

    fn call(&mut self, at_end: bool) -> Option<State> {
        // Any other JSON value would be read to its end before it is refused.
        let is_prose = self.form == CallForm::Llama && self.held.trim_start().starts_with(|first| first != '{');
        match if is_prose { Err(NoCall::Ever) } else { self.form.read(&self.held, &self.tools, at_end) } {
            Ok((call, rest)) => {
                self.parts.push(ReplySegment::Call(call));
                Some(self.skip(self.held.len() - rest.len(), State::AfterCall))
            }
            Err(NoCall::Yet) if !at_end => None,
            Err(_) => {
                self.release(self.held.find(OPEN_CALL).map_or(0, |start| start + OPEN_CALL.len()), ReplySegment::Text);
                Some(State::Answer)
            }
        }
    }

    fn skip(&mut self, bytes: usize, next: State) -> State {
        self.held.drain(..bytes);
        next
    }

    fn release(&mut self, bytes: usize, kind: fn(String) -> ReplySegment) {
        if bytes > 0 {
            self.parts.push(kind(self.held.drain(..bytes).collect()));
        }
    }

    /// Releases what is neither `marker`, nor its start, nor white space before it. `Some` if it has come.
    fn release_before(&mut self, marker: &str, kind: fn(String) -> ReplySegment, at_end: bool) -> Option<()> {
        let (held, found) = (&self.held, self.held.find(marker));
        let begun = held.rfind('<').filter(|&start| marker.starts_with(&held[start..]));
        let settled = held[..found.or(begun).unwrap_or(held.len())].trim_end().len();
        self.release(if at_end && found.is_none() { held.len() } else { settled }, kind);
        found.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{CallForm::*, *};

    fn tools() -> Vec<Tool> {
        let properties = json!({
            "city": { "type": "string" }, "days": { "type": "integer" }, "hot": { "type": "boolean" },
            "note": { "anyOf": [{ "$ref": "#/$defs/text" }, { "type": "null" }] }, "loop": { "$ref": "#/properties/loop" },
        });
        let parameters = json!({ "properties": properties, "$defs": { "text": { "type": "string" } } });
        vec![Tool::new("weather", "", parameters).unwrap(), Tool::new("time", "", "{}").unwrap()]
    }

    /// The parts, which must not depend on how the text is cut.
    #[track_caller]
    fn split(thought: Thought, form: CallForm, text: &str) -> Vec<ReplySegment> {
        let characters: Vec<char> = text.chars().collect();
        let in_pieces = |size| {
            let (mut splitter, mut parts) = (Splitter::new(thought, form, &tools()), Vec::new());
            let pieces = characters.chunks(size).map(|piece| (String::from_iter(piece), false));
            for part in pieces.chain([(String::new(), true)]).flat_map(|(piece, at_end)| splitter.push(&piece, at_end))
            {
                match (parts.last_mut(), part) {
                    (Some(ReplySegment::Text(all)), ReplySegment::Text(more))
                    | (Some(ReplySegment::Reasoning(all)), ReplySegment::Reasoning(more)) => *all += &more,
                    (_, part) => parts.push(part),
                }
            }
            parts
        };
        let whole = in_pieces(999);
        (1..14).for_each(|size| assert_eq!(in_pieces(size), whole, "{size} at a time"));
        whole
    }

    fn call(name: &str, arguments: serde_json::Value) -> ReplySegment {
        ReplySegment::Call(ToolCall::new("", name, arguments))
    }

    #[test]
    fn reasoning_comes_apart_only_at_the_start() {
        let both = [ReplySegment::Reasoning("a <b>\né".into()), ReplySegment::Text(" c</think>\n".into())];
        assert_eq!(split(Thought::Possible, Hermes, "\n<think>\na <b>\né\n</think>\n\n c</think>\n"), both);
        assert_eq!(split(Thought::Open, Llama, "a <b>\né</think> c</think>\n"), both);
        assert_eq!(split(Thought::Open, Xml, "cut </thi"), [ReplySegment::Reasoning("cut </thi".into())]);
        assert_eq!(split(Thought::Possible, Hermes, "<think>\n\n</think>\n\n"), []);
        for (thought, text) in
            [(Thought::Possible, " <thin"), (Thought::Possible, "a<think>b"), (Thought::Never, "<think>")]
        {
            assert_eq!(split(thought, Hermes, text), [ReplySegment::Text(text.into())]);
        }
    }

    #[test]
    fn hermes_calls() {
        let text = "Wait.\n<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"</tool_call>\\u00e9\", \"days\": -1.5e3}}\n\
            </tool_call>\n<tool_call>{\"arguments\": \"{}\", \"name\": \"time\"}\n";
        let first = call("weather", json!({ "city": "</tool_call>é", "days": -1500.0 }));
        assert_eq!(
            split(Thought::Possible, Hermes, text),
            [ReplySegment::Text("Wait.".into()), first, call("time", json!({}))]
        );
    }

    #[test]
    fn xml_calls_take_their_types_from_the_schema() {
        let values =
            [("city", " 75\n<b>"), ("days", "3"), ("hot", "True"), ("note", "None"), ("loop", "[1]"), ("new", "x")];
        let parameters = values.map(|(key, value)| format!("<parameter={key}>\n{value}\n</parameter>\n")).concat();
        let text = format!("<tool_call>\n<function=weather>\n{parameters}</function>\n</tool_call>\n");
        let arguments = json!({ "city": " 75\n<b>", "days": 3, "hot": true, "note": null, "loop": [1], "new": "x" });
        assert_eq!(split(Thought::Never, Xml, &text), [call("weather", arguments)]);
        let text = "<tool_call><function=weather><parameter=note>7</parameter></function></tool_call>";
        assert_eq!(split(Thought::Never, Xml, text), [call("weather", json!({ "note": "7" }))]);
    }

    #[test]
    fn llama_calls() {
        let answer = r#"{"name": "time", "age": 3}"#;
        assert_eq!(
            Splitter::new(Thought::Never, CallForm::Llama, &[Tool::new("time", "", "{}").unwrap()]).push(answer, true),
            [ReplySegment::Text(answer.into())]
        );
        let text =
            " {\"type\": \"function\", \"name\": \"weather\", \"parameters\": {\"days\": 2}}; {\"name\": \"time\"}";
        assert_eq!(
            split(Thought::Possible, Llama, text),
            [call("weather", json!({ "days": 2 })), call("time", json!({}))]
        );
        assert_eq!(
            Splitter::new(Thought::Never, Llama, &tools()).push("\"Hi", false),
            [ReplySegment::Text("\"Hi".into())]
        );
    }

    #[test]
    fn what_is_no_call_stays_text_to_the_byte() {
        for (form, text) in [
            (Hermes, "a \n<tool_call>\n{\"name\": \"unknown\"}\n</tool_call> "),
            (Hermes, "<tool_call>{\"name\": \"time\", oops}</tool_call>"),
            (Hermes, "<tool_call>{\"name\": \"time\", \"arguments\": {\"cut"),
            (Hermes, "1 < 2 <tool_"),
            (Xml, "<tool_call>\n<function=time>\n<parameter=a>\ncut"),
            (Llama, "{\"name\": \"Ada\", \"parameters\": {}} is JSON"),
            (Llama, "Say {\"name\": \"time\"}"),
            (Llama, " \n"),
        ] {
            assert_eq!(split(Thought::Possible, form, text), [ReplySegment::Text(text.into())]);
        }
    }
}
