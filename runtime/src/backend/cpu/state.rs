//! Sequence state in the host's memory.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{
    Cpu,
    cache::Pages,
    executor::CpuExecutor,
    memory::{Memory, allocate},
    simd::Simd,
};
use crate::{
    Result,
    backend::{Executor, Section, StateShape, StateStore, state::BankOrder},
    wait::BoxFuture,
};

/// A SIMD vector holds one key dimension of many values.
const BANK_ORDER: BankOrder = BankOrder { keys_together: 1 };

pub(super) struct CpuState<S> {
    pub device: Arc<Cpu<S>>,
    shape: StateShape,
    memory: Mutex<StateMemory>,
}

pub(super) struct StateMemory {
    pub history: Memory,
    pub caches: Vec<Memory>,
    /// All the banks of each recurrent state.
    pub banks: Vec<Memory>,
}

impl<S> CpuState<S> {
    pub fn new(device: Arc<Cpu<S>>, shape: StateShape) -> Result<Self> {
        let purpose = &format!("a context of {} tokens", shape.context);
        let history = allocate(shape.history_bytes(), purpose)?;
        let mut memory = StateMemory { history, caches: Vec::new(), banks: Vec::new() };
        for &cache in &shape.caches {
            let heads = shape.slots as u64 * cache.heads as u64;
            memory.caches.push(allocate(Pages::new(cache, shape.context).head_bytes() as u64 * heads, purpose)?);
        }
        for &state in &shape.recurrent {
            memory.banks.push(allocate(shape.banks_bytes(state), "recurrent state")?);
        }
        Ok(Self { device, shape, memory: memory.into() })
    }

    pub fn lock(&self) -> MutexGuard<'_, StateMemory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read_now(&self, section: Section) -> Vec<u8> {
        let shape = &self.shape;
        let memory = self.lock();
        match section {
            Section::History { slot, tokens } => memory.history[shape.history_range(slot, tokens)].to_vec(),
            Section::Cache { id, slot, entries } => {
                let cache = shape.caches[id.0];
                let pages = Pages::new(cache, shape.context);
                let mut neutral = vec![0; entries * cache.entry_bytes()];
                for (index, row) in neutral.chunks_exact_mut(cache.head_bytes()).enumerate() {
                    let head = pages.head(&memory.caches[id.0], slot, index % cache.heads);
                    pages.read_row(head, index / cache.heads, row);
                }
                neutral
            }
            Section::Bank { id, bank } => {
                BANK_ORDER.to_neutral(shape.recurrent[id.0], &memory.banks[id.0][shape.bank_range(id, bank)])
            }
        }
    }

    fn write_now(&self, section: Section, neutral: &[u8]) {
        let shape = &self.shape;
        let mut memory = self.lock();
        match section {
            Section::History { slot, tokens } => {
                memory.history[shape.history_range(slot, tokens)].copy_from_slice(neutral);
            }
            Section::Cache { id, slot, .. } => {
                let cache = shape.caches[id.0];
                let pages = Pages::new(cache, shape.context);
                for (index, row) in neutral.chunks_exact(cache.head_bytes()).enumerate() {
                    let head = &mut memory.caches[id.0][pages.head_range(slot, index % cache.heads)];
                    pages.write_row(head, index / cache.heads, row);
                }
            }
            Section::Bank { id, bank } => {
                let stored = BANK_ORDER.to_stored(shape.recurrent[id.0], neutral);
                memory.banks[id.0][shape.bank_range(id, bank)].copy_from_slice(&stored);
            }
        }
    }
}

impl<S: Simd> StateStore for CpuState<S> {
    fn shape(&self) -> &StateShape {
        &self.shape
    }

    fn read(&self, section: Section) -> BoxFuture<'_, Result<Vec<u8>>> {
        Box::pin(async move { Ok(self.read_now(section)) })
    }

    fn write<'a>(&'a self, section: Section, bytes: &'a [u8]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            self.write_now(section, bytes);
            Ok(())
        })
    }

    fn executor(self: Arc<Self>) -> BoxFuture<'static, Result<Box<dyn Executor>>> {
        Box::pin(async move { Ok(Box::new(CpuExecutor::new(self)) as Box<dyn Executor>) })
    }
}
