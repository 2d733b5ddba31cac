//! Sequences that share the steps of one runner, and so its reads of the weights.
//!
//! Only steps in which a column's bits do not depend on its neighbours are shared, so batching does not change a reply.

use std::{
    cmp::Reverse,
    collections::VecDeque,
    ops::{Index, IndexMut},
    sync::Arc,
};

use super::{
    Draft, Request, Runner, Sequence, Speculation,
    drafts::{self, Unseen},
    sequence::{NOT_FINITE, Piece, Row},
};
use crate::{
    Result,
    backend::{Device, Step},
    engine::Engine,
    error::ensure,
    plan::{Graph, LOGITS, MAX_COLUMNS, MAX_DECODE_COLUMNS, MAX_DECODE_RUN, TOKENS, Work},
};

pub(crate) struct Scheduler {
    engine: Arc<Engine>,
    pub runner: Runner,
    mtp: Option<Runner>,
    speculation: Speculation,
    /// By slot.
    sequences: Vec<Sequence>,
    /// Steps that may be in flight.
    depth: usize,
    in_flight: VecDeque<Vec<Piece>>,
    /// Steps submitted so far.
    steps: u64,
}

/// The most copies of recurrent state that a sequence keeps.
pub(crate) const MOST_BANKS: usize = 2 + MAX_DECODE_RUN;
/// Columns times positions in a step. Deep in a context the steps narrow, so that each stays short.
const MAX_ATTENDED: usize = 1 << 23;
/// The widest step that others wait for, on a device whose results do not depend on the width.
const SHARED_COLUMNS: usize = 48;
/// No step of a prompt is narrowed below this.
const MIN_PROMPT_COLUMNS: usize = 16;
/// Each step in flight costs every slot a copy of its recurrent state, and two already hide the wait for a token.
const RECURRENT_SERVER_DEPTH: usize = 2;

impl Scheduler {
    pub async fn new(engine: Arc<Engine>, speculation: Speculation, slots: usize) -> Result<Self> {
        let (depth, banks) = Self::depth_and_banks(&*engine.device, &engine.trunk, speculation, slots);
        let runner = Runner::new(&engine.device, &engine.trunk, slots, slots * banks).await?;
        let mtp = match (&engine.draft_head, speculation.source) {
            (Some(graph), Draft::Mtp) => Some(Runner::new(&engine.device, graph, slots, 0).await?),
            _ => None,
        };
        let sequences = (0..slots).map(|slot| Sequence::new(slot, banks)).collect();
        Ok(Self { engine, runner, mtp, speculation, sequences, depth, in_flight: VecDeque::new(), steps: 0 })
    }

    /// The steps that may be in flight, and the copies of recurrent state that each sequence keeps.
    pub fn depth_and_banks(
        device: &dyn Device,
        trunk: &Graph,
        speculation: Speculation,
        slots: usize,
    ) -> (usize, usize) {
        // Drafts and the n-gram table each need a step's tokens before the next one.
        let mut depth = if speculation.tokens > 0 || trunk.looks_up_tokens() { 1 } else { device.capabilities().depth };
        if slots > 1 && !trunk.states.is_empty() {
            depth = depth.min(RECURRENT_SERVER_DEPTH);
        }
        // One that a step loads, one that is pinned, and those that may yet be given up.
        (depth, if trunk.states.is_empty() { 0 } else { 2 + depth.max(speculation.tokens + 1) })
    }

