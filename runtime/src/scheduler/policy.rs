//! The scheduler's choices: which slot a prompt gets, who is in the next step, and with how many tokens.

use std::cmp::Reverse;

use super::Scheduler;
use crate::plan::{MAX_DECODE_COLUMNS, Work};

/// The most columns times attended tokens in a step. Deep in a context the chunks shrink, so that each step stays short.
const MAX_ATTENDED: usize = 1 << 23;
/// No chunk of a prompt is shrunk below this.
const MIN_PROMPT_CHUNK: usize = 16;
/// The widest step that other sequences wait for, on a device that is batch-invariant at any width.
const SHARED_STEP_COLUMNS: usize = 48;

/// Who is in the next step: one sequence with a chunk of its prompt, or several that decode.
pub(super) struct Turn {
    pub slots: Vec<usize>,
    /// The most tokens of a prompt that the step may take.
    pub prompt_budget: usize,
}

impl Scheduler {
    /// Of `free`, the slot whose cache is mostly this prompt's start, or else the one that has been idle longest.
    pub fn best_slot(&self, free: impl Iterator<Item = usize>, prompt: &[u32]) -> Option<usize> {
        free.max_by_key(|&slot| (self.worthwhile_prefix(slot, prompt), Reverse(self[slot].last_step)))
    }

    /// The tokens that a prompt could reuse in a slot. A short match, such as a template's first tokens, counts as none,
    /// since it is not worth another conversation's cache.
    fn worthwhile_prefix(&self, slot: usize, prompt: &[u32]) -> usize {
        let shared = self[slot].shared_with(prompt);
        let shorter = self[slot].tokens().len().min(prompt.len());
        let shares_at_least_half = 2 * shared >= shorter;
        if shares_at_least_half { shared } else { 0 }
    }

    fn active_slots(&self) -> impl Iterator<Item = usize> {
        (0..self.sequences.len()).filter(|&slot| !self[slot].is_over())
    }

    /// The sequence that has waited longest goes first. If it decodes, others that do so join it.
    pub(super) fn next_turn(&self) -> Turn {
        let mut slots: Vec<_> = self.active_slots().collect();
        slots.sort_by_key(|&slot| self[slot].last_step);
        let prompt_budget = self.prompt_budget(slots.len());
        if slots.first().is_some_and(|&slot| self[slot].is_in_prompt()) {
            slots.truncate(1);
        } else {
            let columns_per_sequence = 1 + self.speculation.tokens;
            slots.retain(|&slot| !self[slot].is_in_prompt());
            slots.truncate(self.shared_step_columns() / columns_per_sequence);
        }
        Turn { slots, prompt_budget }
    }

    fn shared_step_columns(&self) -> usize {
        let device = self.engine.device.capabilities();
        if device.preferences.batch_invariant {
            SHARED_STEP_COLUMNS.min(device.prefill_columns)
        } else {
            MAX_DECODE_COLUMNS
        }
    }

    /// A GPU rounds a prompt by how it is cut into chunks, so there the budget must not depend on other sequences.
    fn prompt_budget(&self, active_sequences: usize) -> usize {
        let device = self.engine.device.capabilities();
        let gives_way = device.preferences.batch_invariant && active_sequences > 1;
        if gives_way { self.shared_step_columns() } else { device.prefill_columns }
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

    /// Whether a step can start from a token that has not left the device. With several sequences it cannot, since
    /// their tokens decide who goes next.
    pub(super) fn may_run_ahead(&self) -> bool {
        let Some(slot) = self.slot_in_flight() else { return false };
        let is_alone = self.active_slots().eq([slot]);
        is_alone && self.in_flight.len() < self.max_steps_in_flight && self[slot].can_continue_on_device()
    }
}
