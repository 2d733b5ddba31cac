//! Checks a step before a back end trusts it.
//!
//! Kernels index memory by what a step says, and work on its columns side by side. So a fault of the scheduler would
//! otherwise become a stray write or a data race.

use std::ops::Deref;

use super::{Column, StateShape, Step};
use crate::{
    Result,
    error::ensure,
    plan::{Extent, MAX_COLUMNS, MAX_EXACT_COUNT, Op, Plan},
};

/// A step that is sound for the plan and the state that it was checked against. An executor takes no other.
#[derive(Clone, Copy)]
pub(crate) struct ValidStep<'a>(&'a Step);

impl Deref for ValidStep<'_> {
    type Target = Step;

    fn deref(&self) -> &Step {
        self.0
    }
}

impl Step {
    pub fn validate(&self, plan: &Plan, state: &StateShape) -> Result<ValidStep<'_>> {
        self.check_size(plan)
            .and_then(|()| self.check_runs(state))
            .and_then(|()| self.check_banks(state))
            .and_then(|()| self.check_tokens(plan))
            .and_then(|()| self.check_outputs())
            .and_then(|()| self.check_inputs(plan))
            .map_err(|error| error.within("faulty step, which is a bug in tokmill"))?;
        Ok(ValidStep(self))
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

    fn check_runs(&self, state: &StateShape) -> Result<()> {
        let mut slots = Vec::new();
        for run in self.runs() {
            let run = &self.columns[run];
            let Column { slot, load, cache_index: start, .. } = run[0];
            ensure!(slot < state.slots, Device, "slot {slot} is not among the {} of its state", state.slots);
            ensure!(!slots.contains(&slot), Device, "slot {slot} has two runs");
            slots.push(slot);

            let lacks_state = start > 0 && load.is_none() && !state.recurrent.is_empty();
            ensure!(!lacks_state, Device, "slot {slot} goes on from token {start} without its recurrent state");

            let end = start.saturating_add(run.len());
            ensure!(end <= state.context, Device, "slot {slot} runs past the context of {}", state.context);
            for (column, index) in run.iter().zip(start..) {
                ensure!(column.cache_index == index, Device, "the cache indices of slot {slot} are not consecutive");
                ensure!(column.load == load, Device, "the columns of slot {slot} load different banks");
                let visible = column.visible.start..column.visible.end;
                ensure!(visible.contains(&index) && visible.end <= end, Device, "column {index} sees {visible:?}");
                ensure!(
                    u32::try_from(column.rope_position).is_ok(),
                    Device,
                    "the position of column {index} is too large"
                );
            }
        }
        Ok(())
    }

    fn check_banks(&self, state: &StateShape) -> Result<()> {
        let loaded: Vec<_> = self.columns.iter().filter_map(|column| column.load).collect();
        let saved: Vec<_> = self.columns.iter().filter_map(|column| column.save).collect();
        for &bank in loaded.iter().chain(&saved) {
            ensure!(bank < state.banks, Device, "bank {bank} is not among the {} of its state", state.banks);
        }
        for (index, bank) in saved.iter().enumerate() {
            ensure!(!loaded.contains(bank), Device, "bank {bank} is both loaded and saved to");
            ensure!(!saved[..index].contains(bank), Device, "bank {bank} is saved to twice");
        }
        Ok(())
    }

    fn check_tokens(&self, plan: &Plan) -> Result<()> {
        let highest = self.columns.iter().filter_map(|column| column.token).max().unwrap_or(0) as usize;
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
            let given = self.inputs.floats(input.name).len();
            let needed = self.columns.len() * input.value.width;
            ensure!(given == needed, Device, "its input {} has {given} elements, not {needed}", input.name);
        }
        Ok(())
    }
}
