//! Grants a loaded model the memory that it asks for as its cache grows.

use std::{fmt, sync::Weak};

use tokmill::Allowance;

use super::roster::SharedRoster;

/// One model's access to the budget, which it uses from its own threads.
pub struct Share {
    pub roster: Weak<SharedRoster>,
    pub index: usize,
}

impl Allowance for Share {
    /// For what is needed, idle models are unloaded. It cannot wait for busy ones, which may be waiting for it.
    fn claim(&self, bytes: u64, is_needed: bool) -> bool {
        let Some(shared) = self.roster.upgrade() else { return false };
        loop {
            let mut roster = shared.lock();
            let Some(charge) = roster.entries[self.index].charge else { return false };
            let mut grown = charge;
            grown.granted += bytes;
            let excess = roster.excess(self.index, grown, is_needed);
            if excess == 0 || grown.bytes() == charge.bytes() {
                roster.entries[self.index].charge = Some(grown);
                return true;
            }
            let victims = roster.victims(self.index, excess);
            let freed: u64 = victims.iter().map(|victim| victim.bytes).sum();
            let would_do = !victims.is_empty() && (freed >= excess || !roster.budget.is_strict);
            if !is_needed || !would_do || victims.iter().any(|victim| victim.is_busy) {
                return false;
            }
            let Some(departure) = roster.evict(victims[0].index, self.index) else {
                return false;
            };
            drop(roster);
            shared.unload(departure);
        }
    }

    fn release(&self, bytes: u64) {
        if let Some(shared) = self.roster.upgrade()
            && let Some(charge) = &mut shared.lock().entries[self.index].charge
        {
            charge.granted = charge.granted.saturating_sub(bytes);
        }
    }
}

impl fmt::Debug for Share {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Share").field("index", &self.index).finish_non_exhaustive()
    }
}
