//! One turn of a conversation.

use super::ToolCall;
use crate::Image;

/// One turn of a conversation.
///
/// Its text is only ever text: spelling a control token such as `<|im_end|>` does not end the turn.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    role: &'static str,
    parts: Vec<ContentPart>,
    /// The text of all parts. It is kept only if there are several parts, since a lone text is its own.
    joined: String,
    pub(crate) reasoning: String,
    pub(crate) tool_calls: Vec<ToolCall>,
    pub(crate) tool_call_id: Option<String>,
}

/// A part of what a [`Message`] says. Later releases may add other kinds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ContentPart {
    /// Plain text.
    Text(String),
    /// A picture, for a model that [takes images](crate::Model::takes_images).
    Image(Image),
}

impl ContentPart {
    pub(crate) fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Image(_) => None,
        }
    }

    pub(crate) fn image(&self) -> Option<&Image> {
        match self {
            Self::Text(_) => None,
            Self::Image(image) => Some(image),
        }
    }
}

impl Message {
    fn new(role: &'static str, content: String) -> Self {
        Self {
            role,
            parts: vec![ContentPart::Text(content)],
            joined: String::new(),
            reasoning: String::new(),
            tool_calls: Vec::new(),
            tool_call_id: None,
        }
    }

    /// Instructions for the whole conversation. For a model that takes only one, at the start, the others
    /// are joined to it or become a part of the user's turn.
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

    /// Replaces the content with these parts. The model reads their texts joined by newlines. In a message that has
    /// images it reads the parts in their order, with nothing between them.
    ///
    /// ```
    /// use tokmill::{ContentPart, Message};
    ///
    /// let parts = ["Summarise this:", "The lamp is lit."].map(|text| ContentPart::Text(text.into()));
    /// assert_eq!(Message::user("").with_parts(parts).content(), "Summarise this:\nThe lamp is lit.");
    /// ```
    #[must_use]
    pub fn with_parts(self, parts: impl IntoIterator<Item = ContentPart>) -> Self {
        let parts: Vec<_> = parts.into_iter().collect();
        let texts: Vec<_> = parts.iter().filter_map(ContentPart::text).collect();
        let joined = if parts.len() > 1 { texts.join("\n") } else { String::new() };
        Self { parts, joined, ..self }
    }

    /// Puts these images before the content. For any other order, use [`Self::with_parts`].
    ///
    /// ```
    /// use tokmill::{Image, Message};
    ///
    /// let red = Image::from_rgba(1, 1, [255, 0, 0, 255])?;
    /// assert_eq!(Message::user("What colour is this?").with_images([red]).parts().len(), 2);
    /// # Ok::<_, tokmill::Error>(())
    /// ```
    #[must_use]
    pub fn with_images(mut self, images: impl IntoIterator<Item = Image>) -> Self {
        let later = std::mem::take(&mut self.parts);
        self.with_parts(images.into_iter().map(ContentPart::Image).chain(later))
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

    /// What is said: the texts of all parts, joined by newlines.
    pub fn content(&self) -> &str {
        match &self.parts[..] {
            [ContentPart::Text(only)] => only,
            _ => &self.joined,
        }
    }

    /// What is said, part by part. A message that was made from a string has one part.
    pub fn parts(&self) -> &[ContentPart] {
        &self.parts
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

    pub(crate) fn images(&self) -> impl Iterator<Item = &Image> {
        self.parts.iter().filter_map(ContentPart::image)
    }

    /// Replaces all parts, images too.
    pub(crate) fn with_content(self, content: impl Into<String>) -> Self {
        self.with_parts([ContentPart::Text(content.into())])
    }

    /// This message of the model's, with any reasoning that its content leaves open moved to its reasoning.
    pub(crate) fn with_open_thought_apart(self, form: super::ReplyForm) -> Self {
        let Some((before, thought)) = form.split_open_thought(self.content()) else { return self };
        let reasoning = [self.reasoning(), thought].concat();
        self.clone().with_content(before).with_images(self.images().cloned()).with_reasoning(reasoning)
    }

    /// This message of the model's, with the reply that went on from where it broke off.
    pub(crate) fn continued_by(mut self, rest: &Self) -> Self {
        let mut parts = std::mem::take(&mut self.parts);
        match parts.last_mut() {
            Some(ContentPart::Text(text)) => text.push_str(rest.content()),
            _ => parts.extend_from_slice(rest.parts()),
        }
        let reasoning = [self.reasoning(), rest.reasoning()].concat();
        self.with_parts(parts).with_reasoning(reasoning).with_tool_calls(rest.tool_calls.clone())
    }

    /// Adds to the text of a reply that is being generated, which is a message of one part.
    pub(crate) fn push_text(&mut self, piece: &str) {
        if let [ContentPart::Text(text)] = &mut self.parts[..] {
            text.push_str(piece);
        }
    }
}
