//! One turn of a conversation.

/// One turn of a conversation.
///
/// Its content is only ever text: spelling a control token such as `<|im_end|>` does not end the turn.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    role: &'static str,
    content: String,
}

impl Message {
    /// Instructions for the whole conversation. Most models take them only as the first message.
    pub fn system(content: impl Into<String>) -> Self {
        Self { role: "system", content: content.into() }
    }

    /// What the user said.
    pub fn user(content: impl Into<String>) -> Self {
        Self { role: "user", content: content.into() }
    }

    /// What the model replied.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self { role: "assistant", content: content.into() }
    }

    /// Who speaks: `"system"`, `"user"` or `"assistant"`.
    pub fn role(&self) -> &str {
        self.role
    }

    /// What is said.
    pub fn content(&self) -> &str {
        &self.content
    }
}
