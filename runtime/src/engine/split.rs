//! Chooses how much of a model a GPU gets, and opens it together with the CPU if that is not all.

use std::sync::Arc;

use super::{Options, estimate::weight_bytes, fallback::reserve, open, open_whole};
use crate::{
    Backend, Error, ErrorKind, Result,
    backend::{Device, Split, SplitDevice},
    error::ensure,
    plan::{BySide, Network, Op, Partition, Placement, Side},
    weights::Stack,
};

/// A GPU that `auto` fills keeps one part in so many of its weights' size free, for kernels, their scratch memory and
/// other programs.
const SPARE_PART: u64 = 32;
/// With no context asked for, it keeps more, so that a sequence can grow past the length that is reserved.
const SPARE_PART_FOR_GROWTH: u64 = 8;

/// A model that is to be placed with one GPU back end.
pub(crate) struct Placer<'a> {
    pub backend: Backend,
    /// It has been optimised, which gave `stacks`.
    pub network: &'a Network,
    pub stacks: &'a [Stack],
    pub options: &'a Options,
}

impl Placer<'_> {
    /// What `finish` makes of a device that has room for the model, as the options place it or else as it fits.
    pub async fn place<Finish: Future<Output = Result<Arc<dyn Device>>>>(
        &self,
        finish: impl Fn(Arc<dyn Device>) -> Finish,
    ) -> Result<Arc<dyn Device>> {
        let asked = asked_placement(self.network, self.options);
        let as_asked = async {
            let device = if asked == Placement::default() {
                open_whole(self.backend, self.network, self.stacks, self.options).await?
            } else {
                self.open_split(asked).await?
            };
            finish(device).await
        };
        let may_fit = self.options.backend == Backend::Auto && self.options.gpu_layers.is_none();
        let lacks_room = |outcome: &Result<_>| outcome.as_ref().is_err_and(is_out_of_memory);
        let mut outcome = as_asked.await;
        if !may_fit || !lacks_room(&outcome) {
            return outcome;
        }
        // Kernels take some memory too, so the first that seems to fit may still fail as they are compiled.
        for &placement in self.those_that_fit(&shrinking_placements(self.network, asked)).await? {
            outcome = finish(self.open_split(placement).await?).await;
            if !lacks_room(&outcome) {
                break;
            }
        }
        outcome
    }

    /// The last of the `shrinking` placements. Not every driver tells how much memory is free, so they are tried, by
    /// bisection.
    async fn those_that_fit<'a>(&self, shrinking: &'a [Placement]) -> Result<&'a [Placement]> {
        let mut doubtful = 0..shrinking.len();
        while !doubtful.is_empty() {
            let middle = doubtful.start.midpoint(doubtful.end);
            if self.leaves_spare_room(shrinking[middle]).await? {
                doubtful.end = middle;
            } else {
                doubtful.start = middle + 1;
            }
        }
        Ok(&shrinking[doubtful.start..])
    }

    async fn leaves_spare_room(&self, placement: Placement) -> Result<bool> {
        let partition = Partition::new(self.network, placement);
        let part = if self.options.context.is_some() { SPARE_PART } else { SPARE_PART_FOR_GROWTH };
        let spare = self.weight_bytes(&partition, Side::Gpu) / part;
        match self.open_side(&partition, Side::Gpu, spare).await {
            Err(error) if is_out_of_memory(&error) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    async fn open_split(&self, placement: Placement) -> Result<Arc<dyn Device>> {
        let partition = Partition::new(self.network, placement);
        let layers = self.network.layers();
        let with_experts = if has_experts(self.network) { layers } else { 0 };
        let split = Split {
            layers,
            cpu_layers: placement.cpu_layers,
            cpu_expert_layers: placement.cpu_expert_layers.max(placement.cpu_layers).min(with_experts),
            gpu_weight_bytes: self.weight_bytes(&partition, Side::Gpu),
            cpu_weight_bytes: self.weight_bytes(&partition, Side::Cpu),
        };
        let sides = self.open_sides(&partition).await.map_err(|error| match error.kind() {
            ErrorKind::OutOfMemory => error.within(format_args!("with {split}")),
            _ => error,
        })?;
        Ok(SplitDevice::new(sides, partition, split))
    }

    async fn open_sides(&self, partition: &Partition) -> Result<BySide<Arc<dyn Device>>> {
        let cpu = self.open_side(partition, Side::Cpu, 0).await?;
        let available = cpu.rooms(&[]).iter().find_map(|room| room.free_bytes).unwrap_or(u64::MAX);
        let gpu = self.open_side(partition, Side::Gpu, 0).await?;

        // Memory is taken only as it is written, so two devices that share it may each have found room in the same bytes.
        let shares_memory = gpu.rooms(&[]).iter().any(|room| room.is_system_memory);
        let needed = self.weight_bytes(partition, Side::Cpu) + self.weight_bytes(partition, Side::Gpu);
        ensure!(
            !shares_memory || needed <= available,
            OutOfMemory,
            "the GPU shares the system's memory, of which the weights need {needed} bytes, and {available} are available"
        );
        Ok(BySide { gpu, cpu })
    }

    /// A device that has room for one side's part of the model, and for `spare` bytes beside it.
    async fn open_side(&self, partition: &Partition, side: Side, spare: u64) -> Result<Arc<dyn Device>> {
        let stacks = partition.stacks_on(side, self.stacks);
        let device = open(self.backend_of(side), self.options, &stacks).await?;
        reserve(&device, &partition.network_on(side, self.network), &stacks, self.options, spare).await?;
        Ok(device)
    }

    fn backend_of(&self, side: Side) -> Backend {
        if side == Side::Gpu { self.backend } else { Backend::Cpu }
    }

    fn weight_bytes(&self, partition: &Partition, side: Side) -> u64 {
        weight_bytes(&partition.stacks_on(side, self.stacks), self.backend_of(side))
    }
}

/// Tells the log how the model has been split, and of options that have had no effect.
pub(super) fn announce(device: &dyn Device, network: &Network, options: &Options) {
    let name = &device.capabilities().name;
    let is_on_cpu = device.capabilities().backend == Backend::Cpu;
    if let Some(split) = device.as_split() {
        if split.placement() == asked_placement(network, options) && options.splits_by_hand() {
            log::info!("the model runs on {name}");
        } else {
            log::warn!("the GPU lacks room for the whole model, so it runs on {name}");
        }
    } else if is_on_cpu && options.splits_by_hand() && options.gpu_layers != Some(0) {
        log::warn!("the options that split a model have no effect, since it runs on the CPU");
    } else if !is_on_cpu && options.cpu_experts {
        log::warn!("the model has no experts to run on the CPU");
    }
}

fn is_out_of_memory(error: &Error) -> bool {
    error.kind() == ErrorKind::OutOfMemory
}

fn has_experts(network: &Network) -> bool {
    let mut nodes = network.graphs().flat_map(|graph| &graph.nodes);
    nodes.any(|node| matches!(node.op, Op::Route(_)))
}

/// The count of layers that takes in every expert, those of a draft head too.
fn all_expert_layers(network: &Network) -> usize {
    if has_experts(network) { network.layers() + usize::from(network.draft_head.is_some()) } else { 0 }
}

fn asked_placement(network: &Network, options: &Options) -> Placement {
    // As in llama.cpp, the GPU gets the last layers, and the output matrix counts as one.
    let countable = network.layers() + 1;
    Placement {
        cpu_layers: options.gpu_layers.map_or(0, |on_gpu| countable.saturating_sub(on_gpu)),
        cpu_expert_layers: if options.cpu_experts { all_expert_layers(network) } else { 0 },
    }
}

/// Placements that each leave the GPU less than the one before. Experts go first, since a token reads few of them.
fn shrinking_placements(network: &Network, first: Placement) -> Vec<Placement> {
    let all_experts = all_expert_layers(network);
    let without_experts = |cpu_expert_layers| Placement { cpu_layers: 0, cpu_expert_layers };
    let without_layers = |cpu_layers| Placement { cpu_layers, cpu_expert_layers: all_experts };
    let by_experts = (first.cpu_expert_layers..=all_experts).map(without_experts);
    by_experts.chain((1..=network.layers()).map(without_layers)).collect()
}
