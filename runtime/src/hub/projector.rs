//! Finds the vision projectors in the revision that a model has come from.

use std::path::{Path, PathBuf};

use super::{cache::RepoCache, listing::Commit, parse, settings::HubSettings};
use crate::repository::projectors_for;

/// The projectors that may go with the GGUF file to which the hub name `name` has led. The hub is not asked.
///
/// Those in the cache come first, as paths. The others are hub names that hold to the model's commit. It is `None` if
/// the file is not in the cache, or if the tool that put it there saved no listing.
pub(crate) fn projectors_beside(name: &str, model: &Path) -> Option<Vec<PathBuf>> {
    let settings = HubSettings::from_environment().ok()?;
    let repo = parse(&settings, name).ok()?.repo;
    let cache = RepoCache::new(&settings, repo);
    let commit_of = |folder: &Path| Commit::parse(folder.file_name()?.to_str()?);
    let (commit, inside) = model.ancestors().filter_map(commit_of).find_map(|commit| {
        let inside = model.strip_prefix(cache.snapshot(&commit)).ok()?;
        Some((commit, inside))
    })?;
    let listing = cache.saved_listing(&commit)?;
    let parts: Vec<_> = inside.iter().map(|part| part.to_string_lossy()).collect();

    let mut cached = Vec::new();
    let mut absent = Vec::new();
    for file in projectors_for(&listing.paths(), &parts.join("/")) {
        match cache.require(&listing, &file) {
            Ok(path) => cached.push(path),
            Err(_) => absent.push(format!("{repo}@{}:{file}", commit.as_str()).into()),
        }
    }
    Some([cached, absent].concat())
}
