//! The models that are served. A request names one, and waits until it is loaded if need be.
//!
//! The [`catalog`] says what is on offer, and the [`roster`] what is in memory. One thread, the [`keeper`], does all
//! loading and repairing, so that two loads never count on the same free memory.

mod budget;
mod catalog;
mod entry;
mod keeper;
mod loading;
mod names;
mod options;
mod pin;
mod roster;
mod served;
mod share;

use std::{sync::Arc, time::Duration};

use axum::http::StatusCode;
use budget::Budget;
use catalog::CacheScan;
use entry::Answer;
use keeper::Keeper;
pub use options::ModelOptions;
use roster::{Roster, SharedRoster};
use served::Loaded;
pub use served::{Generator, Listing, Served, Status};
use tokio::sync::Mutex;
use tokmill::{Embedder, Reranker, Task, Wait};

use super::{
    body::BodyLimit,
    errors::Refusal,
    metrics::{Metrics, ModelGauges},
};

pub struct Models {
    options: Arc<ModelOptions>,
    roster: Arc<SharedRoster>,
    /// It is there if the server offers the hub cache's models, which may come and go while it runs.
    cache: Option<Arc<Mutex<CacheScan>>>,
}

impl Models {
    /// Fetches the models that are named, and loads the first for each task.
    pub async fn start(options: ModelOptions, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        let options = Arc::new(options);
        let mut cache = options.offers_cache().then(|| CacheScan::new(options.clone()));
        let offers = match &mut cache {
            Some(cache) => cache.first_offers().await?,
            None => catalog::named_offers(&options).await?,
        };
        let budget = Budget::choose(&options, &offers).await?;
        let patience = Duration::from_secs(options.swap_after.into());
        let roster = Arc::new(SharedRoster::new(Roster::new(offers, budget, patience)));

        let mut keeper = Keeper::new(options.clone(), roster.clone(), metrics)?;
        keeper.load_at_start()?;
        keeper.spawn()?;
        Ok(Self { options, roster, cache: cache.map(|cache| Arc::new(Mutex::new(cache))) })
    }

    /// The language model that a request names. It stays loaded for as long as it is held.
    pub async fn generator(&self, name: Option<&str>) -> Result<Arc<Served<Generator>>, Refusal> {
        let Loaded::Generator(served) = self.get(Task::Generate, name).await? else { return Err(of_another_task()) };
        Ok(served)
    }

    pub async fn embedder(&self, name: Option<&str>) -> Result<Arc<Served<Embedder>>, Refusal> {
        let Loaded::Embedder(served) = self.get(Task::Embed, name).await? else { return Err(of_another_task()) };
        Ok(served)
    }

    pub async fn reranker(&self, name: Option<&str>) -> Result<Arc<Served<Reranker>>, Refusal> {
        let Loaded::Reranker(served) = self.get(Task::Rerank, name).await? else { return Err(of_another_task()) };
        Ok(served)
    }

