//! How each family writes its reasoning and its tool calls.
//!
//! A form is data, and `table` has them all. The parser, the grammar and the turns of a prompt follow that data, and
//! know no family.

mod draft;
mod literals;
pub(super) mod prompted;
mod read;
pub(super) mod table;
#[cfg(test)]
mod tests;
mod turns;
mod write;
mod xml;

pub(super) use literals::Literals;
pub(super) use read::{Drafts, NoMatch, after, until};

use super::Tokenizer;

/// How a model writes a reply.
#[derive(Clone, Copy)]
pub(crate) struct ReplyForm {
    pub(super) thought: &'static ThoughtForm,
    pub(super) calls: &'static CallForm,
    /// Whether the template leaves it to its caller to put past calls in a message's text.
    ignores_past_calls: bool,
    /// Whether the template takes past reasoning as a part of a message's content.
    takes_thought_as_part: bool,
    /// Whether the template is sure to take a system message.
    takes_system: bool,
}

/// How a model sets its reasoning apart from its answer.
pub(super) struct ThoughtForm {
    pub open: &'static str,
    pub close: &'static str,
    /// The line breaks that follow `close`.
    pub gap: &'static str,
    /// Whether reasoning can open again after some of the answer.
    pub recurs: bool,
    pub headers: Option<Headers>,
    /// Markup that is never shown. Where one marker starts with another, the longer comes first.
    pub markers: &'static [&'static str],
}

/// A reply that is a series of messages, each with a header that names its channel and perhaps its recipient.
pub(super) struct Headers {
    /// What stands between the end of one message and the header of the next.
    pub next: &'static str,
    pub before_channel: &'static str,
    pub before_recipient: &'static str,
    pub end: &'static str,
    pub thought_channel: &'static str,
    /// The headers that a grammar offers for the answer. The first is the usual one.
    pub answers: &'static [&'static str],
}

/// How a model writes tool calls.
pub(super) struct CallForm {
    /// A template teaches this form if it has all the texts of one of these lists.
    signs: &'static [&'static [&'static str]],
    /// A grammar offers all of these. A past call is written in the first.
    pub spellings: &'static [Spelling],
    pub notation: Notation,
    /// Models mix these forms up with their own, so the parser reads them too.
    also_reads: &'static [&'static CallForm],
    /// What stands between one call and the next.
    pub between: &'static str,
    /// Whether a turn can have more than one call.
    several: bool,
    /// Markup that is never shown, even around a faulty call.
    pub markers: &'static [&'static str],
    /// Whether the template has no place for text before a call, except as reasoning.
    text_is_thought: bool,
    /// Whether the template looks for the tools in the system message.
    tools_in_system: bool,
    /// Whether the template fails on the `default` of an `enum` or a `oneOf` unless that is a string.
    defaults_as_text: bool,
}

/// The text of a call. A grammar has its white space exactly, and the parser takes any.
pub(super) struct Spelling {
    /// If this is empty, the call can stand only at the start of the answer or just after other markup.
    pub open: &'static str,
    /// Whether calls stand in a list, as `[a, b]`. The parser takes them either way.
    pub listed: bool,
    pub call: &'static [Part],
    pub close: &'static str,
}

/// A part of one call. Only text can come before the name, or after the arguments.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Text(&'static str),
    Name,
    /// An id of this many letters and digits, which the model makes up. The parser passes over it.
    Id(usize),
    /// The parser passes over anything up to `end`. A grammar offers the `usual` texts.
    Filler {
        usual: &'static [&'static str],
        end: &'static str,
    },
    Arguments,
    /// A JSON object with the `name`, and with the arguments under this key.
    Object(&'static str),
}

/// How a call's arguments are written.
#[derive(Clone, Copy)]
pub(super) enum Notation {
    Json,
    /// `<parameter=key>value</parameter>`, where strings have no quotes.
    Xml,
    Literals(&'static Literals),
}

/// Whether a reply begins with reasoning.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Thought {
    Never,
    /// The model may open it.
    Possible,
    /// The prompt has opened it.
    Open,
}

impl ReplyForm {
    /// The form of a reply to a raw prompt. It has no markup that is hidden.
    pub const PLAIN: Self = Self {
        thought: &table::THINK,
        calls: &table::HERMES,
        ignores_past_calls: false,
        takes_thought_as_part: false,
        takes_system: false,
    };

