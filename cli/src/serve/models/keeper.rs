//! The thread that loads, unloads and repairs models.

use std::{
    collections::HashMap,
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use indicatif::HumanBytes;
use tokmill::{Task, Wait};

use super::{
    Loaded, ModelOptions,
    budget::Charge,
    catalog::cannot_load,
    loading::{Failure, Loader, Resident, TURN_IN_LOADS, probe},
    pin::{OpenedFiles, Pins},
    roster::{Action, SharedRoster},
    share::Share,
};
use crate::serve::metrics::Metrics;

/// The least time between two attempts to load a model that broke.
const LEAST_RETRY_DELAY: Duration = Duration::from_millis(500);

pub struct Keeper {
    loader: Loader,
    roster: Arc<SharedRoster>,
    /// The files of each model that has ever been loaded, by its index.
    pins: HashMap<usize, Pins>,
}

impl Keeper {
    pub fn new(options: Arc<ModelOptions>, roster: Arc<SharedRoster>, metrics: Arc<Metrics>) -> Result<Self> {
        Ok(Self { loader: Loader::new(options, metrics)?, roster, pins: HashMap::new() })
    }

    /// Loads the first named model of each task, as far as they fit together.
    pub fn load_at_start(&mut self) -> Result<()> {
        let mut roster = self.roster.lock();
        let budget = roster.budget;
        let mut chosen = Vec::new();
        for index in 0..roster.entries.len() {
            let offer = roster.entries[index].offer.clone();
            if !self.loader.options.offers_cache() {
                budget.check(offer.footprint).with_context(|| cannot_load(&offer.name, offer.task))?;
            }
            let charge = budget.first_charge(offer.footprint);
            if offer.loads_at_start && roster.excess(index, charge, true) == 0 {
                roster.entries[index].charge = Some(charge);
                chosen.push((offer.task == Task::Generate, index));
            }
        }
        drop(roster);
        // The language model comes last, since its context follows from the memory that is left.
        chosen.sort();
        chosen.into_iter().try_for_each(|(_, index)| self.load(index))
    }

    pub fn spawn(mut self) -> io::Result<()> {
        let run = move || {
            loop {
                let action = self.roster.next_action();
                self.perform(action);
            }
        };
        thread::Builder::new().name("keeper".into()).spawn(run).map(drop)
    }

    fn perform(&mut self, action: Action) {
        let started = Instant::now();
        let (index, outcome) = match action {
            Action::Vet(index) => (index, guarded(|| self.vet(index))),
            Action::Load(index) => (index, guarded(|| self.load(index))),
            Action::Unload(departure) => return self.roster.unload(departure),
            Action::Probe(index, loaded) => return self.probe(index, &loaded),
        };
        if let Err(error) = outcome {
            self.fail(index, error.into(), started.elapsed());
        }
    }

    /// Finds what it can of a load's faults before another model is unloaded for it.
    fn vet(&mut self, index: usize) -> Result<()> {
        let offer = self.roster.lock().entries[index].offer.clone();
        let failure = || cannot_load(&offer.name, offer.task);
        self.pins.entry(index).or_default().check_again().with_context(failure)?;
        let footprint = offer.builder.footprint(offer.task).wait().with_context(failure)?;
        let mut roster = self.roster.lock();
        roster.budget.check(footprint).with_context(failure)?;
        roster.entries[index].footprint = footprint;
        roster.entries[index].is_vetted = true;
        Ok(())
    }

    /// The entry already has its charge.
    fn load(&mut self, index: usize) -> Result<()> {
        let roster = self.roster.lock();
        let entry = &roster.entries[index];
        let offer = entry.offer.clone();
        let most_for_cache = roster.budget.most_for_cache(entry.footprint);
        let is_repair = entry.repair_at.is_some();
        drop(roster);

        tracing::info!("loading {}", offer.name);
        let files = Arc::new(OpenedFiles::new(self.loader.options.vision.mmproj.as_deref()));
        let share = Arc::new(Share { roster: Arc::downgrade(&self.roster), index });
        let builder = offer.builder.clone().allowance(share).watcher(files.clone());
        let failure = || cannot_load(&offer.name, offer.task);
        let resident = self.loader.load(&offer, builder, most_for_cache).wait().with_context(failure)?;
        if let Err(error) = files.unchanged().and_then(|used| self.pins.entry(index).or_default().hold(used)) {
            resident.free();
            return Err(error.context(failure()));
        }
        files.report_to(resident.status.clone());
        // A load does not show that steps work again.
        resident.status.set_failing(is_repair);

        let mut roster = self.roster.lock();
        let entry = &mut roster.entries[index];
        let bytes = HumanBytes(entry.charge.map_or(0, Charge::bytes));
        tracing::info!("loaded {} {resident}, counting {bytes}", offer.name);
        self.loader.metrics.count_load(&offer.name);
        entry.resident = Some(resident);
        entry.repair_at = None;
        entry.last_failure = None;
        entry.serve_waiters();
        Ok(())
    }

    /// Only those who wait for this load hear of its failure. The next request tries again.
    fn fail(&self, index: usize, failure: Failure, took: Duration) {
        let mut roster = self.roster.lock();
        roster.entries[index].charge = None;
        // The budget knows nothing of what other programs have taken.
        if failure.lacks_memory
            && let Some(victim) = roster.victims(index, 1).first().filter(|victim| !victim.is_busy)
            && let Some(departure) = roster.evict(victim.index, index)
        {
            drop(roster);
            return self.roster.unload(departure);
        }
        let entry = &mut roster.entries[index];
        // A repair is tried again and again, and its cause has been logged.
        if !entry.waiters.is_empty() || entry.last_failure.as_ref() != Some(&failure) {
            tracing::error!("{failure}");
        }
        entry.is_vetted = false;
        if let Some(due) = &mut entry.repair_at {
            *due = Instant::now() + LEAST_RETRY_DELAY.max(took * TURN_IN_LOADS);
        }
        entry.answer_waiters(&Err(failure.clone()));
        entry.last_failure = Some(failure);
    }

    /// A load balancer sends no request to a sick server, so the server has to find out by itself that it is well.
    fn probe(&self, index: usize, loaded: &Loaded) {
        let outcome = guarded(|| Ok(probe(loaded).wait()?));
        let roster = self.roster.lock();
        let Some(Resident { status, .. }) = &roster.entries[index].resident else { return };
        let name = &loaded.listing().name;
        match outcome {
            Ok(()) => {
                tracing::info!("{name} works again");
                status.set_failing(false);
            }
            Err(error) => {
                tracing::error!("{name} still fails: {error}");
                status.mark_broken();
            }
        }
    }
}

/// A panic must not end the thread, or every later request for a load would wait for ever.
fn guarded(work: impl FnOnce() -> Result<()>) -> Result<()> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("a load panicked; this is a bug in tokmill")))
}
