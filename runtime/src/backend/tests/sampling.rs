//! Drawing tokens from logits that the host supplies.

use std::collections::BTreeSet;

use super::{
    bench::{Bench, INPUT, graph, greedy, run},
    devices::{Target, on_every_device},
};
use crate::{
    backend::{Bias, Column, MAX_BIASES, NO_TOKEN, NamedRows, OutputColumn, Sampler, SlotState, Step, step::mix},
    plan::{HIDDEN, LOGITS, TOKENS},
    weights::{Format, Random},
};

on_every_device!(
    greedy_takes_the_first_of_the_best,
    penalty_applies_once_to_the_tokens_of_the_slot,
    biases_and_penalties_follow_their_formula,
    filters_keep_exactly_their_tokens,
    draws_follow_the_softmax,
    large_vocabulary,
    flat_logits_are_filtered_exactly,
    logits_that_are_not_finite_give_no_token,
    a_sampled_token_feeds_the_next_step,
);

const VOCABULARY: usize = 1003;
const PLAIN: Sampler = Sampler { temperature: 1.0, ..Sampler::GREEDY };

/// A bench whose input is the logits. Its hidden result is the embedding of each column's token.
fn bench(target: &Target, vocabulary: usize) -> Bench {
    let graph = graph(vocabulary, |graph, logits, random| {
        let embedded = graph.embed(random.matrix(Format::Q4_0, vocabulary, 32), 1.0);
        let logits = graph.pick(logits);
        graph.sample(logits);
        embedded
    });
    Bench::new(target, &graph)
}

/// Logits in which all but the given tokens are too unlikely to be drawn.
fn logits(likely: &[(u32, f32)]) -> Vec<f32> {
    let mut logits = vec![-500.0; VOCABULARY];
    for &(token, logit) in likely {
        logits[token as usize] = logit;
    }
    logits
}

/// Draws a token with each sampler, at consecutive positions.
fn draw(bench: &mut Bench, logits: &[f32], samplers: impl IntoIterator<Item = Sampler>) -> Vec<u32> {
    let outputs: Vec<_> =
        samplers.into_iter().enumerate().map(|(column, sampler)| OutputColumn { column, sampler }).collect();
    let step = Step {
        columns: run(0, 0..outputs.len()),
        inputs: NamedRows::of(INPUT, logits.repeat(outputs.len())),
        outputs,
        ..Step::default()
    };
    bench.execute(&step, &[TOKENS]).words(TOKENS).to_vec()
}

fn greedy_takes_the_first_of_the_best(target: &Target) {
    let mut bench = bench(target, VOCABULARY);
    let rows = [&[(0, -3.0)][..], &[(1002, -3.0), (5, -3.1)], &[(900, 2.0), (257, 2.0), (513, 2.0)], &[]];
    let step = Step {
        columns: run(0, 0..4),
        outputs: greedy(0..4),
        inputs: NamedRows::of(INPUT, rows.map(logits).concat()),
        ..Step::default()
    };
    assert_eq!(bench.execute(&step, &[TOKENS]).words(TOKENS), [0, 1002, 257, 0]);
}

fn penalty_applies_once_to_the_tokens_of_the_slot(target: &Target) {
    let mut bench = bench(target, VOCABULARY);
    let with_tokens = |slot, start: usize, tokens: &[u32]| -> Vec<Column> {
        let columns = run(slot, start..start + tokens.len()).into_iter().zip(tokens);
        columns.map(|(column, &token)| Column { token: Some(token), ..column }).collect()
    };
    // Token 30 is in the other slot, and token 40 is past the position to which the sequence goes back.
    bench.fill([with_tokens(0, 0, &[30, 30]), with_tokens(1, 0, &[1002, 10, 10, 10, 7, 7, 40])].concat());
    // Each case is two tokens with their logits, and the one that wins after the penalty.
    let cases = [
        ([(1002, 3.0), (1, 1.6)], 1),
        ([(10, 3.0), (1, 1.4)], 10),
        ([(10, -1.0), (1, -1.9)], 1),
        ([(10, -1.0), (1, -2.1)], 10),
        ([(20, 3.0), (1, 1.6)], 1),
        ([(30, 3.0), (1, 2.9)], 30),
        ([(40, 3.0), (1, 2.9)], 40),
    ];
    for (likely, expected) in cases {
        let outputs = vec![OutputColumn { column: 0, sampler: Sampler { repetition_penalty: 2.0, ..Sampler::GREEDY } }];
        let step = Step {
            columns: with_tokens(1, 4, &[20]),
            outputs,
            inputs: NamedRows::of(INPUT, logits(&likely)),
            ..Step::default()
        };
        let result = bench.execute(&step, &[TOKENS, LOGITS]);
        assert_eq!(result.words(TOKENS), [expected], "{}: {likely:?}", target.name);
        assert!(
            result.floats(LOGITS) == step.inputs.floats(INPUT),
            "{}: the penalty reached the logits that the host reads",
            target.name
        );
    }
    // A sequence that starts from a shared prefix brings its tokens, which take the place of the slot's.
    let sampler = Sampler { repetition_penalty: 2.0, ..Sampler::GREEDY };
    let step = Step {
        columns: with_tokens(1, 4, &[20]),
        outputs: vec![OutputColumn { column: 0, sampler }],
        inputs: NamedRows::of(INPUT, logits(&[(50, 3.0), (10, 2.0), (1, 1.6)])),
        slots: vec![SlotState { history: vec![5, 6, 7, 50], ..SlotState::default() }],
        ..Step::default()
    };
    assert_eq!(bench.execute(&step, &[TOKENS]).words(TOKENS), [10], "{}", target.name);
}

