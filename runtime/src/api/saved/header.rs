//! All of a saved state but its sections.

use super::{
    fields::{Decoder, Encoder, malformed},
    identity::Settings,
};
use crate::{
    ContentPart, Image, Message, Result, ToolCall,
    state::{Outline, SpanKey},
};

pub(super) struct Header {
    /// The fingerprint of the model's files.
    pub model: u128,
    pub settings: Settings,
    pub outline: Outline,
    pub section_sizes: Vec<usize>,
    /// A chat's history. A session has none.
    pub messages: Option<Vec<Message>>,
}

impl Header {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Encoder(self.model.to_le_bytes().to_vec());
        for setting in &self.settings.0 {
            out.text(setting);
        }
        encode_outline(&mut out, &self.outline);
        out.list(&self.section_sizes, |out, &size| out.number(size));
        out.flag(self.messages.is_some());
        if let Some(messages) = &self.messages {
            out.list(messages, encode_message);
        }
        self.encode_images(&mut out);
        out.0
    }

    /// A state with no images ends before these fields.
    fn encode_images(&self, out: &mut Encoder) {
        let messages = self.messages.as_deref().unwrap_or_default();
        if self.outline.spans.is_empty() && messages.iter().flat_map(Message::images).next().is_none() {
            return;
        }
        out.list(&self.outline.spans, |out, span| {
            out.number(span.start);
            out.bytes(&span.identity);
        });
        for message in messages {
            out.number(message.images().count());
            for (index, part) in message.parts().iter().enumerate() {
                let Some(image) = part.image() else { continue };
                out.number(index);
                encode_image(out, image);
            }
        }
    }

    fn decode_images(&mut self, from: &mut Decoder) -> Result<()> {
        self.outline.spans = from.list(|from| Ok(SpanKey { start: from.number()?, identity: from.bytes()?.into() }))?;
        for message in self.messages.iter_mut().flatten() {
            let mut texts = message.parts().iter().cloned();
            let mut parts = Vec::new();
            for _ in 0..from.number()? {
                let index = from.number()?;
                while parts.len() < index {
                    parts.push(texts.next().ok_or_else(malformed)?);
                }
                parts.push(ContentPart::Image(decode_image(from)?));
            }
            parts.extend(texts);
            *message = message.clone().with_parts(parts);
        }
        Ok(())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut from = Decoder(bytes);
        let mut header = Self {
            model: u128::from_le_bytes(from.array()?),
            settings: Settings([from.text()?, from.text()?, from.text()?]),
            outline: decode_outline(&mut from)?,
            section_sizes: from.list(Decoder::number)?,
            messages: if from.flag()? { Some(from.list(decode_message)?) } else { None },
        };
        if !from.0.is_empty() {
            header.decode_images(&mut from)?;
        }
        if from.0.is_empty() { Ok(header) } else { Err(malformed()) }
    }
}

fn encode_outline(out: &mut Encoder, Outline { tokens, long_rope, windows, banks, .. }: &Outline) {
    out.list(tokens, |out, &token| out.number(token as usize));
    out.flag(*long_rope);
    out.list(windows, |out, window| {
        out.number(window.start);
        out.number(window.end);
    });
    out.list(banks, |out, &tokens| out.number(tokens));
}

fn decode_outline(from: &mut Decoder) -> Result<Outline> {
    Ok(Outline {
        tokens: from.list(Decoder::word)?,
        spans: Vec::new(),
        long_rope: from.flag()?,
        windows: from.list(|from| Ok(from.number()?..from.number()?))?,
        banks: from.list(Decoder::number)?,
    })
}

fn encode_message(out: &mut Encoder, message: &Message) {
    out.text(message.role());
    if let Some(id) = message.tool_call_id() {
        out.text(id);
    }
    let texts: Vec<_> = message.parts().iter().filter_map(ContentPart::text).collect();
    out.list(&texts, |out, text| out.text(text));
    out.text(message.reasoning());
    out.list(message.tool_calls(), |out, call| {
        out.text(&call.id);
        out.text(&call.name);
        out.text(&call.arguments);
    });
}