    async fn get(&self, task: Task, name: Option<&str>) -> Result<Loaded, Refusal> {
        let index = self.choose(task, name).await?;
        let answer = self.roster.lock().entries[index].ask(self.options.most_waiting_for_load());
        match answer {
            Answer::Ready(loaded) => Ok(loaded),
            Answer::Full => {
                let message = "too many requests are waiting for this model to load; try again soon";
                Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, Some("queue_full"), message))
            }
            Answer::Later(outcome) => {
                self.roster.wake_keeper();
                outcome.await.map_err(Refusal::internal)?.map_err(|failure| failure.refusal())
            }
        }
    }

    /// The place in the roster of the model that a request means.
    async fn choose(&self, task: Task, name: Option<&str>) -> Result<usize, Refusal> {
        if let Some(index) = name.and_then(|name| self.loaded_as(task, name)) {
            return Ok(index);
        }
        self.rescan().await;
        let roster = self.roster.lock();
        let (indices, known): (Vec<_>, Vec<_>) = roster.offers(task).unzip();
        let chosen = names::choose(&known, name, task, self.cache.is_some())?;
        Ok(indices[chosen])
    }

    /// The loaded model that this name fits. Any other name may mean one that has just been pulled or removed.
    fn loaded_as(&self, task: Task, name: &str) -> Option<usize> {
        let roster = self.roster.lock();
        let (indices, known): (Vec<_>, Vec<_>) = roster.offers(task).unzip();
        let index = indices[names::find(&known, name, self.cache.is_some()).ok()?];
        roster.entries[index].resident.is_some().then_some(index)
    }

    /// Takes in what has been pulled or removed since the last look at the cache.
    async fn rescan(&self) {
        let Some(cache) = &self.cache else { return };
        let mut cache = cache.clone().lock_owned().await;
        let roster = self.roster.clone();
        let scanning = tokio::task::spawn_blocking(move || match cache.changes().wait() {
            Ok(changes) => roster.lock().update(changes),
            Err(error) => tracing::warn!("cannot list the hub cache: {error}"),
        });
        _ = scanning.await;
    }

    /// The language models come first, since some clients chat with the first model that is listed.
    pub async fn listings(&self) -> Vec<Listing> {
        self.rescan().await;
        self.roster.lock().listings()
    }

    /// The model that has this name, in any of the spellings that a request may use.
    pub async fn listing(&self, name: &str) -> Result<Listing, Refusal> {
        let mut listings = self.listings().await;
        let known: Vec<_> = listings.iter().map(|listing| listing.name.as_str()).collect();
        let found = names::find(&known, name, self.cache.is_some())?;
        Ok(listings.swap_remove(found))
    }

    /// The largest body that any model for `task` takes, since the body has to be read to learn which is meant.
    pub fn body_limit(&self, task: Task) -> BodyLimit {
        let roster = self.roster.lock();
        let entries = || roster.offers(task).map(|(index, _)| &roster.entries[index]);
        let context = entries().map(|entry| entry.listing().max_tokens).max().unwrap_or(0);
        // A model that takes images may have been pulled since the last look at the cache.
        let takes_images = self.cache.is_some() || entries().any(|entry| entry.footprint.takes_images);
        self.options.body_limit(task, context, takes_images)
    }

    pub fn names(&self) -> Vec<String> {
        self.roster.lock().entries.iter().map(|entry| entry.offer.name.clone()).collect()
    }

    pub fn is_healthy(&self) -> bool {
        self.roster.lock().entries.iter().all(|entry| entry.is_healthy())
    }

    pub fn gauges(&self) -> ModelGauges {
        let is_healthy = self.is_healthy();
        let roster = self.roster.lock();
        let charges = roster.entries.iter().filter_map(|entry| Some((entry.offer.name.clone(), entry.charge?.bytes())));
        let waiting = roster.entries.iter().flat_map(|entry| &entry.waiters).filter(|waiter| !waiter.has_left());
        ModelGauges { is_healthy, bytes: charges.collect(), waiting_for_load: waiting.count() }
    }

    /// What the server has, for the line that it prints when it is ready.
    pub fn summary(&self) -> String {
        let listings = self.roster.lock().listings();
        if self.cache.is_some() && listings.len() != 1 {
            return format!("{} cached models", listings.len());
        }
        let describe = |model: Listing| match model.backend {
            Some(backend) => format!("{} on {backend}", model.name),
            None => model.name,
        };
        listings.into_iter().map(describe).collect::<Vec<_>>().join(", ")
    }
}

fn of_another_task() -> Refusal {
    Refusal::internal("the model was loaded for another task")
}

/// As metrics and `/v1/models` spell it.
pub fn task_name(task: Task) -> &'static str {
    match task {
        Task::Generate => "generate",
        Task::Embed => "embed",
        Task::Rerank => "rerank",
        _ => "other",
    }
}

fn noun(task: Task) -> &'static str {
    match task {
        Task::Generate => "a language model",
        Task::Embed => "an embedding model",
        Task::Rerank => "a reranker",
        _ => "a model of another kind",
    }
}
