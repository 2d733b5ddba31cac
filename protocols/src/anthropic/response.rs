//! Writes a message, whole or as a stream of events.

use std::mem;

use serde_json::{Value, json};
use tokmill::{Event, Finish, Logprob, Usage};

use crate::{
    blocks::{Block, BlockKind, Blocks, Sink, seal::seal},
    response::{Dialect, Heading, Writer},
};

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub max_tokens: Option<u64>,
    /// The client does not want to see the reasoning, and carries it in the signature.
    pub omits_thinking: bool,
}

impl Dialect for Settings {
    fn writer(&self, heading: Heading) -> Box<dyn Writer> {
        let content = Content { omits_thinking: self.omits_thinking, closed: Vec::new(), events: Vec::new() };
        let max_tokens = self.max_tokens;
        Box::new(MessageWriter { heading, max_tokens, blocks: Blocks::default(), content, has_begun: false })
    }
}

#[derive(Debug)]
struct MessageWriter {
    heading: Heading,
    max_tokens: Option<u64>,
    blocks: Blocks,
    content: Content,
    has_begun: bool,
}

impl Writer for MessageWriter {
    fn write(&mut self, _choice: usize, events: Vec<Event>, usage: Usage, finish: Option<Finish>) -> Vec<Value> {
        self.blocks.write(events, finish, &mut self.content);
        let mut events = mem::take(&mut self.content.events);
        if !self.heading.stream {
            return finish.map(|finish| self.whole_message(usage, finish)).into_iter().collect();
        }
        if !mem::replace(&mut self.has_begun, true) {
            events.insert(0, json!({ "type": "message_start", "message": self.empty_message(usage) }));
        }
        if let Some(finish) = finish {
            let mut delta = json!({});
            self.write_ending(&mut delta, usage, finish);
            events.push(json!({ "type": "message_delta", "delta": delta, "usage": write_usage(usage) }));
            events.push(json!({ "type": "message_stop" }));
        }
        events
    }
}

impl MessageWriter {
    fn empty_message(&self, usage: Usage) -> Value {
        json!({
            "id": format!("msg_{:016x}", self.heading.nonce),
            "type": "message",
            "role": "assistant",
            "model": self.heading.model,
            "content": [],
            "stop_reason": null,
            "stop_sequence": null,
            "usage": write_usage(usage),
        })
    }

    fn whole_message(&mut self, usage: Usage, finish: Finish) -> Value {
        let mut message = self.empty_message(usage);
        message["content"] = mem::take(&mut self.content.closed).into();
        self.write_ending(&mut message, usage, finish);
        message
    }

    fn write_ending(&self, object: &mut Value, usage: Usage, finish: Finish) {
        let stop_sequence = self.blocks.stop_string.as_deref().filter(|_| finish == Finish::Stop);
        let has_tokens_left = self.max_tokens.is_some_and(|most| (usage.generated as u64) < most);
        let reason = match finish {
            Finish::Stop if stop_sequence.is_some() => "stop_sequence",
            Finish::Stop => "end_turn",
            Finish::ToolCalls => "tool_use",
            Finish::Length if has_tokens_left => "model_context_window_exceeded",
            _ => "max_tokens",
        };
        object["stop_reason"] = reason.into();
        object["stop_sequence"] = stop_sequence.into();
    }
}

/// Anthropic's counts of the prompt add up to the whole, where OpenAI's cached tokens are a part of it.
fn write_usage(usage: Usage) -> Value {
    json!({
        "input_tokens": usage.prompt.saturating_sub(usage.cached),
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": usage.cached,
        "output_tokens": usage.generated,
        "output_tokens_details": { "thinking_tokens": usage.reasoning },
    })
}

/// The blocks of a message, and the events about them that have not been sent.
#[derive(Debug)]
struct Content {
    omits_thinking: bool,
    closed: Vec<Value>,
    events: Vec<Value>,
}

impl Content {
    fn send_delta(&mut self, block: &Block, delta: Value) {
        self.events.push(json!({ "type": "content_block_delta", "index": block.index, "delta": delta }));
    }
}

impl Sink for Content {
    fn open(&mut self, block: &Block) {
        let empty = write_block(&block.kind, "");
        self.events.push(json!({ "type": "content_block_start", "index": block.index, "content_block": empty }));
    }

    fn extend(&mut self, block: &Block, piece: &str, _logprobs: &[Logprob]) {
        let delta = match block.kind {
            BlockKind::Reasoning if self.omits_thinking => return,
            BlockKind::Reasoning => json!({ "type": "thinking_delta", "thinking": piece }),
            BlockKind::Text => json!({ "type": "text_delta", "text": piece }),
            BlockKind::Call { .. } => json!({ "type": "input_json_delta", "partial_json": piece }),
        };
        self.send_delta(block, delta);
    }

    fn close(&mut self, mut block: Block, _is_whole: bool) {
        let is_reasoning = block.kind == BlockKind::Reasoning;
        let omitted = if is_reasoning && self.omits_thinking { mem::take(&mut block.text) } else { String::new() };
        let mut written = write_block(&block.kind, &block.text);
        if is_reasoning {
            // Some clients drop thinking that has no signature, so it has one even when nothing is omitted.
            written["signature"] = seal(&omitted).into();
            self.send_delta(&block, json!({ "type": "signature_delta", "signature": written["signature"] }));
        }
        self.events.push(json!({ "type": "content_block_stop", "index": block.index }));
        self.closed.push(written);
    }
}

fn write_block(kind: &BlockKind, text: &str) -> Value {
    match kind {
        BlockKind::Reasoning => json!({ "type": "thinking", "thinking": text, "signature": "" }),
        BlockKind::Text => json!({ "type": "text", "text": text }),
        BlockKind::Call { id, name } => {
            let input = serde_json::from_str(text).unwrap_or_else(|_| json!({}));
            json!({ "type": "tool_use", "id": id, "name": name, "input": input })
        }
    }
}
