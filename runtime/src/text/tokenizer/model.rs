//! The algorithms that turn one word into tokens.

#[cfg(feature = "encoders")]
use super::encoders::{Unigram, WordPiece};
use super::{alphabet, bpe::Bpe, vocabulary::Vocabulary};

pub enum Model {
    Bpe(Bpe),
    #[cfg(feature = "encoders")]
    WordPiece(WordPiece),
    #[cfg(feature = "encoders")]
    Unigram(Unigram),
}

impl Model {
    /// Appends the tokens of `word` to `ids`.
    #[inline(never)] // Keeps it fast in the npm package: see the profile `web`.
    pub fn encode(&self, vocabulary: &Vocabulary, word: &str, ids: &mut Vec<u32>) {
        match self {
            Self::Bpe(bpe) => bpe.encode(vocabulary, word, ids),
            #[cfg(feature = "encoders")]
            Self::WordPiece(wordpiece) => wordpiece.encode(word, ids),
            #[cfg(feature = "encoders")]
            Self::Unigram(unigram) => unigram.encode(word, ids),
        }
    }

    /// The text of a token, in a vocabulary that is not byte-level.
    pub fn decode(&self, piece: &str) -> Vec<u8> {
        #[cfg(feature = "encoders")]
        if let Self::WordPiece(wordpiece) = self {
            return wordpiece.decode(piece).into();
        }
        alphabet::decode_sentencepiece(piece)
    }
}
