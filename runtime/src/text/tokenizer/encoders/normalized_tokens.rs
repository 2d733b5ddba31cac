//! Added tokens that are found after normalising, so that a word added to an uncased model is found in any case.

use crate::{
    Result,
    text::tokenizer::{
        Description,
        added::{AddedTokens, Fragment},
        rule::{self, TextRule},
        vocabulary::TokenInfo,
    },
};

pub struct NormalizedTokens {
    tokens: AddedTokens,
    /// How many of the first rules are normalisers.
    normalizers: usize,
}

impl NormalizedTokens {
    /// Gives `None` if the vocabulary has no such tokens, as most have not.
    pub(in crate::text::tokenizer) fn new(description: &Description) -> Result<Option<Self>> {
        let rules = &description.rules;
        let normalizers = rules.iter().take_while(|rule| is_normalizer(rule)).count();
        let mut tokens = Vec::new();
        for (id, token) in description.vocabulary.iter().filter(|(_, token)| token.is_normalized) {
            rule::for_each_word(&rules[..normalizers], &token.piece, true, &mut |piece| {
                tokens.push((id, TokenInfo { piece: piece.into(), ..*token }));
            });
        }
        if tokens.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self { tokens: AddedTokens::of(tokens)?, normalizers }))
    }

    /// Appends the tokens of a text that has no other added tokens. `is_first` says that it begins the input.
    pub(in crate::text::tokenizer) fn encode(
        &self,
        description: &Description,
        text: &str,
        is_first: bool,
        ids: &mut Vec<u32>,
    ) {
        let Description { vocabulary, rules, model, .. } = description;
        let (normalizers, later_rules) = rules.split_at(self.normalizers);
        rule::for_each_word(normalizers, text, is_first, &mut |normal| {
            for fragment in self.tokens.split(normal, None) {
                match fragment {
                    Fragment::Token(id) => ids.push(id),
                    Fragment::Text { text, is_first: leads } => {
                        let mut encode_word = |word: &str| model.encode(vocabulary, word, ids);
                        rule::for_each_word(later_rules, text, is_first && leads, &mut encode_word);
                    }
                }
            }
        });
    }
}

fn is_normalizer(rule: &TextRule) -> bool {
    matches!(rule, TextRule::Nfc | TextRule::Normalize(_))
}
