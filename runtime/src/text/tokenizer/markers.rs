//! Tokens that are known by their spelling, since files do not always say what they are.

use super::Description;
use crate::sort::sort;

/// These end a turn wherever they exist. Some converters forget to mark them as control tokens.
const END_MARKERS: [&str; 15] = [
    "<|im_end|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|EOT|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<turn|>",
    // Gemma 4 writes this after its calls, where their results belong.
    "<|tool_response>",
    "<｜end▁of▁sentence｜>",
];
/// These end a turn only if they are control tokens. In Gemma and Qwen, for example, `</s>` is an HTML tag.
const AMBIGUOUS_END_MARKERS: [&str; 5] = ["</s>", "<eos>", "<EOT>", "[EOT]", "[EOS]"];
/// These divide a reply in Gemma 4 and in Harmony. Converters call them text so that llama.cpp prints them, but a
/// message that spells one must not become it.
const INNER_MARKERS: [&str; 10] = [
    "<|channel>",
    "<channel|>",
    "<|tool_call>",
    "<tool_call|>",
    "<tool_response|>",
    "<|\"|>",
    "<|start|>",
    "<|channel|>",
    "<|message|>",
    "<|constrain|>",
];

impl Description {
    /// Completes what the file declares with the well-known markers that its vocabulary has.
    pub(super) fn add_known_markers(&mut self) {
        // RoBERTa, for one, has inherited `<|endoftext|>` from GPT-2, but reads it as text.
        #[cfg(feature = "encoders")]
        if self.is_only_for_encoders() {
            return;
        }
        for marker in INNER_MARKERS {
            if let Some(id) = self.vocabulary.id(marker) {
                self.vocabulary.make_control(id);
            }
        }
        for marker in END_MARKERS {
            if let Some(id) = self.vocabulary.id(marker) {
                self.vocabulary.make_control(id);
                self.end_tokens.push(id);
            }
        }
        for marker in AMBIGUOUS_END_MARKERS {
            if let Some(id) = self.vocabulary.id(marker)
                && self.vocabulary.is_control(id)
            {
                self.end_tokens.push(id);
            }
        }
        // In Harmony, `<|end|>` closes one message of a reply, such as its reasoning, and the reply goes on.
        let is_harmony = ["<|return|>", "<|call|>"].iter().all(|marker| self.vocabulary.id(marker).is_some());
        if is_harmony {
            self.end_tokens.retain(|&id| Some(id) != self.vocabulary.id("<|end|>"));
        }
        sort(&mut self.end_tokens);
        self.end_tokens.dedup();
    }
}
