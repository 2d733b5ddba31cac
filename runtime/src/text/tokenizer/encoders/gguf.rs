//! Reads WordPiece and Unigram from GGUF metadata, and undoes what llama.cpp's converter did to them.

use super::{
    Normalizer, Unigram, WordPiece, Words,
    charsmap::Charsmap,
    class::{bert_rules, metaspace_rules},
    frame::PairLayout,
    normalizer::BertNormalizer,
    wordpiece::{BERT_CONTINUATION, BERT_LONGEST_WORD},
};
use crate::{
    Result,
    error::error,
    metadata::Metadata,
    text::{
        special_tokens::gguf_id,
        tokenizer::{
            Description,
            alphabet::SPACE_MARK,
            gguf::{per_token, vocabulary},
            model::Model,
            rule::TextRule,
            vocabulary::{TokenKind, Vocabulary},
        },
    },
};

/// Early conversions do not mark these as control tokens.
const BERT_CONTROL_TOKENS: [&str; 5] = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"];
/// The first tokens of XLM-RoBERTa's vocabulary, by which it is known.
const XLM_ROBERTA_START: [&str; 4] = ["<s>", "<pad>", "</s>", "<unk>"];
const XLM_ROBERTA_CLS: u32 = 0;
const XLM_ROBERTA_SEP: u32 = 2;
const ROBERTA_MASK: &str = "<mask>";

/// The tokenizer model `bert`.
pub(in crate::text::tokenizer) fn wordpiece(metadata: &Metadata) -> Result<Description> {
    let vocabulary = respell_wordpieces(&vocabulary(metadata)?)?;
    let find = |role: &str, piece: &str| gguf_id(metadata, role).or_else(|| vocabulary.id(piece));
    let unknown = find("unknown", "[UNK]").ok_or_else(|| lacks(metadata, "unknown"))?;
    let sep = find("seperator", "[SEP]").or(gguf_id(metadata, "eos")).ok_or_else(|| lacks(metadata, "separator"))?;
    // Some WordPiece vocabularies have RoBERTa's tokens beside BERT's. The separator shows which are in use.
    let is_like_roberta = vocabulary.id("</s>") == Some(sep);
    let cls = find("cls", if is_like_roberta { "<s>" } else { "[CLS]" });
    let cls = cls.or(gguf_id(metadata, "bos")).ok_or_else(|| lacks(metadata, "CLS"))?;

    let lowercases = metadata.get("tokenizer.ggml.normalizer.lowercase")?.unwrap_or_else(|| is_uncased(&vocabulary));
    let normalizer = BertNormalizer::new(lowercases, metadata.get("tokenizer.ggml.normalizer.strip_accents")?);
    let model = WordPiece::new(&vocabulary, BERT_CONTINUATION, unknown, BERT_LONGEST_WORD);
    let model = model.map_err(|cause| cause.within(&metadata.origin))?;
    let mut description = Description::new(vocabulary, bert_rules(normalizer), Model::WordPiece(model));
    description.enclose(cls, sep, if is_like_roberta { PairLayout::roberta } else { PairLayout::bert });
    Ok(description)
}

/// GGUF marks the tokens that start a word, with SentencePiece's space. WordPiece marks those that continue one.
fn respell_wordpieces(stored: &Vocabulary) -> Result<Vocabulary> {
    let mut vocabulary = Vocabulary::with_capacity(stored.size());
    for (id, token) in stored.iter() {
        let piece = &*token.piece;
        let kind = if BERT_CONTROL_TOKENS.contains(&piece) { TokenKind::Control } else { token.kind };
        let respelled = match piece.strip_prefix(SPACE_MARK) {
            _ if kind == TokenKind::Control => piece,
            Some(word) => word,
            None => &format!("{BERT_CONTINUATION}{piece}"),
        };
        vocabulary.insert(id, respelled, kind)?.is_normalized = kind == TokenKind::Added;
    }
    Ok(vocabulary)
}

/// For conversions that do not say. An uncased vocabulary has capitals only in tags such as `[MASK]`.
fn is_uncased(vocabulary: &Vocabulary) -> bool {
    let mut normal = vocabulary.iter().filter(|(_, token)| token.kind == TokenKind::Normal);
    !normal.any(|(_, token)| token.piece.starts_with(|first: char| first.is_ascii_uppercase()))
}