    /// Of `free`, the slot whose cache is mostly this prompt's start, or else the one that has been idle longest.
    pub fn best_slot(&self, free: impl Iterator<Item = usize>, prompt: &[u32]) -> Option<usize> {
        free.max_by_key(|&slot| {
            let (sequence, shared) = (&self[slot], self[slot].shared_with(prompt));
            (if 2 * shared >= sequence.tokens().len().min(prompt.len()) { shared } else { 0 }, Reverse(sequence.served))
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

    /// The slot whose steps are in flight. Between calls of [`Self::advance`] no other has a part in them.
    fn slot_in_flight(&self) -> Option<usize> {
        Some(self.in_flight.front()?.first()?.slot)
    }

    #[cfg(test)]
    pub fn steps_in_flight(&self) -> usize {
        self.in_flight.len()
    }

    fn abandon_steps_of(&mut self, slot: usize) {
        if self.slot_in_flight() == Some(slot) {
            self.in_flight.clear();
        }
    }

    /// Completes one step: a piece of one prompt, or new tokens for several sequences. One must not be over.
    ///
    /// A sequence that fails keeps its error. If the device fails, all do, and this gives the error too.
    pub async fn advance(&mut self) -> Result<()> {
        if self.slot_in_flight().is_some_and(|slot| self[slot].is_over()) {
            self.in_flight.clear();
        }
        let advanced = async {
            if self.in_flight.is_empty() {
                self.runner.drain().await?;
            }
            while self.in_flight.is_empty() || self.may_run_ahead() {
                self.submit().await?;
            }
            self.receive().await
        };
        advanced.await.inspect_err(|error| {
            self.in_flight.clear();
            self.sequences.iter_mut().for_each(|sequence| sequence.fail(error.clone()));
        })
    }

    fn active_slots(&self) -> impl Iterator<Item = usize> {
        (0..self.sequences.len()).filter(|&slot| !self[slot].is_over())
    }

    /// Whether a step can start from a token that has not left the device. With several sequences it cannot, since
    /// their tokens decide who goes next.
    fn may_run_ahead(&self) -> bool {
        let Some(slot) = self.slot_in_flight() else { return false };
        let only = &self[slot];
        self.in_flight.len() < self.depth
            && self.active_slots().eq([slot])
            && !only.steering.needs_logits()
            && (only.tokens().len()..only.limit.saturating_sub(1)).contains(&only.computed)
    }

    /// The most columns of a prompt that a step from position `start` takes, so that each of its ops stays short.
    fn prompt_chunk_at(&self, start: usize) -> usize {
        let trunk = &self.engine.trunk;
        let heaviest = trunk.nodes.iter().map(|node| Work::of(&node.op, trunk).of_column_at(start)).max();
        let affordable = self.engine.device.capabilities().max_op_work / heaviest.unwrap_or(0).max(1);
        let by_depth = MAX_ATTENDED / start.max(1);
        (affordable.min(by_depth as u64) as usize).max(MIN_PROMPT_COLUMNS)
    }

    /// The slots of the next step, and the most columns of a prompt in it. Whoever has waited longest goes first.
    fn choose(&self) -> (Vec<usize>, usize) {
        let mut slots: Vec<_> = self.active_slots().collect();
        slots.sort_by_key(|&slot| self[slot].served);
        let capabilities = self.engine.device.capabilities();
        let uniform = capabilities.preferences.uniform;
        let shared = if uniform { SHARED_COLUMNS.min(capabilities.prefill_columns) } else { MAX_DECODE_COLUMNS };
        let prompt = if uniform && slots.len() > 1 { shared } else { capabilities.prefill_columns };
        if slots.first().is_some_and(|&slot| self[slot].is_in_prompt()) {
            slots.truncate(1);
        } else {
            slots.retain(|&slot| !self[slot].is_in_prompt());
            slots.truncate(shared / (1 + self.speculation.tokens));
        }
        (slots, prompt)
    }

    async fn submit(&mut self) -> Result<()> {
        let ((slots, most), mut step, mut pieces) = (self.choose(), Step::default(), Vec::new());
        ensure!(!slots.is_empty(), InvalidInput, "there is nothing to generate");
        for slot in slots {
            let (start, known) = (self[slot].computed, self[slot].tokens().len());
            let end =
                if known > start + 1 { known.min(start + self.prompt_chunk_at(start).min(most)) } else { start + 1 };
            let is_decode = end == known && end == start + 1;
            let count = if is_decode { self.speculation.tokens.min(self[slot].limit - known - 1) } else { 0 };
            let drafts = self.draft(slot, count).await?;
            let outputs = if end >= known { 1 + drafts.len() } else { 0 };
            pieces.push(self.sequences[slot].add_to(&mut step, &self.engine, end, drafts, outputs).await?);
        }
        // The device would leave its own draw in a steered sequence's history, so the host then draws for all.
        let logits = pieces.iter().any(|piece| piece.outputs > 0 && self[piece.slot].steering.needs_logits());
        let mut wanted = vec![if logits { LOGITS } else { TOKENS }];
        wanted.extend(self.mtp.iter().flat_map(|head| &head.graph.inputs).map(|input| input.name));
        self.start(&step, &pieces, &wanted).await?;
        self.in_flight.push_back(pieces);
        Ok(())
    }

    async fn draft(&mut self, slot: usize, count: usize) -> Result<Vec<u32>> {
        let sequence = &mut self.sequences[slot];
        Ok(match (&mut self.mtp, self.speculation.source) {
            (Some(head), _) => std::mem::take(&mut sequence.unseen).draft(head, slot, sequence.tokens(), count).await?,
            (None, Draft::Ngram) if count > 0 => drafts::look_up(sequence.tokens(), count),
            _ => vec![0; count],
        })
    }

    async fn start(&mut self, step: &Step, pieces: &[Piece], wanted: &[&str]) -> Result<()> {
        self.runner.submit(step, wanted).await?;
        self.steps += 1;
        pieces.iter().for_each(|piece| self.sequences[piece.slot].submitted(piece, self.steps));
        Ok(())
    }

    async fn receive(&mut self) -> Result<()> {
        let result = self.runner.receive().await?;
        let (tokens, logits) =
            (result.words(TOKENS).iter().copied(), result.floats(LOGITS).chunks_exact(self.engine.vocabulary));
        let mut rows = tokens.map(Row::Token).chain(logits.map(Row::Logits));
        let mut first_column = 0;
        for piece in self.in_flight.pop_front().unwrap_or_default() {
            let (sequence, own) = (&mut self.sequences[piece.slot], Vec::from_iter(rows.by_ref().take(piece.outputs)));
            if let Some(head) = &self.mtp {
                sequence.unseen =
                    Unseen::new(&head.graph, &result, first_column..first_column + piece.columns, piece.start);
            }
            first_column += piece.columns;
            if let Err(error) = sequence.receive(&piece, own.into_iter()) {
                sequence.fail(error);
                self.in_flight.clear();
            }
        }
        Ok(())
    }

    /// Empties the first slot, and gives it `tokens` for [`Self::next_logits`]. They have passed [`Engine::check`].
    pub fn begin_logits(&mut self, tokens: Vec<u32>) {
        self.rewind(0, 0);
        self.begin(0, Request::greedy(tokens, 0));
    }

    /// Runs a step of at most `chunk` of those tokens, and gives a row of logits for each. At least one must be left.
    pub async fn next_logits(&mut self, chunk: usize) -> Result<Vec<f32>> {
        self.runner.drain().await?;
        let row_bytes = 4 * self.engine.vocabulary.next_multiple_of(32) as u64;
        let fitting =
            1 << (self.engine.device.capabilities().max_value_bytes / row_bytes).clamp(1, MAX_COLUMNS as u64).ilog2();
        let start = self[0].computed;
        let end = self[0].tokens().len().min(start + chunk.min(fitting));
        let mut step = Step::default();
        let piece = self.sequences[0].add_to(&mut step, &self.engine, end, Vec::new(), end - start).await?;
        self.start(&step, &[piece], &[LOGITS]).await?;
        let logits = std::mem::take(self.runner.receive().await?.floats_mut(LOGITS));
        ensure!(logits.iter().all(|logit| logit.is_finite()), Device, "{NOT_FINITE}");
        Ok(logits)
    }

    /// Feeds `tokens` to the first slot from the start, `chunk` at a time, and gives `each` the logits of every one.
    #[cfg(test)]
    pub async fn logits(&mut self, tokens: &[u32], chunk: usize, mut each: impl FnMut(&[f32])) -> Result<()> {
        ensure!(chunk > 0, InvalidInput, "a chunk must have at least one token");
        self.engine.check(tokens)?;
        self.begin_logits(tokens.to_vec());
        while self[0].computed < tokens.len() {
            self.next_logits(chunk).await?.chunks_exact(self.engine.vocabulary).for_each(&mut each);
        }
        Ok(())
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
