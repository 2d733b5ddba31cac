//! Takes whole sequences through an encoder graph, however long they are.
//!
//! In an encoder a column may attend to later ones, so a long sequence cannot go through a chunk at a time. It is cut into
//! slices of an ordinary step's width, each with an arena of its own, and they run in lockstep:
//!
//! ```text
//! segment    up to layer 0's keys   attention, up to layer 1's QKV   layer 1's keys   …
//! slice 0    1                      4                                7
//! slice 1    2                      5                                8
//! slice 2    3                      6                                9
//! ```
//!
//! So no launch, binding or offset is larger than a prompt's. The shape of a plan follows from nothing but the length of a
//! long sequence, so no sequence rounds differently among other neighbours.

use std::{collections::HashMap, ops::Range, sync::Arc};

use super::{
    Backend, Bounds, Capabilities, Device, Dispatch, Executor, NamedRows, OutputColumn, StateStore, Step,
    own_pages::OwnPages,
};
use crate::{
    Result,
    error::ensure,
    plan::{Graph, MAX_COLUMNS, Plan, Preferences, Shape, Wanted, Work},
};

/// The most sequences in a step. Each takes at least a page.
const MAX_SEQUENCES: usize = 64;
/// No slice is narrower, even if its ops then take longer than a device likes.
const MIN_SLICE_COLUMNS: usize = 64;

/// How much one slice holds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SliceSize {
    pub columns: usize,
    pub sequences: usize,
}

pub(crate) struct Lockstep {
    graph: Arc<Graph>,
    device: Arc<dyn Device>,
    pub(super) capabilities: Capabilities,
    size: SliceSize,
    store: Arc<dyn StateStore>,
    executor: Box<dyn Executor>,
    prepared: HashMap<PlanKey, Prepared>,
    programs: usize,
    /// The columns that its arenas have room for, together.
    pub reserved_columns: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PlanKey {
    wanted: Wanted,
    /// The columns of each slice, if there are several.
    slice_width: Option<usize>,
}

/// A plan, and a program of it for each slice.
struct Prepared {
    plan: Arc<Plan>,
    programs: Vec<usize>,
    dispatches: Vec<Dispatch>,
}

impl SliceSize {
    pub const WIDEST: Self = Self { columns: MAX_COLUMNS, sequences: MAX_SEQUENCES };

    pub fn on(device: &Capabilities) -> Self {
        // Nothing can interrupt wasm during a segment.
        let is_slow = cfg!(target_family = "wasm") && device.backend == Backend::Cpu;
        let columns = device.prefill_columns;
        if is_slow { Self { columns, sequences: columns } } else { Self::WIDEST }
    }

    /// Its counts are capacities, so even one column takes the prompt kernels.
    pub fn shape(self, preferences: Preferences, wanted: Wanted) -> Shape {
        Shape { columns: self.columns, outputs: self.sequences, wanted, preferences, ..Shape::default() }
    }
}

impl Lockstep {
    pub async fn new(device: &Arc<dyn Device>, graph: Arc<Graph>, size: SliceSize) -> Result<Self> {
        let store = device.clone().allocate_state(&graph).await?;
        let executor = store.clone().executor(size.sequences).await?;
        let capabilities = device.capabilities().clone();
        Ok(Self {
            graph,
            device: device.clone(),
            capabilities,
            size,
            store,
            executor,
            prepared: HashMap::new(),
            programs: 0,
            reserved_columns: 0,
        })
    }

    /// Makes what a step of so many columns takes, and gives what each of its slices runs.
    pub async fn prepare(&mut self, wanted: Wanted, length: usize) -> Result<&[Dispatch]> {
        let key = PlanKey { wanted, slice_width: self.slice_width(length) };
        let slices = key.slice_width.map_or(1, |width| length.div_ceil(width));
        let mut prepared = match self.prepared.remove(&key) {
            Some(prepared) => prepared,
            None => Prepared { plan: self.plan(key)?.into(), programs: Vec::new(), dispatches: Vec::new() },
        };
        // Drivers and systems overcommit, so making the arenas would not show that they do not fit.
        let lacking = slices.saturating_sub(prepared.programs.len());
        if lacking > 1 {
            self.device.check_room(lacking as u64 * prepared.plan.arena_bytes as u64).await?;
        }
        while prepared.programs.len() < slices {
            prepared.dispatches = self.executor.prepare(prepared.plan.clone()).await?;
            prepared.programs.push(self.programs);
            self.programs += 1;
            self.reserved_columns += prepared.plan.shape.columns;
        }
        Ok(&self.prepared.entry(key).or_insert(prepared).dispatches)
    }

