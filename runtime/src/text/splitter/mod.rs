//! Sorts a reply's text into reasoning, answer and tool calls as it arrives.

mod pieces;
#[cfg(test)]
mod tests;

use std::mem;

use self::pieces::CallPieces;
use super::{
    ReplyForm, Thought, Tool, ToolCall,
    forms::{Drafts, NoMatch, after, until},
};

/// A stretch of a reply, without its markup.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ReplySegment {
    Reasoning(String),
    Text(String),
    /// The call's id is empty. The caller gives it one.
    Call(ToolCall),
    /// A call that is being made, with the start of its arguments.
    CallStart(ToolCall),
    /// The same call, with only the next piece of them.
    CallPiece(ToolCall),
    /// The same call, now that it is whole.
    CallEnd(ToolCall),
}

/// Where in a reply the held text begins.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// At the start, where reasoning may open.
    BeforeThought,
    /// Just after the opening marker, where line breaks are markup.
    ThoughtStart,
    InThought,
    /// Just after the closing marker, where this many more line breaks are markup.
    AfterThought(usize),
    /// Where the answer begins, or goes on after markup. Only here can a call or a header do without a marker.
    AnswerStart,
    InAnswer,
    /// Just after markup that came before any of the answer, where white space is markup too.
    BeforeAnswer,
    AfterCall,
}

/// A state machine over the reply's text. Its output does not depend on how the text is cut into tokens.
pub(crate) struct Splitter {
    place: Phase,
    /// Text that may yet prove to be markup.
    held: String,
    form: ReplyForm,
    /// If there are no tools, nothing is read as a call.
    tools: Vec<Tool>,
    /// The texts with which markup can start in the middle of the answer or the reasoning.
    markers: Vec<&'static str>,
    /// Whether a grammar holds the answer to a format. Once such an answer has begun, none of it is markup.
    has_format: bool,
    has_answered: bool,
    streams_calls: bool,
    pieces: CallPieces,
    /// Whether the reply is over, so that nothing may be held back.
    at_end: bool,
    /// The segments that the current [`Self::push`] will return.
    segments: Vec<ReplySegment>,
}

/// What was found at the start of the held text.
enum Markup {
    Calls(Vec<ToolCall>),
    /// A marker or a header, which leads to this phase.
    Hidden(Phase),
}

impl Splitter {
    pub fn new(thought: Thought, form: ReplyForm, tools: &[Tool], has_format: bool) -> Self {
        let place = match thought {
            // The prompt has the answer's header.
            Thought::Never if form.thought.headers.is_some() => Phase::InAnswer,
            Thought::Never => Phase::AnswerStart,
            Thought::Possible => Phase::BeforeThought,
            Thought::Open => Phase::ThoughtStart,
        };
        let mut markers: Vec<_> = form.markers().collect();
        if !tools.is_empty() {
            let openings = form.calls.spellings.iter().map(|spelling| spelling.open.trim());
            markers.extend(openings.filter(|open| !open.is_empty()));
        }
        Self {
            place,
            held: String::new(),
            form,
            tools: tools.to_vec(),
            markers,
            has_format,
            has_answered: false,
            streams_calls: false,
            pieces: CallPieces::default(),
            at_end: false,
            segments: Vec::new(),
        }
    }

    /// With `true`, the calls in an answer also come in pieces. One in reasoning may prove to be none, so it does not.
    pub fn streaming_calls(self, streams_calls: bool) -> Self {
        Self { streams_calls, ..self }
    }

    /// Takes more `text`, and returns the segments that are now certain.
    ///
    /// With `at_end` nothing is held back, and a call that is faulty or cut short becomes text.
    pub fn push(&mut self, text: &str, at_end: bool) -> Vec<ReplySegment> {
        self.held += text;
        self.at_end = at_end;
        while !self.held.is_empty()
            && let Some(place) = self.advance()
        {
            self.place = place;
        }
        mem::take(&mut self.segments)
    }

    /// Consumes what it can of the held text, and returns the next place. `None` means that it needs more text.
    fn advance(&mut self) -> Option<Phase> {
        match self.place {
            Phase::BeforeThought => self.open_thought(),
            Phase::ThoughtStart => self.skip(|character| character == '\n', Phase::InThought),
            Phase::InThought => self.read_thought(),
            Phase::AfterThought(line_breaks) => Some(self.leave_thought(line_breaks)),
            Phase::AnswerStart => self.take_markup(),
            Phase::InAnswer => self.read_answer(),
            Phase::BeforeAnswer => self.skip(char::is_whitespace, Phase::AnswerStart),
            Phase::AfterCall => self.leave_call(),
        }
    }

