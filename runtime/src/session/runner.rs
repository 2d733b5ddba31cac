//! Runs steps of one graph, preparing a plan the first time that each shape is met.

use std::{collections::HashMap, sync::Arc};

use crate::{
    Result,
    backend::{Capabilities, Device, Dispatch, Executor, Step, StepResult},
    plan::{Graph, MAX_COLUMNS, NARROW, Plan, Shape, Wanted},
};

pub(crate) struct Runner {
    executor: Box<dyn Executor>,
    graph: Arc<Graph>,
    prefill_columns: usize,
    pub uniform: bool,
    programs: HashMap<Shape, (usize, Vec<Dispatch>)>,
    in_flight: usize,
}

impl Runner {
    pub async fn new(device: &Arc<dyn Device>, graph: &Arc<Graph>, slots: usize, banks: usize) -> Result<Self> {
        let executor = device.clone().executor(graph, slots, banks).await?;
        let &Capabilities { prefill_columns, uniform, .. } = device.capabilities();
        Ok(Self { executor, graph: graph.clone(), prefill_columns, uniform, programs: HashMap::new(), in_flight: 0 })
    }

    /// The program for a step, and its dispatches. Wide steps share a few capacities, and so a few plans.
    pub async fn program(&mut self, columns: usize, outputs: usize, wanted: Wanted) -> Result<&(usize, Vec<Dispatch>)> {
        let columns = [columns.min(NARROW), self.prefill_columns]
            .into_iter()
            .find(|&room| room >= columns)
            .unwrap_or(MAX_COLUMNS);
        let outputs = if outputs > NARROW { outputs.next_power_of_two() } else { outputs };
        let shape = Shape { columns, outputs, wanted, uniform: self.uniform };
        if !self.programs.contains_key(&shape) {
            let dispatches = self.executor.prepare(Plan::new(&self.graph, shape)?).await?;
            self.programs.insert(shape, (self.programs.len(), dispatches));
        }
        Ok(&self.programs[&shape])
    }

    pub async fn submit(&mut self, step: &Step, wanted: Wanted) -> Result<()> {
        let program = self.program(step.columns.len(), step.outputs.len(), wanted).await?.0;
        self.executor.submit(program, step)?;
        self.in_flight += 1;
        Ok(())
    }

    /// The result of the oldest step in flight.
    pub async fn receive(&mut self) -> Result<StepResult> {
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
    pub async fn run(&mut self, step: &Step, wanted: Wanted) -> Result<StepResult> {
        self.drain().await?;
        self.submit(step, wanted).await?;
        self.receive().await
    }

    #[cfg(test)]
    pub fn poison(&mut self) {
        (0..self.programs.len()).for_each(|program| self.executor.poison(program));
    }
}
