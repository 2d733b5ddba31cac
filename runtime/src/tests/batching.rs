//! Batching does not change a reply.

use super::*;
use crate::{Draft, backend::Bias, engine::Speculation, scheduler::Steering};

/// Prompts of several steps and of one token, greedy and sampled, of which one draws on the host.
fn requests() -> Vec<Request> {
    let request = |index: usize| {
        let prompt = (0..[1, 3, 170, 9, 2, 30][index]).map(|at| (at * (index as u32 + 2) + 5) % 11 + 40).collect();
        let sampler = Sampler {
            temperature: (index % 2) as f32,
            repetition_penalty: 0.7,
            frequency_penalty: (index % 3) as f32 / 4.0,
            seed: index as u64,
            ..Sampler::GREEDY
        };
        let biases = (0..index as u32 % 4).map(|nth| Bias { token: 40 + index as u32 + nth, amount: 2.0 }).collect();
        let steering = Steering { guide: None, alternatives: (index == 4).then_some(0), biases };
        Request { sampler, steering, ..Request::greedy(prompt, 10 + index) }
    };
    (0..6).map(request).collect()
}

pub(super) fn scheduler(model: &Model, slots: usize) -> Scheduler {
    Scheduler::new(model.engine.clone(), model.engine.speculation, slots).wait().unwrap()
}

fn advance(batch: &mut Scheduler, steps: usize) {
    for _ in 0..steps {
        batch.advance().wait().unwrap();
    }
}

/// Gives the number of steps that it took.
pub(super) fn finish(batch: &mut Scheduler, slots: usize) -> usize {
    let mut steps = 0;
    while (0..slots).any(|slot| !batch[slot].is_over()) {
        advance(batch, 1);
        steps += 1;
    }
    steps
}

fn batching_changes_no_token(backend: Backend) {
    let models = [
        ("qwen35/model.gguf", Draft::None),
        ("bonsai2/ptq1_0.gguf", Draft::Mtp),
        ("qwen38-flash-next/hf", Draft::Ngram),
    ];
    // A software GPU takes long to compile a model's kernels.
    for (path, draft) in models.into_iter().take(if backend == Backend::Cpu { 3 } else { 1 }) {
        let model = load(builder(path, backend).draft(draft));
        let mut alone = sequence(&model);
        let mut together = scheduler(&model, 6);
        for (slot, request) in requests().into_iter().enumerate() {
            together.begin(slot, request);
        }
        let steps = finish(&mut together, 6);
        let mut steps_alone = 0;
        for (slot, request) in requests().into_iter().enumerate() {
            let length = request.prompt.len() + request.max_tokens;
            alone.begin(0, Request { most_reused: 0, ..request });
            steps_alone += finish(&mut alone, 1);
            assert_eq!(together[slot].tokens(), alone[0].tokens(), "{path}, {slot}");
            assert_eq!(alone[0].tokens().len(), length, "{path}, {slot}");
            assert_eq!(together[slot].counts.accepted, alone[0].counts.accepted, "{path}, {slot}");
        }
        assert!(2 * steps < steps_alone, "{path}: {steps} steps together, {steps_alone} alone");
    }
}

/// With a draft each, they fill all 32 columns.
fn sixteen_sequences_decode_in_one_step(backend: Backend) {
    const SEQUENCES: usize = 16;
    const TOKENS: usize = 8;
    let request = |slot: usize| {
        let sampler = Sampler { temperature: 1.0, top_k: 20, seed: slot as u64, ..Sampler::GREEDY };
        Request { sampler, ..Request::greedy(vec![40 + slot as u32], TOKENS) }
    };
    let model = load(builder("qwen3/hf", backend).quantize(crate::Quantization::Q4_0));
    let mut alone = sequence(&model);
    let mut expected = Vec::new();
    for slot in 0..SEQUENCES {
        alone.begin(0, request(slot));
        finish(&mut alone, 1);
        expected.push(alone[0].tokens().to_vec());
    }
    for tokens in [0, 1] {
        let speculation = Speculation { source: Draft::None, tokens };
        let mut together = Scheduler::new(model.engine.clone(), speculation, SEQUENCES).wait().unwrap();
        for slot in 0..SEQUENCES {
            together.begin(slot, request(slot));
        }
        while (0..SEQUENCES).any(|slot| together[slot].tokens().len() == 1) {
            advance(&mut together, 1);
        }
        let steps = together.steps_submitted();
        advance(&mut together, 1);
        assert_eq!(together.steps_submitted(), steps + 1);
        assert!((0..SEQUENCES).all(|slot| together[slot].tokens().len() > 2));
        finish(&mut together, SEQUENCES);
        assert_eq!(Vec::from_iter((0..SEQUENCES).map(|slot| together[slot].tokens())), expected);
    }
}