/// A token's score as the options of a reply describe it.
fn score(token: u32, logit: f32, sampler: &Sampler, state: &SlotState, history: &[u32]) -> f32 {
    let bias = state.biases.iter().find(|bias| bias.token == token).map_or(0.0, |bias| bias.amount);
    let mut score = f64::from(logit) + f64::from(bias);
    if history.iter().rev().take(sampler.repetition_window).any(|&other| other == token) {
        score *= f64::from(sampler.repetition_penalty).powf(-score.signum());
    }
    let count = history[sampler.reply_start..].iter().filter(|&&other| other == token).count() as f64;
    (score - count * f64::from(sampler.frequency_penalty) - count.min(1.0) * f64::from(sampler.presence_penalty)) as f32
}

/// Two slots with settings of their own verify a draft each. Their tokens lie at the edges of a GPU's pages of logits.
fn biases_and_penalties_follow_their_formula(target: &Target) {
    const VOCABULARY: usize = 2051;
    const LIKELY: [u32; 8] = [0, 3, 4, 1023, 1024, 1500, 2048, 2050];
    const LENGTH: usize = 300;
    let mut bench = bench(target, VOCABULARY);
    let mut random = Random(11);
    for case in 0..48 {
        let mut step = Step::default();
        let mut expected = Vec::new();
        for slot in [1, 0] {
            let used = 2 + random.below(LIKELY.len() - 1);
            let history: Vec<_> = (0..LENGTH).map(|_| LIKELY[LIKELY.len() - 1 - random.below(used)]).collect();
            let reply_length = [1, 3, 8, 290][random.below(4)];
            let sampler = Sampler {
                temperature: [0.0, 0.2][random.below(2)],
                repetition_penalty: [1.0, 1.7, 9.0][random.below(3)],
                repetition_window: [0, 1, 2, 5, LENGTH, usize::MAX][random.below(6)],
                presence_penalty: [0.0, 1.5, -2.0][random.below(3)],
                frequency_penalty: [0.0, 0.9, -0.4][random.below(3)],
                reply_start: LENGTH - reply_length,
                seed: case,
                ..Sampler::GREEDY
            };
            // The biases that matter come last, so that a full list must be read to its end.
            let bans = (5..).take([0, MAX_BIASES - LIKELY.len()][random.below(2)]);
            let mut biases: Vec<_> = bans.map(|token| Bias { token, amount: -1e15 }).collect();
            let biased = &LIKELY[..[0, 5, LIKELY.len()][random.below(3)]];
            biases.extend(biased.iter().map(|&token| Bias { token, amount: random.between(-3.0, 3.0) }));
            let state =
                SlotState { history: history[..LENGTH - 2].to_vec(), biases: biases.into(), ..SlotState::default() };

            for column in run(slot, LENGTH - 2..LENGTH) {
                let seen = &history[..=column.cache_index];
                let mut logits = vec![-500.0; VOCABULARY];
                for token in LIKELY {
                    logits[token as usize] = random.between(-2.0, 2.0);
                }
                let mut ranked =
                    LIKELY.map(|token| (token, score(token, logits[token as usize], &sampler, &state, seen)));
                ranked.sort_by(|(_, a), (_, b)| b.total_cmp(a));
                let is_greedy = sampler.temperature == 0.0;
                expected.push(if is_greedy { ranked[0].0 } else { reference(&ranked, &sampler, column.cache_index) });
                step.inputs.floats_mut(INPUT).extend(logits);
                step.outputs.push(OutputColumn { column: step.columns.len(), sampler });
                step.columns.push(Column { token: seen.last().copied(), ..column });
            }
            step.slots.push(state);
        }
        assert_eq!(bench.execute(&step, &[TOKENS]).words(TOKENS), expected, "{}: case {case}", target.name);
    }
}

