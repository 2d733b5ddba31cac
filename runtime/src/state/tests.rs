//! State moves between slots, leases and back ends, and a sequence goes on from it.

use std::{ops::Range, sync::Arc};

use super::{Lease, snapshot::Prefix};
use crate::{
    Backend, ErrorKind, KvCache, Model, Wait,
    backend::{Column, OutputColumn, Sampler, Step},
    plan::LOGITS,
    tests::{builder, load, on_each_backend},
};

/// It has both caches and recurrent state.
const HYBRID: &str = "qwen35/model.gguf";
const SLOTS: usize = 2;
const BANKS_PER_SLOT: usize = 2;
/// This is past the first page of every back end.
const TOKENS: usize = 70;

fn lease(model: &Model) -> Lease {
    model.engine.state.lease(SLOTS, BANKS_PER_SLOT).wait().unwrap()
}

/// What [`feed`] leaves of the first [`TOKENS`].
fn prefix() -> Prefix {
    Prefix { tokens: TOKENS, banks: vec![1] }
}

/// Runs some tokens of a fixed text, and gives the logits of the last. A run from the start saves its state in the slot's
/// second bank, and any other loads it from there.
fn feed(lease: &Lease, slot: usize, positions: Range<usize>) -> Vec<f32> {
    let bank = Some(slot * BANKS_PER_SLOT + 1);
    let load = if positions.start == 0 { None } else { bank };
    let column = |position: usize| Column { load, ..Column::causal(Some(position as u32 * 7 % 290), slot, position) };
    let mut step = Step { columns: positions.map(column).collect(), ..Step::default() };
    let last = step.columns.len() - 1;
    if load.is_none() {
        step.columns[last].save = bank;
    }
    step.outputs.push(OutputColumn { column: last, sampler: Sampler::GREEDY });
    lease.runners().wait().unwrap()[0].run(&step, &[LOGITS]).wait().unwrap().floats(LOGITS).to_vec()
}

fn next_logits(lease: &Lease, slot: usize) -> Vec<f32> {
    feed(lease, slot, TOKENS..TOKENS + 1)
}

fn relative_distance(actual: &[f32], expected: &[f32]) -> f32 {
    let error: f32 = actual.iter().zip(expected).map(|(actual, expected)| (actual - expected).powi(2)).sum();
    (error / expected.iter().map(|expected| expected * expected).sum::<f32>()).sqrt()
}

fn a_copy_goes_on_with_the_same_bits(backend: Backend) {
    let model = load(builder(HYBRID, backend));
    let original = lease(&model);
    let other = lease(&model);
    feed(&original, 1, 0..TOKENS);
    model.engine.state.copy(original.slot(1), other.slot(0), &prefix()).wait().unwrap();
    assert_eq!(next_logits(&other, 0), next_logits(&original, 1));
    assert_ne!(next_logits(&other, 1), next_logits(&original, 1));
}

fn a_snapshot_of_the_cpu_serves_any_back_end(backend: Backend) {
    let cpu = load(builder(HYBRID, Backend::Cpu));
    let on_cpu = lease(&cpu);
    feed(&on_cpu, 0, 0..TOKENS);
    let snapshot = cpu.engine.state.read(on_cpu.slot(0), &prefix()).wait().unwrap();

    let model = load(builder(HYBRID, backend));
    let restored = lease(&model);
    model.engine.state.write(restored.slot(1), &snapshot).wait().unwrap();
    assert!(model.engine.state.read(restored.slot(1), &prefix()).wait().unwrap() == snapshot);
    let expected = next_logits(&on_cpu, 0);
    let distance = relative_distance(&next_logits(&restored, 1), &expected);
    let distance_without_state = relative_distance(&next_logits(&restored, 0), &expected);
    assert!(distance < 0.01 && distance_without_state > 0.1, "{distance} and {distance_without_state}");
}

on_each_backend!(a_copy_goes_on_with_the_same_bits, a_snapshot_of_the_cpu_serves_any_back_end);

#[test]
fn state_that_does_not_fit_is_refused_and_changes_nothing() {
    let model = load(builder(HYBRID, Backend::Cpu));
    let pool = &model.engine.state;
    let own = lease(&model);
    feed(&own, 0, 0..TOKENS);
    let before = pool.read(own.slot(0), &prefix()).wait().unwrap();

    let quantized = load(builder(HYBRID, Backend::Cpu).kv_cache(KvCache::Q8_0));
    let foreign = lease(&quantized);
    let snapshot = quantized.engine.state.read(foreign.slot(0), &prefix()).wait().unwrap();
    let given_back = lease(&model).slot(0);
    let errors = [
        pool.write(own.slot(0), &snapshot).wait(),
        pool.copy(given_back, own.slot(0), &prefix()).wait(),
        pool.copy(own.slot(SLOTS), own.slot(0), &prefix()).wait(),
        pool.copy(own.slot(1), own.slot(0), &Prefix { tokens: model.context() + 1, ..prefix() }).wait(),
        pool.copy(own.slot(1), own.slot(0), &Prefix { banks: vec![BANKS_PER_SLOT], ..prefix() }).wait(),
    ];
    assert_eq!(errors.map(|outcome| outcome.unwrap_err().kind()), [ErrorKind::InvalidInput; 5]);
    assert!(pool.read(own.slot(0), &prefix()).wait().unwrap() == before);
}

#[test]
fn a_lease_gives_its_memory_back() {
    let model = load(builder(HYBRID, Backend::Cpu));
    // Each store holds the device.
    let holders = || Arc::strong_count(&model.engine.device);
    let before = holders();
    let lease = lease(&model);
    assert!(holders() > before);
    drop(lease);
    assert_eq!(holders(), before);
}
