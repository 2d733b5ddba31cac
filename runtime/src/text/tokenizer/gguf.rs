//! Reads a tokenizer from GGUF metadata.

#[cfg(feature = "encoders")]
use super::encoders;
use super::{
    Description, Tokenizer,
    alphabet::SPACE_MARK,
    bpe::{Bpe, Merges},
    model::Model,
    named_split::NamedSplit,
    rule::TextRule,
    vocabulary::{TokenKind, Vocabulary},
};
use crate::{
    Result,
    error::{bail, ensure},
    metadata::Metadata,
    text::special_tokens::{self, gguf_id},
};

// The values of `tokenizer.ggml.token_type`. Those not listed, such as a byte's, count as normal.
const TYPE_NORMAL: i32 = 1;
const TYPE_UNKNOWN: i32 = 2;
const TYPE_CONTROL: i32 = 3;
const TYPE_USER_DEFINED: i32 = 4;
const TYPE_UNUSED: i32 = 5;

impl Tokenizer {
    pub fn from_gguf(metadata: &Metadata) -> Result<Self> {
        let origin = &metadata.origin;
        let model = metadata.require("tokenizer.ggml.model")?;
        // Ollama gives Gemma 4's tokenizer as the model `llama`, and names it only as the split.
        let is_gemma4 = model == "gemma4" || metadata.get("tokenizer.ggml.pre")? == Some("gemma4");
        let mut description = match model {
            _ if is_gemma4 => gemma4(metadata)?,
            "llama" => sentencepiece(metadata)?,
            "gpt2" => byte_level(metadata)?,
            #[cfg(feature = "encoders")]
            "bert" => encoders::gguf::wordpiece(metadata)?,
            #[cfg(feature = "encoders")]
            "t5" => encoders::gguf::unigram(metadata)?,
            other => bail!(Unsupported, "{origin}: the tokenizer model {other:?} is not supported"),
        };
        if metadata.get("tokenizer.ggml.normalizer.nfc")? == Some(true) {
            description.rules.insert(0, TextRule::Nfc);
        }
        // BERT always needs its [CLS] and [SEP], and Gemma 4 its BOS, though some conversions say otherwise.
        let is_bert = model == "bert";
        if !is_bert
            && !is_gemma4
            && let Some(adds_bos) = metadata.get("tokenizer.ggml.add_bos_token")?
        {
            description.prefix = token_if(adds_bos, metadata, "bos");
        }
        if !is_bert && let Some(adds_eos) = metadata.get("tokenizer.ggml.add_eos_token")? {
            description.suffix = token_if(adds_eos, metadata, "eos");
        }
        #[cfg(feature = "encoders")]
        if model == "gpt2" {
            encoders::gguf::complete_roberta(metadata, &mut description)?;
        }
        description.special = special_tokens::from_gguf(metadata);
        description.end_tokens = ["eos", "eot", "eom"].iter().filter_map(|role| gguf_id(metadata, role)).collect();
        // Ollama lists them instead.
        let listed: Vec<i64> = metadata.get("tokenizer.ggml.eos_token_ids")?.unwrap_or_default();
        let listed_ids = listed.into_iter().filter_map(|id| u32::try_from(id).ok());
        description.end_tokens.extend(listed_ids.filter(|&id| description.vocabulary.get(id).is_some()));

        // Templates write these tokens as text, so they must be parsed even if the file calls them normal.
        for &id in gguf_id(metadata, "bos").iter().chain(&description.end_tokens) {
            if description.vocabulary.get(id).is_some_and(|token| looks_like_a_tag(&token.piece)) {
                description.vocabulary.make_control(id);
            }
        }
        Self::new(description).map_err(|cause| cause.within(origin))
    }
}

/// The token that has `role`, if it is wanted and the model has one.
fn token_if(is_wanted: bool, metadata: &Metadata, role: &str) -> Vec<u32> {
    match gguf_id(metadata, role) {
        Some(id) if is_wanted => vec![id],
        _ => Vec::new(),
    }
}

fn looks_like_a_tag(piece: &str) -> bool {
    piece.len() > "<>".len() && piece.ends_with('>')
}

fn sentencepiece(metadata: &Metadata) -> Result<Description> {
    let vocabulary = vocabulary(metadata)?;
    let scores = per_token(metadata, "tokenizer.ggml.scores", vocabulary.size(), 0.0)?;
    let mut rules = vec![TextRule::Replace { from: ' ', to: SPACE_MARK }];
    // Ollama leaves the key out, and Gemma is the family that has no space before a text.
    let is_gemma = architecture(metadata)?.starts_with("gemma");
    if metadata.get("tokenizer.ggml.add_space_prefix")?.unwrap_or(!is_gemma) {
        rules.push(TextRule::Prepend(SPACE_MARK));
    }
    let bpe = Bpe {
        merges: Merges::by_score(&scores),
        ignore_merges: false,
        byte_fallback: true,
        unknown: gguf_id(metadata, "unknown"),
        fuse_unknown: true,
    };
    let prefix = Vec::from_iter(gguf_id(metadata, "bos"));
    Ok(Description { prefix, ..Description::new(vocabulary, rules, Model::Bpe(bpe)) })
}

