//! Continuous batching: sequences share the steps of one model, and so its reads of the weights.
//!
//! The scheduler also reuses prefixes, keeps steps in flight and verifies drafts. It shares only steps whose kernels are
//! batch-invariant, so batching does not change a reply. It knows nothing of text.

mod drafts;
mod policy;
mod scoring;
mod sequence;
mod steering;
mod steps;

use std::{
    collections::VecDeque,
    ops::{Index, IndexMut},
    sync::Arc,
};

use sequence::Run;
pub(crate) use sequence::{Request, Sequence};
pub use steering::Guide;
pub(crate) use steering::{Logprobs, Steering};

use crate::{
    Draft, Result,
    backend::Runner,
    engine::{Engine, Lookahead, Speculation},
    error::error,
};

pub(crate) struct Scheduler {
    engine: Arc<Engine>,
    pub runner: Runner,
    draft_head: Option<Runner>,
    speculation: Speculation,
    /// The sequence in each slot.
    sequences: Vec<Sequence>,
    max_steps_in_flight: usize,
    /// The runs of each step whose tokens have not been received, the oldest step first.
    in_flight: VecDeque<Vec<Run>>,
    steps_submitted: u64,
}

impl Scheduler {
    pub async fn new(engine: Arc<Engine>, speculation: Speculation, slots: usize) -> Result<Self> {
        let lookahead = Lookahead::new(engine.device.capabilities(), &engine.trunk, speculation, slots);
        let mut runners = engine.state.lease(slots, lookahead.banks_per_slot).await?.into_iter();
        let runner = runners.next().ok_or_else(|| error!(InvalidModel, "the model has no graph"))?;
        let draft_head = if speculation.source == Draft::Mtp { runners.next() } else { None };
        Ok(Self {
            engine,
            runner,
            draft_head,
            speculation,
            sequences: (0..slots).map(|slot| Sequence::new(slot, lookahead.banks_per_slot)).collect(),
            max_steps_in_flight: lookahead.steps_in_flight,
            in_flight: VecDeque::new(),
            steps_submitted: 0,
        })
    }

    /// Turns a slot to a prompt that has passed [`Engine::check`], keeping as much as it shares with the last one.
    pub fn begin(&mut self, slot: usize, request: Request) {
        self.abandon_steps_of(slot);
        self.sequences[slot].begin(request, self.engine.trunk.context);
    }

    /// Forgets a slot's steps in flight, and what was computed past `tokens`.
    pub fn rewind(&mut self, slot: usize, tokens: usize) {
        self.abandon_steps_of(slot);
        self[slot].rewind(tokens);
    }

    /// Completes one step: a chunk of one prompt, or new tokens for several sequences. Some sequence must not be over.
    ///
    /// A sequence that fails keeps its error. If the device fails, all do, and this gives the error too.
    pub async fn advance(&mut self) -> Result<()> {
        let outcome = self.complete_step().await;
        if let Err(error) = &outcome {
            self.in_flight.clear();
            for sequence in &mut self.sequences {
                sequence.fail(error.clone());
            }
        }
        outcome
    }

    async fn complete_step(&mut self) -> Result<()> {
        if self.slot_in_flight().is_some_and(|slot| self[slot].is_over()) {
            self.in_flight.clear();
        }
        if self.in_flight.is_empty() {
            // The device may still be running steps that have been abandoned.
            self.runner.drain().await?;
        }
        while self.in_flight.is_empty() || self.may_run_ahead() {
            self.submit_next_step().await?;
        }
        self.receive_oldest_step().await
    }

    /// The slot whose steps are in flight. Between calls of [`Self::advance`] no other has a part in them.
    fn slot_in_flight(&self) -> Option<usize> {
        Some(self.in_flight.front()?.first()?.slot)
    }

    fn abandon_steps_of(&mut self, slot: usize) {
        if self.slot_in_flight() == Some(slot) {
            self.in_flight.clear();
        }
    }

    #[cfg(test)]
    pub fn vocabulary(&self) -> usize {
        self.engine.vocabulary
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
