//! Splits a model between a GPU and the CPU.
//!
//! Each op of an optimised graph gets a side, so the merged and fused matmuls stay as they are. The graph is then cut
//! into a graph for each side, whose segments run in turn.

mod cut;
mod experts;
mod sides;

use std::ops::{Index, IndexMut};

pub(crate) use cut::Cut;

use super::{Cache, CacheId, Graph, Network, Op, Recurrent, StateId, Target};
use crate::{sort::sort, weights::Stack};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Gpu,
    Cpu,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct BySide<T> {
    pub gpu: T,
    pub cpu: T,
}

/// What the CPU runs. The output matrix and a draft head count as one more layer, after the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Placement {
    /// It runs the first so many layers,
    pub cpu_layers: usize,
    /// and the experts of the first so many.
    pub cpu_expert_layers: usize,
}

/// A model's placement, and the weights that each side stores for it.
#[derive(Clone, Debug)]
pub(crate) struct Partition {
    pub placement: Placement,
    /// Indices of the model's stacks, in rising order. A side numbers its stacks by their places in its list.
    pub stacks: BySide<Vec<usize>>,
}

/// A graph whose ops have their sides. They name stacks, caches and recurrent state by the numbers of their own side.
pub(crate) struct SplitGraph {
    graph: Graph,
    /// The side that writes each value, by id. It is `None` for what the host writes.
    writers: Vec<Option<Side>>,
    caches: Dealt<Cache>,
    recurrent: Dealt<Recurrent>,
}

/// One of the whole graph's lists, shared out between the sides.
struct Dealt<T> {
    by_side: BySide<Vec<T>>,
    /// For each item of the whole list, its side and its index there.
    places: Vec<Option<(Side, usize)>>,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Gpu, Self::Cpu];

    fn other(self) -> Self {
        if self == Self::Gpu { Self::Cpu } else { Self::Gpu }
    }
}

impl<T> BySide<T> {
    pub fn from_fn(mut of: impl FnMut(Side) -> T) -> Self {
        Self { gpu: of(Side::Gpu), cpu: of(Side::Cpu) }
    }
}

impl<T> Index<Side> for BySide<T> {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        if side == Side::Gpu { &self.gpu } else { &self.cpu }
    }
}

impl<T> IndexMut<Side> for BySide<T> {
    fn index_mut(&mut self, side: Side) -> &mut T {
        if side == Side::Gpu { &mut self.gpu } else { &mut self.cpu }
    }
}

impl Partition {
    /// `network` has been optimised.
    pub fn new(network: &Network, placement: Placement) -> Self {
        let mut stacks = BySide::<Vec<usize>>::default();
        for graph in network.graphs() {
            let mut graph = graph.clone();
            let sides = sides::assign(&mut graph, placement);
            for (node, side) in graph.nodes.iter_mut().zip(sides) {
                stacks[side].extend(stack_of(&mut node.op).copied());
            }
        }
        for side in Side::BOTH {
            sort(&mut stacks[side]);
            stacks[side].dedup();
        }
        Self { placement, stacks }
    }

    /// Those of the model's stacks that `side` stores.
    pub fn stacks_on(&self, side: Side, all: &[Stack]) -> Vec<Stack> {
        self.stacks[side].iter().map(|&index| all[index].clone()).collect()
    }

    /// What `side` calls one of the model's stacks, if it stores it.
    pub fn stack_on(&self, side: Side, stack: usize) -> Option<usize> {
        self.stacks[side].binary_search(&stack).ok()
    }

    /// All that `side` may run of one of the model's graphs.
    pub fn graph_on(&self, side: Side, graph: &Graph) -> Graph {
        self.divide(graph).graph_on(side)
    }

    pub fn network_on(&self, side: Side, network: &Network) -> Network {
        Network {
            trunk: self.graph_on(side, &network.trunk),
            draft_head: network.draft_head.as_ref().map(|head| self.graph_on(side, head)),
            ..*network
        }
    }

    /// `whole` is one of the model's graphs.
    pub fn divide(&self, whole: &Graph) -> SplitGraph {
        let mut graph = whole.clone();
        let sides = sides::assign(&mut graph, self.placement);
        let mut writers = vec![None; graph.types.len()];
        let mut caches = Dealt::new(whole.caches.len());
        let mut recurrent = Dealt::new(whole.recurrent.len());
        for (node, side) in graph.nodes.iter_mut().zip(sides) {
            for output in node.op.outputs() {
                writers[output.id] = Some(side);
            }
            if let Some(stack) = stack_of(&mut node.op) {
                *stack = self.stacks[side].partition_point(|earlier| earlier < stack);
            }
            for cache in caches_of(&mut node.op) {
                cache.0 = caches.deal(&whole.caches, cache.0, side);
            }
            if let Some(state) = state_of(&mut node.op) {
                state.0 = recurrent.deal(&whole.recurrent, state.0, side);
            }
        }
        SplitGraph { graph, writers, caches, recurrent }
    }
}

impl SplitGraph {
    /// The side that keeps one of the whole graph's caches, and what it calls it.
    pub fn find_cache(&self, id: CacheId) -> Option<(Side, CacheId)> {
        self.caches.find(id.0).map(|(side, index)| (side, CacheId(index)))
    }

    pub fn find_state(&self, id: StateId) -> Option<(Side, StateId)> {
        self.recurrent.find(id.0).map(|(side, index)| (side, StateId(index)))
    }
}

impl<T: Copy> Dealt<T> {
    fn new(items: usize) -> Self {
        Self { by_side: BySide::from_fn(|_| Vec::new()), places: vec![None; items] }
    }

    /// Gives `side` an item of the `whole` list, unless it has it already, and says which of its own that is.
    fn deal(&mut self, whole: &[T], index: usize, side: Side) -> usize {
        let own = &mut self.by_side[side];
        let (_, own_index) = *self.places[index].get_or_insert_with(|| {
            own.push(whole[index]);
            (side, own.len() - 1)
        });
        own_index
    }

    fn find(&self, index: usize) -> Option<(Side, usize)> {
        *self.places.get(index)?
    }
}

fn stack_of(op: &mut Op) -> Option<&mut usize> {
    match op {
        Op::Embed(op) => Some(&mut op.stack),
        Op::Matmul(op) => Some(&mut op.stack),
        _ => None,
    }
}

fn caches_of(op: &mut Op) -> Vec<&mut CacheId> {
    match op {
        Op::Rope(op) => {
            let targets = op.sets.iter_mut().map(|set| &mut set.target);
            targets.filter_map(|target| if let Target::Cache(id) = target { Some(id) } else { None }).collect()
        }
        Op::Attention(op) => vec![&mut op.keys, &mut op.values],
        Op::Select(op) => vec![&mut op.keys],
        _ => Vec::new(),
    }
}

fn state_of(op: &mut Op) -> Option<&mut StateId> {
    match op {
        Op::Conv(op) => Some(&mut op.history),
        Op::Delta(op) => Some(&mut op.state),
        _ => None,
    }
}
