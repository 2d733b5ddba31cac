//! All of a saved state but its sections.

use super::{
    fields::{Decoder, Encoder, malformed},
    identity::Settings,
};
use crate::{ContentPart, Message, Result, ToolCall, state::Outline};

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
        out.0
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut from = Decoder(bytes);
        let header = Self {
            model: u128::from_le_bytes(from.array()?),
            settings: Settings([from.text()?, from.text()?, from.text()?]),
            outline: decode_outline(&mut from)?,
            section_sizes: from.list(Decoder::number)?,
            messages: if from.flag()? { Some(from.list(decode_message)?) } else { None },
        };
        if from.0.is_empty() { Ok(header) } else { Err(malformed()) }
    }
}

fn encode_outline(out: &mut Encoder, Outline { tokens, long_rope, windows, banks }: &Outline) {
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
        tokens: from.list(|from| from.number()?.try_into().map_err(|_| malformed()))?,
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
