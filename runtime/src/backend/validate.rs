//! Checks a step before a back end trusts it.
//!
//! Kernels index memory by what a step says, and work on its columns side by side. So a fault of the scheduler would
//! otherwise become a stray write or a data race.

use std::ops::Deref;

use super::{ByPiece, Column, MAX_BIASES, Piece, StateShape, StateStore, Step, step::attended_by};
use crate::{
    Result,
    error::{ensure, error},
    plan::{Extent, MAX_COLUMNS, MAX_EXACT_COUNT, Op, Plan, Position},
};

/// A step that is sound for the plan and the state that it was checked against. An executor takes no other.
#[derive(Clone, Copy)]
pub(crate) struct ValidStep<'a> {
    step: &'a Step,
    /// Which of the plan's segments is to run.
    pub segment: usize,
    /// What the segment before it has sent from the other side of a split model.
    received: &'a [u8],
}

impl<'a> ValidStep<'a> {
    /// The same step, for a segment of the plan that it was checked against, or of one that was cut from that.
    #[cfg(any(not(target_family = "wasm"), feature = "encoders"))]
    pub(super) fn in_segment(self, segment: usize, received: &'a [u8]) -> Self {
        Self { segment, received, ..self }
    }

    /// The step, unless an earlier segment has started it.
    pub fn if_starting(self) -> Option<&'a Step> {
        (self.segment == 0).then_some(self.step)
    }

    /// The bytes of each value that its segment receives, with their offset in the arena.
    pub fn received(self, plan: &Plan) -> impl Iterator<Item = (usize, &'a [u8])> {
        let mut rest = self.received;
        plan.segment(self.segment).received.iter().filter_map(move |&value| {
            let filled = self.filled(plan.place(value));
            Some((filled.start, rest.split_off(..filled.len())?))
        })
    }
}

impl Deref for ValidStep<'_> {
    type Target = Step;

    fn deref(&self) -> &Step {
        self.step
    }
}

/// What the numbers in a step must stay within. A store never shrinks, so they remain true.
pub(crate) struct Bounds<'a> {
    pub shape: &'a StateShape,
    /// Those of the executor.
    pub slots: usize,
    pub counts: ByPiece<usize>,
}

impl<'a> Bounds<'a> {
    pub fn of(store: &'a dyn StateStore, slots: usize) -> Self {
        Self { shape: store.shape(), slots, counts: store.counts() }
    }
}

