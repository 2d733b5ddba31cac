//! The options that say how tokens are drawn, and where a reply ends.

use anyhow::{Context, Result};
use clap::Args;
use tokmill::GenerateOptions;

#[derive(Args)]
pub struct Sampling {
    /// The most tokens in a reply [default: 32768, or with --context all that it has room for]
    #[arg(long, value_name = "N")]
    pub max_tokens: Option<usize>,
    /// End a reply before this text; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// 0 takes the most likely token [default: the model's own, or else 0]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Keep this many of the most likely tokens; 0 keeps all
    #[arg(long, value_name = "K")]
    top_k: Option<u32>,
    /// Keep the most likely tokens that together have this probability
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// Keep the tokens that have at least this share of the top probability
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    min_p: Option<f32>,
    /// Above 1, makes tokens that have occurred less likely
    #[arg(long, value_name = "X", alias = "repeat-penalty", allow_negative_numbers = true)]
    repetition_penalty: Option<f32>,
    /// How many of the latest tokens the repetition penalty looks at [default: all]
    #[arg(long, value_name = "N", alias = "repeat-last-n")]
    repetition_window: Option<usize>,
    /// Take this from the logit of each token that is in the reply so far
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    presence_penalty: Option<f32>,
    /// Take this from a token's logit for each time that it is in the reply so far
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    frequency_penalty: Option<f32>,
    /// Add to the logit of a token id, as in 15043=2.5; -inf bans the token; may be repeated
    #[arg(long, value_name = "TOKEN=BIAS", value_delimiter = ',', value_parser = token_and_bias)]
    logit_bias: Vec<(u32, f32)>,
    /// Make sampling repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl Sampling {
    pub fn apply(&self, mut options: GenerateOptions) -> GenerateOptions {
        if let Some(temperature) = self.temperature {
            options = options.temperature(temperature);
        }
        if let Some(count) = self.top_k {
            options = options.top_k(count);
        }
        if let Some(probability) = self.top_p {
            options = options.top_p(probability);
        }
        if let Some(share) = self.min_p {
            options = options.min_p(share);
        }
        if let Some(penalty) = self.repetition_penalty {
            options = options.repetition_penalty(penalty);
        }
        if let Some(tokens) = self.repetition_window {
            options = options.repetition_window(tokens);
        }
        if let Some(penalty) = self.presence_penalty {
            options = options.presence_penalty(penalty);
        }
        if let Some(penalty) = self.frequency_penalty {
            options = options.frequency_penalty(penalty);
        }
        for &(token, bias) in &self.logit_bias {
            options = options.logit_bias(token, bias);
        }
        if let Some(seed) = self.seed {
            options = options.seed(seed);
        }
        if let Some(tokens) = self.max_tokens {
            options = options.max_tokens(tokens);
        }
        for text in &self.stop {
            options = options.stop(text);
        }
        options
    }
}

/// Also reads llama.cpp's form, in which the sign of the bias is all that parts the two.
fn token_and_bias(text: &str) -> Result<(u32, f32)> {
    let read = || {
        let (token, bias) = text.split_once('=').or_else(|| Some(text.split_at(text.find(['+', '-'])?)))?;
        Some((token.trim().parse().ok()?, bias.trim().parse().ok()?))
    };
    read().context("give a token's id and a bias, such as 15043=2.5 or 15043=-inf")
}
