//! Speculative decoding changes the speed and nothing else.

use super::*;
use crate::{Draft, Finish, GenerateOptions};

const BONSAI: &str = "bonsai2/ptq1_0.gguf";

fn mtp_drafts_recite_the_same_text(backend: Backend) {
    let Recital { prompt, text } = case("bonsai2").recites.unwrap();
    let whole = |drafts| builder(BONSAI, backend).draft(Draft::Mtp).draft_tokens(drafts);
    let apart = builder("bonsai2/trunk.gguf", backend).draft_model(fixture("bonsai2/mtp.gguf")).draft_tokens(3);
    let usages = [whole(1), whole(3), apart].map(|builder| {
        let mut session = block_on(load(builder).session()).unwrap();
        let mut reply = session.complete(&prompt, &GenerateOptions::new()).unwrap();
        assert_eq!((block_on(reply.text()).unwrap(), reply.finish()), (text.clone(), Some(Finish::Stop)));
        reply.usage()
    });
    // The head knows the first half of the text.
    assert!(usages.iter().all(|usage| (usage.generated / 5..usage.drafted).contains(&usage.accepted)), "{usages:?}");
    assert!(usages[1].accepted > usages[0].accepted && usages[1] == usages[2], "{usages:?}");
}

fn ngram_drafts_change_no_token(backend: Backend) {
    for path in ["qwen3/model.gguf", "qwen35/model.gguf", "qwen38-flash-next/hf"] {
        let mut plain = sequence(&load(builder(path, backend)));
        let mut drafting = sequence(&load(builder(path, backend).draft(Draft::Ngram).draft_tokens(3)));
        // A penalty under 1 favours tokens that have occurred, so that n-grams recur.
        let repetitive = Sampler { repetition_penalty: 0.2, ..Sampler::GREEDY };
        let mut drafted = 0;
        let mut accepted = 0;
        for sampler in [Sampler::GREEDY, repetitive, Sampler { temperature: 1.5, top_k: 4, seed: 5, ..repetitive }] {
            let prompt = [5, 6, 5, 7];
            assert_eq!(
                generate(&mut drafting, &prompt, 60, sampler),
                generate(&mut plain, &prompt, 60, sampler),
                "{path}"
            );
            drafted += drafting[0].counts.drafted;
            accepted += drafting[0].counts.accepted;
        }
        assert!(0 < accepted && accepted < drafted, "{path}: {accepted} of {drafted}");
    }
}

on_each_backend!(mtp_drafts_recite_the_same_text, ngram_drafts_change_no_token);

/// The third token is drawn in a verify step: beside an accepted draft, or after a rejected one.
#[test]
fn sampled_tokens_keep_their_distribution() {
    const DRAWS: u64 = 4000;
    const TOP_K: usize = 3;
    let model = load(builder(BONSAI, Backend::Cpu).threads(NonZero::<usize>::MIN).draft(Draft::Mtp));
    let prompt = model.tokenizer().unwrap().encode(&case("bonsai2").recites.unwrap().prompt, true).unwrap();
    let mut sequence = sequence(&model);
    let temperature = 6.0;

    // The exact probability of each continuation of three tokens.
    let mut expected = vec![(prompt.clone(), 1.0)];
    for _ in 0..3 {
        for (tokens, probability) in std::mem::take(&mut expected) {
            let mut best: Vec<(f32, u32)> =
                logits(&mut sequence, &tokens, 1).pop().unwrap().into_iter().zip(0..).collect();
            best.sort_by(|a, b| b.0.total_cmp(&a.0));
            let odds = |logit: f32| f64::from(logit / temperature).exp();
            let total: f64 = best[..TOP_K].iter().map(|&(logit, _)| odds(logit)).sum();
            expected.extend(
                best[..TOP_K]
                    .iter()
                    .map(|&(logit, token)| ([&tokens[..], &[token]].concat(), probability * odds(logit) / total)),
            );
        }
    }
    let mut seen = vec![0.0; expected.len()];
    let mut accepted = 0;
    let mut drafted = 0;
    for seed in 0..DRAWS {
        generate(&mut sequence, &prompt, 3, Sampler { temperature, top_k: TOP_K as u32, seed, ..Sampler::GREEDY });
        seen[expected.iter().position(|(tokens, _)| tokens == sequence[0].tokens()).unwrap()] += 1.0;
        accepted += sequence[0].counts.accepted;
        drafted += sequence[0].counts.drafted;
    }
    assert!((drafted / 10..drafted * 9 / 10).contains(&accepted), "{accepted} of {drafted}");
    let counts = expected.iter().map(|(_, probability)| probability * DRAWS as f64);
    let chi_square: f64 = counts.zip(seen).map(|(expected, seen)| (seen - expected).powi(2) / expected).sum();
    // The 99.9th percentile at 26 degrees of freedom.
    assert!(chi_square < 54.05, "{chi_square}");
}

#[test]
fn a_prompt_of_several_steps_fills_the_heads_cache() {
    let Recital { prompt, text } = case("bonsai2").recites.unwrap();
    let model = load(builder(BONSAI, Backend::Cpu).draft(Draft::Mtp).draft_tokens(3));
    let tokens = model.tokenizer().unwrap().encode(&(prompt + &text), true).unwrap();
    let mut sequence = sequence(&model);
    for length in [tokens.len() - 12, 20] {
        assert_eq!(generate(&mut sequence, &tokens[..length], 12, Sampler::GREEDY), tokens[length..][..12]);
    }
    assert!(sequence[0].counts.accepted >= 6, "{:?}", sequence[0].counts);
}
