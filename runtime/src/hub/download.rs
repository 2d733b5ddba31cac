//! Downloads one file into the cache. The download holds a lock, resumes after a cut, and is checked against its hash.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read, Seek, Write},
    path::Path,
    thread,
    time::Duration,
};

use ring::digest;

use super::{
    HubSettings,
    api::{Api, FileBody},
    cache::{INCOMPLETE, RepoCache, file_size, open_for_update, write_error},
    listing::{FileEntry, Listing},
    retry::{Attempt, Failure, retry},
};
use crate::{Error, Result, error::bail};

const CHUNK_BYTES: usize = 128 << 10;
const LOCK_POLL: Duration = Duration::from_millis(100);
/// A wrong hash may be the fault of what an earlier run left, so the file is fetched once more from its start.
const MAX_HASH_FAILURES: u32 = 2;

/// Puts `file` in its snapshot. `head` is as much of its start as has been read already.
///
/// `progress` gets the bytes of it that are on disk.
pub(super) fn download(
    api: &Api,
    cache: &RepoCache,
    listing: &Listing,
    file: &str,
    head: &[u8],
    progress: &dyn Fn(u64) -> Result<()>,
) -> Result<()> {
    let entry = listing.entry(file)?;
    let hash = entry.hash()?;
    let blob = cache.blob_path(hash);
    let incomplete = blob.with_extension(INCOMPLETE);

    // While another process downloads the file, its progress is reported as this one's.
    let report_shared_progress = || progress(file_size(&incomplete).unwrap_or(0).min(entry.size));
    let _lock = lock(&cache.lock_path(hash), report_shared_progress)?;
    if !cache.holds(listing, file) {
        if !cache.has_blob(entry) {
            if head.len() as u64 > file_size(&incomplete).unwrap_or(0) {
                open_for_update(&incomplete)?.write_all(head).map_err(|cause| write_error(&incomplete, cause))?;
            }
            let open = |offset| api.open(&listing.commit, file, offset, None);
            fill(&incomplete, entry, open, api.settings(), progress)?;
            fs::rename(&incomplete, &blob).map_err(|cause| write_error(&blob, cause))?;
        }
        cache.link(&listing.commit, file, hash)?;
        cache.discard_node_partial(hash);
    }
    progress(entry.size)
}

/// The system releases the lock when the file closes, so a killed process leaves none behind.
fn lock(path: &Path, while_waiting: impl Fn() -> Result<()>) -> Result<File> {
    // A lock file that another user made in a shared cache can be locked without the right to write it.
    let file = open_for_update(path).or_else(|cause| File::open(path).map_err(|_| cause))?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => while_waiting()?,
            // Some network file systems have no locks. Writers there put the same bytes at the same offsets.
            Err(TryLockError::Error(cause)) => {
                log::warn!("{}: going on without a lock: {cause}", path.display());
                return Ok(file);
            }
        }
        thread::sleep(LOCK_POLL);
    }
}

/// Extends the file at `path` until it has the size and hash of `entry`. `open` asks the hub for it from an offset on.
fn fill(
    path: &Path,
    entry: &FileEntry,
    open: impl Fn(u64) -> Attempt<FileBody>,
    settings: &HubSettings,
    progress: &dyn Fn(u64) -> Result<()>,
) -> Result<()> {
    for _ in 0..MAX_HASH_FAILURES {
        let mut partial = PartialFile::resume(open_for_update(path)?, path, entry)?;
        progress(partial.length)?;
        retry(settings, || partial.complete(&open, progress))?;

        let PartialFile { file, hasher, .. } = partial;
        if hex(hasher.finish().as_ref()) == entry.hash()? && file_size(path) == Some(entry.size) {
            // Without a sync, a power cut could leave a blob with its final name and without its content.
            return file.sync_all().map_err(|cause| write_error(path, cause));
        }
        drop(file);
        fs::remove_file(path).map_err(|cause| write_error(path, cause))?;
    }
    bail!(Download, "the download does not match the hub's hash, so it was discarded: check any proxy or mirror")
}

/// The start of a file, hashed as it grows.
pub(super) struct PartialFile<'a, F> {
    file: F,
    path: &'a Path,
    entry: &'a FileEntry,
    length: u64,
    /// The greatest length so far. It stays when a server that cannot resume makes the file start again.
    furthest: u64,
    hasher: digest::Context,
}

impl<'a, F: Read + Write + Seek> PartialFile<'a, F> {
    /// Hashes what `file` already holds, and goes on from there.
    pub fn resume(mut file: F, path: &'a Path, entry: &'a FileEntry) -> Result<Self> {
        let mut length = 0;
        let mut hasher = hasher_for(entry);
        let mut buffer = vec![0; CHUNK_BYTES];
        let mut kept = Read::by_ref(&mut file).take(entry.size);
        while let Some(chunk) = next_chunk(&mut kept, &mut buffer).map_err(|cause| Error::io(path.display(), cause))? {
            hasher.update(chunk);
            length += chunk.len() as u64;
        }
        Ok(Self { file, path, entry, length, furthest: length, hasher })
    }

    /// Makes one attempt to fetch the rest of the file.
    fn complete(
        &mut self,
        open: &impl Fn(u64) -> Attempt<FileBody>,
        progress: &dyn Fn(u64) -> Result<()>,
    ) -> Attempt<()> {
        if self.length == self.entry.size {
            return Ok(());
        }
        let FileBody { start, response } = open(self.length)?;
        if start != self.length {
            self.rewind()?;
        }
        match self.receive(response.into_body(), progress) {
            Err(Failure::Transient { cause, .. }) if self.length > self.furthest => {
                self.furthest = self.length;
                Err(Failure::Advanced(cause))
            }
            outcome => outcome,
        }
    }

    fn rewind(&mut self) -> Result<()> {
        self.length = 0;
        self.hasher = hasher_for(self.entry);
        self.file.rewind().map_err(|cause| write_error(self.path, cause))
    }

    /// Appends `body`, and succeeds if that brings the file to its full size.
    pub fn receive(&mut self, body: impl Read, progress: &dyn Fn(u64) -> Result<()>) -> Attempt<()> {
        let mut body = body.take(self.entry.size - self.length);
        let mut buffer = vec![0; CHUNK_BYTES];
        while let Some(chunk) = next_chunk(&mut body, &mut buffer).map_err(Failure::broken_transfer)? {
            self.file.write_all(chunk).map_err(|cause| write_error(self.path, cause))?;
            self.hasher.update(chunk);
            self.length += chunk.len() as u64;
            progress(self.length)?;
        }
        if self.length < self.entry.size {
            return Err(Failure::broken_transfer(io::ErrorKind::UnexpectedEof.into()));
        }
        Ok(())
    }
}

/// LFS names a file by its SHA-256, and git by the SHA-1 of a short header and the content.
fn hasher_for(entry: &FileEntry) -> digest::Context {
    if entry.lfs_sha256.is_some() {
        return digest::Context::new(&digest::SHA256);
    }
    let mut hasher = digest::Context::new(&digest::SHA1_FOR_LEGACY_USE_ONLY);
    hasher.update(format!("blob {}\0", entry.size).as_bytes());
    hasher
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The next bytes of `source`, or `None` at its end.
fn next_chunk<'a>(source: &mut impl Read, buffer: &'a mut [u8]) -> io::Result<Option<&'a [u8]>> {
    loop {
        match source.read(buffer) {
            Ok(0) => return Ok(None),
            Ok(count) => return Ok(Some(&buffer[..count])),
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
}
