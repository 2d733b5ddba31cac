//! Reads a revision's files where they lie, so that a model's headers can be judged before any download.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use super::{
    api::{Api, FileBody},
    cache::RepoCache,
    listing::Listing,
    retry::{Failure, retry},
};
use crate::{
    Error, Result,
    error::ensure,
    repository::Selection,
    source::{Folder, Location, Source},
    wait::BoxFuture,
};

/// This is larger than any released safetensors index.
const MAX_INDEX_BYTES: u64 = 64 << 20;
/// A header is read in several small pieces, and one request of this size serves most safetensors files.
const MIN_HEAD_BYTES: u64 = 32 << 10;

/// One commit on the hub.
pub(super) struct Revision {
    pub api: Api,
    pub listing: Listing,
    cache: RepoCache,
    /// The start of each file, as far as it has been read. A download goes on from there.
    heads: Mutex<HashMap<String, Vec<u8>>>,
}

struct RemoteFolder {
    revision: Arc<Revision>,
    /// It is empty, or ends in a slash.
    path: String,
    names: Vec<String>,
}

struct RemoteFile {
    revision: Arc<Revision>,
    path: String,
    size: u64,
}

impl Revision {
    pub fn new(api: Api, listing: Listing, cache: RepoCache) -> Arc<Self> {
        Arc::new(Self { api, listing, cache, heads: Mutex::default() })
    }

    pub fn locate(self: &Arc<Self>, selection: &Selection) -> Location {
        let mut names = selection.names.clone();
        names.sort();
        let folder = RemoteFolder { revision: self.clone(), path: selection.folder.clone(), names };
        Location { folder: Arc::new(folder), file: selection.first_shard.clone() }
    }

    /// Reads the whole of a file that names others, such as a safetensors index.
    pub fn read_index(&self, file: &str) -> Result<Vec<u8>> {
        let size = self.listing.entry(file)?.size;
        ensure!(size <= MAX_INDEX_BYTES, InvalidModel, "{file} is too large: {size} bytes");
        let mut bytes = vec![0; size as usize];
        self.read(file, 0, &mut bytes)?;
        Ok(bytes)
    }

    /// Gives away what has been read of the start of `file`.
    pub fn take_head(&self, file: &str) -> Vec<u8> {
        self.heads().remove(file).unwrap_or_default()
    }

    fn heads(&self) -> MutexGuard<'_, HashMap<String, Vec<u8>>> {
        self.heads.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read(&self, file: &str, offset: u64, into: &mut [u8]) -> Result<()> {
        if let Some(path) = self.cache.content_path(&self.listing, file) {
            return read_local(&path, offset, into).map_err(|cause| Error::io(path.display(), cause));
        }
        let size = self.listing.entry(file)?.size;
        let end = offset.saturating_add(into.len() as u64);
        ensure!(end <= size, InvalidModel, "{file} ends before byte {end}");

        let mut heads = self.heads();
        let head = heads.entry(file.into()).or_default();
        let head_end = head.len() as u64;
        if offset > head_end {
            into.copy_from_slice(&self.fetch(file, offset..end)?);
            return Ok(());
        }
        if end > head_end {
            head.extend(self.fetch(file, head_end..end.max(MIN_HEAD_BYTES).min(size))?);
        }
        into.copy_from_slice(&head[offset as usize..end as usize]);
        Ok(())
    }

    fn fetch(&self, file: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let attempt = || {
            let offset = range.start + bytes.len() as u64;
            if offset == range.end {
                return Ok(());
            }
            let FileBody { start, response } = self.api.open(&self.listing.commit, file, offset, Some(range.end))?;
            let outcome = read_part(response.into_body(), offset - start, range.end - offset, &mut bytes);
            let has_advanced = range.start + bytes.len() as u64 > offset;
            let failure = outcome.map_err(Failure::broken_transfer);
            failure.map_err(|failure| if has_advanced { Failure::Advanced(failure.into_error()) } else { failure })
        };
        retry(self.api.settings(), attempt).map_err(|cause| cause.within(file))?;
        Ok(bytes)
    }
}

/// Appends `length` bytes of `body`, or as many as arrive. A server that ignores ranges sends `unwanted` bytes first.
fn read_part(mut body: impl Read, unwanted: u64, length: u64, bytes: &mut Vec<u8>) -> io::Result<()> {
    io::copy(&mut body.by_ref().take(unwanted), &mut io::sink())?;
    let received = body.take(length).read_to_end(bytes)?;
    if received as u64 == length { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

fn read_local(path: &Path, offset: u64, into: &mut [u8]) -> io::Result<()> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(into)
}

impl Folder for RemoteFolder {
    fn name(&self) -> &str {
        &self.revision.api.inquiry.repo
    }

    fn list(&self) -> Result<Vec<String>> {
        Ok(self.names.clone())
    }

    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Arc<dyn Source>>>> {
        Box::pin(async move {
            if !self.names.iter().any(|listed| listed == file) {
                return Ok(None);
            }
            let path = format!("{}{file}", self.path);
            let size = self.revision.listing.entry(&path)?.size;
            let source: Arc<dyn Source> = Arc::new(RemoteFile { revision: self.revision.clone(), path, size });
            Ok(Some(source))
        })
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
        Box::pin(async move { self.revision.read(&self.path, offset, into) })
    }
}
