//! The normalizer, pre-tokenizer and post-processor of a `tokenizer.json`.

use serde::Deserialize;
use serde_json::Value;

#[cfg(feature = "encoders")]
use super::encoders;
use super::{
    alphabet::SPACE_MARK,
    patterns,
    rule::TextRule,
    split::{Cut, Split},
};
use crate::{
    Error, Result,
    error::{bail, ensure, error},
    metadata::Metadata,
};

/// Rules are applied by recursion, so their number is bounded. Released tokenizers have at most a handful.
const MAX_RULES: usize = 16;

/// What the stages come to. The fields are those of a [`Description`](super::Description).
#[derive(Default)]
pub struct Stages {
    pub rules: Vec<TextRule>,
    pub byte_level: bool,
    pub prefix: Vec<u32>,
    pub suffix: Vec<u32>,
    #[cfg(feature = "encoders")]
    pub framing: encoders::Framing,
}

impl Stages {
    /// Reads a normalizer or a pre-tokenizer.
    pub fn read_rules(&mut self, stage: &Value) -> Result<()> {
        if stage.is_null() {
            return Ok(());
        }
        match stage["type"].as_str().unwrap_or_default() {
            "Sequence" => {
                let parts = stage.get("normalizers").unwrap_or(&stage["pretokenizers"]);
                for part in parts.as_array().ok_or_else(|| unsupported(stage))? {
                    self.read_rules(part)?;
                }
            }
            "NFC" => self.rules.push(TextRule::Nfc),
            "Prepend" => self.rules.push(TextRule::Prepend(one_character(&stage["prepend"], stage)?)),
            #[cfg(feature = "encoders")]
            "Replace" if !replaces_one_character(stage) => self.read_encoder_rule(stage)?,
            "Replace" => {
                let from = one_character(&stage["pattern"]["String"], stage)?;
                let to = one_character(&stage["content"], stage)?;
                self.rules.push(TextRule::Replace { from, to });
            }
            "Digits" => {
                let pattern = if stage["individual_digits"] == true { patterns::DIGIT } else { patterns::DIGITS };
                self.rules.push(TextRule::Split(Split::new(pattern, Cut::Around)?));
            }
            "Punctuation" => self.rules.push(TextRule::Split(read_punctuation(stage)?)),
            "Split" => self.rules.push(TextRule::Split(read_split(stage)?)),
            "Metaspace" => self.read_metaspace(stage)?,
            // Each pass through the alphabet can double the text, so one is the limit.
            "ByteLevel" if !self.byte_level => self.read_byte_level(stage)?,
            #[cfg(feature = "encoders")]
            _ => self.read_encoder_rule(stage)?,
            #[cfg(not(feature = "encoders"))]
            _ => return Err(unsupported(stage)),
        }
        ensure!(self.rules.len() <= MAX_RULES, Unsupported, "the tokenizer has more than {MAX_RULES} steps");
        Ok(())
    }

    fn read_metaspace(&mut self, stage: &Value) -> Result<()> {
        if one_character(&stage["replacement"], stage)? != SPACE_MARK {
            return Err(unsupported(stage));
        }
        let prepends = stage["prepend_scheme"] != "never" && stage["add_prefix_space"] != false;
        let only_first = stage["prepend_scheme"] == "first";
        self.mark_spaces(prepends, only_first);
        if stage["split"] != false {
            self.split_at_marks()?;
        }
        Ok(())
    }

    pub fn split_at_marks(&mut self) -> Result<()> {
        self.rules.push(TextRule::Split(Split::at_character(SPACE_MARK, Cut::Before)?));
        Ok(())
    }

    fn read_byte_level(&mut self, stage: &Value) -> Result<()> {
        if stage["add_prefix_space"] == true {
            self.rules.push(TextRule::StartWith { mark: ' ', only_first: false });
        }
        if stage["use_regex"] != false {
            self.rules.push(TextRule::Split(Split::new(patterns::GPT2, Cut::Around)?));
        }
        self.rules.push(TextRule::SpellBytes);
        self.byte_level = true;
        Ok(())
    }

