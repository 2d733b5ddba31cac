//! The stores of whole models: state moves between back ends, survives growth, and does not depend on a prompt's cuts.

use std::{ops::Range, sync::Arc, thread};

use super::bench::{bits, greedy};
use crate::{
    Backend, ErrorKind, Model, Wait,
    backend::{ByPiece, Column, Piece, Runner, Section, SlotState, StateStore, Step},
    plan::{CacheId, LOGITS, PAGE, StateId},
    tests::{builder, load, on_each_backend},
};

on_each_backend!(
    the_state_of_the_cpu_serves_any_back_end,
    steps_go_on_while_another_thread_grows_the_store,
    a_refusal_leaves_the_store_as_it_was,
    a_prompt_has_the_same_bits_however_it_is_cut,
);

/// It has both caches and recurrent state.
const HYBRID: &str = "qwen35/model.gguf";
const SLOTS: usize = 2;
/// A slot has this many pages, and as many banks.
const PIECES_PER_SLOT: usize = 2;
/// This is past the first page.
const TOKENS: usize = 70;

/// Sequences of a fixed text, each with pieces of its own.
struct Sequences {
    store: Arc<dyn StateStore>,
    runner: Runner,
    /// The bank that has the latest state of each slot.
    banks: [usize; SLOTS],
}

fn pages_of(slot: usize) -> Vec<u32> {
    (0..PIECES_PER_SLOT).rev().map(|nth| (slot * PIECES_PER_SLOT + nth) as u32).collect()
}

impl Sequences {
    fn new(model: &Model) -> Self {
        let engine = &model.engine;
        let store = engine.device.clone().allocate_state(&engine.trunk).wait().unwrap();
        let runner = Runner::new(&*engine.device, engine.trunk.clone(), store.clone(), SLOTS).wait().unwrap();
        for piece in Piece::ALL {
            store.grow(piece, SLOTS * PIECES_PER_SLOT).wait().unwrap();
        }
        Self { store, runner, banks: std::array::from_fn(|slot| slot * PIECES_PER_SLOT) }
    }

    /// Runs some tokens of each of these slots in one step, and gives the logits of each run's last.
    fn feed(&mut self, runs: &[(usize, Range<usize>)], is_prompt: bool) -> Vec<Vec<f32>> {
        let mut step = Step { is_prompt, ..Step::default() };
        let graph = self.runner.graph.clone();
        for (slot, positions) in runs.iter().cloned() {
            let text: Vec<_> = (0..positions.end as u32).map(|position| position * 7 % 250).collect();
            for input in &graph.inputs {
                let lookup = input.lookup.as_ref().unwrap();
                for position in positions.clone() {
                    lookup.look_up(&text[..=position], step.inputs.floats_mut(input.name)).wait().unwrap();
                }
            }
            let load = (positions.start > 0).then_some(self.banks[slot]);
            step.columns.extend(positions.map(|at| Column { load, ..Column::causal(Some(text[at]), slot, at) }));
            self.banks[slot] ^= 1;
            let last = step.columns.len() - 1;
            step.columns[last].save = Some(self.banks[slot]);
            step.outputs.extend(greedy([last]));
            step.slots.push(SlotState { pages: pages_of(slot), window_pages: pages_of(slot), ..SlotState::default() });
        }
        let outputs = self.runner.run(&step, &[LOGITS]).wait().unwrap();
        let logits = outputs.floats(LOGITS);
        logits.chunks(logits.len() / runs.len()).map(<[f32]>::to_vec).collect()
    }

    fn next_logits(&mut self, slot: usize, position: usize) -> Vec<f32> {
        self.feed(&[(slot, position..position + 1)], false).remove(0)
    }

    /// All that a slot has after [`TOKENS`]. Each page is a section of its own.
    fn sections(&self, slot: usize) -> Vec<Section> {
        let shape = self.store.shape();
        let mut sections = Vec::new();
        for id in (0..shape.caches.len()).map(CacheId) {
            for (start, page) in (0..TOKENS).step_by(PAGE).zip(pages_of(slot)) {
                sections.push(Section::Cache { id, tokens: start..TOKENS.min(start + PAGE), pages: vec![page] });
            }
        }
        let bank = self.banks[slot];
        sections.extend((0..shape.recurrent.len()).map(|index| Section::Bank { id: StateId(index), bank }));
        sections
    }

    fn read(&self, slot: usize) -> Vec<Vec<u8>> {
        self.sections(slot).iter().map(|section| self.store.read(section).wait().unwrap()).collect()
    }
}

fn relative_distance(actual: &[f32], expected: &[f32]) -> f32 {
    let error: f32 = actual.iter().zip(expected).map(|(actual, expected)| (actual - expected).powi(2)).sum();
    (error / expected.iter().map(|expected| expected * expected).sum::<f32>()).sqrt()
}

