//! Reads a tokenizer from `tokenizer.json` and the files beside it.

use std::{borrow::Cow, collections::BTreeMap};

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Description, Tokenizer,
    bpe::{Bpe, Merges},
    stages::Stages,
    vocabulary::{TokenKind, Vocabulary},
};
use crate::{
    Error, Result,
    error::{bail, ensure, error},
    metadata::Metadata,
    source::Folder,
    text::special_tokens::{self, SpecialTokens},
};

/// The large parts borrow from the file's text, which can run to tens of megabytes.
#[derive(Deserialize)]
struct TokenizerFile<'a> {
    #[serde(borrow)]
    model: BpeSection<'a>,
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
}

#[derive(Deserialize)]
struct BpeSection<'a> {
    #[serde(borrow)]
    vocab: HashMap<Spelling<'a>, u32>,
    #[serde(borrow)]
    merges: Vec<MergeEntry<'a>>,
    unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    #[serde(default)]
    byte_fallback: bool,
    #[serde(default)]
    fuse_unk: bool,
    #[serde(default)]
    ignore_merges: bool,
}

/// A token's text. serde borrows a `Cow` only where it is a field of its own, so it needs this wrapper.
#[derive(Deserialize, PartialEq, Eq, Hash)]
struct Spelling<'a>(#[serde(borrow)] Cow<'a, str>);

/// Newer files write a merge as a pair, and older ones as one string with a space in it.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a merge is neither a pair nor a string")]
enum MergeEntry<'a> {
    Pair(#[serde(borrow)] Spelling<'a>, #[serde(borrow)] Spelling<'a>),
    Spaced(#[serde(borrow)] Spelling<'a>),
}

impl MergeEntry<'_> {
    fn left_and_right(&self) -> (&str, &str) {
        match self {
            Self::Pair(Spelling(left), Spelling(right)) => (left, right),
            Self::Spaced(Spelling(pair)) => pair.split_once(' ').unwrap_or_default(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AddedToken {
    id: Option<u32>,
    content: String,
    special: bool,
    lstrip: bool,
    rstrip: bool,
    single_word: bool,
}

impl Tokenizer {
    pub async fn from_folder(folder: &dyn Folder) -> Result<Self> {
        let name = folder.name().trim_end_matches('/');
        let text = folder.read_text("tokenizer.json").await?;
        let text = text.ok_or_else(|| error!(NotFound, "{name} has no tokenizer.json"))?;
        let config = Metadata::read_json(folder, "tokenizer_config.json").await?.unwrap_or_default();
        let special = special_tokens::from_folder(folder, &config).await?;
        let is_llama_class = is_llama_class(folder, &config).await?;
        let tokenizer = describe(&text, &config, &special, is_llama_class).and_then(Self::new);
        tokenizer.map_err(|cause| cause.within(format_args!("{name}/tokenizer.json")))
    }
}

/// Whether transformers loads this tokenizer with its Llama class, which overrides how the file handles spaces.
///
/// Mistral's models and Phi-3 name that class too, but transformers reads their `tokenizer.json` as it is.
async fn is_llama_class(folder: &dyn Folder, config: &Metadata) -> Result<bool> {
    if !matches!(config.get("tokenizer_class")?, Some("LlamaTokenizer" | "LlamaTokenizerFast")) {
        return Ok(false);
    }
    let model = Metadata::read_json(folder, "config.json").await?.unwrap_or_default();
    let model_type = model.get("model_type")?.unwrap_or_default();
    Ok(!matches!(model_type, "mistral" | "mistral3" | "ministral" | "ministral3" | "mixtral" | "phi3"))
}

fn describe(text: &str, config: &Metadata, special: &SpecialTokens, is_llama_class: bool) -> Result<Description> {
    let file: TokenizerFile = serde_json::from_str(text).map_err(|cause| explain(text, cause))?;
    let model = &file.model;
    let is_absent = |affix: &Option<String>| affix.as_ref().is_none_or(String::is_empty);
    ensure!(is_absent(&model.continuing_subword_prefix), Unsupported, "continuing_subword_prefix is not supported");
    ensure!(is_absent(&model.end_of_word_suffix), Unsupported, "end_of_word_suffix is not supported");
    let vocabulary = vocabulary(&file, config, special)?;

    let mut stages = Stages::default();
    stages.read_rules(&file.normalizer)?;
    stages.read_rules(&file.pre_tokenizer)?;
    stages.read_post_processor(&file.post_processor)?;
    if is_llama_class {
        stages.apply_llama_class(config)?;
    }
    let Stages { rules, byte_level, prefix, suffix } = stages;
    if let Some(id) = prefix.iter().chain(&suffix).find(|&&id| vocabulary.get(id).is_none()) {
        bail!(InvalidModel, "the post-processor adds the token {id}, which is not in the vocabulary");
    }

    let bpe = Bpe {
        merges: Merges::listed(&vocabulary, model.merges.iter().map(MergeEntry::left_and_right)),
        ignore_merges: model.ignore_merges,
        byte_fallback: model.byte_fallback,
        unknown: model.unk_token.as_ref().and_then(|piece| vocabulary.id(piece)),
        fuse_unknown: model.fuse_unk,
    };
    let end_tokens = Vec::from_iter(special.get("eos_token").and_then(|piece| vocabulary.id(piece)));
    Ok(Description { vocabulary, rules, byte_level, bpe, prefix, suffix, end_tokens })
}

/// Says why `text` failed to parse. A model other than BPE has another shape, so it fails without being damaged.
fn explain(text: &str, cause: serde_json::Error) -> Error {
    let file: Value = serde_json::from_str(text).unwrap_or_default();
    match file["model"]["type"].as_str() {
        None | Some("BPE") => error!(InvalidModel, "{cause}").with_source(cause),
        Some(other) => error!(Unsupported, "the tokenizer model {other:?} is not supported"),
    }
}

fn vocabulary(file: &TokenizerFile, config: &Metadata, special: &SpecialTokens) -> Result<Vocabulary> {
    ensure!(!file.model.vocab.is_empty(), InvalidModel, "the vocabulary is empty");
    let mut vocabulary = Vocabulary::with_capacity(file.model.vocab.len() + file.added_tokens.len());
    for (Spelling(piece), &id) in &file.model.vocab {
        vocabulary.insert(id, piece, TokenKind::Normal)?;
    }
    // The config repeats the added tokens, and sometimes has more of them.
    let configured: BTreeMap<String, AddedToken> = config.get("added_tokens_decoder")?.unwrap_or_default();
    for added in &file.added_tokens {
        insert_added(&mut vocabulary, added.id, added)?;
    }
    for (id, added) in &configured {
        insert_added(&mut vocabulary, id.parse().ok(), added)?;
    }
    for piece in special.values() {
        if let Some(id) = vocabulary.id(piece) {
            vocabulary.make_control(id);
        }
    }
    Ok(vocabulary)
}

fn insert_added(vocabulary: &mut Vocabulary, id: Option<u32>, added: &AddedToken) -> Result<()> {
    let piece = &added.content;
    let id = id.ok_or_else(|| error!(InvalidModel, "the added token {piece:?} has no id"))?;
    ensure!(!added.single_word, Unsupported, "single_word, set on the added token {piece:?}, is not supported");
    let kind = if added.special { TokenKind::Control } else { TokenKind::Added };
    let token = vocabulary.insert(id, piece, kind)?;
    token.strips_left = added.lstrip;
    token.strips_right = added.rstrip;
    Ok(())
}