/// A server's only client has steps in flight. Clients that join, and slots that are used again, change no reply.
fn steps_stay_in_flight_for_a_lone_client(backend: Backend) {
    let model = load(builder("qwen35/model.gguf", backend));
    let expected = [7, 8, 9].map(|first| generate(&mut sequence(&model), &[first, 5], 12, Sampler::GREEDY));
    let mut batch = scheduler(&model, 3);

    batch.begin(1, Request::greedy(vec![7, 5], 12));
    advance(&mut batch, 3);
    assert_eq!(batch.steps_in_flight() > 0, backend != Backend::Cpu);
    batch.begin(2, Request::greedy(vec![8, 5], 12));
    finish(&mut batch, 3);
    assert_eq!([1, 2].map(|slot| &batch[slot].tokens()[2..]), expected[..2]);

    // One is cancelled with steps in flight, and the next client takes another slot, or the same.
    for next in [2, 0] {
        batch.begin(0, Request::greedy(vec![6, 5], 12));
        advance(&mut batch, 2);
        batch[0].stop();
        batch.begin(next, Request::greedy(vec![9, 5], 12));
        finish(&mut batch, 3);
        assert_eq!(batch[next].tokens()[2..], expected[2]);
    }
}

on_each_backend!(
    batching_changes_no_token,
    sixteen_sequences_decode_in_one_step,
    steps_stay_in_flight_for_a_lone_client
);

/// So on the CPU, neither batching nor prefix reuse can change a reply.
#[test]
fn on_the_cpu_a_step_of_any_width_gives_the_same_bits() {
    // Past the first split of attention.
    let tokens: Vec<u32> = (0..560).map(|index| index * 7 % 290).collect();
    let paths = [
        "mixed-types/model.gguf",
        "gemma3/model.gguf",
        "qwen35-moe/model.gguf",
        "bonsai2/ptq1_0.gguf",
        "qwen38-flash-next/hf",
    ];
    for path in paths {
        let mut sequence = sequence(&load(builder(path, Backend::Cpu).context(560)));
        let narrow = logits(&mut sequence, &tokens, 4);
        assert!([7, 144].into_iter().all(|chunk| logits(&mut sequence, &tokens, chunk) == narrow), "{path}");
    }
}

/// However many prompts there are, a round takes the same number of their tokens, and so the same time.
fn a_stream_gets_a_token_in_every_round(backend: Backend) {
    const PROMPT_TOKENS: usize = 900;
    const ROUNDS: usize = 3;
    let model = load(builder("qwen3/model.gguf", backend).context(1000));
    let prompt_tokens_of_rounds = |prompts: usize| {
        model.engine.state.forget();
        let mut batch = scheduler(&model, 1 + prompts);
        batch.begin(0, Request::greedy(vec![1, 2], 100));
        for slot in 1..=prompts {
            batch.begin(slot, Request::greedy(vec![7 + slot as u32; PROMPT_TOKENS], 10));
        }
        advance(&mut batch, 1);
        let computed = |batch: &Scheduler| (1..=prompts).map(|slot| batch[slot].computed()).sum::<usize>();
        let before = computed(&batch);
        for round in 1..=ROUNDS - 1 {
            advance(&mut batch, 1);
            assert_eq!(batch[0].tokens().len(), 3 + round);
        }
        computed(&batch) - before
    };
    let beside_one = prompt_tokens_of_rounds(1);
    assert!(beside_one > 0);
    assert_eq!(prompt_tokens_of_rounds(7), beside_one);
}

on_each_backend!(a_stream_gets_a_token_in_every_round);

#[test]
fn a_short_prompt_does_not_wait_for_a_long_one() {
    let model = load(builder("qwen3/model.gguf", Backend::Cpu).context(2000));
    let mut batch = scheduler(&model, 2);
    batch.begin(0, Request::greedy(vec![7; 1900], 10));
    batch.begin(1, Request::greedy(vec![8; 60], 10));
    advance(&mut batch, 11);
    assert_eq!([0, 1].map(|slot| batch[slot].tokens().len()), [1900, 70]);
}

#[test]
fn more_sequences_than_a_step_takes_all_get_a_token_in_a_round() {
    const SEQUENCES: usize = 200;
    let model = load(builder("qwen3/model.gguf", Backend::Cpu));
    let mut batch = scheduler(&model, SEQUENCES);
    for slot in 0..SEQUENCES {
        batch.begin(slot, Request::greedy(vec![slot as u32], 100));
    }
    let lengths = |batch: &Scheduler| Vec::from_iter((0..SEQUENCES).map(|slot| batch[slot].tokens().len()));
    while lengths(&batch).contains(&1) {
        advance(&mut batch, 1);
    }
    let expected: Vec<_> = lengths(&batch).iter().map(|length| length + 1).collect();
    advance(&mut batch, 1);
    assert_eq!(lengths(&batch), expected);
}