fn the_state_of_the_cpu_serves_any_back_end(backend: Backend) {
    let mut on_cpu = Sequences::new(&load(builder(HYBRID, Backend::Cpu)));
    on_cpu.feed(&[(0, 0..TOKENS)], true);
    let saved = on_cpu.read(0);

    let mut restored = Sequences::new(&load(builder(HYBRID, backend)));
    for (section, bytes) in restored.sections(1).iter().zip(&saved) {
        restored.store.write(section, bytes).wait().unwrap();
    }
    assert!(restored.read(1) == saved);
    let expected = on_cpu.next_logits(0, TOKENS);
    let distance = relative_distance(&restored.next_logits(1, TOKENS), &expected);
    let distance_without_state = relative_distance(&restored.next_logits(0, TOKENS), &expected);
    assert!(distance < 0.01 && distance_without_state > 0.1, "{distance} and {distance_without_state}");
}

fn steps_go_on_while_another_thread_grows_the_store(backend: Backend) {
    const STEPS: usize = 8;
    let mut sequences = Sequences::new(&load(builder(HYBRID, backend)));
    let expected: Vec<_> = (0..STEPS).map(|position| sequences.next_logits(0, position)).collect();
    let store = sequences.store.clone();
    for (position, expected) in expected.iter().enumerate() {
        let count = SLOTS * PIECES_PER_SLOT + 2 * position;
        thread::scope(|scope| {
            for added in [1, 2] {
                let store = &store;
                scope.spawn(move || Piece::ALL.map(|piece| store.grow(piece, count + added).wait().unwrap()));
            }
            assert!(sequences.next_logits(1, position) == *expected, "at {position}");
        });
        assert_eq!(store.counts(), ByPiece::from_fn(|piece| if piece == Piece::WindowPage { 0 } else { count + 2 }));
    }
}

fn a_refusal_leaves_the_store_as_it_was(backend: Backend) {
    let model = load(builder(HYBRID, backend));
    let mut sequences = Sequences::new(&model);
    let expected = [0, 1].map(|position| sequences.next_logits(0, position));
    sequences.next_logits(1, 0);

    let store = sequences.store.clone();
    let [room] = model.engine.device.rooms(&[&model.engine.trunk])[..] else { panic!("a plain device has one room") };
    assert!(room.piece_bytes[Piece::Page] > 0 && room.piece_bytes[Piece::WindowPage] == 0);
    let affordable = room.free_bytes.map_or(u64::MAX, |free| 2 * free / room.piece_bytes[Piece::Page]);
    let too_many = affordable.min(room.most_pieces[Piece::Page] as u64) as usize + 1;
    assert_eq!(store.grow(Piece::Page, too_many).wait().unwrap_err().kind(), ErrorKind::OutOfMemory);

    let beyond = store.counts()[Piece::Page] as u32;
    let cache = |tokens, pages| Section::Cache { id: CacheId(0), tokens, pages };
    let errors = [
        store.copy(Piece::Page, beyond, pages_of(1)[0]),
        store.copy(Piece::Bank, 0, 1),
        store.write(&cache(0..1, pages_of(1)), &[0; 4]).wait(),
        store.read(&cache(0..1, vec![beyond])).wait().map(drop),
        store.read(&cache(1..2, vec![0])).wait().map(drop),
        store.read(&cache(0..TOKENS, vec![0])).wait().map(drop),
        store.read(&Section::Bank { id: StateId(0), bank: SLOTS * PIECES_PER_SLOT }).wait().map(drop),
    ];
    assert_eq!(errors.map(|outcome| outcome.unwrap_err().kind()), [ErrorKind::InvalidInput; 7]);
    assert!(sequences.next_logits(1, 1) == expected[1]);
}

fn a_prompt_has_the_same_bits_however_it_is_cut(backend: Backend) {
    // The one has experts, recurrent state and sparse attention, and the other windows and shared caches.
    for path in ["qwen38-flash-next/hf", "gemma4/model.gguf"] {
        let mut sequences = Sequences::new(&load(builder(path, backend)));
        let expected = bits(&sequences.feed(&[(0, 0..TOKENS)], true)[0]);
        let state = sequences.read(0);
        sequences.feed(&[(1, 0..3)], true);
        sequences.feed(&[(0, 0..9), (1, 3..TOKENS - 1)], true);
        let last = sequences.feed(&[(1, TOKENS - 1..TOKENS)], true);
        assert!(sequences.read(1) == state, "{path}");
        assert!(bits(&last[0]) == expected, "{path}");
    }
}