/// Gemma 4 spells its tokens as SentencePiece does, but merges them by a list of pairs.
fn gemma4(metadata: &Metadata) -> Result<Description> {
    let vocabulary = vocabulary(metadata)?;
    let rules = vec![TextRule::Replace { from: ' ', to: SPACE_MARK }];
    let bpe = Bpe {
        merges: listed_merges(metadata, &vocabulary)?,
        ignore_merges: false,
        byte_fallback: true,
        unknown: gguf_id(metadata, "unknown"),
        fuse_unknown: true,
    };
    let prefix = Vec::from_iter(gguf_id(metadata, "bos"));
    Ok(Description { prefix, ..Description::new(vocabulary, rules, Model::Bpe(bpe)) })
}

fn byte_level(metadata: &Metadata) -> Result<Description> {
    let vocabulary = vocabulary(metadata)?;
    let split = NamedSplit::read(metadata, &vocabulary)?;
    let rules = split.rules()?;
    let bpe = Bpe {
        merges: listed_merges(metadata, &vocabulary)?,
        ignore_merges: split.is_like_llama3,
        byte_fallback: false,
        unknown: None,
        fuse_unknown: false,
    };
    let prefix = token_if(split.is_like_llama3, metadata, "bos");
    Ok(Description { prefix, ..Description::new(vocabulary, rules, Model::Bpe(bpe)) })
}

fn listed_merges(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Merges> {
    let spaced_pairs: Vec<&str> = metadata.require("tokenizer.ggml.merges")?;
    let pairs = spaced_pairs.iter().map(|pair| pair.split_once(' ').unwrap_or_default());
    Ok(Merges::listed(vocabulary, pairs))
}

fn architecture(metadata: &Metadata) -> Result<&str> {
    Ok(metadata.get("general.architecture")?.unwrap_or_default())
}

/// Whether the tokenizer is Phi-3's. Phi-4 has the same architecture, with a byte-level tokenizer.
fn is_phi3(metadata: &Metadata) -> Result<bool> {
    let is_sentencepiece = metadata.get("tokenizer.ggml.model")? == Some("llama");
    // The first conversions have Llama's architecture, so the name counts too.
    let name = metadata.get::<&str>("general.name")?.unwrap_or_default().to_lowercase();
    Ok(is_sentencepiece && (architecture(metadata)? == "phi3" || name.contains("phi-3") || name.contains("phi3")))
}

pub(super) fn vocabulary(metadata: &Metadata) -> Result<Vocabulary> {
    let pieces: Vec<&str> = metadata.require("tokenizer.ggml.tokens")?;
    ensure!(!pieces.is_empty(), InvalidModel, "{}: tokenizer.ggml.tokens is empty", metadata.origin);
    let types = per_token(metadata, "tokenizer.ggml.token_type", pieces.len(), TYPE_NORMAL)?;
    // Phi-3's tokens take up the white space after them, which GGUF cannot say.
    let is_phi3 = is_phi3(metadata)?;

    let mut vocabulary = Vocabulary::with_capacity(pieces.len());
    for (id, (piece, token_type)) in (0..).zip(pieces.into_iter().zip(types)) {
        let kind = match token_type {
            TYPE_UNKNOWN | TYPE_CONTROL => TokenKind::Control,
            TYPE_USER_DEFINED => TokenKind::Added,
            TYPE_UNUSED => TokenKind::Unused,
            _ => TokenKind::Normal,
        };
        let token = vocabulary.insert(id, piece, kind).map_err(|cause| cause.within(&metadata.origin))?;
        token.strips_right = is_phi3 && !matches!(piece, "<unk>" | "<s>" | "<|endoftext|>");
    }
    Ok(vocabulary)
}

/// The array at `key`, which has a value for each of `count` tokens. If the key is absent, they all get `default`.
pub(super) fn per_token<T>(metadata: &Metadata, key: &str, count: usize, default: T) -> Result<Vec<T>>
where
    T: Clone + serde::de::DeserializeOwned,
{
    let values: Vec<T> = metadata.get(key)?.unwrap_or_else(|| vec![default; count]);
    let found = values.len();
    ensure!(found >= count, InvalidModel, "{}: {key} has {found} entries for {count} tokens", metadata.origin);
    Ok(values)
}