    /// Adds the rules that spell spaces as SentencePiece does.
    pub fn mark_spaces(&mut self, prepends: bool, only_first: bool) {
        self.rules.push(TextRule::Replace { from: ' ', to: SPACE_MARK });
        if prepends {
            self.rules.push(TextRule::StartWith { mark: SPACE_MARK, only_first });
        }
    }

    pub fn read_post_processor(&mut self, stage: &Value) -> Result<()> {
        match stage["type"].as_str() {
            // `ByteLevel` only adjusts offsets.
            None | Some("ByteLevel") => {}
            Some("Sequence") => {
                for part in items(&stage["processors"]) {
                    self.read_post_processor(part)?;
                }
            }
            Some("TemplateProcessing") => self.read_template_processing(stage)?,
            #[cfg(feature = "encoders")]
            Some("BertProcessing" | "RobertaProcessing") => self.read_bert_processing(stage)?,
            Some(other) => bail!(Unsupported, "the post-processor {other:?} is not supported"),
        }
        Ok(())
    }

    /// The template for a single text lists the special tokens before it, the text's place, and those after it.
    fn read_template_processing(&mut self, stage: &Value) -> Result<()> {
        let mut side = &mut self.prefix;
        for item in items(&stage["single"]) {
            let Some(name) = item["SpecialToken"]["id"].as_str() else {
                side = &mut self.suffix;
                continue;
            };
            side.extend(special_ids(stage, name)?);
        }
        #[cfg(feature = "encoders")]
        self.read_pair_template(stage)?;
        Ok(())
    }

    /// Takes SentencePiece's handling of spaces from `tokenizer_config.json`, as transformers' Llama class does.
    pub fn apply_llama_class(&mut self, config: &Metadata) -> Result<()> {
        if self.byte_level {
            return Ok(());
        }
        let prepends = config.get("add_prefix_space")?.unwrap_or(true);
        let only_first = config.get("legacy")? != Some(true);
        self.rules.clear();
        self.mark_spaces(prepends, only_first);
        Ok(())
    }
}

/// The ids for which `name` stands in the templates of `stage`.
pub fn special_ids(stage: &Value, name: &str) -> Result<Vec<u32>> {
    let ids = Vec::deserialize(&stage["special_tokens"][name]["ids"]);
    ids.map_err(|_| error!(InvalidModel, "the post-processor has no ids for {name}"))
}

#[cfg(feature = "encoders")]
fn replaces_one_character(stage: &Value) -> bool {
    [&stage["pattern"]["String"], &stage["content"]].into_iter().all(|field| one_character(field, stage).is_ok())
}

fn read_punctuation(stage: &Value) -> Result<Split> {
    match stage["behavior"].as_str() {
        None | Some("Isolated") => Split::new(patterns::PUNCTUATION_MARK, Cut::Around),
        Some("Contiguous") => Split::new(patterns::PUNCTUATION_RUN, Cut::Around),
        Some(_) => Err(unsupported(stage)),
    }
}

fn read_split(stage: &Value) -> Result<Split> {
    let is_inverted = stage["invert"] == true;
    let cut = match stage["behavior"].as_str() {
        Some("Isolated") => Cut::Around,
        Some("MergedWithNext") if !is_inverted => Cut::Before,
        Some("MergedWithPrevious") if !is_inverted => Cut::After,
        Some("Removed") if is_inverted => Cut::Out,
        _ => return Err(unsupported(stage)),
    };
    match stage["pattern"]["Regex"].as_str() {
        Some(pattern) => Split::new(pattern, cut),
        None => Split::at_character(one_character(&stage["pattern"]["String"], stage)?, cut),
    }
}

/// Reads a `field` of `stage`. The format allows any string there, but tokmill supports only one character.
fn one_character(field: &Value, stage: &Value) -> Result<char> {
    field.as_str().and_then(|text| text.parse().ok()).ok_or_else(|| unsupported(stage))
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn unsupported(stage: &Value) -> Error {
    error!(Unsupported, "the tokenizer step {stage} is not supported")
}