impl Step {
    pub fn validate(&self, plan: &Plan, bounds: &Bounds) -> Result<ValidStep<'_>> {
        self.validate_before(0, plan, bounds)
    }

    /// As [`Self::validate`], for a step that runs in lockstep with others. Before it attends to anything, they will have
    /// stored so many `later` columns of its last run.
    pub(super) fn validate_before(&self, later: usize, plan: &Plan, bounds: &Bounds) -> Result<ValidStep<'_>> {
        self.check_size(plan)
            .and_then(|()| self.check_runs(later, bounds))
            .and_then(|()| self.check_slots(plan, bounds))
            .and_then(|()| self.check_banks(bounds))
            .and_then(|()| self.check_tokens(plan))
            .and_then(|()| self.check_outputs())
            .and_then(|()| self.check_inputs(plan))
            .map_err(|error| error.within("faulty step, which is a bug in tokmill"))?;
        Ok(ValidStep { step: self, segment: 0, received: &[] })
    }

    fn check_size(&self, plan: &Plan) -> Result<()> {
        let columns = self.columns.len();
        ensure!((1..=MAX_COLUMNS).contains(&columns), Device, "it has {columns} columns");
        for (extent, count) in [(Extent::Columns, columns), (Extent::Outputs, self.outputs.len())] {
            let planned = plan.shape.count(extent);
            let fits = if planned <= MAX_EXACT_COUNT { count == planned } else { count <= planned };
            ensure!(fits, Device, "it has {count} {extent:?}, and its plan is for {planned}");
        }
        Ok(())
    }

    fn check_runs(&self, later: usize, bounds: &Bounds) -> Result<()> {
        let state = bounds.shape;
        let mut slots = Vec::new();
        for run in self.runs() {
            let later = if run.end == self.columns.len() { later } else { 0 };
            let run = &self.columns[run];
            let Column { slot, load, cache_index: start, .. } = run[0];
            ensure!(slot < bounds.slots, Device, "slot {slot} is not among the {} of its executor", bounds.slots);
            ensure!(!slots.contains(&slot), Device, "slot {slot} has two runs");
            slots.push(slot);

            let lacks_state = start > 0 && load.is_none() && !state.recurrent.is_empty();
            ensure!(!lacks_state, Device, "slot {slot} goes on from token {start} without its recurrent state");

            let end = start.saturating_add(run.len() + later);
            ensure!(end <= state.context, Device, "slot {slot} runs past the context of {}", state.context);
            for (column, index) in run.iter().zip(start..) {
                ensure!(column.cache_index == index, Device, "the cache indices of slot {slot} are not consecutive");
                ensure!(column.load == load, Device, "the columns of slot {slot} load different banks");
                let visible = column.visible.start..column.visible.end;
                ensure!(visible.contains(&index) && visible.end <= end, Device, "column {index} sees {visible:?}");
                let Position { time, row, column } = column.rope_position;
                let is_addressable = u32::try_from(time.max(row).max(column)).is_ok();
                ensure!(is_addressable, Device, "the position of column {index} is too large");
            }
        }
        Ok(())
    }

    fn check_slots(&self, plan: &Plan, bounds: &Bounds) -> Result<()> {
        let runs = self.runs().len();
        ensure!(self.slots.len() == runs, Device, "it has {runs} runs, and the state of {} slots", self.slots.len());
        let longest = self.slots.iter().map(|state| state.history.len()).max().unwrap_or(0);
        ensure!(longest <= bounds.shape.context + 1, Device, "a history of {longest} tokens is too long");
        ensure!(self.slots.iter().all(|state| state.biases.len() <= MAX_BIASES), Device, "a slot has too many biases");
        for (piece, window) in [(Piece::Page, None), (Piece::WindowPage, plan.graph.window())] {
            if bounds.shape.has(piece) {
                self.check_pages(piece, window, bounds.counts[piece])?;
            }
        }
        Ok(())
    }

    fn check_pages(&self, piece: Piece, window: Option<usize>, count: usize) -> Result<()> {
        let mut written = Vec::new();
        for (run, state) in self.runs_with_state() {
            let Column { slot, cache_index: start, .. } = run[0];
            let end = start + run.len();
            let attended = attended_by(run, window);
            // Sparse attention scores every block, even those that a column cannot see.
            let first_read = if window.is_some() { attended.start } else { 0 };
            let pages_of = |first: usize, end: usize| {
                let lacking = || error!(Device, "slot {slot} lacks a {piece:?} for tokens {first} to {end}");
                state.table(piece).of(first..end).ok_or_else(lacking)
            };
            let highest = pages_of(first_read, attended.end)?.iter().copied().max().unwrap_or(0) as usize;
            ensure!(highest < count, Device, "{piece:?} {highest} is not among the {count} of its state");
            for &page in pages_of(start, end)? {
                ensure!(!written.contains(&page), Device, "a {piece:?} is written twice");
                written.push(page);
            }
        }
        Ok(())
    }

    fn check_banks(&self, bounds: &Bounds) -> Result<()> {
        if !bounds.shape.has(Piece::Bank) {
            return Ok(());
        }
        let banks = bounds.counts[Piece::Bank];
        let loaded: Vec<_> = self.columns.iter().filter_map(|column| column.load).collect();
        let saved: Vec<_> = self.columns.iter().filter_map(|column| column.save).collect();
        for &bank in loaded.iter().chain(&saved) {
            ensure!(bank < banks, Device, "bank {bank} is not among the {banks} of its state");
        }
        for (index, bank) in saved.iter().enumerate() {
            ensure!(!loaded.contains(bank), Device, "bank {bank} is both loaded and saved to");
            ensure!(!saved[..index].contains(bank), Device, "bank {bank} is saved to twice");
        }
        Ok(())
    }

    fn check_tokens(&self, plan: &Plan) -> Result<()> {
        let earlier = self.slots.iter().flat_map(|state| &state.history).copied();
        let highest = self.columns.iter().filter_map(|column| column.token).chain(earlier).max().unwrap_or(0) as usize;
        for node in &plan.graph.nodes {
            if let Op::Embed(op) = &node.op {
                let vocabulary = op.rows.first().rows;
                ensure!(highest < vocabulary, Device, "token {highest} is outside the vocabulary of {vocabulary}");
            }
        }
        Ok(())
    }

    fn check_outputs(&self) -> Result<()> {
        let are_in_order = self.outputs.is_sorted_by(|before, after| before.column < after.column);
        let are_inside = self.outputs.iter().all(|output| output.column < self.columns.len());
        ensure!(are_in_order && are_inside, Device, "its outputs are not some of its columns, in order");
        Ok(())
    }

    fn check_inputs(&self, plan: &Plan) -> Result<()> {
        for input in &plan.graph.inputs {
            let given = self.input(input.name).len();
            let needed = self.columns.len() * input.value.width;
            let may_end_early = plan.shape.overlaid && self.inputs.floats(input.name).is_empty();
            let fits = if may_end_early { given <= needed } else { given == needed };
            ensure!(fits, Device, "its input {} has {given} elements, not {needed}", input.name);
        }
        Ok(())
    }
}
