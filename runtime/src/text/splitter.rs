//! Sorts a reply's text into reasoning, answer and tool calls as it arrives.

use std::mem;

use super::{
    CallForm, Tool, ToolCall,
    calls::{CLOSE_CALL, NoCall, OPEN_CALL},
};

pub(super) const OPEN_THOUGHT: &str = "<think>";
pub(super) const CLOSE_THOUGHT: &str = "</think>";
/// The splitter must see these. Some vocabularies have them as control tokens, which would otherwise give no text.
pub(super) const MARKERS: [&str; 4] = [OPEN_THOUGHT, CLOSE_THOUGHT, OPEN_CALL, CLOSE_CALL];

/// Templates put a blank line between the reasoning and the answer.
const LINE_BREAKS_AFTER_THOUGHT: u8 = 2;

/// Whether a reply begins with reasoning.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Thought {
    Never,
    /// The model may open it.
    Possible,
    /// The prompt has opened it.
    Open,
}

/// A stretch of a reply, without its markup.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ReplySegment {
    Reasoning(String),
    Text(String),
    /// The call's id is empty. The caller gives it one.
    Call(ToolCall),
}

/// Where in a reply the held text begins.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// At the start, where reasoning may open.
    BeforeThought,
    /// Just after the opening tag, where line breaks are markup.
    ThoughtStart,
    InThought,
    /// Just after the closing tag, where this many more line breaks are markup.
    AfterThought(u8),
    /// Where the answer begins, which is the one place for a first call in Llama's form.
    AnswerStart,
    InAnswer,
    /// At text that may be a call.
    CallStart,
    AfterCall,
}

/// A state machine over the reply's text. Its output does not depend on how the text is cut into tokens.
pub(crate) struct Splitter {
    place: Phase,
    /// Text that may yet prove to be markup.
    held: String,
    form: CallForm,
    /// If there are no tools, nothing is read as a call.
    tools: Vec<Tool>,
    /// The segments that the current [`Self::push`] will return.
    segments: Vec<ReplySegment>,
}

impl Splitter {
    pub fn new(thought: Thought, form: CallForm, tools: &[Tool]) -> Self {
        let place = match thought {
            Thought::Never => Phase::AnswerStart,
            Thought::Possible => Phase::BeforeThought,
            Thought::Open => Phase::ThoughtStart,
        };
        Self { place, held: String::new(), form, tools: tools.to_vec(), segments: Vec::new() }
    }

    /// Takes more `text`, and returns the segments that are now certain.
    ///
    /// With `at_end` nothing is held back, and a call that is faulty or cut short becomes text.
    pub fn push(&mut self, text: &str, at_end: bool) -> Vec<ReplySegment> {
        self.held += text;
        while !self.held.is_empty()
            && let Some(place) = self.advance(at_end)
        {
            self.place = place;
        }
        mem::take(&mut self.segments)
    }

    /// Consumes what it can of the held text, and returns the next place. `None` means that it needs more text.
    fn advance(&mut self, at_end: bool) -> Option<Phase> {
        match self.place {
            Phase::BeforeThought => self.open_thought(at_end),
            Phase::ThoughtStart => Some(self.start_thought()),
            Phase::InThought => self.read_thought(at_end),
            Phase::AfterThought(line_breaks) => Some(self.leave_thought(line_breaks)),
            Phase::AnswerStart => Some(self.start_answer()),
            Phase::InAnswer => self.read_answer(at_end),
            Phase::CallStart => self.read_call(at_end),
            Phase::AfterCall => self.leave_call(),
        }
    }

    fn open_thought(&mut self, at_end: bool) -> Option<Phase> {
        let text = self.held.trim_start();
        if let Some(rest) = text.strip_prefix(OPEN_THOUGHT) {
            self.keep_last(rest.len());
            Some(Phase::ThoughtStart)
        } else if OPEN_THOUGHT.starts_with(text) && !at_end {
            None
        } else {
            Some(Phase::AnswerStart)
        }
    }

