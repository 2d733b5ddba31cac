//! All the models on offer, and what should be loaded, unloaded or repaired next.

use std::{
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use tokmill::Task;

use super::{
    Listing, Loaded,
    budget::{Budget, Candidate, Charge, victims},
    catalog::{CacheChanges, Offer},
    entry::Entry,
    loading::Resident,
};

/// How often the keeper looks again while a request waits, and while none does.
const BUSY_INTERVAL: Duration = Duration::from_millis(20);
const IDLE_INTERVAL: Duration = Duration::from_millis(500);

pub struct SharedRoster {
    roster: Mutex<Roster>,
    keeper: Condvar,
}

pub struct Roster {
    /// An entry keeps its index for good.
    pub entries: Vec<Entry>,
    pub budget: Budget,
    /// How long a request waits for room before the models in its way take no new requests.
    patience: Duration,
}

/// The keeper's next piece of work, for the entry at an index.
pub enum Action {
    Vet(usize),
    Load(usize),
    Unload(Departure),
    Probe(usize, Loaded),
}

/// An idle model that has been taken out of its entry, but is still in memory.
pub struct Departure {
    index: usize,
    resident: Resident,
    reason: String,
}

impl SharedRoster {
    pub fn new(roster: Roster) -> Self {
        Self { roster: Mutex::new(roster), keeper: Condvar::new() }
    }

    pub fn lock(&self) -> MutexGuard<'_, Roster> {
        self.roster.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn wake_keeper(&self) {
        self.keeper.notify_one();
    }

    /// The model counts against the budget until its memory is free.
    pub fn unload(&self, Departure { index, resident, reason }: Departure) {
        let name = resident.loaded.listing().name.clone();
        resident.free();
        tracing::info!("unloaded {name} {reason}");
        self.lock().entries[index].charge = None;
    }

    /// It blocks until there is one. Requests end and clients leave without a signal, so it looks at intervals.
    pub fn next_action(&self) -> Action {
        let mut roster = self.lock();
        loop {
            if let Some(action) = roster.next_action(Instant::now()) {
                return action;
            }
            let is_awaited = roster.entries.iter().any(|entry| !entry.waiters.is_empty());
            let interval = if is_awaited { BUSY_INTERVAL } else { IDLE_INTERVAL };
            roster = self.keeper.wait_timeout(roster, interval).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

impl Roster {
    pub fn new(offers: Vec<Offer>, budget: Budget, patience: Duration) -> Self {
        Self { entries: offers.into_iter().map(Entry::new).collect(), budget, patience }
    }

    pub fn update(&mut self, changes: CacheChanges) {
        self.entries.extend(changes.added.into_iter().map(Entry::new));
        for entry in &mut self.entries {
            entry.is_gone = !changes.present.contains(&entry.offer.name);
        }
    }

    /// The index and the name of each model for `task`.
    pub fn offers(&self, task: Task) -> impl Iterator<Item = (usize, &str)> {
        let entries = self.entries.iter().enumerate();
        let suitable = entries.filter(move |(_, entry)| entry.offer.task == task && entry.is_on_offer());
        suitable.map(|(index, entry)| (index, entry.offer.name.as_str()))
    }

    pub fn listings(&self) -> Vec<Listing> {
        let offers = [Task::Generate, Task::Embed, Task::Rerank].into_iter().flat_map(|task| self.offers(task));
        let entries = offers.map(|(index, _)| &self.entries[index]);
        entries.filter(|entry| entry.offer.is_listed).map(Entry::listing).collect()
    }

    /// The bytes that would be lacking if the model at `index` counted for `charge`.
    pub fn excess(&self, index: usize, charge: Charge, is_needed: bool) -> u64 {
        let others = self.entries.iter().enumerate().filter(|&(other, _)| other != index);
        let of_others: u64 = others.filter_map(|(_, entry)| entry.charge).map(Charge::bytes).sum();
        self.budget.excess(of_others.saturating_add(charge.bytes()), of_others == 0, is_needed)
    }

    /// The models that have to go to free so many bytes for the one at `index`.
    pub fn victims(&self, index: usize, bytes: u64) -> Vec<Candidate> {
        let candidate = |(index, entry): (usize, &Entry)| {
            let resident = entry.resident.as_ref()?;
            Some(Candidate {
                index,
                bytes: entry.charge?.bytes(),
                is_busy: resident.loaded.is_shared(),
                is_leaving: entry.is_leaving,
                last_used: resident.status.last_used(),
            })
        };
        let others = self.entries.iter().enumerate().filter(|&(other, _)| other != index);
        victims(others.filter_map(candidate).collect(), bytes)
    }

    /// Takes an idle model out, for the sake of the one at `beneficiary`.
    pub fn evict(&mut self, victim: usize, beneficiary: usize) -> Option<Departure> {
        let reason = format!("to make room for {}", self.entries[beneficiary].offer.name);
        let entry = &mut self.entries[victim];
        entry.is_leaving = false;
        Some(Departure { index: victim, resident: entry.resident.take()?, reason })
    }

    fn next_action(&mut self, now: Instant) -> Option<Action> {
        for entry in &mut self.entries {
            entry.waiters.retain(|waiter| !waiter.has_left());
            entry.is_vetted &= entry.wanted_since(now).is_some();
            // Nobody misses a model that has been removed.
            entry.repair_at.take_if(|_| entry.is_gone);
        }
        let action = self.next_repair().or_else(|| self.next_for_loads(now));
        self.entries.iter_mut().for_each(Entry::serve_waiters);
        action
    }

    /// A busy model's own steps show whether it has recovered.
    fn next_repair(&mut self) -> Option<Action> {
        for (index, entry) in self.entries.iter_mut().enumerate() {
            let Some(resident) = entry.resident.as_ref().filter(|resident| !resident.loaded.is_shared()) else {
                continue;
            };
            if resident.status.is_broken() {
                entry.repair_at = Some(resident.end_of_turn());
                entry.is_leaving = false;
                let resident = entry.resident.take()?;
                return Some(Action::Unload(Departure { index, resident, reason: "after a fault".into() }));
            }
            if resident.status.is_failing() {
                return Some(Action::Probe(index, resident.loaded.clone()));
            }
        }
        None
    }

    /// Loads go in the order of their requests. One that has room passes one that has not, until that is overdue.
    fn next_for_loads(&mut self, now: Instant) -> Option<Action> {
        // A cache that grows may be unloading a model on another thread.
        if self.entries.iter().any(|entry| entry.charge.is_some() && entry.resident.is_none()) {
            return None;
        }
        let wanted = |(index, entry): (usize, &Entry)| Some((entry.wanted_since(now)?, index));
        let mut wanted: Vec<_> = self.entries.iter().enumerate().filter_map(wanted).collect();
        wanted.sort();
        for (since, index) in wanted {
            if !self.entries[index].is_vetted {
                return Some(Action::Vet(index));
            }
            let charge = self.budget.first_charge(self.entries[index].footprint);
            let victims = self.victims(index, self.excess(index, charge, true));
            if victims.is_empty() {
                self.set_leaving(&[]);
                self.entries[index].charge = Some(charge);
                return Some(Action::Load(index));
            }
            let is_overdue = now >= since + self.patience;
            let can_go = |victim: &Candidate| {
                let has_had_turn = |resident: &Resident| is_overdue || resident.has_had_turn(now);
                !victim.is_busy && self.entries[victim.index].resident.as_ref().is_some_and(has_had_turn)
            };
            if victims.iter().all(can_go) {
                return self.evict(victims[0].index, index).map(Action::Unload);
            }
            if is_overdue {
                self.set_leaving(&victims);
                return None;
            }
        }
        self.set_leaving(&[]);
        None
    }

    fn set_leaving(&mut self, victims: &[Candidate]) {
        for (index, entry) in self.entries.iter_mut().enumerate() {
            entry.is_leaving = victims.iter().any(|victim| victim.index == index);
        }
    }
}
