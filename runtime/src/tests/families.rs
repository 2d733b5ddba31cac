//! In the miniatures of released checkpoints, neither columns, batches nor drafts change a bit.

use super::*;
use crate::{Draft, Optimization, scheduler::Steering};

pub(super) const FAMILIES: &[&str] = &[
    "gemma4",
    "gemma4-moe",
    "gpt-oss",
    "gpt-oss-mxfp4",
    "granite",
    "granite-hybrid",
    "granite-moe",
    "lfm2",
    "lfm2-moe",
    "ministral3",
    "mixtral",
    "phi3",
    "phi4-mini",
    "qwen2-moe",
    "qwen3-vl",
    "qwen3-vl-moe",
];

fn gguf(name: &str) -> ModelBuilder {
    builder(format!("{name}/model.gguf"), Backend::Cpu)
}

#[test]
fn bits_depend_on_neither_columns_nor_merging() {
    for name in FAMILIES {
        let tokens = &case(name).tokens[..24];
        let mut merged = sequence(&load(gguf(name)));
        let single = logits(&mut merged, tokens, 1);
        for chunk in [2, 3, 4, tokens.len()] {
            merged.runner.poison();
            assert!(logits(&mut merged, tokens, chunk) == single, "{name}, {chunk} at a time");
        }
        let mut apart = sequence(&load(gguf(name).disable(Optimization::Merge)));
        assert!(logits(&mut apart, tokens, 1) == single, "{name}, not merged");
    }
}

/// A prompt's last layers run only for the column that is drawn from.
#[test]
fn a_prompt_gives_the_logits_of_its_last_token() {
    for name in FAMILIES {
        let tokens = &case(name).tokens[..24];
        let mut sequence = sequence(&load(gguf(name)));
        let of_all_columns = logits(&mut sequence, tokens, tokens.len()).pop().unwrap();
        let best = of_all_columns.iter().copied().fold(f32::MIN, f32::max);
        let total: f32 = of_all_columns.iter().map(|logit| (logit - best).exp()).sum();

        let steering = Steering { alternatives: Some(0), ..Steering::default() };
        sequence.begin(0, Request { most_reused: 0, steering, ..Request::greedy(tokens.to_vec(), 1) });
        sequence.runner.poison();
        sequence.advance().wait().unwrap();
        assert_eq!(of_all_columns[sequence[0].tokens()[tokens.len()] as usize], best, "{name}");
        assert!((sequence[0].logprobs[0].logprob + total.ln()).abs() < 1e-4, "{name}");
    }
}

/// A rejected draft must leave no trace in a convolution, a recurrent state, or a cache that layers share.
#[test]
fn drafts_change_no_token() {
    // Every pair of these tokens is in the prompt, so drafts abound. A penalty under 1 keeps the reply among them.
    let prompt = [5, 5, 6, 6, 7, 7, 5, 7, 6, 5];
    let sampler = Sampler { repetition_penalty: 0.01, temperature: 1000.0, top_k: 3, seed: 5, ..Sampler::GREEDY };
    for name in ["gemma4", "gpt-oss", "granite-hybrid", "lfm2"] {
        let mut plain = sequence(&load(gguf(name)));
        let mut drafting = sequence(&load(gguf(name).draft(Draft::Ngram).draft_tokens(3)));
        let expected = generate(&mut plain, &prompt, 60, sampler);
        assert_eq!(generate(&mut drafting, &prompt, 60, sampler), expected, "{name}");
        let counts = &drafting[0].counts;
        assert!(0 < counts.accepted && counts.accepted < counts.drafted, "{name}: {counts:?}");
    }
}

#[test]
fn batching_changes_no_token() {
    const REPLY: usize = 12;
    for name in FAMILIES {
        let tokens = case(name).tokens;
        let prompts = [&tokens[..1], &tokens[1..4], &tokens[4..24]];
        let sampler = Sampler { temperature: 0.5, seed: 3, ..Sampler::GREEDY };
        let model = load(gguf(name));
        let mut together =
            Scheduler::new(model.engine.clone(), model.engine.speculation, prompts.len()).wait().unwrap();
        for (slot, prompt) in prompts.iter().enumerate() {
            together.begin(slot, Request { sampler, ..Request::greedy(prompt.to_vec(), REPLY) });
        }
        while (0..prompts.len()).any(|slot| !together[slot].is_over()) {
            together.advance().wait().unwrap();
        }
        for (slot, prompt) in prompts.iter().enumerate() {
            let alone = generate(&mut sequence(&model), prompt, REPLY, sampler);
            assert_eq!(together[slot].tokens()[prompt.len()..], alone, "{name}, {slot}");
        }
    }
}