    fn start_thought(&mut self) -> Phase {
        let rest = self.held.trim_start_matches('\n');
        self.keep_last(rest.len());
        if self.held.is_empty() { Phase::ThoughtStart } else { Phase::InThought }
    }

    fn read_thought(&mut self, at_end: bool) -> Option<Phase> {
        self.release_before(CLOSE_THOUGHT, ReplySegment::Reasoning, at_end);
        let (_, rest) = self.held.split_once(CLOSE_THOUGHT)?;
        self.keep_last(rest.len());
        Some(Phase::AfterThought(LINE_BREAKS_AFTER_THOUGHT))
    }

    fn leave_thought(&mut self, line_breaks: u8) -> Phase {
        if line_breaks > 0 && self.held.starts_with('\n') {
            self.held.remove(0);
            Phase::AfterThought(line_breaks - 1)
        } else {
            Phase::AnswerStart
        }
    }

    fn start_answer(&self) -> Phase {
        let may_be_untagged_call = self.form == CallForm::Llama && !self.tools.is_empty();
        if may_be_untagged_call { Phase::CallStart } else { Phase::InAnswer }
    }

    fn read_answer(&mut self, at_end: bool) -> Option<Phase> {
        let may_hold_tagged_call = self.form != CallForm::Llama && !self.tools.is_empty();
        if !may_hold_tagged_call {
            self.release(self.held.len(), ReplySegment::Text);
            return None;
        }
        self.release_before(OPEN_CALL, ReplySegment::Text, at_end);
        self.held.contains(OPEN_CALL).then_some(Phase::CallStart)
    }

    fn read_call(&mut self, at_end: bool) -> Option<Phase> {
        match self.form.read(&self.held, &self.tools, at_end) {
            Ok((call, rest)) => {
                self.segments.push(ReplySegment::Call(call));
                self.keep_last(rest.len());
                Some(Phase::AfterCall)
            }
            Err(NoCall::Incomplete) if !at_end => None,
            Err(_) => {
                // The opening tag is released as text, so that the search for a call goes on after it.
                if let Some(start) = self.held.find(OPEN_CALL) {
                    self.release(start + OPEN_CALL.len(), ReplySegment::Text);
                }
                Some(Phase::InAnswer)
            }
        }
    }

    fn leave_call(&mut self) -> Option<Phase> {
        let text = self.held.trim_start();
        if text.is_empty() {
            return None;
        }
        // Llama puts a semicolon between its calls.
        if self.form == CallForm::Llama
            && let Some(rest) = text.strip_prefix(';')
        {
            self.keep_last(rest.len());
            return Some(Phase::AfterCall);
        }
        Some(self.start_answer())
    }

    /// Drops all but the last `bytes` of the held text.
    fn keep_last(&mut self, bytes: usize) {
        self.held.drain(..self.held.len() - bytes);
    }

    /// Makes a segment of the first `bytes` of the held text.
    fn release(&mut self, bytes: usize, segment: fn(String) -> ReplySegment) {
        if bytes > 0 {
            let text = self.held.drain(..bytes).collect();
            self.segments.push(segment(text));
        }
    }

