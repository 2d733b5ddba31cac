//! Gives out the calls of one marker, and perhaps their arguments in pieces while they are made.

use super::{ReplySegment, ToolCall};

/// What has been given out of the calls that the held text starts with.
#[derive(Default)]
pub(super) struct CallPieces {
    /// Of several calls under one marker, each is given out as whole once the next has begun.
    whole_calls: usize,
    /// The call after those, with all its pieces so far.
    open_call: Option<ToolCall>,
}

impl CallPieces {
    /// Gives out what is new in `drafts`, of which all but the last are whole.
    pub fn advance(&mut self, drafts: Vec<ToolCall>, segments: &mut Vec<ReplySegment>) {
        let mut drafts = drafts.into_iter().skip(self.whole_calls).peekable();
        while let Some(mut draft) = drafts.next() {
            if drafts.peek().is_some() {
                self.end_call(draft, segments);
            } else if !draft.arguments.is_empty() {
                // Some clients run a call whose arguments parse or are empty, and this one may yet prove faulty.
                if draft.arguments.ends_with('}') {
                    draft.arguments.pop();
                }
                self.extend_call(draft, segments);
            }
        }
    }

    /// Gives out the rest of `calls`, which are all that the marker has.
    pub fn finish(mut self, calls: Vec<ToolCall>, segments: &mut Vec<ReplySegment>) {
        for call in calls.into_iter().skip(self.whole_calls) {
            self.end_call(call, segments);
        }
    }

    fn end_call(&mut self, call: ToolCall, segments: &mut Vec<ReplySegment>) {
        let has_pieces = self.open_call.is_some();
        if has_pieces {
            self.extend_call(call.clone(), segments);
        }
        segments.push(if has_pieces { ReplySegment::CallEnd(call) } else { ReplySegment::Call(call) });
        self.open_call = None;
        self.whole_calls += 1;
    }

    fn extend_call(&mut self, draft: ToolCall, segments: &mut Vec<ReplySegment>) {
        let open_call = self.open_call.as_ref().filter(|open| open.name == draft.name);
        match open_call.and_then(|open| draft.arguments.strip_prefix(&open.arguments)) {
            Some("") => {}
            Some(piece) => segments.push(ReplySegment::CallPiece(ToolCall::new("", &draft.name, piece))),
            None => segments.push(ReplySegment::CallStart(draft.clone())),
        }
        self.open_call = Some(draft);
    }
}
