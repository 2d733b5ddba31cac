//! One model on offer: whether it is in memory, and who waits for it.

use std::{mem, sync::Arc, time::Instant};

use tokio::sync::oneshot;
use tokmill::Footprint;

use super::{
    Listing, Loaded,
    budget::Charge,
    catalog::Offer,
    loading::{Failure, Resident},
};

pub struct Entry {
    pub offer: Arc<Offer>,
    pub footprint: Footprint,
    pub resident: Option<Resident>,
    /// With no resident, this shows that the model is being loaded or unloaded.
    pub charge: Option<Charge>,
    /// The oldest is first.
    pub waiters: Vec<Waiter>,
    /// Its files have been checked for the load that is to come.
    pub is_vetted: bool,
    /// It broke, and is to be loaded again at this time even if no request comes.
    pub repair_at: Option<Instant>,
    pub last_failure: Option<Failure>,
    /// It takes no new requests, so that it becomes idle and can make room.
    pub is_leaving: bool,
    /// It has been removed from the cache.
    pub is_gone: bool,
}

pub struct Waiter {
    since: Instant,
    pub outcome: oneshot::Sender<Result<Loaded, Failure>>,
}

pub enum Answer {
    Ready(Loaded),
    Later(oneshot::Receiver<Result<Loaded, Failure>>),
    Full,
}

impl Waiter {
    pub fn has_left(&self) -> bool {
        self.outcome.is_closed()
    }
}

impl Entry {
    pub fn new(offer: Offer) -> Self {
        Self {
            footprint: offer.footprint,
            offer: Arc::new(offer),
            resident: None,
            charge: None,
            waiters: Vec::new(),
            is_vetted: false,
            repair_at: None,
            last_failure: None,
            is_leaving: false,
            is_gone: false,
        }
    }

    pub fn listing(&self) -> Listing {
        let Offer { name, task, .. } = &*self.offer;
        match &self.resident {
            Some(resident) => resident.loaded.listing().clone(),
            None => Listing { name: name.clone(), task: *task, backend: None, max_tokens: self.footprint.context },
        }
    }

    pub fn is_healthy(&self) -> bool {
        let is_sound = |resident: &Resident| !resident.status.is_failing() && !resident.status.is_broken();
        self.repair_at.is_none() && self.resident.as_ref().is_none_or(is_sound)
    }

    pub fn is_on_offer(&self) -> bool {
        !self.is_gone || self.resident.is_some()
    }

    /// A hold on the model, if it takes requests.
    fn hold(&self) -> Option<Loaded> {
        let resident = self.resident.as_ref().filter(|resident| !self.is_leaving && !resident.status.is_broken())?;
        resident.status.mark_used();
        Some(resident.loaded.clone())
    }

    pub fn ask(&mut self, most_waiters: usize) -> Answer {
        if let Some(loaded) = self.hold() {
            return Answer::Ready(loaded);
        }
        self.waiters.retain(|waiter| !waiter.has_left());
        if self.waiters.len() >= most_waiters {
            return Answer::Full;
        }
        let (outcome, receiver) = oneshot::channel();
        self.waiters.push(Waiter { since: Instant::now(), outcome });
        Answer::Later(receiver)
    }

    /// The waiters then hold the model, so it cannot be unloaded before they have used it.
    pub fn serve_waiters(&mut self) {
        if !self.waiters.is_empty()
            && let Some(loaded) = self.hold()
        {
            self.answer_waiters(&Ok(loaded));
        }
    }

    pub fn answer_waiters(&mut self, outcome: &Result<Loaded, Failure>) {
        for waiter in mem::take(&mut self.waiters) {
            _ = waiter.outcome.send(outcome.clone());
        }
    }

    /// Since when it should have been loaded, if it is not.
    pub fn wanted_since(&self, now: Instant) -> Option<Instant> {
        let repair = self.repair_at.filter(|&due| due <= now);
        self.waiters.first().map(|waiter| waiter.since).or(repair).filter(|_| self.charge.is_none())
    }
}
