//! Lists the models in the cache, and removes them.

use std::{
    collections::{BTreeSet, HashSet},
    path::PathBuf,
    time::SystemTime,
};

use super::{
    cache::{RepoCache, file_size, modified_time},
    fetcher::Fetcher,
    parse,
    settings::HubSettings,
};
use crate::{
    Result,
    error::{ensure, error},
    repository::{FetchScope, MAIN, Name, is_projector_file, model_tags},
};

/// A model in the hub cache, from [`cached_models`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CachedModel {
    /// Its hub name, with any `@revision`, and with the `:TAG` of a GGUF model.
    pub name: String,
    /// The size of its files, without a vision projector.
    pub bytes: u64,
    /// When the newest of its files was fetched.
    pub modified: SystemTime,
    /// If this is `false`, the name is that of a repository of which the cache has some files, but no whole model.
    pub is_complete: bool,
}

/// The models in the hub cache, whichever program fetched them, in the order of their names.
///
/// It goes by the names and sizes of files, so a model that it lists may be of a kind that tokmill cannot run.
pub fn cached_models() -> Result<Vec<CachedModel>> {
    let settings = HubSettings::from_environment()?;
    let mut listed = Vec::new();
    for repo in RepoCache::repositories(&settings)? {
        let models = models_of(&settings, &repo);
        let cache = RepoCache::new(&settings, &repo);
        if models.is_empty() && cache.stored_bytes() > 0 {
            let modified = cache.modified().unwrap_or(SystemTime::UNIX_EPOCH);
            listed.push(CachedModel { name: repo, bytes: cache.stored_bytes(), modified, is_complete: false });
        }
        listed.extend(models);
    }
    listed.sort_by_cached_key(|model| model.name.to_lowercase());
    Ok(listed)
}

/// Removes a model from the hub cache, and gives the bytes that this has freed. `name` is as a load takes it.
///
/// A plain `owner/repo` removes all that the cache has of the repository, unless it has several of its models.
pub fn remove_cached(name: &str) -> Result<u64> {
    let settings = HubSettings::from_environment()?;
    let parsed = parse(&settings, name)?;
    let cache = RepoCache::new(&settings, parsed.repo);
    ensure!(cache.exists(), NotFound, "{name} is not in the cache");
    ensure!(!cache.is_downloading(), Io, "{} is being downloaded; try again when that has ended", parsed.repo);

    let names: Vec<_> = models_of(&settings, parsed.repo).into_iter().map(|model| model.name).collect();
    let stored_before = cache.stored_bytes();
    if parsed.is_plain() && names.len() <= 1 {
        cache.remove_all()?;
        return Ok(stored_before);
    }
    // The same files are listed under the other name, so they stay.
    if parsed.revision() != MAIN && cache.remove_ref_if_shared(&parsed.revision())? {
        return Ok(0);
    }
    let choices = if names.is_empty() { parsed.repo.into() } else { names.join(", ") };
    // The plain name would load one of them, but whoever gives it may well mean another, or all.
    let is_ambiguous = parsed.is_plain() && !names.iter().any(|listed| listed == parsed.repo);
    ensure!(!is_ambiguous, InvalidInput, "the cache has several models of {name}: name one of {choices}");

    if !remove_model(&cache, &Fetcher::new(&settings, parsed, FetchScope::Model), &parsed)? {
        return Err(error!(NotFound, "{name} is not in the cache, which has {choices}"));
    }
    if !cache.has_partial_blob() && cache.snapshot_files().all(|(_, file)| is_projector_file(&file)) {
        cache.remove_all()?;
    }
    Ok(stored_before.saturating_sub(cache.stored_bytes()))
}

/// Removes the model from each snapshot that could stand for its revision. It gives `false` if none had any of it.
fn remove_model(cache: &RepoCache, fetcher: &Fetcher, name: &Name) -> Result<bool> {
    let mut commits = cache.commits(&name.revision());
    commits.extend(cache.commits_without_snapshot());
    let mut has_removed = false;
    for commit in commits {
        let Ok(files) = fetcher.files_in(&commit) else { continue };
        has_removed |= cache.remove_files(&commit, &files)?;
    }
    Ok(has_removed)
}

/// The whole models of one repository. One that several names lead to is listed under the first, which is `main`'s.
fn models_of(settings: &HubSettings, repo: &str) -> Vec<CachedModel> {
    let mut seen = HashSet::new();
    let mut models = Vec::new();
    for name in candidate_names(&RepoCache::new(settings, repo), repo) {
        let Some(parsed) = Name::parse(&name) else { continue };
        let Ok(found) = Fetcher::new(settings, parsed, FetchScope::Model).cached_copy() else { continue };
        if seen.insert(found.path) {
            models.push(describe(name, &found.files));
        }
    }
    models
}

/// The names that may lead to a model in the cache. A tag comes before the plain name, which may mean the same model.
fn candidate_names(cache: &RepoCache, repo: &str) -> Vec<String> {
    let other_revisions = cache.ref_names().filter(|name| name != MAIN);
    let mut names = Vec::new();
    for revision in [MAIN.to_owned()].into_iter().chain(other_revisions) {
        let plain = if revision == MAIN { repo.to_owned() } else { format!("{repo}@{revision}") };
        let mut tags = BTreeSet::new();
        for commit in cache.commits(&revision) {
            let listing = cache.listing(&commit);
            tags.extend(model_tags(&listing.paths(), &|file| cache.holds(&listing, file)));
        }
        names.extend(tags.iter().map(|tag| format!("{plain}:{tag}")));
        names.push(plain);
    }
    names
}

fn describe(name: String, files: &[PathBuf]) -> CachedModel {
    CachedModel {
        name,
        bytes: files.iter().filter_map(|file| file_size(file)).sum(),
        modified: files.iter().filter_map(|file| modified_time(file)).max().unwrap_or(SystemTime::UNIX_EPOCH),
        is_complete: true,
    }
}
