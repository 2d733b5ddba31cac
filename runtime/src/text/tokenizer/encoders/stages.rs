//! The stages of a `tokenizer.json` that only encoders have.

use std::mem;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Normalizer, Words,
    charsmap::Charsmap,
    frame::{PairLayout, Part},
    normalizer::BertNormalizer,
};
use crate::{
    Result,
    error::{ensure, error},
    text::tokenizer::{
        rule::TextRule,
        split::{Cut, Split},
        stages::{Stages, items, special_ids, unsupported},
    },
};

/// The words of the pre-tokenizer `Whitespace`.
const WORDS_AND_SYMBOLS: &str = r"\w+|[^\w\s]+";

impl Stages {
    pub fn read_encoder_rule(&mut self, stage: &Value) -> Result<()> {
        let rule = match stage["type"].as_str() {
            Some("BertPreTokenizer") => TextRule::Words(Words::AtSpacesAndPunctuation),
            Some("WhitespaceSplit") => TextRule::Words(Words::AtSpaces),
            Some("Whitespace") => TextRule::Split(Split::new(WORDS_AND_SYMBOLS, Cut::Out)?),
            // Converters write this for a SentencePiece model that does not normalise.
            Some("Precompiled") if stage["precompiled_charsmap"].as_str().is_none_or(str::is_empty) => return Ok(()),
            _ => {
                let normalizer = read_normalizer(stage)?;
                ensure!(!self.repeats(&normalizer), Unsupported, "the tokenizer has the step {} twice", stage["type"]);
                TextRule::Normalize(normalizer)
            }
        };
        self.rules.push(rule);
        Ok(())
    }

    /// Whether `normalizer` can lengthen a text and has been applied already. Repeats could multiply its length.
    fn repeats(&self, normalizer: &Normalizer) -> bool {
        let is_same = |rule: &TextRule| match rule {
            TextRule::Normalize(earlier) => mem::discriminant(earlier) == mem::discriminant(normalizer),
            _ => false,
        };
        let only_shortens = matches!(normalizer, Normalizer::Replace { .. } | Normalizer::Trim { .. });
        !only_shortens && self.rules.iter().any(is_same)
    }

    /// Reads a `BertProcessing` or a `RobertaProcessing`.
    pub fn read_bert_processing(&mut self, stage: &Value) -> Result<()> {
        let id_of = |role| {
            u32::deserialize(&stage[role][1])
                .map_err(|_| error!(InvalidModel, "the post-processor has no id for {role}"))
        };
        let cls = id_of("cls")?;
        let sep = id_of("sep")?;
        self.prefix.push(cls);
        self.suffix.push(sep);
        let layout = if stage["type"] == "BertProcessing" { PairLayout::bert } else { PairLayout::roberta };
        self.framing.pair = Some(layout(cls, sep));
        Ok(())
    }

    /// Reads how a `TemplateProcessing` lays out a pair. A template that does not have each text once counts as none.
    pub fn read_pair_template(&mut self, stage: &Value) -> Result<()> {
        let mut layout = PairLayout { parts: Vec::new(), second_segment: None };
        for item in items(&stage["pair"]) {
            let details = item.get("SpecialToken").unwrap_or(&item["Sequence"]);
            if details["type_id"] == 1 {
                layout.second_segment.get_or_insert(layout.parts.len());
            }
            match item["SpecialToken"]["id"].as_str() {
                Some(name) => layout.parts.extend(special_ids(stage, name)?.into_iter().map(Part::Token)),
                None if details["id"] == "A" => layout.parts.push(Part::First),
                None => layout.parts.push(Part::Second),
            }
        }
        let has_once = |text| layout.parts.iter().filter(|&&part| part == text).count() == 1;
        if has_once(Part::First) && has_once(Part::Second) {
            self.framing.pair = Some(layout);
        }
        Ok(())
    }
}

fn read_normalizer(stage: &Value) -> Result<Normalizer> {
    Ok(match stage["type"].as_str().unwrap_or_default() {
        "BertNormalizer" => Normalizer::Bert(BertNormalizer {
            cleans: stage["clean_text"] != false,
            isolates_ideographs: stage["handle_chinese_chars"] != false,
            ..BertNormalizer::new(stage["lowercase"] != false, stage["strip_accents"].as_bool())
        }),
        "Precompiled" => {
            let map = BASE64_STANDARD.decode(stage["precompiled_charsmap"].as_str().unwrap_or_default());
            let map = map.map_err(|cause| error!(InvalidModel, "precompiled_charsmap is not base64: {cause}"))?;
            Normalizer::Charsmap(Charsmap::parse(&map)?)
        }
        "Lowercase" => Normalizer::Lowercase,
        "NFD" => Normalizer::Nfd,
        "NFKC" => Normalizer::Nfkc,
        "NFKD" => Normalizer::Nfkd,
        "StripAccents" => Normalizer::StripMarks,
        "Strip" => Normalizer::Trim { start: stage["strip_left"] == true, end: stage["strip_right"] == true },
        "Replace" => read_replace(stage)?,
        _ => return Err(unsupported(stage)),
    })
}

fn read_replace(stage: &Value) -> Result<Normalizer> {
    let to = match stage["content"].as_str().ok_or_else(|| unsupported(stage))? {
        "" => None,
        content => Some(content.parse().map_err(|_| unsupported(stage))?),
    };
    let regex = match stage["pattern"]["String"].as_str() {
        Some(literal) => literal.chars().map(|character| format!(r"\x{{{:x}}}", u32::from(character))).collect(),
        None => stage["pattern"]["Regex"].as_str().ok_or_else(|| unsupported(stage))?.to_owned(),
    };
    Ok(Normalizer::Replace { pattern: Split::new(&regex, Cut::Out)?, to })
}
