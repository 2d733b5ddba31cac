//! A model's files where they lie on the hub, for reading headers without a download.

use std::{
    io::{self, Read},
    sync::Arc,
};

use super::{
    api::Api,
    listing::Listing,
    retry::{Failure, retry},
    settings::Settings,
};
use crate::{
    Result,
    error::{ensure, error},
    repository::{FetchScope, Name, select},
    source::{Folder, Location, Source},
    wait::BoxFuture,
};

/// Larger than any released safetensors index.
const MAX_INDEX_BYTES: u64 = 64 << 20;

struct Revision {
    settings: Settings,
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

pub(super) fn locate(settings: &Settings, name: Name) -> Result<Location> {
    let api = Api::new(settings, name.repo);
    let listing = api.listing(api.head_commit()?)?;
    let revision = Arc::new(Revision { settings: settings.clone(), repo: name.repo.into(), listing });
    let listed: Vec<_> = revision.listing.files.keys().map(String::as_str).collect();
    let mut selection = select(&listed, name.tag, FetchScope::Everything, |path| {
        let index = RemoteFile::new(&revision, path)?;
        ensure!(index.size <= MAX_INDEX_BYTES, InvalidModel, "{path} is too large: {} bytes", index.size);
        let mut bytes = vec![0; index.size as usize];
        index.fill(0, &mut bytes).map(|()| bytes)
    })?;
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
            let listed = self.files.iter().find(|listed| *listed == file);
            listed.map(|path| Ok(Arc::new(RemoteFile::new(&self.revision, path)?) as Arc<dyn Source>)).transpose()
        })
    }
}

impl RemoteFile {
    fn new(revision: &Arc<Revision>, path: &str) -> Result<Self> {
        Ok(Self { size: revision.listing.entry(path)?.size, revision: revision.clone(), path: path.into() })
    }

    fn fill(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        let Revision { settings, repo, listing } = &*self.revision;
        let api = Api::new(settings, repo);
        let attempt = || {
            let (start, reply) = api.open(&listing.commit, &self.path, offset)?;
            let mut body = reply.into_body();
            let read =
                io::copy(&mut body.by_ref().take(offset - start), &mut io::sink()).and_then(|_| body.read_exact(into));
            read.map_err(|cause| Failure::Transient(error!(Download, "the transfer broke off ({cause})"), None))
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
