//! Control tokens as the text that spells them.

use super::Tokenizer;
use crate::{Result, text::template::unused_mark};

impl Tokenizer {
    /// As [`Self::encode`], but control tokens that `text` spells stay text.
    pub fn encode_literally(&self, text: &str, add_special: bool) -> Result<Vec<u32>> {
        let mark = unused_mark(&[text])?;
        let ids = self.encode_escaped(&self.escape(text, mark), Some(mark))?;
        Ok(if add_special { self.with_special(ids) } else { ids })
    }

    /// As [`Self::bytes`], but a control token is spelled out.
    pub fn spelling(&self, id: u32) -> Vec<u8> {
        self.control_piece(id).map_or_else(|| self.bytes(id), Vec::from)
    }

    /// The text of the token that has a role such as `eos_token`.
    pub fn special_token(&self, role: &str) -> Option<&str> {
        self.description.special.get(role).map(String::as_str)
    }
}
