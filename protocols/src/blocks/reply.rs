//! Groups a reply's events into blocks, of which one is open at a time.

use std::mem;

use tokmill::{Event, Finish, Logprob, ToolCall};

#[derive(Debug, PartialEq)]
pub(crate) enum BlockKind {
    Reasoning,
    Text,
    Call { id: String, name: String },
}

/// A run of reasoning, a run of the answer, or one call.
#[derive(Debug)]
pub(crate) struct Block {
    /// Its place in the reply.
    pub index: usize,
    pub kind: BlockKind,
    /// Its text so far. A call's text is its arguments.
    pub text: String,
    pub logprobs: Vec<Logprob>,
}

/// Writes blocks in a dialect.
pub(crate) trait Sink {
    /// `block` is still empty.
    fn open(&mut self, block: &Block);

    /// `block` does not have this piece yet.
    fn extend(&mut self, block: &Block, piece: &str, logprobs: &[Logprob]);

    /// A block is not whole if the reply was cut off in it, or if it is a call that turned out malformed.
    fn close(&mut self, block: Block, is_whole: bool);
}

#[derive(Debug, Default)]
pub(crate) struct Blocks {
    open: Option<Block>,
    begun: usize,
    /// These come ahead of the text that they belong to.
    waiting_logprobs: Vec<Logprob>,
    /// The stop string that ended the reply.
    pub stop_string: Option<String>,
}

impl Blocks {
    pub fn write(&mut self, events: Vec<Event>, finish: Option<Finish>, sink: &mut impl Sink) {
        for event in events {
            match event {
                Event::Reasoning(piece) => self.push(BlockKind::Reasoning, &piece, sink),
                Event::Text(piece) => self.push(BlockKind::Text, &piece, sink),
                Event::ToolCallPiece(ToolCall { id, name, arguments, .. }) => {
                    self.push(BlockKind::Call { id, name }, &arguments, sink);
                }
                Event::ToolCall(call) => self.end_call(call, sink),
                Event::Logprob(logprob) => self.waiting_logprobs.push(logprob),
                Event::StopString(text) => self.stop_string = Some(text),
                _ => {}
            }
        }
        if let Some(finish) = finish {
            self.leave_block(matches!(finish, Finish::Stop | Finish::ToolCalls), sink);
        }
    }

    fn push(&mut self, kind: BlockKind, piece: &str, sink: &mut impl Sink) {
        if self.open.as_ref().is_some_and(|block| block.kind != kind) {
            self.leave_block(true, sink);
        }
        let block = self.open.get_or_insert_with(|| {
            let block = Block { index: self.begun, kind, text: String::new(), logprobs: Vec::new() };
            self.begun += 1;
            sink.open(&block);
            block
        });
        if !piece.is_empty() {
            let logprobs = mem::take(&mut self.waiting_logprobs);
            sink.extend(block, piece, &logprobs);
            block.text += piece;
            block.logprobs.extend(logprobs);
        }
    }

    /// Writes whatever of a whole call has not come in pieces.
    fn end_call(&mut self, ToolCall { id, name, arguments, .. }: ToolCall, sink: &mut impl Sink) {
        let kind = BlockKind::Call { id, name };
        let written = self.open.as_ref().filter(|block| block.kind == kind).map_or(0, |block| block.text.len());
        self.push(kind, arguments.get(written..).unwrap_or_default(), sink);
        if let Some(block) = self.open.take() {
            sink.close(block, true);
        }
    }

    /// A call that is still open never became whole.
    fn leave_block(&mut self, has_ended: bool, sink: &mut impl Sink) {
        if let Some(block) = self.open.take() {
            let is_call = matches!(block.kind, BlockKind::Call { .. });
            sink.close(block, has_ended && !is_call);
        }
    }
}