fn filters_keep_exactly_their_tokens(target: &Target) {
    let mut bench = bench(target, VOCABULARY);
    let ranked = [(700, 0.26), (3, 0.21), (1002, 0.16), (64, 0.12), (511, 0.12), (0, 0.07), (256, 0.06)];
    let logits = logits(&ranked.map(|(token, share)| (token, 9.0 + f32::ln(share))));
    let filter = |top_k, top_p, min_p| Sampler { top_k, top_p, min_p, ..PLAIN };
    // Each case is a sampler, and how many of the ranked tokens it keeps.
    let cases = [
        (PLAIN, 7),
        (filter(1, 1.0, 0.0), 1),
        (filter(3, 1.0, 0.0), 3),
        (filter(5000, 1.0, 0.0), 7),
        (filter(0, 0.0, 0.0), 1),
        (filter(0, 0.46, 0.0), 2),
        (filter(0, 0.48, 0.0), 3),
        (filter(0, 0.93, 0.0), 6),
        (filter(0, 1.0, 0.25), 6),
        (filter(0, 1.0, 0.6), 3),
        (filter(0, 1.0, 1.0), 1),
        // A token that ties with the last one kept stays.
        (filter(4, 1.0, 0.0), 5),
        (filter(0, 0.7, 0.0), 5),
        // Top-p shares out what top-k left, before min-p, and all come after the temperature.
        (filter(3, 0.7, 0.0), 2),
        (filter(0, 0.6, 0.6), 3),
        (Sampler { temperature: 0.5, ..filter(0, 0.6, 0.0) }, 2),
        (Sampler { temperature: 2.0, ..filter(0, 1.0, 0.6) }, 5),
    ];
    for (sampler, kept) in cases {
        // A kept token is missed once in ten million times.
        let drawn = BTreeSet::from_iter(draw(&mut bench, &logits, (0..256).map(|seed| Sampler { seed, ..sampler })));
        assert_eq!(drawn, ranked[..kept].iter().map(|&(token, _)| token).collect(), "{}: {sampler:?}", target.name);
    }
}

fn draws_follow_the_softmax(target: &Target) {
    let mut bench = bench(target, VOCABULARY);
    let mut random = Random(5);
    let likely: Vec<_> = (0..20).map(|index| (index * index * 2 + index, random.between(-1.0, 1.0))).collect();
    let odds = |logit: f32| (f64::from(logit) / 0.7).exp();
    let total: f64 = likely.iter().map(|&(_, logit)| odds(logit)).sum();
    // The positions of one seed must be as independent as the seeds, whose high half counts too.
    let samplers = |seed: u64| [Sampler { temperature: 0.7, seed: seed << 31, ..PLAIN }; 256];
    let drawn: Vec<_> = (0..16).flat_map(|seed| draw(&mut bench, &logits(&likely), samplers(seed))).collect();
    let deviation = |&(token, logit): &(u32, f32)| {
        let expected = drawn.len() as f64 * odds(logit) / total;
        let observed = drawn.iter().filter(|&&drawn| drawn == token).count() as f64;
        (observed - expected).powi(2) / expected
    };
    let chi_square: f64 = likely.iter().map(deviation).sum();
    // With 19 degrees of freedom, one in a thousand is above this.
    assert!(chi_square < 43.8, "{}: χ² is {chi_square}", target.name);
}

/// The tokens with their logits, the best first.
fn rank(logits: &[f32]) -> Vec<(u32, f32)> {
    let mut ranked: Vec<_> = (0..).zip(logits.iter().copied()).collect();
    ranked.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    ranked
}

/// The token that [`Sampler`] describes, found by walking down the ranking.
fn reference(ranked: &[(u32, f32)], sampler: &Sampler, position: usize) -> u32 {
    let kept = if sampler.top_k == 0 { ranked } else { &ranked[..sampler.top_k as usize] };
    let (_, best_logit) = ranked[0];
    let odds = |logit: f32| (f64::from(logit - best_logit) / f64::from(sampler.temperature)).exp();
    let mut missing = f64::from(sampler.top_p) * kept.iter().map(|&(_, logit)| odds(logit)).sum::<f64>();
    let mut winner = NO_TOKEN;
    let mut best_score = 0.0;
    for &(token, logit) in kept {
        if missing <= 0.0 || odds(logit) < sampler.min_p.into() {
            break;
        }
        missing -= odds(logit);
        let top_23_bits = mix(sampler.stream(position) ^ mix(token)) >> 9;
        let uniform = (f64::from(top_23_bits) + 0.5) / f64::from(1 << 23);
        let score = odds(logit) / -uniform.ln();
        if score > best_score {
            best_score = score;
            winner = token;
        }
    }
    winner
}

