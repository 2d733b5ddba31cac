//! The pool that holds all of an engine's sequence state, and lends slots of it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use crate::{
    Result,
    backend::{Device, Runner, StateShape, StateStore},
    error::error,
    plan::Graph,
};

pub(crate) struct StatePool {
    device: Arc<dyn Device>,
    /// A sequence has state for each of these.
    graphs: Vec<Arc<Graph>>,
    leases: Mutex<Leases>,
}

#[derive(Default)]
struct Leases {
    next_id: u64,
    /// The memory of each lease: a store for each graph.
    stores: HashMap<u64, Vec<Arc<dyn StateStore>>>,
}

/// Slots that one scheduler has to itself. The pool frees their memory when the lease is dropped.
pub(crate) struct Lease {
    pool: Arc<StatePool>,
    pub(super) id: u64,
}

impl StatePool {
    pub fn new(device: Arc<dyn Device>, graphs: Vec<Arc<Graph>>) -> Arc<Self> {
        Arc::new(Self { device, graphs, leases: Mutex::default() })
    }

    /// Allocates a whole context for each slot, and so many copies of its recurrent state.
    pub async fn lease(self: &Arc<Self>, slots: usize, banks_per_slot: usize) -> Result<Lease> {
        let mut stores = Vec::new();
        for graph in &self.graphs {
            let shape = StateShape::of(graph, slots, slots * banks_per_slot);
            stores.push(self.device.clone().allocate_state(shape).await?);
        }
        let mut leases = self.leases();
        let id = leases.next_id;
        leases.next_id += 1;
        leases.stores.insert(id, stores);
        Ok(Lease { pool: self.clone(), id })
    }

    pub(super) fn stores(&self, lease: u64) -> Result<Vec<Arc<dyn StateStore>>> {
        self.leases().stores.get(&lease).cloned().ok_or_else(|| error!(InvalidInput, "the slot has been given back"))
    }

    fn leases(&self) -> MutexGuard<'_, Leases> {
        self.leases.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lease {
    /// For each of the pool's graphs, a runner whose steps work on these slots.
    pub async fn runners(&self) -> Result<Vec<Runner>> {
        let mut runners = Vec::new();
        for (graph, store) in self.pool.graphs.iter().zip(self.pool.stores(self.id)?) {
            runners.push(Runner::new(&*self.pool.device, graph.clone(), store).await?);
        }
        Ok(runners)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // Freeing can wait for the device, so it is done outside the lock.
        let stores = self.pool.leases().stores.remove(&self.id);
        drop(stores);
    }
}
