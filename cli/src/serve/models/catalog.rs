//! Finds the models that the server offers, with the task and the size of each. It reads only their headers.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use tokmill::{CachedModel, Footprint, ModelBuilder, Task};

use super::{ModelOptions, names::name_of, noun, task_name};
use crate::prompt_cache;

/// A model for one task.
pub struct Offer {
    pub name: String,
    pub task: Task,
    /// It never reaches the network.
    pub builder: ModelBuilder,
    /// As it was when the model was found.
    pub footprint: Footprint,
    pub loads_at_start: bool,
    /// An encoder that also generates is listed once.
    pub is_listed: bool,
}

impl Offer {
    async fn measure(name: &str, task: Task, builder: ModelBuilder) -> Result<Self> {
        let builder = builder.cached_only();
        let footprint = builder.footprint(task).await.with_context(|| cannot_load(name, task))?;
        Ok(Self { name: name.into(), task, builder, footprint, loads_at_start: false, is_listed: true })
    }
}

pub fn cannot_load(name: &str, task: Task) -> String {
    format!("cannot load {name} as {}", noun(task))
}

/// A model on the command line.
struct Given<'a> {
    path: &'a Path,
    name: String,
    task: Task,
}

/// The models on the command line, which it downloads.
pub async fn named_offers(options: &ModelOptions) -> Result<Vec<Offer>> {
    if let Some(path) = &options.prompt_cache {
        prompt_cache::check_readable(path)?;
    }
    let given = identify(options).await?;
    let generators = given.iter().filter(|model| model.task == Task::Generate).count();
    if generators > 1 {
        options.refuse_files_of_one_model()?;
    }

    let mut offers: Vec<Offer> = Vec::new();
    for Given { path, name, task } in &given {
        // A builder remembers where it has found headers, so the one that may look on the hub is not kept.
        let builder = || options.builder(path, *task, generators > 0);
        fetch(builder()?, path).await.with_context(|| cannot_load(name, *task))?;
        let loads_at_start = offers.iter().all(|earlier| earlier.task != *task);
        offers.push(Offer { loads_at_start, ..Offer::measure(name, *task, builder()?).await? });
    }
    // A lone encoder that can generate does so too, since clients score with Qwen3-Reranker by its log-probabilities.
    if let ([only], 0, 1) = (&given[..], generators, options.models.len()) {
        let builder = options.builder(only.path, Task::Generate, true)?;
        let generator = Offer::measure(&only.name, Task::Generate, builder).await;
        offers.extend(generator.map(|offer| Offer { is_listed: false, ..offer }));
    }
    Ok(offers)
}

/// Finds each model's task and name, before any weights are fetched.
async fn identify(options: &ModelOptions) -> Result<Vec<Given<'_>>> {
    let mut tasks: Vec<(&PathBuf, Task)> = Vec::new();
    for path in &options.models {
        tasks.push((path, options.load.plain_builder_of(path).task().await?));
    }
    tasks.extend(options.embedder.iter().map(|path| (path, Task::Embed)));
    tasks.extend(options.reranker.iter().map(|path| (path, Task::Rerank)));
    ensure!(options.name.len() <= tasks.len(), "there are more --name options than models");

    // In a hub snapshot, a link's target has a hash for a name. Clients of a lone MODEL already know it by that.
    let keeps_links = options.models.len() > 1;
    let mut given: Vec<Given> = Vec::new();
    for (index, &(path, task)) in tasks.iter().enumerate() {
        let of_same_task: Vec<_> = tasks.iter().filter(|other| other.1 == task).map(|other| &**other.0).collect();
        let mut name = options.name.get(index).cloned().unwrap_or_else(|| name_of(path, &of_same_task, keeps_links));
        if given.iter().any(|other| other.name == name && other.task != task) {
            name = format!("{name}-{}", task_name(task));
        }
        ensure!(given.iter().all(|other| other.name != name), "two models are called {name}; see --name");
        given.push(Given { path, name, task });
    }
    Ok(given)
}

/// Downloads all that the model may need, since no request may start a download.
async fn fetch(builder: ModelBuilder, model: &Path) -> Result<()> {
    let is_at_hand = builder.clone().cached_only().task().await.is_ok();
    if !is_at_hand {
        builder.dry_run().await?.backend?;
    }
    match builder.download().await {
        // If it cannot do without what is missing, its measuring says so.
        Err(error) if is_at_hand => tracing::warn!("{}: going on with the files at hand: {error}", model.display()),
        outcome => outcome?,
    }
    Ok(())
}

/// Follows the hub cache.
pub struct CacheScan {
    options: Arc<ModelOptions>,
    offered: HashSet<String>,
    /// These cannot run, and are not looked at again until their files change.
    passed_over: Vec<CachedModel>,
}

pub struct CacheChanges {
    pub added: Vec<Offer>,
    /// The names of all that the cache has now.
    pub present: HashSet<String>,
}

impl CacheScan {
    pub fn new(options: Arc<ModelOptions>) -> Self {
        Self { options, offered: HashSet::new(), passed_over: Vec::new() }
    }

    pub async fn first_offers(&mut self) -> Result<Vec<Offer>> {
        ensure!(self.options.name.is_empty(), "--name needs a MODEL to give the name to");
        self.options.refuse_files_of_one_model()?;
        let offers = self.changes().await?.added;
        if offers.is_empty() {
            tracing::warn!("the hub cache has no model to serve yet; fetch one with `tokmill pull`");
        }
        Ok(offers)
    }

    pub async fn changes(&mut self) -> Result<CacheChanges> {
        let mut changes = CacheChanges { added: Vec::new(), present: HashSet::new() };
        for model in tokmill::cached_models()?.into_iter().filter(|model| model.is_complete) {
            changes.present.insert(model.name.clone());
            if self.offered.contains(&model.name) || self.passed_over.contains(&model) {
                continue;
            }
            let path = Path::new(&model.name);
            let offer = match self.options.load.plain_builder_of(path).cached_only().task().await {
                Ok(task) => Offer::measure(&model.name, task, self.options.builder(path, task, true)?).await,
                Err(error) => Err(error.into()),
            };
            match offer {
                Ok(offer) => changes.added.push(offer),
                Err(error) => {
                    tracing::info!("not serving {}: {}", model.name, super::loading::Failure::from(error));
                    self.passed_over.push(model);
                }
            }
        }
        self.offered.extend(changes.added.iter().map(|offer| offer.name.clone()));
        Ok(changes)
    }
}
