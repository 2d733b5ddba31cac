//! Tells a model from the other GGUF files that lie beside it, by their names.

use super::gguf_file::GgufFile;

/// llama.cpp's converter begins a draft head's name with one of these, and publishers name folders after them.
const HEAD_WORDS: [&str; 4] = ["mtp", "eagle3", "dflash", "dspark"];
/// Draft heads, adapters and encoders have these words in their names, but so have some models.
const DOUBTFUL_WORDS: [&str; 14] = [
    "adapter",
    "assistant",
    "dflash",
    "draft",
    "drafter",
    "dspark",
    "eagle",
    "encoder",
    "fastmtp",
    "head",
    "lora",
    "medusa",
    "tokenizer",
    "vocoder",
];

/// What a file seems to be, from the likeliest model to the least likely.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Model,
    /// `Qwen3.5-9B-MTP-Q4_K_M` is most often a model with its head inside, and `…-Q4_K_M-imatrix` a calibrated one.
    Variant,
    Doubtful,
    DraftHead,
    /// A vision projector or an importance matrix.
    Accessory,
}

impl Kind {
    /// `stem` is a file's path without its extension.
    pub fn of(stem: &str) -> Self {
        let stem = stem.to_ascii_lowercase();
        let (folders, name) = stem.rsplit_once('/').unwrap_or(("", &stem));
        let first_word = words(name).next().unwrap_or_default();

        let is_calibrated = first_word != "imatrix" && words(name).any(is_quantization);
        if is_projector(&stem) || (name.contains("imatrix") && !is_calibrated) {
            Self::Accessory
        } else if folders.split('/').chain([first_word]).any(|word| HEAD_WORDS.contains(&word)) {
            Self::DraftHead
        } else if words(&stem).any(|word| DOUBTFUL_WORDS.contains(&without_version(word))) {
            Self::Doubtful
        } else if name.contains("imatrix") || words(&stem).any(|word| without_version(word) == "mtp") {
            Self::Variant
        } else {
            Self::Model
        }
    }

    pub fn may_be_model(self) -> bool {
        self < Self::DraftHead
    }
}

pub(crate) fn is_projector_file(path: &str) -> bool {
    GgufFile::parse(path).is_some_and(|file| is_projector(file.stem))
}

pub(super) fn is_projector(stem: &str) -> bool {
    let stem = stem.to_ascii_lowercase();
    let name = stem.rsplit('/').next().unwrap_or_default();
    stem.contains("mmproj") || words(name).any(|word| word == "projector")
}

/// Whether the file's name mentions an MTP head, which is the one kind of head that tokmill drafts with.
pub(super) fn mentions_mtp(stem: &str) -> bool {
    Kind::of(stem) != Kind::Accessory && words(stem).any(|word| word.eq_ignore_ascii_case("mtp"))
}

/// Whether a variant has its word in the model's name, as `m-MTP-Q4_K_M` does, and is not `m-Q4_K_M-MTP`, a head.
pub(super) fn is_named_as_model(stem: &str) -> bool {
    let ends_in_mtp = words(stem).last().is_some_and(|word| word.eq_ignore_ascii_case("mtp"));
    Kind::of(stem) == Kind::Variant && !ends_in_mtp
}

pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(['-', '.', '_', '/', ' '])
}

/// `dflash2` gives `dflash`.
fn without_version(word: &str) -> &str {
    word.trim_end_matches(|character: char| character.is_ascii_digit())
}

/// Whether this is the first word of a type such as `q4_k_m` or `iq2xxs`.
pub(super) fn is_quantization(word: &str) -> bool {
    let bits = word.strip_prefix("iq").or(word.strip_prefix('q')).unwrap_or_default();
    bits.starts_with(|character: char| character.is_ascii_digit())
}