fn decode_message(from: &mut Decoder) -> Result<Message> {
    let message = match from.text()?.as_str() {
        "system" => Message::system(""),
        "user" => Message::user(""),
        "assistant" => Message::assistant(""),
        "tool" => Message::tool(from.text()?, ""),
        _ => return Err(malformed()),
    };
    let mut message = message.with_parts(from.list(|from| from.text().map(ContentPart::Text))?);
    message.reasoning = from.text()?;
    message.tool_calls =
        from.list(|from| Ok(ToolCall { id: from.text()?, name: from.text()?, arguments: from.text()? }))?;
    Ok(message)
}

fn encode_image(out: &mut Encoder, image: &Image) {
    out.0.extend_from_slice(&image.identity());
    out.number(image.width() as usize);
    out.number(image.height() as usize);
    out.flag(image.file().is_some());
    out.bytes(image.bytes());
}

fn decode_image(from: &mut Decoder) -> Result<Image> {
    let identity = from.array()?;
    let width = from.word()?;
    let height = from.word()?;
    let is_file = from.flag()?;
    Image::from_parts(identity, width, height, is_file, from.bytes()?.to_vec()).map_err(|_| malformed())
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    fn example() -> Header {
        let parts = ["two", "pärts"].map(|text| ContentPart::Text(text.into()));
        let call = ToolCall::new("call_1", "weather", r#"{"city": "Oslo"}"#);
        Header {
            model: u128::MAX - 1,
            settings: Settings(["f16", "none", "mtp"].map(String::from)),
            outline: Outline {
                tokens: vec![0, 127, 128, u32::MAX],
                spans: Vec::new(),
                long_rope: true,
                windows: vec![0..64, 128..130],
                banks: vec![3],
            },
            section_sizes: vec![0, usize::MAX],
            messages: Some(vec![
                Message::system(""),
                Message::user("").with_parts(parts),
                Message::assistant("Wait.").with_reasoning("Cold?").with_tool_calls([call]),
                Message::tool("call_1", "Sleet"),
            ]),
        }
    }

    #[test]
    fn a_header_comes_back_whole_and_no_part_of_one_passes() {
        let header = example();
        let bytes = header.encode();
        let decoded = Header::decode(&bytes).unwrap();
        assert_eq!(decoded.model, header.model);
        assert_eq!(decoded.settings.0, header.settings.0);
        assert_eq!(decoded.outline, header.outline);
        assert_eq!(decoded.section_sizes, header.section_sizes);
        assert_eq!(decoded.messages, header.messages);
        assert!((0..bytes.len()).all(|length| Header::decode(&bytes[..length]).is_err()));
    }

    #[test]
    fn images_come_back_in_their_places() {
        let image = |red| ContentPart::Image(Image::from_rgba(1, 1, [red, 0, 0, 255]).unwrap());
        let text = |text: &str| ContentPart::Text(text.into());
        let mut header = example();
        let text_bytes = header.encode().len();
        header.outline.spans = vec![SpanKey { start: 2, identity: [7; 70].into() }];
        let mixed = Message::user("").with_parts([image(1), text("a"), text(""), image(2), image(3), text("b")]);
        header.messages.as_mut().unwrap().extend([mixed, Message::tool("1", "").with_parts([image(4)])]);

        let bytes = header.encode();
        let decoded = Header::decode(&bytes).unwrap();
        assert_eq!(decoded.outline, header.outline);
        assert_eq!(decoded.messages, header.messages);
        // The one part that passes is the header without its images, which the checksum tells apart.
        let passing = (text_bytes..bytes.len()).filter(|&length| Header::decode(&bytes[..length]).is_ok());
        assert_eq!(passing.count(), 1);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(16), ..Default::default() })]

        /// Checksums keep damage from the decoder, but another program may write a faulty header with a right one.
        #[test]
        fn a_faulty_header_is_an_error_and_no_panic(edits in vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
            let mut bytes = example().encode();
            for (place, byte) in edits {
                *place.get_mut(&mut bytes) = byte;
            }
            if let Err(error) = Header::decode(&bytes) {
                prop_assert_eq!(error.to_string(), malformed().to_string());
            }
        }
    }
}