fn large_vocabulary(target: &Target) {
    for vocabulary in [151_669, 262_147] {
        check_draws(target, vocabulary);
    }
}

/// The noise is a hash, so every device must draw the very token that the reference does.
fn check_draws(target: &Target, vocabulary: usize) {
    let mut bench = bench(target, vocabulary);
    let mut logits = Random(9).values(vocabulary);
    logits[vocabulary - 1] = 3.5;
    let ranked = rank(&logits);
    assert_eq!(draw(&mut bench, &logits, [Sampler::GREEDY; 4]), [vocabulary as u32 - 1; 4]);
    for seed in 0..4 {
        let samplers = [(0, 1.0, 0.0), (40, 1.0, 0.0), (0, 0.3, 0.0), (3000, 0.8, 0.2)]
            .map(|(top_k, top_p, min_p)| Sampler { temperature: 0.8, top_k, top_p, min_p, seed, ..PLAIN });
        let expected: Vec<_> = (0..4).map(|position| reference(&ranked, &samplers[position], position)).collect();
        assert_eq!(draw(&mut bench, &logits, samplers), expected, "{}: seed {seed}", target.name);
    }
}

/// Every token is within a thousandth of the best, so that no histogram of distances tells any two apart.
fn flat_logits_are_filtered_exactly(target: &Target) {
    let vocabulary = 5003;
    let mut bench = bench(target, vocabulary);
    let logits: Vec<_> = (0..vocabulary).map(|token| (token * 1237 % vocabulary) as f32 * -1e-7).collect();
    let ranked = rank(&logits);
    for seed in 0..8 {
        let samplers = [(3, 1.0), (0, 0.0011), (2000, 1.0), (40, 0.11)].map(|(top_k, top_p)| Sampler {
            top_k,
            top_p,
            seed,
            ..PLAIN
        });
        let expected: Vec<_> = (0..4).map(|position| reference(&ranked, &samplers[position], position)).collect();
        assert_eq!(draw(&mut bench, &logits, samplers), expected, "{}: seed {seed}", target.name);
    }
}

fn logits_that_are_not_finite_give_no_token(target: &Target) {
    let mut bench = bench(target, VOCABULARY);
    let rows = [(1002, f32::NAN), (0, f32::INFINITY), (500, f32::NEG_INFINITY), (1, 0.0)];
    for sampler in [Sampler::GREEDY, Sampler { top_k: 5, top_p: 0.9, ..PLAIN }] {
        let outputs = (0..4).map(|column| OutputColumn { column, sampler }).collect();
        let step = Step {
            columns: run(0, 0..4),
            outputs,
            inputs: NamedRows::of(INPUT, rows.map(|odd| logits(&[odd, (8, 99.0)])).concat()),
            ..Step::default()
        };
        assert_eq!(bench.execute(&step, &[TOKENS]).words(TOKENS), [NO_TOKEN, NO_TOKEN, NO_TOKEN, 8], "{}", target.name);
    }
}

fn a_sampled_token_feeds_the_next_step(target: &Target) {
    let mut bench = bench(target, VOCABULARY);
    let step = |position: usize, tokens: [Option<u32>; 2], best: [u32; 2]| Step {
        columns: (0..2).map(|slot| Column { token: tokens[slot], ..run(slot, position..position + 1)[0] }).collect(),
        outputs: greedy(0..2),
        inputs: NamedRows::of(INPUT, best.map(|token| logits(&[(token, 1.0)])).concat()),
        ..Step::default()
    };
    // The tokens of two sequences at each position. Only the first are given; the device has sampled the rest.
    let chain = [[5, 6], [1002, 77], [300, 0], [9, 9]];
    let mut embedded = Vec::new();
    for position in 0..3 {
        let tokens = if position == 0 { chain[0].map(Some) } else { [None; 2] };
        let result = bench.execute(&step(position, tokens, chain[position + 1]), &[TOKENS, HIDDEN]);
        assert_eq!(result.words(TOKENS), chain[position + 1]);
        embedded.push(result.floats(HIDDEN).to_vec());
    }
    for (position, embedded) in embedded.into_iter().enumerate() {
        assert_eq!(embedded, bench.check_step(&step(position, chain[position].map(Some), [0; 2])).floats(HIDDEN));
    }
}
