//! The state of a split model. Each side keeps that of its own layers, in pieces that have the same numbers on both.

use std::sync::Arc;

use super::{SplitDevice, executor::SplitExecutor};
use crate::{
    Result,
    backend::{ByPiece, Executor, Piece, Section, StateShape, StateStore},
    error::error,
    plan::{BySide, Graph, Side, SplitGraph},
    wait::BoxFuture,
};

pub(super) struct SplitState {
    pub device: Arc<SplitDevice>,
    pub graph: SplitGraph,
    /// That of the whole graph, by whose ids sections name their caches and recurrent state.
    shape: StateShape,
    sides: BySide<Arc<dyn StateStore>>,
}

impl SplitState {
    pub fn new(device: Arc<SplitDevice>, whole: &Graph) -> impl Future<Output = Result<Self>> + use<> {
        let shape = StateShape::of(whole);
        let graph = device.partition.divide(whole);
        async move {
            let allocate = |side| device.sides[side].clone().allocate_state(&graph.graph_on(side));
            let sides = BySide { gpu: allocate(Side::Gpu).await?, cpu: allocate(Side::Cpu).await? };
            Ok(Self { device, graph, shape, sides })
        }
    }

    /// The store that has `section`, and what it calls it.
    fn find(&self, section: &Section) -> Result<(&dyn StateStore, Section)> {
        let missing = || error!(Device, "neither side of the split model has {section:?}");
        let mut own = section.clone();
        let side;
        match &mut own {
            Section::Cache { id, .. } => (side, *id) = self.graph.find_cache(*id).ok_or_else(missing)?,
            Section::Bank { id, .. } => (side, *id) = self.graph.find_state(*id).ok_or_else(missing)?,
        }
        Ok((&*self.sides[side], own))
    }
}

impl StateStore for SplitState {
    fn shape(&self) -> &StateShape {
        &self.shape
    }

    /// One side has more than the other if it grew and the other then could not.
    fn counts(&self) -> ByPiece<usize> {
        let stores = Side::BOTH.map(|side| &self.sides[side]);
        ByPiece::from_fn(|piece| {
            let keeping = stores.iter().filter(|store| store.shape().has(piece));
            keeping.map(|store| store.counts()[piece]).min().unwrap_or(0)
        })
    }

    fn grow(&self, piece: Piece, count: usize) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            self.sides.gpu.grow(piece, count).await?;
            self.sides.cpu.grow(piece, count).await
        })
    }

    fn copy(&self, piece: Piece, from: u32, to: u32) -> Result<()> {
        self.sides.gpu.copy(piece, from, to)?;
        self.sides.cpu.copy(piece, from, to)
    }

    fn read<'a>(&'a self, section: &'a Section) -> BoxFuture<'a, Result<Vec<u8>>> {
        Box::pin(async move {
            let (store, own) = self.find(section)?;
            store.read(&own).await
        })
    }

    fn write<'a>(&'a self, section: &'a Section, bytes: &'a [u8]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let (store, own) = self.find(section)?;
            store.write(&own, bytes).await
        })
    }

    fn executor(self: Arc<Self>, slots: usize) -> BoxFuture<'static, Result<Box<dyn Executor>>> {
        Box::pin(async move {
            let gpu = self.sides.gpu.clone().executor(slots).await?;
            let cpu = self.sides.cpu.clone().executor(slots).await?;
            Ok(Box::new(SplitExecutor::new(self, BySide { gpu, cpu })) as Box<dyn Executor>)
        })
    }
}
