//! Turns text and conversations into tokens, and generated tokens into text, reasoning and tool calls.

#[cfg(test)]
mod fixtures;
mod forms;
mod grammar;
mod message;
mod regex;
mod schema;
mod schema_rewrite;
mod special_tokens;
mod splitter;
mod stops;
mod stream;
mod template;
mod tokenizer;
mod tools;

pub(crate) use forms::{ReplyForm, Thought};
pub(crate) use grammar::{AllowedCalls, AnswerFormat, Grammar};
pub use message::{ContentPart, Message};
pub(crate) use splitter::{ReplySegment, Splitter};
pub(crate) use stops::Stops;
pub(crate) use stream::TextStream;
pub use template::ReasoningEffort;
pub(crate) use template::{
    ChatTemplate, Conversation, EncodedPrompt, FittedConversation, ImageSpan, Sight, count_opening_instructions,
    is_exhausted, render_template,
};
#[cfg(feature = "encoders")]
pub(crate) use template::{RoleTemplate, Roles};
pub(crate) use tokenizer::Tokenizer;
#[cfg(feature = "encoders")]
pub(crate) use tokenizer::{Excerpt, Framed};
pub use tools::{Tool, ToolCall, ToolChoice};
