//! The public handle of a model's tokenizer.

use std::{fmt, sync::Arc};

use crate::{
    Result,
    checkpoint::Files,
    text::{self, TextStream},
};

/// Turns text into a model's tokens, and back. Clones are cheap.
///
/// A loaded model [has one](crate::Model::tokenizer), and one can be [loaded
/// alone](crate::ModelBuilder::load_tokenizer).
///
/// ```
/// # const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/models/qwen3/model.gguf");
/// use tokmill::{Model, Wait};
///
/// let tokenizer = Model::builder(MODEL).load_tokenizer().wait()?;
/// let tokens = tokenizer.encode("The lamp is lit.", true)?;
/// assert_eq!(tokenizer.decode(&tokens), "The lamp is lit.");
/// # Ok::<_, tokmill::Error>(())
/// ```
#[derive(Clone)]
pub struct Tokenizer {
    pub(super) inner: Arc<text::Tokenizer>,
}

impl Tokenizer {
    pub(super) async fn read(files: &Files) -> Result<Self> {
        let inner = match files {
            Files::Gguf { metadata, .. } => text::Tokenizer::from_gguf(metadata)?,
            Files::Safetensors { folder, .. } => text::Tokenizer::from_folder(&**folder).await?,
        };
        Ok(Self { inner: Arc::new(inner) })
    }

    /// The tokens of `text`. Control tokens that it spells, such as `<|im_end|>`, are read as such.
    ///
    /// `add_special` adds the BOS and EOS tokens that the model asks for, as a raw prompt gets them.
    pub fn encode(&self, text: &str, add_special: bool) -> Result<Vec<u32>> {
        self.inner.encode(text, add_special)
    }

    /// As [`Self::encode`], but control tokens that `text` spells stay text, as they do in a message.
    pub fn encode_literally(&self, text: &str, add_special: bool) -> Result<Vec<u32>> {
        self.inner.encode_literally(text, add_special)
    }

    /// The text of `tokens`, as a reply would give it.
    ///
    /// Control tokens, and ids that the tokenizer does not know, have no text. Bytes that are not UTF-8 become U+FFFD,
    /// but a character that the last tokens leave unfinished is left out.
    pub fn decode(&self, tokens: &[u32]) -> String {
        let mut stream = TextStream::new(false);
        tokens.iter().map(|&token| stream.push(&self.inner, token)).collect()
    }

    /// The text of one token, which need not be whole characters.
    pub fn token_bytes(&self, token: u32) -> Vec<u8> {
        self.inner.bytes(token)
    }

    /// As [`Self::token_bytes`], but a control token is spelled out.
    pub fn token_spelling(&self, token: u32) -> Vec<u8> {
        self.inner.spelling(token)
    }

    /// The text of the token that the model's files give a role, under transformers' name for it, such as `eos_token`.
    pub fn special_token(&self, role: &str) -> Option<&str> {
        self.inner.special_token(role)
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Tokenizer").finish_non_exhaustive()
    }
}
