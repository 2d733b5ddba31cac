//! Takes a conversation's images through its template.
//!
//! While messages are repaired and joined, an image is a stand-in within their text, so no repair needs to know of
//! images. The stand-ins become parts just before the template runs. It writes a placeholder for each, which gives way to
//! the image's layout.

use std::sync::Arc;

use serde_json::{Value, json};

use super::escape::unused_mark;
use crate::{
    ContentPart, Error, Image, Message, Overflow, Result,
    error::{ensure, error},
    image::{LayoutPiece, Vision},
    text::Tokenizer,
};

/// What a conversation with images needs of its model.
#[derive(Clone)]
pub(crate) struct Sight {
    pub vision: Arc<dyn Vision>,
    /// Images of more tokens than this are refused before they are spelled out.
    pub context: usize,
}

/// The placeholder tokens whose embeddings come from one span of an image's layout.
pub(crate) struct ImageSpan {
    pub image: Image,
    /// Which of the image's spans it is.
    pub index: usize,
    /// The tokens before it.
    pub start: usize,
    pub rows: usize,
    pub columns: usize,
}

/// The images of a conversation, of which there is at least one.
pub(super) struct Images {
    pub placeholder: String,
    /// A stand-in is an index into `all`, between two of these.
    mark: char,
    all: Vec<LaidOut>,
}

struct LaidOut {
    image: Image,
    layout: Vec<LayoutPiece>,
}

impl ImageSpan {
    pub fn end(&self) -> usize {
        self.start + self.rows * self.columns
    }
}

impl Images {
    /// Takes the images out of `messages`, and leaves stand-ins. `texts` has all that can get into a message's content.
    pub fn take_from(messages: &mut [Message], texts: &str, sight: &Sight) -> Result<Self> {
        let mark = unused_mark(&[texts])?;
        let mut all = Vec::new();
        let mut tokens = 0;
        for message in messages.iter_mut().filter(|message| message.images().next().is_some()) {
            let mut content = String::new();
            for part in message.parts() {
                match part {
                    ContentPart::Text(text) => content += text,
                    ContentPart::Image(image) => {
                        content += &format!("{mark}{}{mark}", all.len());
                        let layout = sight.vision.layout(image.width(), image.height())?;
                        tokens = count_tokens(tokens, &layout, sight.context)?;
                        all.push(LaidOut { image: image.clone(), layout });
                    }
                }
            }
            *message = message.clone().with_content(content);
        }
        Ok(Self { placeholder: sight.vision.placeholder().into(), mark, all })
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// The tokens of a prompt that has a placeholder for each index in `order`.
    pub fn encode(
        &self,
        prompt: &str,
        order: &[usize],
        encode_text: &dyn Fn(&str) -> Result<Vec<u32>>,
        tokenizer: &Tokenizer,
    ) -> Result<(Vec<u32>, Vec<ImageSpan>)> {
        let placeholder = &self.placeholder;
        let (text, mut spans) = self.lay_out(prompt, order);
        let not_a_token = || error!(InvalidModel, "the tokenizer has no token {placeholder} for images");
        let [token] = tokenizer.encode_escaped(placeholder, None)?[..] else { return Err(not_a_token()) };

        let mut tokens = Vec::new();
        let mut unplaced = spans.iter_mut();
        for next in encode_text(&text)? {
            if next == token {
                let span =
                    unplaced.next().ok_or_else(|| error!(Template, "the prompt has a {placeholder} too many"))?;
                span.start = tokens.len();
                tokens.resize(span.end(), token);
            } else {
                tokens.push(next);
            }
        }
        if unplaced.next().is_some() { Err(not_a_token()) } else { Ok((tokens, spans)) }
    }

    /// The text of the layouts can merge with the text around it, so it is tokenized with the prompt. Each span is
    /// still one placeholder in it, and has no place yet.
    fn lay_out(&self, prompt: &str, order: &[usize]) -> (String, Vec<ImageSpan>) {
        let mut around = prompt.splitn(order.len() + 1, &*self.placeholder);
        let mut text = around.next().unwrap_or_default().to_owned();
        let mut spans = Vec::new();
        for (&number, after) in order.iter().zip(around) {
            let LaidOut { image, layout } = &self.all[number];
            let earlier_spans = spans.len();
            for piece in layout {
                match *piece {
                    LayoutPiece::Text(ref own) => text += own,
                    LayoutPiece::Span { rows, columns } => {
                        text += &self.placeholder;
                        let index = spans.len() - earlier_spans;
                        spans.push(ImageSpan { image: image.clone(), index, start: 0, rows, columns });
                    }
                }
            }
            text += after;
        }
        (text, spans)
    }

    /// The parts of a message that has stand-ins. The indices of its images are added to `order`.
    fn parts(&self, content: &str, order: &mut Vec<usize>) -> Value {
        let mut parts = Vec::new();
        for (place, piece) in content.split(self.mark).enumerate() {
            let is_between_marks = place % 2 == 1;
            if let Some(number) = piece.parse().ok().filter(|&number| is_between_marks && number < self.count()) {
                order.push(number);
                parts.push(json!({ "type": "image" }));
            } else if !piece.is_empty() {
                parts.push(text_part(piece));
            }
        }
        parts.into()
    }
}

/// The tokens of the images so far, with those of one more.
fn count_tokens(mut tokens: usize, layout: &[LayoutPiece], context: usize) -> Result<usize> {
    for piece in layout {
        if let LayoutPiece::Span { rows, columns } = *piece {
            ensure!(rows > 0 && columns > 0, InvalidModel, "the vision tower gives no tokens for an image");
            tokens = tokens.saturating_add(rows.saturating_mul(columns));
        }
    }
    if tokens > context {
        let message = format!(
            "the images take at least {tokens} tokens, but the context holds {context}; \
             give fewer, or lower the limit on an image's tokens"
        );
        return Err(Error::past_context(message, Overflow { tokens, limit: context }));
    }
    Ok(tokens)
}

/// Makes a list of parts of each message that has images, or with `always` of every message.
///
/// It gives the indices of the images, in the order in which the template gets them.
pub(super) fn write_parts(variables: &mut Value, images: Option<&Images>, always: bool) -> Vec<usize> {
    let mut order = Vec::new();
    for turn in variables["messages"].as_array_mut().into_iter().flatten() {
        let Some(content) = turn["content"].as_str() else { continue };
        if let Some(images) = images.filter(|images| content.contains(images.mark)) {
            turn["content"] = images.parts(content, &mut order);
        } else if always {
            turn["content"] = vec![text_part(content)].into();
        }
    }
    order
}

fn text_part(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}
