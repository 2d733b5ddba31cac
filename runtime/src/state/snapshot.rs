//! Reads, writes and copies the state of a sequence, in a layout that no back end owns.

use std::sync::Arc;

use super::{Lease, StatePool};
use crate::{
    Result,
    backend::{Section, StateShape, StateStore},
    error::ensure,
    plan::{CacheId, StateId},
};

/// One sequence's place in the pool.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    lease: u64,
    index: usize,
}

/// How much of a slot's state is meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Prefix {
    /// The history and the cache entries of so many tokens.
    pub tokens: usize,
    /// These copies of the recurrent state, numbered within the slot.
    pub banks: Vec<usize>,
}

/// A sequence's state on the host, in the [neutral layout](Section). Any back end can take it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Snapshot {
    pub prefix: Prefix,
    /// For each graph in turn: the history, each cache, and then each recurrent state of each bank.
    pub sections: Vec<Vec<u8>>,
}

/// A section of a slot's state, with the store that has it.
struct LocatedSection {
    store: Arc<dyn StateStore>,
    section: Section,
    bytes: usize,
}

impl Lease {
    pub fn slot(&self, index: usize) -> Slot {
        Slot { lease: self.id, index }
    }
}

impl StatePool {
    /// The state as it is after all the steps that have been submitted.
    pub async fn read(&self, slot: Slot, prefix: &Prefix) -> Result<Snapshot> {
        let mut sections = Vec::new();
        for LocatedSection { store, section, .. } in self.locate(slot, prefix)? {
            sections.push(store.read(section).await?);
        }
        Ok(Snapshot { prefix: prefix.clone(), sections })
    }

    /// Replaces the slot's state. A snapshot of another shape is refused before anything is written.
    pub async fn write(&self, slot: Slot, snapshot: &Snapshot) -> Result<()> {
        let targets = self.locate(slot, &snapshot.prefix)?;
        let fits = targets.iter().map(|target| target.bytes).eq(snapshot.sections.iter().map(Vec::len));
        ensure!(fits, InvalidInput, "the state has another shape than this model and type of KV cache give");
        for (target, bytes) in targets.iter().zip(&snapshot.sections) {
            target.write(bytes).await?;
        }
        Ok(())
    }

    /// Replaces the state of `to` with a prefix of that of `from`. The host holds one section at a time.
    pub async fn copy(&self, from: Slot, to: Slot, prefix: &Prefix) -> Result<()> {
        let targets = self.locate(to, prefix)?;
        for (LocatedSection { store, section, .. }, target) in self.locate(from, prefix)?.into_iter().zip(targets) {
            target.write(&store.read(section).await?).await?;
        }
        Ok(())
    }

    /// The sections of a prefix that have any bytes, in the order of a [`Snapshot`].
    fn locate(&self, slot: Slot, prefix: &Prefix) -> Result<Vec<LocatedSection>> {
        let mut located = Vec::new();
        for store in self.stores(slot.lease)? {
            for section in sections(store.shape(), slot.index, prefix)? {
                let bytes = store.shape().bytes_of(section)?;
                if bytes > 0 {
                    located.push(LocatedSection { store: store.clone(), section, bytes });
                }
            }
        }
        Ok(located)
    }
}

impl LocatedSection {
    async fn write(&self, bytes: &[u8]) -> Result<()> {
        self.store.write(self.section, bytes).await
    }
}

fn sections(shape: &StateShape, slot: usize, prefix: &Prefix) -> Result<Vec<Section>> {
    let mut sections = vec![Section::History { slot, tokens: prefix.tokens }];
    for (index, cache) in shape.caches.iter().enumerate() {
        sections.push(Section::Cache { id: CacheId(index), slot, entries: cache.entries(prefix.tokens) });
    }
    let banks_per_slot = shape.banks / shape.slots;
    for &bank in &prefix.banks {
        ensure!(bank < banks_per_slot, InvalidInput, "a slot has {banks_per_slot} banks, and so no bank {bank}");
        let bank = slot * banks_per_slot + bank;
        sections.extend((0..shape.recurrent.len()).map(|index| Section::Bank { id: StateId(index), bank }));
    }
    Ok(sections)
}
