//! A GPU and the CPU as one device, each with a part of a model.

mod executor;
mod shares;
mod state;

use std::sync::Arc;

pub use shares::Split;

use super::{Capabilities, Device, Room, StateStore, Tune, Tuned};
use crate::{
    Result,
    plan::{BySide, Graph, Partition, Placement, Side},
    wait::BoxFuture,
};

pub(crate) struct SplitDevice {
    sides: BySide<Arc<dyn Device>>,
    partition: Partition,
    pub split: Split,
    capabilities: Capabilities,
}

impl SplitDevice {
    /// Each of `sides` has been opened with the stacks that `partition` gives it. `split` describes that.
    pub fn new(sides: BySide<Arc<dyn Device>>, partition: Partition, split: Split) -> Arc<Self> {
        let gpu = sides.gpu.capabilities();
        let cpu = sides.cpu.capabilities();
        // The CPU takes a step of any shape, so the GPU's limits decide.
        let capabilities = Capabilities {
            name: format!("{}, with {split} ({})", gpu.name, cpu.name),
            steps_in_flight: 1,
            max_value_bytes: gpu.max_value_bytes.min(cpu.max_value_bytes),
            ..gpu.clone()
        };
        Arc::new(Self { sides, partition, split, capabilities })
    }

    pub fn placement(&self) -> Placement {
        self.partition.placement
    }

    /// The same device, once its GPU has chosen kernels for the ops that it has.
    pub(super) async fn tune(&self, request: &Tune<'_>) -> Result<(Arc<dyn Device>, Tuned)> {
        let graphs = self.graphs_on(Side::Gpu, &request.graphs);
        let request = Tune { graphs: graphs.iter().collect(), ..*request };
        let (gpu, tuned) = super::tune::tune_plain(self.sides.gpu.clone(), &request).await?;
        let sides = BySide { gpu, cpu: self.sides.cpu.clone() };
        Ok((Self::new(sides, self.partition.clone(), self.split), tuned))
    }

    fn graphs_on(&self, side: Side, graphs: &[&Graph]) -> Vec<Graph> {
        graphs.iter().map(|graph| self.partition.graph_on(side, graph)).collect()
    }
}

impl Device for SplitDevice {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn upload<'a>(&'a self, stack: usize, first_band: usize, bands: &'a [u8]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            for side in Side::BOTH {
                if let Some(own) = self.partition.stack_on(side, stack) {
                    self.sides[side].upload(own, first_band, bands).await?;
                }
            }
            Ok(())
        })
    }

    fn as_split(&self) -> Option<&Self> {
        Some(self)
    }

    fn allocate_state(self: Arc<Self>, graph: &Graph) -> BoxFuture<'static, Result<Arc<dyn StateStore>>> {
        let allocation = state::SplitState::new(self, graph);
        Box::pin(async move { Ok(Arc::new(allocation.await?) as Arc<dyn StateStore>) })
    }

    fn rooms(&self, graphs: &[&Graph]) -> Vec<Room> {
        let rooms_on = |side| self.sides[side].rooms(&self.graphs_on(side, graphs).iter().collect::<Vec<_>>());
        let mut rooms: Vec<_> = Side::BOTH.into_iter().flat_map(rooms_on).collect();
        // An integrated GPU and the CPU must not both count on the same bytes.
        if let [gpu, Room { free_bytes: Some(system), .. }] = &mut rooms[..]
            && gpu.is_system_memory
        {
            *system /= 2;
            gpu.free_bytes = Some(gpu.free_bytes.unwrap_or(u64::MAX).min(*system));
        }
        rooms
    }

    fn check_room(&self, bytes: u64) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            self.sides.gpu.check_room(bytes).await?;
            self.sides.cpu.check_room(bytes).await
        })
    }
}
