//! The splits that GGUF knows only by name, in `tokenizer.ggml.pre`.

use super::{
    patterns::{self, DIGIT, DIGITS, GPT2, PUNCTUATION_RUN, THREE_DIGITS},
    rule::TextRule,
    split::{Cut, Split},
    vocabulary::Vocabulary,
};
use crate::{
    Result,
    error::{bail, error},
    metadata::Metadata,
};

/// What the name of a byte-level tokenizer's split stands for.
pub struct NamedSplit {
    /// The patterns that cut the text, in order.
    patterns: &'static [&'static str],
    /// The patterns that cut it again once it is spelled in GPT-2's letters.
    patterns_of_letters: &'static [&'static str],
    /// Whether a word that is a token is taken whole. The same tokenizers start a text with BOS by default.
    pub is_like_llama3: bool,
}

impl NamedSplit {
    pub fn read(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self> {
        let origin = &metadata.origin;
        let stated = metadata.get("tokenizer.ggml.pre")?.filter(|&name| name != "default");
        let architecture = metadata.get("general.architecture")?.unwrap_or_default();
        let Some(name) = stated.or_else(|| usual_name(architecture, vocabulary)) else {
            bail!(Unsupported, "{origin} does not name its split in tokenizer.ggml.pre; get a newer conversion")
        };
        Self::named(name).ok_or_else(|| {
            error!(Unsupported, "{origin}: the tokenizer split {name:?} (tokenizer.ggml.pre) is not supported")
        })
    }

    fn named(name: &str) -> Option<Self> {
        let cut_at = |patterns| Self { patterns, patterns_of_letters: &[], is_like_llama3: false };
        Some(match name {
            "gpt-2" | "phi-2" | "mpt" | "olmo" | "jais" | "gigachat" | "exaone4" => cut_at(&[GPT2]),
            "granite-docling" | "roberta-bpe" => cut_at(&[GPT2]),
            "smollm" | "starcoder" | "refact" | "command-r" | "codeshell" | "exaone" => cut_at(&[DIGIT, GPT2]),
            "llama3" | "llama-v3" | "llama-bpe" | "falcon3" | "falcon-h1" | "midm-2.0" | "lfm2" => {
                Self { is_like_llama3: true, ..cut_at(&[patterns::LLAMA3]) }
            }
            "dbrx" | "smaug-bpe" => cut_at(&[patterns::LLAMA3]),
            "qwen2" | "deepseek-r1-qwen" | "stablelm2" | "megrez" => cut_at(&[patterns::QWEN2]),
            "qwen35" => cut_at(&[patterns::QWEN35]),
            "tekken" | "pixtral" => Self { is_like_llama3: true, ..cut_at(&[patterns::TEKKEN]) },
            "gpt-4o" | "llama4" => cut_at(&[patterns::GPT4O]),
            "deepseek-coder" => cut_at(&patterns::DEEPSEEK_CODER),
            "deepseek-llm" => cut_at(&patterns::DEEPSEEK_LLM),
            "deepseek-v3" => cut_at(&patterns::DEEPSEEK_V3),
            "falcon" => Self { patterns_of_letters: &[DIGITS, THREE_DIGITS], ..cut_at(&[PUNCTUATION_RUN, GPT2]) },
            _ => return None,
        })
    }

    pub fn rules(&self) -> Result<Vec<TextRule>> {
        let mut rules = Vec::new();
        for pattern in self.patterns {
            rules.push(TextRule::Split(Split::new(pattern, Cut::Around)?));
        }
        rules.push(TextRule::SpellBytes);
        for pattern in self.patterns_of_letters {
            rules.push(TextRule::Split(Split::new(pattern, Cut::Around)?));
        }
        Ok(rules)
    }
}

/// The split of a file that names none. Ollama's converter writes `default` for every split that it does not know.
fn usual_name(architecture: &str, vocabulary: &Vocabulary) -> Option<&'static str> {
    match architecture {
        "gpt-oss" | "gptoss" => Some("gpt-4o"),
        "lfm2" | "lfm2moe" => Some("lfm2"),
        "mistral3" => Some("tekken"),
        "qwen2" | "qwen2moe" | "qwen3" | "qwen3moe" | "qwen3vl" | "qwen3vlmoe" => Some("qwen2"),
        "qwen35" | "qwen35moe" => Some("qwen35"),
        // Many tokenizers come with this architecture, and only Llama 3's has this token.
        "llama" if vocabulary.id("<|eot_id|>").is_some() => Some("llama-bpe"),
        _ => None,
    }
}