    /// Releases the text before `tag`, or before what may become it. White space before a tag is markup too.
    fn release_before(&mut self, tag: &str, segment: fn(String) -> ReplySegment, at_end: bool) {
        let held = &self.held;
        let bytes = match held.find(tag) {
            Some(start) => held[..start].trim_end().len(),
            None if at_end => held.len(),
            None => {
                let unfinished_tag = held.rfind('<').filter(|&start| tag.starts_with(&held[start..]));
                held[..unfinished_tag.unwrap_or(held.len())].trim_end().len()
            }
        };
        self.release(bytes, segment);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{CallForm::*, ReplySegment::*, *};

    fn tools() -> Vec<Tool> {
        let properties = json!({
            "city": { "type": "string" }, "days": { "type": "integer" }, "hot": { "type": "boolean" },
            "note": { "anyOf": [{ "$ref": "#/$defs/text" }, { "type": "null" }] },
            "loop": { "$ref": "#/properties/loop" },
        });
        let parameters = json!({ "properties": properties, "$defs": { "text": { "type": "string" } } });
        vec![Tool::new("weather", "", parameters).unwrap(), Tool::new("time", "", "{}").unwrap()]
    }

    /// The segments of `text`, which must not depend on how it is cut.
    #[track_caller]
    fn split(thought: Thought, form: CallForm, text: &str) -> Vec<ReplySegment> {
        let whole = split_in_pieces(thought, form, text, usize::MAX);
        for size in 1..14 {
            assert_eq!(split_in_pieces(thought, form, text, size), whole, "{size} at a time");
        }
        whole
    }

    /// Pushes `size` characters at a time, and joins neighbouring segments of one kind.
    fn split_in_pieces(thought: Thought, form: CallForm, text: &str, size: usize) -> Vec<ReplySegment> {
        let characters: Vec<char> = text.chars().collect();
        let mut splitter = Splitter::new(thought, form, &tools());
        let mut segments = Vec::new();
        for piece in characters.chunks(size) {
            segments.extend(splitter.push(&String::from_iter(piece), false));
        }
        segments.extend(splitter.push("", true));

        let mut joined = Vec::new();
        for segment in segments {
            match (joined.last_mut(), segment) {
                (Some(Text(all)), Text(more)) | (Some(Reasoning(all)), Reasoning(more)) => *all += &more,
                (_, segment) => joined.push(segment),
            }
        }
        joined
    }

    fn call(name: &str, arguments: serde_json::Value) -> ReplySegment {
        Call(ToolCall::new("", name, arguments))
    }

    #[test]
    fn reasoning_comes_apart_only_at_the_start() {
        let both = [Reasoning("a <b>\né".into()), Text(" c</think>\n".into())];
        assert_eq!(split(Thought::Possible, Hermes, "\n<think>\na <b>\né\n</think>\n\n c</think>\n"), both);
        assert_eq!(split(Thought::Open, Llama, "a <b>\né</think> c</think>\n"), both);
        assert_eq!(split(Thought::Open, Xml, "cut </thi"), [Reasoning("cut </thi".into())]);
        assert_eq!(split(Thought::Possible, Hermes, "<think>\n\n</think>\n\n"), []);
        for (thought, text) in
            [(Thought::Possible, " <thin"), (Thought::Possible, "a<think>b"), (Thought::Never, "<think>")]
        {
            assert_eq!(split(thought, Hermes, text), [Text(text.into())]);
        }
    }

    #[test]
    fn hermes_calls() {
        let text = "Wait.\n<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"</tool_call>\\u00e9\", \"days\": -1.5e3}}\n\
            </tool_call>\n<tool_call>{\"arguments\": \"{}\", \"name\": \"time\"}\n";
        let first = call("weather", json!({ "city": "</tool_call>é", "days": -1500.0 }));
        assert_eq!(split(Thought::Possible, Hermes, text), [Text("Wait.".into()), first, call("time", json!({}))]);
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
        let mut splitter = Splitter::new(Thought::Never, Llama, &[Tool::new("time", "", "{}").unwrap()]);
        assert_eq!(splitter.push(answer, true), [Text(answer.into())]);
        let text =
            " {\"type\": \"function\", \"name\": \"weather\", \"parameters\": {\"days\": 2}}; {\"name\": \"time\"}";
        assert_eq!(
            split(Thought::Possible, Llama, text),
            [call("weather", json!({ "days": 2 })), call("time", json!({}))]
        );
        assert_eq!(Splitter::new(Thought::Never, Llama, &tools()).push("\"Hi", false), [Text("\"Hi".into())]);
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
            assert_eq!(split(Thought::Possible, form, text), [Text(text.into())]);
        }
    }
}