    fn open_thought(&mut self) -> Option<Phase> {
        match after(&self.held, self.form.thought.open) {
            Ok(rest) => {
                self.keep_last(rest.len());
                Some(Phase::ThoughtStart)
            }
            Err(reason) if self.must_wait(&reason) => None,
            Err(_) => Some(Phase::AnswerStart),
        }
    }

    /// Drops the characters that are markup, and gives `next` once another comes.
    fn skip(&mut self, is_markup: fn(char) -> bool, next: Phase) -> Option<Phase> {
        self.keep_last(self.held.trim_start_matches(is_markup).len());
        (!self.held.is_empty()).then_some(next)
    }

    fn read_thought(&mut self) -> Option<Phase> {
        let thought = self.form.thought;
        self.release_before_marker(Some(thought.close), ReplySegment::Reasoning)?;
        match after(&self.held, thought.close) {
            Ok(rest) => {
                self.keep_last(rest.len());
                return Some(Phase::AfterThought(thought.gap.len()));
            }
            Err(reason) if self.must_wait(&reason) => return None,
            Err(_) => {}
        }
        // The start of another message ends this one, though its closing marker is missing.
        if let Some(headers) = &thought.headers
            && self.settled(after(&self.held, headers.next)).ok()?.is_some()
        {
            return Some(Phase::AnswerStart);
        }
        // A model may forget to close its reasoning. But a call with more text after it was only being thought about.
        match self.final_calls() {
            Ok(calls) => {
                self.segments.extend(calls.into_iter().map(ReplySegment::Call));
                self.held.clear();
                return None;
            }
            Err(reason) if self.must_wait(&reason) => return None,
            Err(_) => {}
        }
        match self.hidden_marker() {
            Ok(rest) => self.drop_marker(rest.len(), ReplySegment::Reasoning),
            Err(reason) if self.must_wait(&reason) => return None,
            Err(_) => self.release_first_character(ReplySegment::Reasoning),
        }
        Some(Phase::InThought)
    }

    /// The calls that make up all the rest of the reply.
    fn final_calls(&self) -> Result<Vec<ToolCall>, NoMatch> {
        let (mut calls, mut rest) = self.calls(&self.held, None)?;
        while !rest.trim().is_empty() {
            let (more, after_more) = self.calls(rest, None)?;
            calls.extend(more);
            rest = after_more;
        }
        if self.at_end { Ok(calls) } else { Err(NoMatch::Incomplete) }
    }

    fn leave_thought(&mut self, line_breaks: usize) -> Phase {
        if line_breaks > 0 && self.held.starts_with('\n') {
            self.held.remove(0);
            Phase::AfterThought(line_breaks - 1)
        } else {
            Phase::AnswerStart
        }
    }

    fn read_answer(&mut self) -> Option<Phase> {
        if self.has_format || self.markers.is_empty() {
            self.release(self.held.len(), ReplySegment::Text);
            return None;
        }
        self.release_before_marker(None, ReplySegment::Text)?;
        self.take_markup()
    }

    /// Takes the markup that the held text starts with, if it proves to be some.
    fn take_markup(&mut self) -> Option<Phase> {
        let drafts = self.streams_calls.then(Drafts::default);
        let found = self.markup(drafts.as_ref()).map(|(markup, rest)| (markup, rest.len()));
        let mut pieces = mem::take(&mut self.pieces);
        match found {
            Ok((Markup::Calls(calls), rest)) => {
                pieces.finish(calls, &mut self.segments);
                self.keep_last(rest);
                Some(Phase::AfterCall)
            }
            Ok((Markup::Hidden(next), rest)) => {
                if self.has_answered {
                    self.drop_marker(rest, ReplySegment::Text);
                } else {
                    self.keep_last(rest);
                }
                Some(next)
            }
            Err(NoMatch::Incomplete) => {
                pieces.advance(drafts.unwrap_or_default().into_inner(), &mut self.segments);
                self.pieces = pieces;
                None
            }
            Err(NoMatch::Invalid) => {
                if self.place == Phase::InAnswer {
                    self.release_first_character(ReplySegment::Text);
                }
                Some(Phase::InAnswer)
            }
        }
    }

    /// Tries each kind of markup in turn. It is `Incomplete` only if more text can still come.
    fn markup(&self, drafts: Option<&Drafts>) -> Result<(Markup, &str), NoMatch> {
        let thought = self.form.thought;
        if let Some((calls, rest)) = self.settled(self.calls(&self.held, drafts))? {
            return Ok((Markup::Calls(calls), rest));
        }
        if self.has_format && thought.headers.is_none() {
            return Err(NoMatch::Invalid);
        }
        if let Some(header) = self.settled(self.header())? {
            return Ok(header);
        }
        if thought.recurs
            && let Some(rest) = self.settled(after(&self.held, thought.open))?
        {
            return Ok((Markup::Hidden(Phase::ThoughtStart), rest));
        }
        let rest = self.settled(self.hidden_marker())?.ok_or(NoMatch::Invalid)?;
        let next = if self.has_answered { Phase::AnswerStart } else { Phase::BeforeAnswer };
        Ok((Markup::Hidden(next), rest))
    }

