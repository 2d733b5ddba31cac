//! transformers' tokenizer classes.
//!
//! Each takes only the vocabulary from `tokenizer.json`, and builds the rest from `tokenizer_config.json`. So where the
//! two files disagree, the second has given the tokens that a model is known by.

use std::mem;

use serde_json::Value;

use super::{Normalizer, Words, frame::PairLayout, normalizer::BertNormalizer};
use crate::{
    Result,
    error::error,
    metadata::Metadata,
    source::Folder,
    text::tokenizer::{
        Description,
        json::Settings,
        model::Model,
        patterns,
        rule::TextRule,
        split::{Cut, Split},
        stages::Stages,
    },
};

/// Each role, and how BERT and RoBERTa spell its token unless the files say otherwise.
const DEFAULT_SPELLINGS: [(&str, &str, &str); 5] = [
    ("cls_token", "[CLS]", "<s>"),
    ("sep_token", "[SEP]", "</s>"),
    ("unk_token", "[UNK]", "<unk>"),
    ("pad_token", "[PAD]", "<pad>"),
    ("mask_token", "[MASK]", "<mask>"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Bert,
    Roberta,
    XlmRoberta,
    /// The class that takes `tokenizer.json` as it is.
    Generic,
    /// Any other class, or none. tokmill takes `tokenizer.json` as it is.
    Other,
}

impl Class {
    /// `config` is `tokenizer_config.json`. If that names no class, `config.json` does, or its model's type decides.
    pub async fn read(folder: &dyn Folder, config: &Metadata) -> Result<Self> {
        if let Some(name) = config.get("tokenizer_class")? {
            return Ok(Self::named(name));
        }
        let model = Metadata::read_json(folder, "config.json").await?.unwrap_or_default();
        let name = model.get("tokenizer_class")?.or(model.get("model_type")?);
        Ok(Self::named(name.unwrap_or_default()))
    }

    fn named(name: &str) -> Self {
        match name.trim_end_matches("Fast") {
            "BertTokenizer" | "DistilBertTokenizer" | "ElectraTokenizer" | "bert" => Self::Bert,
            "RobertaTokenizer" | "roberta" => Self::Roberta,
            "XLMRobertaTokenizer" | "xlm-roberta" => Self::XlmRoberta,
            "PreTrainedTokenizer" | "TokenizersBackend" => Self::Generic,
            _ => Self::Other,
        }
    }

    /// How the token with `role` is spelled.
    pub fn spelling<'a>(self, role: &str, settings: &'a Settings) -> &'a str {
        // A token is either its text, or an object that has the text as its `content`.
        let configured = settings.config.values.get(role).map(|token| token.get("content").unwrap_or(token));
        let stated = configured.and_then(Value::as_str).or(settings.special.get(role).map(String::as_str));
        let defaults = DEFAULT_SPELLINGS.iter().find(|(known_role, ..)| *known_role == role);
        let default = defaults.map(|&(_, bert, roberta)| if self == Self::Bert { bert } else { roberta });
        stated.or(default).unwrap_or_default()
    }

    /// Overrides what `tokenizer.json` says. A class that does not suit the file's model changes nothing.
    pub(in crate::text::tokenizer) fn apply(self, description: &mut Description, settings: &Settings) -> Result<()> {
        let config = &settings.config;
        description.rules = match (self, &description.model) {
            (Self::Bert, Model::WordPiece(_)) => bert_rules(BertNormalizer {
                isolates_ideographs: config.get("tokenize_chinese_chars")?.unwrap_or(true),
                ..BertNormalizer::new(config.get("do_lower_case")?.unwrap_or(true), config.get("strip_accents")?)
            }),
            (Self::Roberta, Model::Bpe(_)) if description.byte_level => roberta_rules(config)?,
            (Self::XlmRoberta, Model::Unigram(_)) => {
                let mut rules = mem::take(&mut description.rules);
                rules.retain(|rule| matches!(rule, TextRule::Normalize(Normalizer::Charsmap(_))));
                rules.push(TextRule::Words(Words::AtSpaces));
                rules.extend(metaspace_rules(config.get("add_prefix_space")?.unwrap_or(true))?);
                rules
            }
            _ => return Ok(()),
        };
        self.apply_special_tokens(description, settings)
    }

    fn apply_special_tokens(self, description: &mut Description, settings: &Settings) -> Result<()> {
        let vocabulary = &mut description.vocabulary;
        for (role, ..) in DEFAULT_SPELLINGS {
            if let Some(id) = vocabulary.id(self.spelling(role, settings)) {
                vocabulary.make_control(id);
            }
        }
        let id_of = |role| {
            let piece = self.spelling(role, settings);
            vocabulary.id(piece).ok_or_else(|| error!(InvalidModel, "the {role} {piece:?} is not in the vocabulary"))
        };
        let cls = id_of("cls_token")?;
        let sep = id_of("sep_token")?;
        let layout = if self == Self::Bert { PairLayout::bert } else { PairLayout::roberta };
        description.enclose(cls, sep, layout);
        Ok(())
    }

    /// Whether transformers tells a model which text of a pair each token belongs to.
    pub fn gives_token_types(self, config: &Metadata) -> Result<bool> {
        let inputs: Option<Vec<&str>> = config.get("model_input_names")?;
        Ok(inputs.map_or(matches!(self, Self::Bert | Self::Other), |inputs| inputs.contains(&"token_type_ids")))
    }
}

pub fn bert_rules(normalizer: BertNormalizer) -> Vec<TextRule> {
    vec![TextRule::Normalize(Normalizer::Bert(normalizer)), TextRule::Words(Words::AtSpacesAndPunctuation)]
}

/// The rules that mark spaces as SentencePiece does, and start a word at each mark.
pub fn metaspace_rules(prepends: bool) -> Result<Vec<TextRule>> {
    let mut stages = Stages::default();
    stages.mark_spaces(prepends, false);
    stages.split_at_marks()?;
    Ok(stages.rules)
}

fn roberta_rules(config: &Metadata) -> Result<Vec<TextRule>> {
    let mut rules = vec![TextRule::Split(Split::new(patterns::GPT2, Cut::Around)?), TextRule::SpellBytes];
    if config.get("add_prefix_space")? == Some(true) {
        rules.insert(0, TextRule::StartWith { mark: ' ', only_first: false });
    }
    Ok(rules)
}
