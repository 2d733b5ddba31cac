//! Reads a tokenizer from GGUF metadata.

use super::{
    Description, Tokenizer,
    alphabet::SPACE_MARK,
    bpe::{Bpe, Merges},
    rule::TextRule,
    split::{self, Cut, Split},
    vocabulary::{TokenKind, Vocabulary},
};
use crate::{
    Result,
    error::{bail, ensure},
    metadata::Metadata,
    text::special_tokens::gguf_id,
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
        let mut description = match metadata.require("tokenizer.ggml.model")? {
            "llama" => sentencepiece(metadata)?,
            "gpt2" => byte_level(metadata)?,
            other => bail!(Unsupported, "{origin}: the tokenizer model {other:?} is not supported"),
        };
        if metadata.get("tokenizer.ggml.normalizer.nfc")? == Some(true) {
            description.rules.insert(0, TextRule::Nfc);
        }
        if let Some(adds_bos) = metadata.get("tokenizer.ggml.add_bos_token")? {
            description.prefix = token_if(adds_bos, metadata, "bos");
        }
        if let Some(adds_eos) = metadata.get("tokenizer.ggml.add_eos_token")? {
            description.suffix = token_if(adds_eos, metadata, "eos");
        }
        description.end_tokens = ["eos", "eot", "eom"].iter().filter_map(|role| gguf_id(metadata, role)).collect();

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
    if metadata.get("tokenizer.ggml.add_space_prefix")?.unwrap_or(true) {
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
    Ok(Description { vocabulary, rules, byte_level: false, bpe, prefix, suffix: Vec::new(), end_tokens: Vec::new() })
}

fn byte_level(metadata: &Metadata) -> Result<Description> {
    let origin = &metadata.origin;
    let Some(name) = metadata.get("tokenizer.ggml.pre")? else {
        bail!(Unsupported, "{origin} does not name its split in tokenizer.ggml.pre; get a newer conversion")
    };
    let Some(patterns) = split_patterns(name) else {
        bail!(Unsupported, "{origin}: the tokenizer split {name:?} (tokenizer.ggml.pre) is not supported")
    };
    let mut rules = Vec::new();
    for pattern in patterns {
        rules.push(TextRule::Split(Split::new(pattern, Cut::Around)?));
    }
    // GGUF has no key for ignore_merges, so the name decides. The same families start with BOS by default.
    let is_tiktoken = matches!(patterns, [split::LLAMA3 | split::TEKKEN]) && !matches!(name, "dbrx" | "smaug-bpe");

    let vocabulary = vocabulary(metadata)?;
    let spaced_pairs: Vec<&str> = metadata.require("tokenizer.ggml.merges")?;
    let pairs = spaced_pairs.iter().map(|pair| pair.split_once(' ').unwrap_or_default());
    let merges = Merges::listed(&vocabulary, pairs);
    let bpe = Bpe { merges, ignore_merges: is_tiktoken, byte_fallback: false, unknown: None, fuse_unknown: false };
    let prefix = token_if(is_tiktoken, metadata, "bos");
    Ok(Description { vocabulary, rules, byte_level: true, bpe, prefix, suffix: Vec::new(), end_tokens: Vec::new() })
}

/// The patterns that `tokenizer.ggml.pre` names, in the order in which they cut the text.
fn split_patterns(name: &str) -> Option<&'static [&'static str]> {
    Some(match name {
        "gpt-2" | "phi-2" | "mpt" | "olmo" | "jais" | "gigachat" | "exaone4" => &[split::GPT2],
        "smollm" | "starcoder" | "refact" | "command-r" | "codeshell" | "exaone" => &[split::DIGIT, split::GPT2],
        "llama3" | "llama-v3" | "llama-bpe" | "falcon3" | "falcon-h1" | "midm-2.0" | "lfm2" => &[split::LLAMA3],
        "dbrx" | "smaug-bpe" => &[split::LLAMA3],
        "qwen2" | "deepseek-r1-qwen" | "stablelm2" | "megrez" => &[split::QWEN2],
        "qwen35" => &[split::QWEN35],
        "tekken" | "pixtral" => &[split::TEKKEN],
        _ => return None,
    })
}

fn vocabulary(metadata: &Metadata) -> Result<Vocabulary> {
    let pieces: Vec<&str> = metadata.require("tokenizer.ggml.tokens")?;
    ensure!(!pieces.is_empty(), InvalidModel, "{}: tokenizer.ggml.tokens is empty", metadata.origin);
    let types = per_token(metadata, "tokenizer.ggml.token_type", pieces.len(), TYPE_NORMAL)?;
    // Phi-3's tokens take up the white space after them. GGUF cannot say so, and llama.cpp goes by the name too.
    let name = metadata.get::<&str>("general.name")?.unwrap_or_default().to_lowercase();
    let is_phi3 = name.contains("phi-3") || name.contains("phi3");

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
fn per_token<T>(metadata: &Metadata, key: &str, count: usize, default: T) -> Result<Vec<T>>
where
    T: Clone + serde::de::DeserializeOwned,
{
    let values: Vec<T> = metadata.get(key)?.unwrap_or_else(|| vec![default; count]);
    let found = values.len();
    ensure!(found >= count, InvalidModel, "{}: {key} has {found} entries for {count} tokens", metadata.origin);
    Ok(values)
}
