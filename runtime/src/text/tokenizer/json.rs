//! Reads a tokenizer from `tokenizer.json` and the files beside it.

use std::{borrow::Cow, collections::BTreeMap};

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::Value;

#[cfg(feature = "encoders")]
use super::encoders;
use super::{
    Description, Tokenizer,
    bpe::{Bpe, Merges},
    model::Model,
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

#[derive(Default, Deserialize)]
pub struct TokenizerFile<M> {
    pub model: M,
    #[serde(default)]
    pub added_tokens: Vec<AddedToken>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
    #[cfg(feature = "encoders")]
    #[serde(default)]
    pub truncation: Value,
}

/// The file's `model`. It borrows from the file's text, which can run to tens of megabytes.
pub trait ModelSection {
    /// Each token's id and spelling.
    fn pieces(&self) -> impl ExactSizeIterator<Item = (u32, &str)>;

    fn build(&self, vocabulary: &Vocabulary) -> Result<Model>;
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

impl ModelSection for BpeSection<'_> {
    fn pieces(&self) -> impl ExactSizeIterator<Item = (u32, &str)> {
        self.vocab.iter().map(|(Spelling(piece), &id)| (id, &**piece))
    }

    fn build(&self, vocabulary: &Vocabulary) -> Result<Model> {
        let is_absent = |affix: &Option<String>| affix.as_ref().is_none_or(String::is_empty);
        ensure!(is_absent(&self.continuing_subword_prefix), Unsupported, "continuing_subword_prefix is not supported");
        ensure!(is_absent(&self.end_of_word_suffix), Unsupported, "end_of_word_suffix is not supported");
        Ok(Model::Bpe(Bpe {
            merges: Merges::listed(vocabulary, self.merges.iter().map(MergeEntry::left_and_right)),
            ignore_merges: self.ignore_merges,
            byte_fallback: self.byte_fallback,
            unknown: self.unk_token.as_ref().and_then(|piece| vocabulary.id(piece)),
            fuse_unknown: self.fuse_unk,
        }))
    }
}

/// A token's text. serde borrows a `Cow` only where it is a field of its own, so it needs this wrapper.
#[derive(Deserialize, PartialEq, Eq, Hash)]
pub struct Spelling<'a>(#[serde(borrow)] pub Cow<'a, str>);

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
pub struct AddedToken {
    pub id: Option<u32>,
    pub content: String,
    #[cfg(feature = "encoders")]
    pub normalized: Option<bool>,
    special: bool,
    lstrip: bool,
    rstrip: bool,
    single_word: bool,
}

/// What the files beside `tokenizer.json` say.
pub struct Settings {
    /// `tokenizer_config.json`.
    pub config: Metadata,
    pub special: SpecialTokens,
    is_llama_class: bool,
    #[cfg(feature = "encoders")]
    pub class: encoders::Class,
}

impl Tokenizer {
    pub async fn from_folder(folder: &dyn Folder) -> Result<Self> {
        let name = folder.name().trim_end_matches('/');
        let config = Metadata::read_json(folder, "tokenizer_config.json").await?.unwrap_or_default();
        let settings = Settings {
            special: special_tokens::from_folder(folder, &config).await?,
            is_llama_class: is_llama_class(folder, &config).await?,
            #[cfg(feature = "encoders")]
            class: encoders::Class::read(folder, &config).await?,
            config,
        };
        let Some(text) = folder.read_text("tokenizer.json").await? else {
            #[cfg(feature = "encoders")]
            if let Some(description) = encoders::json::from_word_list(folder, settings).await? {
                return Self::new(description);
            }
            bail!(NotFound, "{name} has no tokenizer.json")
        };
        let tokenizer = parse(&text, &settings).and_then(Self::new);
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

fn parse(text: &str, settings: &Settings) -> Result<Description> {
    match serde_json::from_str::<TokenizerFile<BpeSection>>(text) {
        Ok(file) => describe(&file, settings),
        Err(cause) => {
            #[cfg(feature = "encoders")]
            if let Some(description) = encoders::json::parse(text, settings)? {
                return Ok(description);
            }
            Err(explain(text, cause))
        }
    }
}

pub(super) fn describe<M: ModelSection>(file: &TokenizerFile<M>, settings: &Settings) -> Result<Description> {
    let vocabulary = vocabulary(file, settings)?;
    let model = file.model.build(&vocabulary)?;

    let mut stages = Stages::default();
    stages.read_rules(&file.normalizer)?;
    stages.read_rules(&file.pre_tokenizer)?;
    stages.read_post_processor(&file.post_processor)?;
    if settings.is_llama_class {
        stages.apply_llama_class(&settings.config)?;
    }
    if let Some(id) = stages.prefix.iter().chain(&stages.suffix).find(|&&id| vocabulary.get(id).is_none()) {
        bail!(InvalidModel, "the post-processor adds the token {id}, which is not in the vocabulary");
    }

    let end_tokens = Vec::from_iter(settings.special.get("eos_token").and_then(|piece| vocabulary.id(piece)));
    let description = Description {
        prefix: stages.prefix,
        suffix: stages.suffix,
        end_tokens,
        special: settings.special.clone(),
        #[cfg(feature = "encoders")]
        framing: stages.framing,
        ..Description::new(vocabulary, stages.rules, model)
    };
    #[cfg(feature = "encoders")]
    let description = encoders::json::complete(description, file, settings)?;
    Ok(description)
}

/// Says why `text` failed to parse. A model other than BPE has another shape, so it fails without being damaged.
fn explain(text: &str, cause: serde_json::Error) -> Error {
    let file: Value = serde_json::from_str(text).unwrap_or_default();
    match file["model"]["type"].as_str() {
        None | Some("BPE") => error!(InvalidModel, "{cause}").with_source(cause),
        Some(other) => error!(Unsupported, "the tokenizer model {other:?} is not supported"),
    }
}

fn vocabulary(file: &TokenizerFile<impl ModelSection>, settings: &Settings) -> Result<Vocabulary> {
    let pieces = file.model.pieces();
    ensure!(pieces.len() > 0, InvalidModel, "the vocabulary is empty");
    let mut vocabulary = Vocabulary::with_capacity(pieces.len() + file.added_tokens.len());
    for (id, piece) in pieces {
        vocabulary.insert(id, piece, TokenKind::Normal)?;
    }
    // The config repeats the added tokens, and sometimes has more of them.
    let configured: BTreeMap<String, AddedToken> = settings.config.get("added_tokens_decoder")?.unwrap_or_default();
    for added in &file.added_tokens {
        insert_added(&mut vocabulary, added.id, added)?;
    }
    for (id, added) in &configured {
        insert_added(&mut vocabulary, id.parse().ok(), added)?;
    }
    for piece in settings.special.values() {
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
