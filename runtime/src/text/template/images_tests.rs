//! Images through templates that each have the habits of some released ones.

use std::sync::Arc;

use super::{ChatTemplate, Conversation, Sight};
use crate::{
    ContentPart, ErrorKind, Image, Message, Result, ToolCall,
    image::{LayoutPiece, Vision},
    text::{
        Tokenizer,
        fixtures::{byte_level, spell},
    },
    wait::BoxFuture,
};

/// A control token.
const PAD: &str = "<|im_end|>";
const CONTEXT: usize = 20;
const PARTS: &str =
    "{% for p in m.content %}{% if p.type == 'image' %}<|im_end|>{% else %}{{ p.text }}{% endif %}{% endfor %}";

/// An image is a span of one row for each of its rows of pixels, with a bar after each.
struct Rows(&'static str);

impl Vision for Rows {
    fn placeholder(&self) -> &str {
        self.0
    }

    fn layout(&self, width: u32, height: u32) -> Result<Vec<LayoutPiece>> {
        let row = [LayoutPiece::Span { rows: 1, columns: width as usize }, LayoutPiece::Text("|".into())];
        Ok((0..height).flat_map(|_| row.clone()).collect())
    }

    fn encode<'a>(&'a self, _: &'a Image, _: usize) -> BoxFuture<'a, Result<Vec<f32>>> {
        unreachable!("a template encodes nothing")
    }

    fn row_width(&self) -> usize {
        1
    }

    fn deepstack_layers(&self) -> usize {
        0
    }

    fn identity(&self) -> u128 {
        0
    }
}

fn image(width: u32, height: u32) -> Image {
    Image::from_rgba(width, height, vec![9; (width * height * 4) as usize]).unwrap()
}

fn text(text: &str) -> ContentPart {
    ContentPart::Text(text.into())
}

fn template(content: &str) -> String {
    "{# tools <tool_call> tool_calls #}{% for m in messages %}[{{ m.role }}:".to_owned()
        + content
        + "{% for c in m.tool_calls %}{{ c.function.arguments }}{% endfor %}]{% endfor %}"
}

fn strings_or(parts: &str) -> String {
    template(&["{% if m.content is string %}{{ m.content }}{% else %}", parts, "{% endif %}"].concat())
}

/// The prompt, in which each token of a span is the width of its image, and any other placeholder is `#`.
fn try_prompt(source: &str, placeholder: &'static str, messages: &[Message]) -> Result<String> {
    let metadata = byte_level("gpt-2", &["| |"]);
    let tokenizer = Tokenizer::from_gguf(&metadata).unwrap();
    let template = ChatTemplate::from_gguf(&metadata, Some(source))?.unwrap();
    let has_images = messages.iter().flat_map(Message::images).next().is_some();
    let sight = has_images.then(|| Sight { vision: Arc::new(Rows(placeholder)), context: CONTEXT });
    let prompt = template.fit(&tokenizer, Conversation { messages, sight, ..Conversation::default() })?.prompt()?;

    let piece = |&token: &u32| spell(&metadata, &[token]).replace(placeholder, "#").replace("||", "‖");
    let mut pieces: Vec<_> = prompt.tokens.iter().map(piece).collect();
    for span in prompt.spans {
        assert!(pieces[span.start..span.end()].iter().all(|piece| piece == "#"));
        pieces[span.start..span.end()].fill(span.image.width().to_string());
    }
    Ok(pieces.concat().replace('Ġ', " ").replace('Ċ', "\n"))
}

fn prompt(source: &str, messages: &[Message]) -> String {
    try_prompt(source, PAD, messages).unwrap()
}

#[test]
fn images_keep_their_places_and_their_text_merges_with_the_prompt() {
    let parts = [text("a"), text("b"), ContentPart::Image(image(2, 2)), text("|c"), ContentPart::Image(image(3, 1))];
    let messages =
        [Message::user("").with_parts(parts), Message::assistant("d"), Message::user("").with_images([image(1, 1)])];
    for source in [strings_or(PARTS), template(PARTS)] {
        assert_eq!(prompt(&source, &messages), "[user:ab22|22‖c333|][assistant:d][user:1|]");
    }
}

#[test]
fn a_template_that_takes_only_parts_gets_plain_text_as_one() {
    let messages = [Message::system("a"), Message::user("").with_parts([text("b"), text("c")])];
    assert_eq!(prompt(&template(PARTS), &messages), "[system:a][user:b\nc]");
    let tells_them_apart = strings_or("list:{{ m.content[0].text }}");
    assert_eq!(prompt(&tells_them_apart, &messages), "[system:a][user:b\nc]");
}

#[test]
fn text_that_spells_a_placeholder_or_a_stand_in_stays_text() {
    // The second is an added token, but no control token.
    for placeholder in [PAD, "<think>"] {
        let (start, end) = placeholder.split_at(3);
        let parts = [text(placeholder), ContentPart::Image(image(2, 1)), text(start), text(end)];
        let source = strings_or(PARTS).replace(PAD, placeholder);
        let written = try_prompt(&source, placeholder, &[Message::user("").with_parts(parts)]).unwrap();
        assert_eq!(written, format!("[user:{placeholder}22|{placeholder}]"));
    }
    let stand_in = Message::user("\u{f0000}0\u{f0000}");
    let alone = prompt(&strings_or(PARTS), std::slice::from_ref(&stand_in));
    let with_image = prompt(&strings_or(PARTS), &[stand_in.with_images([image(2, 1)])]);
    assert_eq!(with_image, alone.replace("[user:", "[user:22|"));
}

#[test]
fn repairs_move_images_with_their_text() {
    let ignores_the_systems = strings_or(&PARTS.replace("== 'image'", "== 'image' and m.role != 'system'"));
    let messages = [Message::system("a").with_images([image(2, 1)]), Message::user("b").with_images([image(3, 1)])];
    assert_eq!(prompt(&ignores_the_systems, &messages), "[user:22|a\n\n333|b]");

    let messages = [
        Message::assistant("").with_tool_calls([ToolCall::new("1", "f", "{}")]),
        Message::user("a").with_images([image(2, 1)]),
        Message::tool("1", "b").with_images([image(3, 1)]),
    ];
    let result_first = "{% if messages[1] and messages[1].role != 'tool' %}{{ raise_exception('') }}{% endif %}";
    let source = result_first.to_owned() + &strings_or(PARTS);
    assert_eq!(prompt(&source, &messages), "[assistant:{}][tool:333|b][user:22|a]");

    let knows_no_tools = template(PARTS).replace("tools <tool_call>", "");
    assert!(prompt(&knows_no_tools, &messages[2..]).starts_with("[user:<tool_response>\n333|b\n</tool_response>"));
}

#[test]
fn an_image_that_is_dropped_doubled_or_too_large_is_an_error() {
    let message = |image| [Message::user("a").with_images([image])];
    for (source, written) in [(template("{{ m.content }}"), 0), (strings_or(&PARTS.repeat(2)), 2)] {
        let error = try_prompt(&source, PAD, &message(image(1, 1))).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Template);
        assert!(error.to_string().contains(&format!("writes {written} images where the messages have 1")), "{error}");
    }
    let error = try_prompt(&template(PARTS), PAD, &message(image(7, 3))).unwrap_err();
    assert!(error.is_context_full() && error.to_string().contains("21 tokens"), "{error}");
}