/// The tokenizer model `t5`.
pub(in crate::text::tokenizer) fn unigram(metadata: &Metadata) -> Result<Description> {
    let mut vocabulary = vocabulary(metadata)?;
    let is_xlm_roberta = (0..).zip(XLM_ROBERTA_START).all(|(id, piece)| vocabulary.id(piece) == Some(id));
    if is_xlm_roberta {
        restore_mask(metadata, &mut vocabulary)?;
    }
    for id in 0..vocabulary.size() as u32 {
        if let Some(token) = vocabulary.get_mut(id) {
            token.is_normalized = token.kind == TokenKind::Added;
        }
    }
    let unknown = vocabulary.id("<unk>").or(gguf_id(metadata, "unknown")).ok_or_else(|| lacks(metadata, "unknown"))?;
    let scores = per_token(metadata, "tokenizer.ggml.scores", vocabulary.size(), 0.0)?;
    // A vocabulary has tokens for all bytes only if it falls back on them.
    let model = Unigram::new(&vocabulary, scores, unknown, true).map_err(|cause| cause.within(&metadata.origin))?;

    let mut description = Description::new(vocabulary, unigram_rules(metadata, is_xlm_roberta)?, Model::Unigram(model));
    if is_xlm_roberta {
        description.enclose(XLM_ROBERTA_CLS, XLM_ROBERTA_SEP, PairLayout::roberta);
    } else {
        description.suffix.extend(gguf_id(metadata, "eos"));
    }
    Ok(description)
}

/// SentencePiece's own file lacks XLM-RoBERTa's last token, so the converter writes padding in its place.
fn restore_mask(metadata: &Metadata, vocabulary: &mut Vocabulary) -> Result<()> {
    let id = gguf_id(metadata, "mask").unwrap_or(vocabulary.size() as u32 - 1);
    let is_padding = vocabulary.get(id).is_some_and(|token| token.kind == TokenKind::Unused);
    if is_padding && vocabulary.id(ROBERTA_MASK).is_none() {
        vocabulary.insert(id, ROBERTA_MASK, TokenKind::Control)?;
    }
    Ok(())
}

fn unigram_rules(metadata: &Metadata, is_xlm_roberta: bool) -> Result<Vec<TextRule>> {
    let mut rules = Vec::new();
    // The bytes may be signed.
    let map: Vec<i16> = metadata.get("tokenizer.ggml.precompiled_charsmap")?.unwrap_or_default();
    if !map.is_empty() {
        let bytes: Vec<u8> = map.into_iter().map(|byte| byte as u8).collect();
        let charsmap = Charsmap::parse(&bytes).map_err(|cause| cause.within(&metadata.origin))?;
        rules.push(TextRule::Normalize(Normalizer::Charsmap(charsmap)));
    }
    if metadata.get("tokenizer.ggml.normalizer.lowercase")? == Some(true) {
        rules.push(TextRule::Normalize(Normalizer::Lowercase));
    }
    // For an XLM-RoBERTa that has only a tokenizer.json, the converter fills these two keys from unrelated settings.
    if is_xlm_roberta || metadata.get("tokenizer.ggml.remove_extra_whitespaces")? == Some(true) {
        rules.push(TextRule::Words(Words::AtSpaces));
    }
    let prepends = match metadata.get::<&str>("tokenizer.ggml.metaspace.prepend_scheme")? {
        Some(scheme) => scheme != "never",
        None => is_xlm_roberta || metadata.get("tokenizer.ggml.add_space_prefix")? != Some(false),
    };
    rules.extend(metaspace_rules(prepends)?);
    Ok(rules)
}

/// Adds what a byte-level tokenizer does if it is RoBERTa's, which converts to the architecture `bert`.
pub(in crate::text::tokenizer) fn complete_roberta(metadata: &Metadata, description: &mut Description) -> Result<()> {
    let vocabulary = &mut description.vocabulary;
    let is_roberta = metadata.get("general.architecture")? == Some("bert");
    if is_roberta
        && let Some(cls) = vocabulary.id("<s>")
        && let Some(sep) = vocabulary.id("</s>")
    {
        if let Some(mask) = vocabulary.id(ROBERTA_MASK).and_then(|id| vocabulary.get_mut(id)) {
            mask.strips_left = true;
        }
        description.enclose(cls, sep, PairLayout::roberta);
    }
    Ok(())
}

fn lacks(metadata: &Metadata, role: &str) -> crate::Error {
    error!(InvalidModel, "{}: the vocabulary has no {role} token", metadata.origin)
}
