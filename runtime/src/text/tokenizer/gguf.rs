//! A tokenizer from GGUF metadata.

use super::{
    Description, Tokenizer,
    alphabet::SPACE_MARK,
    bpe::{Bpe, Merges},
    split::{self, Cut, Split},
    step::Step,
    vocabulary::{Kind, Vocabulary},
};
use crate::{
    Result,
    error::{bail, ensure},
    metadata::Metadata,
    text::special_tokens::gguf_id,
};

impl Tokenizer {
    pub fn from_gguf(metadata: &Metadata) -> Result<Self> {
        let origin = &metadata.origin;
        let mut model = match metadata.require("tokenizer.ggml.model")? {
            "llama" => sentencepiece(metadata)?,
            "gpt2" => byte_level(metadata)?,
            other => bail!(Unsupported, "{origin}: the tokenizer model {other:?} is not supported"),
        };
        if metadata.get("tokenizer.ggml.normalizer.nfc")? == Some(true) {
            model.steps.insert(0, Step::Nfc);
        }
        for (job, ids) in [("bos", &mut model.prefix), ("eos", &mut model.suffix)] {
            if let Some(wanted) = metadata.get::<bool>(&format!("tokenizer.ggml.add_{job}_token"))? {
                *ids = Vec::from_iter(gguf_id(metadata, job).filter(|_| wanted));
            }
        }
        model.end_tokens.extend(["eos", "eot", "eom"].iter().filter_map(|job| gguf_id(metadata, job)));
        // Templates write these tokens as text, so they must be parsed even if the file calls them normal.
        for id in gguf_id(metadata, "bos").iter().chain(&model.end_tokens) {
            if model.vocabulary.get(*id).is_some_and(|token| token.piece.len() > 2 && token.piece.ends_with('>')) {
                model.vocabulary.make_control(*id);
            }
        }
        Self::new(model).map_err(|cause| cause.within(origin))
    }
}

fn sentencepiece(metadata: &Metadata) -> Result<Description> {
    let vocabulary = vocabulary(metadata)?;
    let scores = per_token(metadata, "tokenizer.ggml.scores", vocabulary.iter().count(), 0.0)?;
    let mut steps = vec![Step::Replace(' ', SPACE_MARK)];
    if metadata.get("tokenizer.ggml.add_space_prefix")?.unwrap_or(true) {
        steps.push(Step::Prepend(SPACE_MARK));
    }
    let (merges, unknown) = (Merges::by_score(&scores), gguf_id(metadata, "unknown"));
    let bpe = Bpe { merges, ignore_merges: false, byte_fallback: true, unknown, fuse_unknown: true };
    let prefix = Vec::from_iter(gguf_id(metadata, "bos"));
    Ok(Description { vocabulary, steps, byte_level: false, bpe, prefix, suffix: Vec::new(), end_tokens: Vec::new() })
}

fn byte_level(metadata: &Metadata) -> Result<Description> {
    let origin = &metadata.origin;
    let Some(name) = metadata.get("tokenizer.ggml.pre")? else {
        bail!(Unsupported, "{origin} does not name its split in tokenizer.ggml.pre; get a newer conversion")
    };
    let patterns: &[&str] = match name {
        "gpt-2" | "phi-2" | "mpt" | "olmo" | "jais" | "gigachat" | "exaone4" => &[split::GPT2],
        "smollm" | "starcoder" | "refact" | "command-r" | "codeshell" | "exaone" => &[split::DIGIT, split::GPT2],
        "llama3" | "llama-v3" | "llama-bpe" | "falcon3" | "falcon-h1" | "midm-2.0" | "lfm2" => &[split::LLAMA3],
        "dbrx" | "smaug-bpe" => &[split::LLAMA3],
        "qwen2" | "deepseek-r1-qwen" | "stablelm2" | "megrez" => &[split::QWEN2],
        "qwen35" => &[split::QWEN35],
        "tekken" | "pixtral" => &[split::TEKKEN],
        _ => bail!(Unsupported, "{origin}: the tokenizer split {name:?} (tokenizer.ggml.pre) is not supported"),
    };
    let steps = patterns.iter().map(|pattern| Split::new(pattern, Cut::Around).map(Step::Split));
    let steps = steps.collect::<Result<_>>()?;
    // GGUF has no key for ignore_merges, so the name decides. The same families start with BOS by default.
    let is_tiktoken = matches!(patterns, [split::LLAMA3 | split::TEKKEN]) && !matches!(name, "dbrx" | "smaug-bpe");

    let vocabulary = vocabulary(metadata)?;
    let pairs: Vec<&str> = metadata.require("tokenizer.ggml.merges")?;
    let merges = Merges::listed(&vocabulary, pairs.iter().map(|pair| pair.split_once(' ').unwrap_or_default()));
    let bpe = Bpe { merges, ignore_merges: is_tiktoken, byte_fallback: false, unknown: None, fuse_unknown: false };
    let prefix = Vec::from_iter(gguf_id(metadata, "bos").filter(|_| is_tiktoken));
    Ok(Description { vocabulary, steps, byte_level: true, bpe, prefix, suffix: Vec::new(), end_tokens: Vec::new() })
}

fn vocabulary(metadata: &Metadata) -> Result<Vocabulary> {
    let pieces: Vec<&str> = metadata.require("tokenizer.ggml.tokens")?;
    ensure!(!pieces.is_empty(), InvalidModel, "{}: tokenizer.ggml.tokens is empty", metadata.origin);
    let types = per_token(metadata, "tokenizer.ggml.token_type", pieces.len(), 1)?;
    // Phi-3's tokens swallow the white space after them. GGUF cannot say so, and llama.cpp goes by the name too.
    let name = metadata.get::<&str>("general.name")?.unwrap_or_default().to_lowercase();
    let is_phi3 = name.contains("phi-3") || name.contains("phi3");

    let mut vocabulary = Vocabulary::with_capacity(pieces.len());
    for (id, (piece, token_type)) in (0..).zip(pieces.into_iter().zip(types)) {
        let kind = match token_type {
            2 | 3 => Kind::Control,
            4 => Kind::Added,
            5 => Kind::Unused,
            _ => Kind::Normal,
        };
        let token = vocabulary.insert(id, piece, kind).map_err(|cause| cause.within(&metadata.origin))?;
        token.strips_right = is_phi3 && !matches!(piece, "<unk>" | "<s>" | "<|endoftext|>");
    }
    Ok(vocabulary)
}

fn per_token<T>(metadata: &Metadata, key: &str, count: usize, default: T) -> Result<Vec<T>>
where
    T: Clone + serde::de::DeserializeOwned,
{
    let values: Vec<T> = metadata.get(key)?.unwrap_or_else(|| vec![default; count]);
    let found = values.len();
    ensure!(found >= count, InvalidModel, "{}: {key} has {found} entries for {count} tokens", metadata.origin);
    Ok(values)
}
