//! Where a model's files are found: on this machine, on the hub, or with the caller.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use crate::{
    Cancel, Result,
    checkpoint::Files,
    repository::FetchScope,
    source::{Location, locate},
    wait::BoxFuture,
};

/// A model as the caller has pointed it out.
#[derive(Clone)]
pub(crate) enum Origin {
    /// A path, or a name on the hub.
    Named(Arc<NamedOrigin>),
    /// Files that the caller supplies.
    Given(Location),
}

#[cfg_attr(not(feature = "hub"), allow(dead_code, reason = "only the hub's headers are kept"))]
pub(crate) struct NamedOrigin {
    name: PathBuf,
    /// Where its headers were found, so that several questions about one model ask the hub once.
    headers: OnceLock<Location>,
}

/// How much of a model will be read, which decides how much of it is downloaded.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    Tokenizer,
    /// Nothing is downloaded for these: they are read where they lie.
    Headers,
    Weights,
}

/// Says from their headers whether files will serve. On the hub, that decides whether they are downloaded.
pub(super) type Check<'a> = dyn Fn(Files) -> BoxFuture<'a, Result<()>> + Sync + 'a;

/// What to find at an origin.
#[cfg_attr(not(feature = "hub"), allow(dead_code, reason = "only a download depends on it"))]
pub(super) struct Search<'a, 'c> {
    pub need: Need,
    /// Which of a repository's files are meant, unless only a tokenizer is needed.
    pub scope: FetchScope,
    pub check: &'a Check<'c>,
    pub access: &'a Access,
}

/// What may keep a load from the hub.
#[derive(Clone, Default)]
pub(super) struct Access {
    pub cancels: Vec<Cancel>,
    pub is_cached_only: bool,
}

/// Takes the bytes downloaded and their total, and may end the download by failing.
type DownloadProgress<'a> = dyn Fn(u64, u64) -> Result<()> + Sync + 'a;

impl Origin {
    pub(super) fn named(name: &Path) -> Self {
        Self::Named(Arc::new(NamedOrigin { name: name.into(), headers: OnceLock::new() }))
    }

    pub(super) fn name(&self) -> &Path {
        match self {
            Self::Named(named) => &named.name,
            Self::Given(location) => Path::new(location.folder.name()),
        }
    }

    /// Whether it is on the hub.
    #[cfg(feature = "encoders")]
    pub(super) fn is_remote(&self) -> bool {
        match self {
            #[cfg(feature = "hub")]
            Self::Named(named) => named.is_remote(),
            _ => false,
        }
    }

    /// Finds the files, and downloads those that are needed.
    pub(super) fn find(&self, search: &Search, progress: &DownloadProgress) -> Result<Location> {
        match self {
            Self::Named(named) => named.find(search, progress),
            Self::Given(location) => Ok(location.clone()),
        }
    }
}

impl NamedOrigin {
    /// A local path wins over a hub name that is spelled the same.
    #[cfg(feature = "hub")]
    fn is_remote(&self) -> bool {
        !self.name.exists() && self.name.to_str().is_some_and(crate::hub::is_remote)
    }

    #[cfg(feature = "hub")]
    fn find(&self, search: &Search, progress: &DownloadProgress) -> Result<Location> {
        use crate::{Wait, hub};

        if !self.is_remote() {
            return locate(&self.name).map_err(|cause| self.explain_absence(cause));
        }
        let name = self.name.to_str().unwrap_or_default();
        let scope = if search.need == Need::Tokenizer { FetchScope::Tokenizer } else { search.scope };
        if search.access.is_cached_only {
            return locate(&hub::cached(name, scope)?);
        }
        if search.need != Need::Headers {
            let check = |location| (search.check)(Files::open(location).wait()?).wait();
            return locate(&hub::fetch(name, scope, &check, progress, &search.access.cancels)?);
        }
        if let Some(location) = self.headers.get() {
            return Ok(location.clone());
        }
        let location = hub::peek(name, scope)?;
        Ok(self.headers.get_or_init(|| location).clone())
    }

    #[cfg(feature = "hub")]
    fn explain_absence(&self, cause: crate::Error) -> crate::Error {
        let is_absent = cause.kind() == crate::ErrorKind::NotFound && !self.name.exists();
        match self.name.to_str().filter(|_| is_absent).and_then(crate::repository::explain_absence) {
            Some(explained) => explained.with_source(cause),
            None => cause,
        }
    }

    #[cfg(not(feature = "hub"))]
    fn find(&self, _: &Search, _: &DownloadProgress) -> Result<Location> {
        locate(&self.name)
    }
}
