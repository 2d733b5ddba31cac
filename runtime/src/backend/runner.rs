//! Runs the steps of one graph. It checks each step, and prepares a plan the first time that it meets a shape.

use std::{collections::HashMap, sync::Arc};

use super::{
    Bounds, Capabilities, Device, Dispatch, Executor, KernelSource, NamedRows, Piece, StateStore, Step,
    own_pages::OwnPages,
};
use crate::{
    Result,
    plan::{Graph, MAX_COLUMNS, MAX_DECODE_COLUMNS, MAX_DECODE_RUN, MAX_EXACT_COUNT, Plan, Preferences, Shape},
};

pub(crate) struct Runner {
    pub graph: Arc<Graph>,
    executor: Box<dyn Executor>,
    pub store: Arc<dyn StateStore>,
    slots: usize,
    /// It is there if the runner has the store to itself.
    own_pages: Option<OwnPages>,
    prefill_columns: usize,
    preferences: Preferences,
    prepared: HashMap<Shape, Prepared>,
    steps_in_flight: usize,
}

/// A plan of which the executor has made a program.
pub(crate) struct Prepared {
    program: usize,
    plan: Arc<Plan>,
    pub dispatches: Vec<Dispatch>,
}

impl Runner {
    /// `store` is on `device`, and has the caches and the recurrent state of `graph`.
    pub async fn new(device: &dyn Device, graph: Arc<Graph>, store: Arc<dyn StateStore>, slots: usize) -> Result<Self> {
        let &Capabilities { prefill_columns, preferences, .. } = device.capabilities();
        Ok(Self {
            graph,
            executor: store.clone().executor(slots).await?,
            store,
            slots,
            own_pages: None,
            prefill_columns,
            preferences,
            prepared: HashMap::new(),
            steps_in_flight: 0,
        })
    }

    /// A runner for sequences that end with it, and that no one else reads. It fills in [`Step::slots`] itself.
    pub async fn with_own_state(
        device: &Arc<dyn Device>,
        graph: Arc<Graph>,
        slots: usize,
        banks: usize,
    ) -> Result<Self> {
        let store = device.clone().allocate_state(&graph).await?;
        store.grow(Piece::Bank, banks).await?;
        Ok(Self { own_pages: Some(OwnPages::default()), ..Self::new(&**device, graph, store, slots).await? })
    }

    /// The shape of a step of one sequence, after which the host reads the outputs that `wanted` names.
    pub fn shape(&self, columns: usize, outputs: usize, wanted: &[&str]) -> Shape {
        let columns = match columns {
            0..=MAX_EXACT_COUNT => columns,
            _ if columns <= self.prefill_columns => self.prefill_columns,
            _ => MAX_COLUMNS,
        };
        let outputs = if outputs <= MAX_EXACT_COUNT { outputs } else { outputs.next_power_of_two() };
        Shape { columns, outputs, wanted: self.graph.wanted(wanted), preferences: self.preferences, ..Shape::default() }
    }

    pub fn shape_of(&self, step: &Step, wanted: &[&str]) -> Shape {
        Shape { overlaid: !step.overlays.is_empty(), ..self.shape_of_columns(step, wanted) }
    }

    /// Runs that would each take the decode kernels alone take them together too, so batching changes no bit.
    fn shape_of_columns(&self, step: &Step, wanted: &[&str]) -> Shape {
        if step.is_prompt && !self.preferences.batch_invariant {
            let outputs = step.outputs.len().max(step.planned_outputs);
            return self.shape(step.columns.len().max(MAX_EXACT_COUNT + 1), outputs, wanted);
        }
        let shape = self.shape(step.columns.len(), step.outputs.len(), wanted);
        let is_batch = (MAX_DECODE_RUN + 1..=MAX_DECODE_COLUMNS).contains(&step.columns.len())
            && step.runs().iter().all(|run| run.len() <= MAX_DECODE_RUN);
        if !is_batch || self.preferences.batch_invariant {
            return shape;
        }
        let columns = step.columns.len().next_power_of_two();
        let outputs = if step.outputs.is_empty() { 0 } else { columns };
        Shape { columns, outputs, batched: true, ..shape }
    }

    pub async fn program(&mut self, shape: Shape) -> Result<&Prepared> {
        if !self.prepared.contains_key(&shape) {
            let plan = Arc::new(Plan::new(&self.graph, shape)?);
            let dispatches = self.executor.prepare(plan.clone()).await?;
            self.prepared.insert(shape, Prepared { program: self.prepared.len(), plan, dispatches });
        }
        Ok(&self.prepared[&shape])
    }

    pub async fn sources(&mut self, shape: Shape) -> Result<Vec<KernelSource>> {
        let program = self.program(shape).await?.program;
        self.executor.sources(program)
    }

    pub async fn submit(&mut self, step: &Step, wanted: &[&str]) -> Result<()> {
        let shape = self.shape_of(step, wanted);
        self.program(shape).await?;
        let filled_in = match &mut self.own_pages {
            Some(pages) => Some(pages.fill_in(&*self.store, step).await?),
            None => None,
        };
        let Prepared { program, plan, .. } = &self.prepared[&shape];
        let step = filled_in.as_ref().unwrap_or(step).validate(plan, &Bounds::of(&*self.store, self.slots))?;
        self.executor.submit(*program, step).await?;
        self.steps_in_flight += 1;
        Ok(())
    }

    /// The outputs of the oldest step in flight.
    pub async fn receive(&mut self) -> Result<NamedRows> {
        let outputs = self.executor.receive().await;
        self.steps_in_flight = self.steps_in_flight.saturating_sub(1);
        outputs
    }

    /// Waits for the steps in flight, and drops their outputs.
    pub async fn drain(&mut self) -> Result<()> {
        while self.steps_in_flight > 0 {
            self.receive().await?;
        }
        Ok(())
    }

    /// Runs a step with no other in flight.
    pub async fn run(&mut self, step: &Step, wanted: &[&str]) -> Result<NamedRows> {
        self.drain().await?;
        self.submit(step, wanted).await?;
        self.receive().await
    }

    #[cfg(test)]
    pub fn poison(&mut self) {
        for program in 0..self.prepared.len() {
            self.executor.poison(program);
        }
    }
}