    fn plan(&self, key: PlanKey) -> Result<Plan> {
        let shape = self.size.shape(self.capabilities.preferences, key.wanted);
        match key.slice_width {
            Some(columns) => Plan::new(&self.graph.with_pauses(), Shape { columns, ..shape }),
            None => Plan::new(&self.graph, shape),
        }
    }

    /// Runs a step with no tables, whose runs are whole sequences. If it is wider than a slice, it has just one.
    ///
    /// It stops when `check` fails. After any failure, or if the future is dropped, the runner is of no more use.
    pub async fn run(
        &mut self,
        mut step: Step,
        wanted: Wanted,
        check: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<NamedRows> {
        step.slots = OwnPages::default().tables(&*self.store, &step).await?;
        let length = step.columns.len();
        let slices = self.slices(step)?;
        self.prepare(wanted, length).await?;
        let Prepared { plan, programs, .. } =
            &self.prepared[&PlanKey { wanted, slice_width: self.slice_width(length) }];

        let bounds = Bounds::of(&*self.store, self.size.sequences);
        let mut later = length;
        let mut valid = Vec::new();
        for slice in &slices {
            later -= slice.columns.len();
            valid.push(slice.validate_before(later, plan, &bounds)?);
        }

        let mut outputs = NamedRows::default();
        let mut in_flight = 0;
        for segment in 0..plan.segments().count() {
            for (slice, &program) in valid.iter().zip(programs) {
                if in_flight == self.capabilities.steps_in_flight {
                    outputs.extend(self.executor.receive().await?);
                    in_flight -= 1;
                }
                check()?;
                self.executor.submit(program, slice.in_segment(segment, &[])).await?;
                in_flight += 1;
            }
        }
        for _ in 0..in_flight {
            outputs.extend(self.executor.receive().await?);
        }
        Ok(outputs)
    }

    fn slices(&self, step: Step) -> Result<Vec<Step>> {
        let length = step.columns.len();
        let Some(width) = self.slice_width(length) else { return Ok(vec![step]) };
        ensure!(step.slots.len() == 1, Device, "a step of {length} columns has several runs; this is a bug in tokmill");
        Ok((0..length).step_by(width).map(|start| self.slice(&step, start..length.min(start + width))).collect())
    }

    /// The columns of each slice, unless one holds them all. They are fewer than it could hold if attention over so long a
    /// sequence would keep a GPU busy for too long at a time.
    fn slice_width(&self, length: usize) -> Option<usize> {
        if length <= self.size.columns {
            return None;
        }
        let works = self.graph.nodes.iter().map(|node| Work::of(&node.op, &self.graph).of_column_at(length));
        let affordable = self.capabilities.max_op_work / works.max().unwrap_or(0).max(1);
        // Powers of two keep the plans few.
        let width = 1 << affordable.clamp(MIN_SLICE_COLUMNS as u64, MAX_COLUMNS as u64).ilog2();
        Some(self.size.columns.min(width))
    }

    fn slice(&self, whole: &Step, columns: Range<usize>) -> Step {
        let mut inputs = NamedRows::default();
        for input in &self.graph.inputs {
            let width = input.value.width;
            let rows = whole.inputs.floats(input.name).get(columns.start * width..columns.end * width);
            inputs.floats_mut(input.name).extend_from_slice(rows.unwrap_or_default());
        }
        let own_outputs = whole.outputs.iter().filter(|output| columns.contains(&output.column));
        let outputs = own_outputs.map(|&output| OutputColumn { column: output.column - columns.start, ..output });
        Step {
            columns: whole.columns[columns.clone()].to_vec(),
            outputs: outputs.collect(),
            inputs,
            slots: whole.slots.clone(),
            ..Step::default()
        }
    }

    #[cfg(test)]
    pub fn poison(&mut self) {
        for program in 0..self.programs {
            self.executor.poison(program);
        }
    }
}