    fn calls<'a>(&self, text: &'a str, drafts: Option<&Drafts>) -> Result<(Vec<ToolCall>, &'a str), NoMatch> {
        if self.tools.is_empty() {
            return Err(NoMatch::Invalid);
        }
        self.form.calls.read(text, &self.tools, self.place == Phase::AnswerStart, self.at_end, drafts)
    }

    /// The header of a message that is not a call.
    fn header(&self) -> Result<(Markup, &str), NoMatch> {
        let headers = self.form.thought.headers.as_ref().ok_or(NoMatch::Invalid)?;
        let inside = match after(&self.held, headers.before_channel) {
            Err(NoMatch::Invalid) if self.place == Phase::AnswerStart => after(&self.held, headers.before_recipient)?,
            channel => channel?,
        };
        let (header, rest) = match until(inside, headers.end) {
            Err(_) if self.at_end => (inside, ""),
            whole => whole?,
        };
        let next = if header.contains(headers.thought_channel) { Phase::ThoughtStart } else { Phase::InAnswer };
        Ok((Markup::Hidden(next), rest))
    }

    /// The text after the hidden marker that the held text starts with.
    fn hidden_marker(&self) -> Result<&str, NoMatch> {
        for marker in self.form.markers() {
            if let Some(rest) = self.settled(after(&self.held, marker))? {
                return Ok(rest);
            }
        }
        Err(NoMatch::Invalid)
    }

    fn leave_call(&mut self) -> Option<Phase> {
        let text = self.held.trim_start();
        if text.is_empty() {
            return None;
        }
        let separator = self.form.calls.between.trim();
        if !separator.is_empty()
            && let Some(rest) = text.strip_prefix(separator)
        {
            self.keep_last(rest.len());
            return Some(Phase::AfterCall);
        }
        Some(Phase::AnswerStart)
    }

    fn must_wait(&self, reason: &NoMatch) -> bool {
        *reason == NoMatch::Incomplete && !self.at_end
    }

    /// What was read, or `None` if it is certainly not there.
    fn settled<T>(&self, outcome: Result<T, NoMatch>) -> Result<Option<T>, NoMatch> {
        match outcome {
            Err(reason) if self.must_wait(&reason) => Err(reason),
            settled => Ok(settled.ok()),
        }
    }

    /// Drops all but the last `bytes` of the held text.
    fn keep_last(&mut self, bytes: usize) {
        self.held.drain(..self.held.len() - bytes);
    }

    /// Drops a marker that has `rest` bytes after it, but releases the white space before it.
    fn drop_marker(&mut self, rest: usize, segment: fn(String) -> ReplySegment) {
        self.release(self.leading_space(), segment);
        self.keep_last(rest);
    }

    /// Gives up on what looked like a marker, so that the search goes on inside it.
    fn release_first_character(&mut self, segment: fn(String) -> ReplySegment) {
        self.release(self.held.ceil_char_boundary(self.leading_space() + 1), segment);
    }

    fn leading_space(&self) -> usize {
        self.held.len() - self.held.trim_start().len()
    }

    /// Makes a segment of the first `bytes` of the held text.
    fn release(&mut self, bytes: usize, segment: fn(String) -> ReplySegment) {
        if bytes == 0 {
            return;
        }
        let segment = segment(self.held.drain(..bytes).collect());
        self.has_answered |= matches!(&segment, ReplySegment::Text(text) if !text.trim().is_empty());
        self.segments.push(segment);
    }

    /// Releases the text before the first marker or `close`, or before what may become one. `None` means there is none.
    fn release_before_marker(&mut self, close: Option<&str>, segment: fn(String) -> ReplySegment) -> Option<()> {
        let may_start = |text: &str, marker: &str| text.starts_with(marker) || marker.starts_with(text);
        let is_at_marker = |text| self.markers.iter().copied().chain(close).any(|marker| may_start(text, marker));
        let found = self.held.char_indices().map(|(start, _)| start).find(|&start| is_at_marker(&self.held[start..]));

        let before = &self.held[..found.unwrap_or(self.held.len())];
        // White space before a call, or before the end of the reasoning, is markup too.
        let space_may_be_markup = (close.is_some() || !self.tools.is_empty()) && (found.is_some() || !self.at_end);
        let bytes = if space_may_be_markup { before.trim_end().len() } else { before.len() };
        self.release(bytes, segment);
        found.map(|_| ())
    }
}