    /// The form that a chat template teaches.
    pub(super) fn of_template(source: &str) -> Self {
        let has_all = |signs: &&[&str]| signs.iter().all(|sign| source.contains(sign));
        let taught = table::CALL_FORMS.into_iter().find(|form| form.signs.iter().any(has_all));
        let thought = table::THOUGHT_FORMS.into_iter().find(|form| form.is_taught_by(source));
        Self {
            thought: thought.unwrap_or(&table::THINK),
            calls: taught.filter(|_| source.contains("tools")).unwrap_or(&table::PROMPTED),
            ignores_past_calls: !source.contains("tool_calls"),
            takes_thought_as_part: source.contains("[THINK]") && source.contains("['thinking']"),
            // A template that names no role writes every role alike.
            takes_system: !source.contains("raise_exception")
                && (source.contains("system") || !source.contains("user")),
        }
    }

    /// Whether the model has no form of its own for calls, so that the prompt has to describe one.
    pub fn is_prompted(self) -> bool {
        self.calls.is_prompted()
    }

    pub fn allows_several_calls(self) -> bool {
        self.calls.several
    }

    /// Whether the text before a call goes into a prompt as reasoning.
    pub(super) fn takes_remarks_as_thought(self) -> bool {
        self.calls.text_is_thought
    }

    /// If `text`, the start of a reply, leaves reasoning open: what stands before that, and the reasoning so far.
    pub fn split_open_thought(self, text: &str) -> Option<(&str, &str)> {
        let ThoughtForm { open, close, recurs, .. } = self.thought;
        // Where reasoning cannot recur, a marker after the start of the answer is only text.
        let (before, thought) =
            if *recurs { text.rsplit_once(open)? } else { ("", text.trim_start().strip_prefix(open)?) };
        (!thought.contains(close)).then_some((before, thought.trim_start_matches('\n')))
    }

    /// The form for a conversation that has no tools. A prompted form's tags are then text like any other.
    pub fn without_tools(self) -> Self {
        if self.is_prompted() { Self { calls: Self::PLAIN.calls, ..self } } else { self }
    }

    /// The text of a token as the parser and the grammar see it. The form's own control tokens are spelled out.
    pub fn token_text(self, tokenizer: &Tokenizer, token: u32) -> Vec<u8> {
        match tokenizer.control_piece(token) {
            Some(piece) if self.markers().any(|marker| marker == piece) => piece.into(),
            _ => tokenizer.bytes(token),
        }
    }

    /// The markup that is never shown.
    pub(super) fn markers(self) -> impl Iterator<Item = &'static str> {
        self.thought.markers.iter().chain(self.calls.markers).copied()
    }
}

/// Says whether the reply to `prompt` begins with reasoning, and closes any that was opened against the caller's wish.
pub(super) fn settle_thought(prompt: &mut String, source: &str, thinking: Option<bool>, has_tools: bool) -> Thought {
    let form = ReplyForm::of_template(source).thought;
    let ends_with = |marker| prompt.trim_end().ends_with(marker);
    let is_opened = ends_with(form.open);
    let is_closed = ends_with(form.close);
    let is_allowed = thinking != Some(false);
    if let Some(headers) = form.headers.as_ref().filter(|_| !is_opened) {
        // The model chooses the first header, unless the prompt has it. The answer's header would rule out a call.
        if is_allowed || has_tools {
            return Thought::Possible;
        }
        *prompt += headers.answers[0];
        Thought::Never
    } else if is_opened && !is_allowed {
        // This template ignores `enable_thinking`.
        *prompt += &format!("\n{}{}", form.close, form.gap);
        Thought::Never
    } else if is_opened {
        Thought::Open
    } else if is_allowed && !is_closed && form.is_taught_by(source) {
        Thought::Possible
    } else {
        Thought::Never
    }
}

impl CallForm {
    fn is_prompted(&self) -> bool {
        self.signs.is_empty()
    }
}

impl ThoughtForm {
    fn is_taught_by(&self, source: &str) -> bool {
        match &self.headers {
            Some(headers) => [headers.before_channel, headers.end].iter().all(|sign| source.contains(sign)),
            None => source.contains(self.close),
        }
    }
}
