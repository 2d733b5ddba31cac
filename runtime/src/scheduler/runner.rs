//! Runs steps of one graph, preparing a plan the first time that each shape is met.

use std::{collections::HashMap, sync::Arc};

use crate::{
    Result,
    backend::{Capabilities, Device, Dispatch, Executor, KernelSource, NamedRows, Step},
    plan::{Graph, MAX_COLUMNS, MAX_DECODE_COLUMNS, MAX_DECODE_RUN, MAX_EXACT_COUNT, Plan, Preferences, Shape},
};

pub(crate) struct Runner {
    executor: Box<dyn Executor>,
    pub graph: Arc<Graph>,
    prefill_columns: usize,
    preferences: Preferences,
    programs: HashMap<Shape, Program>,
    in_flight: usize,
}

/// A plan that the executor has prepared.
pub(crate) struct Program {
    number: usize,
    pub dispatches: Vec<Dispatch>,
}

impl Runner {
    pub async fn new(device: &Arc<dyn Device>, graph: &Arc<Graph>, slots: usize, banks: usize) -> Result<Self> {
        let executor = device.clone().executor(graph, slots, banks).await?;
        let &Capabilities { prefill_columns, preferences, .. } = device.capabilities();
        let programs = HashMap::new();
        Ok(Self { executor, graph: graph.clone(), prefill_columns, preferences, programs, in_flight: 0 })
    }

    /// For a step of one sequence. Wide steps share a few capacities, and so a few plans.
    pub fn shape(&self, columns: usize, outputs: usize, wanted: &[&str]) -> Shape {
        let capacities = [columns.min(MAX_EXACT_COUNT), self.prefill_columns];
        let columns = capacities.into_iter().find(|&room| room >= columns).unwrap_or(MAX_COLUMNS);
        let outputs = if outputs > MAX_EXACT_COUNT { outputs.next_power_of_two() } else { outputs };
        Shape { columns, outputs, wanted: self.graph.wanted(wanted), batched: false, preferences: self.preferences }
    }

    /// Runs that would each take the decode kernels alone take them together too, so batching changes no bit.
    pub fn shape_of(&self, step: &Step, wanted: &[&str]) -> Shape {
        let shape = self.shape(step.columns.len(), step.outputs.len(), wanted);
        let is_batch = (MAX_DECODE_RUN + 1..=MAX_DECODE_COLUMNS).contains(&step.columns.len())
            && step.runs().iter().all(|run| run.len() <= MAX_DECODE_RUN);
        if !is_batch || self.preferences.uniform {
            return shape;
        }
        let columns = step.columns.len().next_power_of_two();
        let outputs = if step.outputs.is_empty() { 0 } else { columns };
        Shape { columns, outputs, batched: true, ..shape }
    }

    pub async fn program(&mut self, shape: Shape) -> Result<&Program> {
        if !self.programs.contains_key(&shape) {
            let dispatches = self.executor.prepare(Plan::new(&self.graph, shape)?).await?;
            self.programs.insert(shape, Program { number: self.programs.len(), dispatches });
        }
        Ok(&self.programs[&shape])
    }

    pub async fn sources(&mut self, shape: Shape) -> Result<Vec<KernelSource>> {
        let number = self.program(shape).await?.number;
        self.executor.sources(number)
    }

    pub async fn submit(&mut self, step: &Step, wanted: &[&str]) -> Result<()> {
        let number = self.program(self.shape_of(step, wanted)).await?.number;
        self.executor.submit(number, step)?;
        self.in_flight += 1;
        Ok(())
    }

    /// The result of the oldest step in flight.
    pub async fn receive(&mut self) -> Result<NamedRows> {
        let result = self.executor.receive().await;
        self.in_flight = self.in_flight.saturating_sub(1);
        result
    }

    /// Waits for the steps in flight, and drops their results.
    pub async fn drain(&mut self) -> Result<()> {
        while self.in_flight > 0 {
            self.receive().await?;
        }
        Ok(())
    }

    /// Runs a step with none other in flight.
    pub async fn run(&mut self, step: &Step, wanted: &[&str]) -> Result<NamedRows> {
        self.drain().await?;
        self.submit(step, wanted).await?;
        self.receive().await
    }

    #[cfg(test)]
    pub fn poison(&mut self) {
        (0..self.programs.len()).for_each(|program| self.executor.poison(program));
    }
}
