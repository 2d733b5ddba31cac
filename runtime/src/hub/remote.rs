//! Reads ranges of a model's files straight from the hub, so that its headers need no download.

use std::{
    io::{self, Read},
    sync::Arc,
};

use super::{
    api::{Api, FileBody},
    listing::Listing,
    retry::{Failure, retry},
    settings::HubSettings,
};
use crate::{
    Result,
    error::ensure,
    repository::{FetchScope, Name, select},
    source::{Folder, Location, Source},
    wait::BoxFuture,
};

/// This is larger than any released safetensors index.
const MAX_INDEX_BYTES: u64 = 64 << 20;

struct Revision {
    settings: HubSettings,
    repo: String,
    listing: Listing,
}

struct RemoteFolder {
    revision: Arc<Revision>,
    files: Vec<String>,
}

struct RemoteFile {
    revision: Arc<Revision>,
    path: String,
    size: u64,
}

pub(super) fn locate(settings: &HubSettings, name: Name) -> Result<Location> {
    let api = Api::new(settings, name.repo);
    let listing = api.listing(api.head_commit()?)?;
    let revision = Arc::new(Revision { settings: settings.clone(), repo: name.repo.into(), listing });
    let read_index = |path: &str| RemoteFile::new(&revision, path)?.read_as_index();
    let mut selection = select(&revision.listing.paths(), name.tag, FetchScope::Everything, read_index)?;
    selection.files.sort();
    Ok(Location { folder: Arc::new(RemoteFolder { revision, files: selection.files }), file: selection.first_shard })
}

impl Folder for RemoteFolder {
    fn name(&self) -> &str {
        &self.revision.repo
    }

    fn list(&self) -> Result<Vec<String>> {
        Ok(self.files.clone())
    }

    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Arc<dyn Source>>>> {
        Box::pin(async move {
            if !self.files.iter().any(|listed| listed == file) {
                return Ok(None);
            }
            let source: Arc<dyn Source> = Arc::new(RemoteFile::new(&self.revision, file)?);
            Ok(Some(source))
        })
    }
}

impl RemoteFile {
    fn new(revision: &Arc<Revision>, path: &str) -> Result<Self> {
        Ok(Self { size: revision.listing.entry(path)?.size, revision: revision.clone(), path: path.into() })
    }

    /// Reads the whole of a safetensors index.
    fn read_as_index(&self) -> Result<Vec<u8>> {
        ensure!(self.size <= MAX_INDEX_BYTES, InvalidModel, "{} is too large: {} bytes", self.path, self.size);
        let mut bytes = vec![0; self.size as usize];
        self.fill(0, &mut bytes)?;
        Ok(bytes)
    }

    fn fill(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        let Revision { settings, repo, listing } = &*self.revision;
        let api = Api::new(settings, repo);
        let attempt = || {
            let FileBody { start, response } = api.open(&listing.commit, &self.path, offset)?;
            let mut body = response.into_body();
            // A server that does not serve ranges starts at the beginning of the file.
            let mut unwanted = body.by_ref().take(offset - start);
            io::copy(&mut unwanted, &mut io::sink()).map_err(Failure::broken_transfer)?;
            body.read_exact(into).map_err(Failure::broken_transfer)
        };
        retry(settings.first_backoff, attempt).map_err(|cause| cause.within(&self.path))
    }
}

impl Source for RemoteFile {
    fn name(&self) -> &str {
        &self.path
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn read<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { self.fill(offset, into) })
    }
}
