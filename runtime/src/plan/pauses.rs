//! Cuts a graph into segments, so that a sequence that is too long for one step can go through it as several.
//!
//! Each of those steps runs a segment before any runs the next. No segment both writes and reads a cache, so every
//! column finds the keys and values of all the others, and of the right layer.

use super::{CacheId, Graph, Node, Op, Target};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Read,
    Write,
}

impl Graph {
    pub fn with_pauses(&self) -> Self {
        let mut paused = self.clone();
        // What the current segment has done with each cache.
        let mut accesses = vec![None; self.caches.len()];
        for node in std::mem::take(&mut paused.nodes) {
            let (access, caches) = cache_access(&node.op);
            if caches.iter().any(|id| accesses[id.0].is_some_and(|earlier| earlier != access)) {
                paused.nodes.extend([Op::Send(Vec::new()), Op::Receive(Vec::new())].map(|op| Node { op, ..node }));
                accesses.fill(None);
            }
            for id in caches {
                accesses[id.0] = Some(access);
            }
            paused.nodes.push(node);
        }
        paused
    }
}

fn cache_access(op: &Op) -> (Access, Vec<CacheId>) {
    match op {
        Op::Rope(op) => {
            let cache = |target| if let Target::Cache(id) = target { Some(id) } else { None };
            (Access::Write, op.sets.iter().filter_map(|set| cache(set.target)).collect())
        }
        Op::Attention(op) => (Access::Read, vec![op.keys, op.values]),
        Op::Select(op) => (Access::Read, vec![op.keys]),
        _ => (Access::Read, Vec::new()),
    }
}
