//! Continuous batching: sequences share the steps of one model, and so its reads of the weights.
//!
//! The scheduler also shares prefixes, keeps steps in flight and verifies drafts. It puts together only columns whose
//! kernels are batch-invariant, so batching does not change a reply. It knows nothing of text.

mod admission;
mod drafts;
mod ngrams;
mod policy;
mod run;
mod scoring;
mod sequence;
mod spans;
mod steering;
mod steps;

use std::{
    collections::VecDeque,
    ops::{Index, IndexMut},
    sync::Arc,
};

use run::Run;
pub(crate) use sequence::{Request, Sequence};
pub(crate) use spans::{Span, SpanRows, SpanSource};
pub use steering::Guide;
pub(crate) use steering::{Logprobs, Steering};

use crate::{
    Draft, Result,
    backend::Runner,
    engine::{Engine, Lookahead, Speculation},
    error::error,
    sort::sort_by_key,
    state::{Export, Import, Slots},
};

pub(crate) struct Scheduler {
    engine: Arc<Engine>,
    pub runner: Runner,
    draft_head: Option<Runner>,
    _slots: Slots,
    speculation: Speculation,
    /// The sequence in each slot.
    sequences: Vec<Sequence>,
    max_steps_in_flight: usize,
    /// The runs of each step whose tokens have not been received, the oldest step first.
    in_flight: VecDeque<Vec<Run>>,
    /// It counts arrivals and steps, and so orders both.
    clock: u64,
}

impl Scheduler {
    pub async fn new(engine: Arc<Engine>, speculation: Speculation, slots: usize) -> Result<Self> {
        let lookahead = Lookahead::new(engine.device.capabilities(), &engine.trunk, speculation);
        let mut runners = engine.state.runners(slots).await?.into_iter();
        let runner = runners.next().ok_or_else(|| error!(InvalidModel, "the model has no graph"))?;
        let draft_head = if speculation.source == Draft::Mtp { runners.next() } else { None };
        Ok(Self {
            _slots: engine.state.add_slots(slots),
            engine,
            runner,
            draft_head,
            speculation,
            sequences: (0..slots).map(|_| Sequence::default()).collect(),
            max_steps_in_flight: lookahead.steps_in_flight,
            in_flight: VecDeque::new(),
            clock: 0,
        })
    }

    /// Turns a slot to a prompt that has passed [`Engine::check`]. It starts in a later step, once the pool has room.
    pub fn begin(&mut self, slot: usize, request: Request) {
        self.abandon(slot);
        self.clock += 1;
        let mut sequence = Sequence::new(request, &self.engine, self.clock);
        // It will never start, but the caller may be asking just how much is cached.
        if sequence.is_over() {
            sequence.counts.reused = self.engine.state.known(sequence.reusable_path()).reusable;
        }
        self.sequences[slot] = sequence;
    }

    /// What the pool has of the slot's latest sequence.
    pub fn export(&mut self, slot: usize) -> Result<Export> {
        self.abandon(slot);
        let sequence = &self[slot];
        let forks: Vec<_> = sequence.marks.iter().map(|mark| mark.tokens).collect();
        self.engine.state.export(sequence.path(sequence.tokens().len()), &forks)
    }

    /// Offers a saved state to all sequences, and makes it the slot's latest.
    pub fn restore(&mut self, slot: usize, import: Import) {
        self.abandon(slot);
        self.sequences[slot] = Sequence::restored(import.publish());
    }

    /// Gives the next token to every sequence that decodes, and takes some prompts further. One must not be over.
    ///
    /// A sequence that fails keeps its error. If the device fails, all do, and this gives the error too.
    pub async fn advance(&mut self) -> Result<()> {
        let outcome = self.complete_round().await;
        if let Err(error) = &outcome {
            self.in_flight.clear();
            for slot in self.active_slots() {
                self[slot].fail(error.clone());
            }
            // A copy of a page may have been lost with the step.
            self.engine.state.forget();
        }
        outcome
    }

    async fn complete_round(&mut self) -> Result<()> {
        if self.slot_in_flight().is_some_and(|slot| self[slot].is_over()) {
            self.in_flight.clear();
        }
        if self.in_flight.is_empty() {
            // The device may still be running steps that have been abandoned.
            self.runner.drain().await?;
            self.admit().await?;
            self.tend_spans().await;
            let turns = self.turns_with_room().await?;
            for step in self.group_into_steps(turns) {
                self.receive_oldest_step().await?;
                self.submit_step(&step).await?;
            }
        }
        self.run_ahead().await?;
        self.receive_oldest_step().await
    }

    /// The slot whose steps are in flight. Between calls of [`Self::advance`] no other has a part in them.
    fn slot_in_flight(&self) -> Option<usize> {
        Some(self.in_flight.front()?.first()?.slot)
    }

    fn abandon(&mut self, slot: usize) {
        if self.slot_in_flight() == Some(slot) {
            self.in_flight.clear();
        }
        self[slot].stop();
    }

    /// The slots whose sequences are not over, from the one that came first.
    fn active_slots(&self) -> Vec<usize> {
        let mut slots: Vec<_> = (0..self.sequences.len()).filter(|&slot| !self[slot].is_over()).collect();
        sort_by_key(&mut slots, |&slot| self[slot].arrival);
        slots
    }

    /// Those of them that hold pages.
    fn running_slots(&self) -> Vec<usize> {
        let mut slots = self.active_slots();
        slots.retain(|&slot| self[slot].is_running());
        slots
    }

    #[cfg(test)]
    pub fn vocabulary(&self) -> usize {
        self.engine.vocabulary
    }

    /// It grows by one with each step, and with each sequence.
    #[cfg(test)]
    pub fn steps_submitted(&self) -> u64 {
        self.clock
    }

    #[cfg(test)]
    pub fn steps_in_flight(&self) -> usize {
        self.in_flight.len()
    }
}

impl Index<usize> for Scheduler {
    type Output = Sequence;

    fn index(&self, slot: usize) -> &Sequence {
        &self.sequences[slot]
    }
}

impl IndexMut<usize> for Scheduler {
    fn index_mut(&mut self, slot: usize) -> &mut Sequence {
        &mut self.sequences[slot]
    }
}
