//! Who is in the next round, with how many tokens, and in which of its steps.
//!
//! A round has every sequence that decodes, and then prompt tokens up to a budget. On the CPU that is one step. A GPU's
//! kernels for prompts round differently from those that decode, so there the prompts get a step of their own.
//!
//! The tokens of a prompt that is scored have steps of their own too, since the host reads all their logits.
//!
//! A prompt stops before a span whose rows have not come yet, and the others go on.

use super::Scheduler;
use crate::{
    plan::{MAX_DECODE_COLUMNS, MAX_DECODE_RUN, MAX_EXACT_COUNT, Work},
    sort::sort_by_key,
};

/// The most columns times attended tokens in a step. Deep in a context the chunks shrink, so that each step stays short.
const MAX_ATTENDED: usize = 1 << 23;
/// No chunk of a prompt is shrunk below this.
const MIN_PROMPT_CHUNK: usize = 16;
/// The widest step that a decoding sequence waits for on the CPU, where each column costs its time.
const SHARED_STEP_COLUMNS: usize = 48;

/// A sequence's part in a round.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub slot: usize,
    /// It computes its tokens up to here, and then its drafts.
    pub end: usize,
    pub columns: usize,
    /// Whether it needs a GPU's kernels for prompts.
    pub is_prompt: bool,
    /// Whether each of its columns scores the prompt's next token.
    pub scores: bool,
}

impl Scheduler {
    pub(super) fn next_turns(&self) -> Vec<Turn> {
        let (mut prompts, replies): (Vec<_>, Vec<_>) =
            self.running_slots().into_iter().partition(|&slot| self[slot].is_in_prompt());
        let mut turns: Vec<_> = replies.into_iter().map(|slot| self.decode_turn(slot)).collect();
        let mut budget = self.prompt_budget(turns.iter().map(|turn| turn.columns).sum());

        // Prompts take turns, so that a short one does not wait for the whole of a long one.
        sort_by_key(&mut prompts, |&slot| self[slot].last_step);
        // Over this many outputs, a GPU would take other kernels for the logits.
        prompts.truncate(if self.is_batch_invariant() { usize::MAX } else { MAX_EXACT_COUNT });
        let mut taken = 0;
        for slot in prompts {
            let start = self[slot].computed;
            budget = budget.min(self.prompt_chunk_at(start));
            if budget <= taken {
                break;
            }
            let scoring = &self[slot].scoring;
            let scores = scoring.left.contains(&start);
            let reach = self[slot].spans.reach(start).min(self[slot].prompt_length).min(scoring.reach(start));
            let reach = if scores { reach.min(start + self.scored_per_step()) } else { reach };
            let columns = (budget - taken).min(reach - start);
            if columns == 0 {
                continue;
            }
            turns.push(Turn { slot, end: start + columns, columns, is_prompt: !self.is_batch_invariant(), scores });
            taken += columns;
        }
        turns
    }

    /// It has one token, unless the sequence was set back and must compute its reply again, with the same kernels.
    pub(super) fn decode_turn(&self, slot: usize) -> Turn {
        let sequence = &self[slot];
        let tokens = sequence.tokens().len().saturating_sub(sequence.computed).clamp(1, MAX_DECODE_RUN);
        let columns = tokens + sequence.drafts.len();
        Turn { slot, end: sequence.computed + tokens, columns, is_prompt: false, scores: false }
    }

    pub(super) fn is_batch_invariant(&self) -> bool {
        self.engine.device.capabilities().preferences.batch_invariant
    }

    /// It does not depend on how many prompts there are, so neither does a stream's wait.
    fn prompt_budget(&self, decode_columns: usize) -> usize {
        let widest = self.engine.device.capabilities().prefill_columns;
        if decode_columns == 0 || !self.is_batch_invariant() {
            return widest;
        }
        SHARED_STEP_COLUMNS.saturating_sub(decode_columns).max(MIN_PROMPT_CHUNK).min(widest)
    }

    /// The most tokens of a prompt that a step from position `start` takes, so that each of its ops stays short.
    pub(super) fn prompt_chunk_at(&self, start: usize) -> usize {
        let trunk = &self.engine.trunk;
        let work_per_column = trunk.nodes.iter().map(|node| Work::of(&node.op, trunk).of_column_at(start));
        let heaviest = work_per_column.max().unwrap_or(0).max(1);
        let by_work = self.engine.device.capabilities().max_op_work / heaviest;
        let by_depth = MAX_ATTENDED / start.max(1);
        (by_work.min(by_depth as u64) as usize).max(MIN_PROMPT_CHUNK)
    }

    /// As few steps as the device's kernels allow.
    pub(super) fn group_into_steps(&self, turns: Vec<Turn>) -> Vec<Vec<Turn>> {
        let mut steps: Vec<Vec<Turn>> = Vec::new();
        for turn in turns {
            let widest = self.widest_step_for(&turn);
            let has_room = |step: &&mut Vec<Turn>| {
                let columns: usize = step.iter().map(|other| other.columns).sum();
                step[0].is_prompt == turn.is_prompt && step[0].scores == turn.scores && columns + turn.columns <= widest
            };
            match steps.iter_mut().find(has_room) {
                Some(step) => step.push(turn),
                None => steps.push(vec![turn]),
            }
        }
        steps
    }

    fn widest_step_for(&self, turn: &Turn) -> usize {
        if turn.scores {
            self.scored_per_step()
        } else if turn.is_prompt || self.is_batch_invariant() {
            self.engine.device.capabilities().prefill_columns
        } else {
            MAX_DECODE_COLUMNS
        }
    }

    /// The turn of a step that starts from a token that has not left the device. With several sequences there is none,
    /// since their tokens decide who goes next.
    pub(super) fn turn_ahead(&self) -> Option<Turn> {
        let slot = self.slot_in_flight()?;
        let is_alone = self.active_slots() == [slot];
        let may_run =
            is_alone && self.in_flight.len() < self.max_steps_in_flight && self[slot].can_continue_on_device();
        may_run.then(|| self.decode_turn(slot))
    }
}
