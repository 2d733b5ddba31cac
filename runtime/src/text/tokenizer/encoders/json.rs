//! Reads WordPiece and Unigram from a folder.

use foldhash::HashMap;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    Class, Unigram, WordPiece,
    wordpiece::{BERT_CONTINUATION, BERT_LONGEST_WORD},
};
use crate::{
    Result,
    error::{bail, error},
    metadata::Metadata,
    source::Folder,
    text::tokenizer::{
        Description,
        json::{AddedToken, ModelSection, Settings, Spelling, TokenizerFile, describe},
        model::Model,
        vocabulary::{TokenKind, Vocabulary},
    },
};

/// Just enough of a file to tell its model. Older files do not name the type, so their fields must show it.
#[derive(Deserialize)]
struct Outline {
    model: ModelOutline,
}

#[derive(Deserialize)]
struct ModelOutline {
    r#type: Option<String>,
    max_input_chars_per_word: Option<IgnoredAny>,
    unk_id: Option<IgnoredAny>,
}

impl ModelOutline {
    fn name(&self) -> Option<&str> {
        match &self.r#type {
            Some(name) => Some(name),
            None if self.max_input_chars_per_word.is_some() => Some("WordPiece"),
            None => self.unk_id.map(|_| "Unigram"),
        }
    }
}

#[derive(Default, Deserialize)]
struct WordPieceSection<'a> {
    #[serde(borrow)]
    vocab: HashMap<Spelling<'a>, u32>,
    unk_token: String,
    continuing_subword_prefix: Option<String>,
    max_input_chars_per_word: Option<usize>,
}

impl ModelSection for WordPieceSection<'_> {
    fn pieces(&self) -> impl ExactSizeIterator<Item = (u32, &str)> {
        self.vocab.iter().map(|(Spelling(piece), &id)| (id, &**piece))
    }

    fn build(&self, vocabulary: &Vocabulary) -> Result<Model> {
        let Some(unknown) = vocabulary.id(&self.unk_token) else {
            bail!(InvalidModel, "the unknown token {:?} is not in the vocabulary", self.unk_token)
        };
        let continuation = self.continuing_subword_prefix.as_deref().unwrap_or(BERT_CONTINUATION);
        let longest_word = self.max_input_chars_per_word.unwrap_or(BERT_LONGEST_WORD);
        WordPiece::new(vocabulary, continuation, unknown, longest_word).map(Model::WordPiece)
    }
}

#[derive(Deserialize)]
struct UnigramSection<'a> {
    /// Each token with its score, in the order of the ids.
    #[serde(borrow)]
    vocab: Vec<(Spelling<'a>, f64)>,
    unk_id: Option<u32>,
    #[serde(default)]
    byte_fallback: bool,
}

impl ModelSection for UnigramSection<'_> {
    fn pieces(&self) -> impl ExactSizeIterator<Item = (u32, &str)> {
        self.vocab.iter().enumerate().map(|(id, (Spelling(piece), _))| (id as u32, &**piece))
    }

    fn build(&self, vocabulary: &Vocabulary) -> Result<Model> {
        let unknown = self.unk_id.ok_or_else(|| error!(Unsupported, "a Unigram model needs an unk_id"))?;
        let scores = self.vocab.iter().map(|&(_, score)| score).collect();
        Unigram::new(vocabulary, scores, unknown, self.byte_fallback).map(Model::Unigram)
    }
}

/// Reads a `tokenizer.json`, or gives `None` if its model is neither WordPiece nor Unigram.
pub(in crate::text::tokenizer) fn parse(text: &str, settings: &Settings) -> Result<Option<Description>> {
    let Ok(outline) = serde_json::from_str::<Outline>(text) else { return Ok(None) };
    match outline.model.name() {
        Some("WordPiece") => parse_as::<WordPieceSection>(text, settings).map(Some),
        Some("Unigram") => parse_as::<UnigramSection>(text, settings).map(Some),
        _ => Ok(None),
    }
}

fn parse_as<'a, M: ModelSection + Deserialize<'a>>(text: &'a str, settings: &Settings) -> Result<Description> {
    let file = serde_json::from_str(text).map_err(|cause| error!(InvalidModel, "{cause}").with_source(cause))?;
    describe::<M>(&file, settings)
}

/// Reads BERT's `vocab.txt`, which has a token on each line, or gives `None` if there is no such file.
pub(in crate::text::tokenizer) async fn from_word_list(
    folder: &dyn Folder,
    mut settings: Settings,
) -> Result<Option<Description>> {
    let Some(text) = folder.read_text("vocab.txt").await? else { return Ok(None) };
    let origin = format!("{}/vocab.txt", folder.name().trim_end_matches('/'));
    // Other classes have a file of this name too, but cut text in other ways, such as by MeCab.
    if let Some(name) = settings.config.get::<&str>("tokenizer_class")?
        && settings.class != Class::Bert
    {
        bail!(Unsupported, "{origin}: the tokenizer class {name} is not supported without a tokenizer.json");
    }
    settings.class = Class::Bert;

    let mut file = TokenizerFile::<WordPieceSection>::default();
    file.model.vocab = text.lines().map(|line| Spelling(line.trim_end().into())).zip(0..).collect();
    file.model.unk_token = Class::Bert.spelling("unk_token", &settings).to_owned();
    let added = Metadata::read_json(folder, "added_tokens.json").await?.unwrap_or_default();
    for piece in added.values.keys() {
        let mut token = AddedToken::default();
        token.id = added.get(piece)?;
        token.content = piece.clone();
        file.added_tokens.push(token);
    }
    describe(&file, &settings).map(Some).map_err(|cause| cause.within(origin))
}

/// Adds what transformers does beyond the file's stages.
pub(in crate::text::tokenizer) fn complete<M>(
    mut description: Description,
    file: &TokenizerFile<M>,
    settings: &Settings,
) -> Result<Description> {
    let config = &settings.config;
    settings.class.apply(&mut description, settings)?;
    if !matches!(description.model, Model::Bpe(_)) {
        mark_normalized_tokens(&mut description.vocabulary, &file.added_tokens);
    }

    // Of the truncation that the file was saved with, only the side outlasts a call.
    let side = config.get("truncation_side")?.or(file.truncation["direction"].as_str());
    description.framing.cuts_start = matches!(side, Some("left" | "Left"));
    if let Some(pair) = &mut description.framing.pair {
        if let Some(id) = pair.special_tokens().find(|&id| description.vocabulary.get(id).is_none()) {
            bail!(InvalidModel, "the post-processor adds the token {id}, which is not in the vocabulary");
        }
        if !settings.class.gives_token_types(config)? {
            pair.second_segment = None;
        }
    }
    Ok(description)
}

/// Control tokens are left out, so that only their exact spelling gives one.
fn mark_normalized_tokens(vocabulary: &mut Vocabulary, added_tokens: &[AddedToken]) {
    for added in added_tokens {
        if let Some(token) = added.id.and_then(|id| vocabulary.get_mut(id)) {
            token.is_normalized = token.kind == TokenKind::Added && added.normalized != Some(false);
        }
    }
}
