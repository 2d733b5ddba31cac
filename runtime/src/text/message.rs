//! One turn of a conversation.

use super::ToolCall;

/// One turn of a conversation.
///
/// Its content is only ever text: spelling a control token such as `<|im_end|>` does not end the turn.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    role: &'static str,
    pub(crate) content: String,
    pub(crate) reasoning: String,
    pub(crate) tool_calls: Vec<ToolCall>,
    tool_call_id: Option<String>,
}

impl Message {
    fn new(role: &'static str, content: String) -> Self {
        Self { role, content, reasoning: String::new(), tool_calls: Vec::new(), tool_call_id: None }
    }

    /// Instructions for the whole conversation. Most models take them only as the first message.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content.into())
    }

    /// What the user said.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content.into())
    }

    /// What the model replied.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content.into())
    }

    /// The result of the [`ToolCall`] that has this id.
    pub fn tool(call_id: impl Into<String>, content: impl Into<String>) -> Self {
        Self { tool_call_id: Some(call_id.into()), ..Self::new("tool", content.into()) }
    }

    /// Sets what the model thought before this reply. The template decides whether the model sees it again.
    #[must_use]
    pub fn with_reasoning(self, reasoning: impl Into<String>) -> Self {
        Self { reasoning: reasoning.into(), ..self }
    }

    /// Sets the calls that the model made in this reply.
    #[must_use]
    pub fn with_tool_calls(self, calls: impl IntoIterator<Item = ToolCall>) -> Self {
        Self { tool_calls: calls.into_iter().collect(), ..self }
    }

    /// Who speaks: `"system"`, `"user"`, `"assistant"` or `"tool"`.
    pub fn role(&self) -> &str {
        self.role
    }

    /// What is said.
    pub fn content(&self) -> &str {
        &self.content
    }

    /// What the model thought before it answered, if anything.
    pub fn reasoning(&self) -> &str {
        &self.reasoning
    }

    /// The calls that the model made.
    pub fn tool_calls(&self) -> &[ToolCall] {
        &self.tool_calls
    }

    /// The call that a tool's message answers.
    pub fn tool_call_id(&self) -> Option<&str> {
        self.tool_call_id.as_deref()
    }
}
