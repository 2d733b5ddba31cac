//! The normalizer, pre-tokenizer and post-processor of a `tokenizer.json`.

use serde::Deserialize;
use serde_json::Value;

use super::{
    alphabet::SPACE_MARK,
    split::{self, Cut, Split},
    step::Step,
};
use crate::{
    Result,
    error::{bail, ensure, error},
    metadata::Metadata,
};

/// Steps run by recursion. Released tokenizers have at most a handful.
const MAX_STEPS: usize = 16;

#[derive(Default)]
pub struct Stages {
    pub steps: Vec<Step>,
    pub byte_level: bool,
    pub prefix: Vec<u32>,
    pub suffix: Vec<u32>,
}

impl Stages {
    /// Reads a normalizer or a pre-tokenizer.
    pub fn read_steps(&mut self, stage: &Value) -> Result<()> {
        if stage.is_null() {
            return Ok(());
        }
        let unsupported = || error!(Unsupported, "the tokenizer step {stage} is not supported");
        let character = |text: &Value| text.as_str().and_then(|text| text.parse().ok()).ok_or_else(unsupported);
        if self.byte_level {
            // It would see GPT-2's letters, and ours are made after the last step.
            return Err(unsupported());
        }
        let steps = &mut self.steps;
        match stage["type"].as_str().unwrap_or_default() {
            "Sequence" => {
                let parts = stage.get("normalizers").unwrap_or(&stage["pretokenizers"]);
                parts.as_array().ok_or_else(unsupported)?.iter().try_for_each(|part| self.read_steps(part))?;
            }
            "NFC" => steps.push(Step::Nfc),
            "Prepend" => steps.push(Step::Prepend(character(&stage["prepend"])?)),
            "Replace" => {
                steps.push(Step::Replace(character(&stage["pattern"]["String"])?, character(&stage["content"])?));
            }
            "Digits" => {
                let pattern = if stage["individual_digits"] == true { split::DIGIT } else { r"\p{N}+" };
                steps.push(Step::Split(Split::new(pattern, Cut::Around)?));
            }
            "Split" => {
                let cut = match (stage["behavior"].as_str(), stage["invert"] == true) {
                    (Some("Isolated"), _) => Cut::Around,
                    (Some("MergedWithNext"), false) => Cut::Before,
                    (Some("MergedWithPrevious"), false) => Cut::After,
                    (Some("Removed"), true) => Cut::Out,
                    _ => return Err(unsupported()),
                };
                steps.push(Step::Split(match stage["pattern"]["Regex"].as_str() {
                    Some(pattern) => Split::new(pattern, cut)?,
                    None => Split::at_character(character(&stage["pattern"]["String"])?, cut)?,
                }));
            }
            "Metaspace" if character(&stage["replacement"])? == SPACE_MARK => {
                let prepends = stage["prepend_scheme"] != "never" && stage["add_prefix_space"] != false;
                steps.extend(metaspace(prepends, stage["prepend_scheme"] == "first"));
                if stage["split"] != false {
                    steps.push(Step::Split(Split::at_character(SPACE_MARK, Cut::Before)?));
                }
            }
            "ByteLevel" => {
                if stage["add_prefix_space"] == true {
                    steps.push(Step::StartWith { mark: ' ', only_first: false });
                }
                if stage["use_regex"] != false {
                    steps.push(Step::Split(Split::new(split::GPT2, Cut::Around)?));
                }
                self.byte_level = true;
            }
            _ => return Err(unsupported()),
        }
        ensure!(self.steps.len() <= MAX_STEPS, Unsupported, "the tokenizer has more than {MAX_STEPS} steps");
        Ok(())
    }

    pub fn read_post_processor(&mut self, stage: &Value) -> Result<()> {
        let items = |key| stage[key].as_array().into_iter().flatten();
        match stage["type"].as_str() {
            // It only adjusts offsets.
            None | Some("ByteLevel") => {}
            Some("Sequence") => items("processors").try_for_each(|part| self.read_post_processor(part))?,
            Some("TemplateProcessing") => {
                let mut side = &mut self.prefix;
                for item in items("single") {
                    let Some(name) = item["SpecialToken"]["id"].as_str() else {
                        side = &mut self.suffix;
                        continue;
                    };
                    let ids = Vec::<u32>::deserialize(&stage["special_tokens"][name]["ids"]);
                    side.extend(ids.map_err(|_| error!(InvalidModel, "the post-processor has no ids for {name}"))?);
                }
            }
            Some(other) => bail!(Unsupported, "the post-processor {other:?} is not supported"),
        }
        Ok(())
    }

    /// Takes SentencePiece's handling of spaces from `tokenizer_config.json`, as transformers' Llama class does.
    pub fn apply_llama_class(&mut self, config: &Metadata) -> Result<()> {
        if !self.byte_level {
            let prepends = config.get("add_prefix_space")?.unwrap_or(true);
            self.steps = metaspace(prepends, config.get("legacy")? != Some(true)).collect();
        }
        Ok(())
    }
}

fn metaspace(prepends: bool, only_first: bool) -> impl Iterator<Item = Step> {
    let prefix = prepends.then_some(Step::StartWith { mark: SPACE_MARK, only_first });
    [Step::Replace(' ', SPACE_MARK)].into_iter().chain(prefix)
}
