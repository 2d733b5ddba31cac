//! One file from the hub into the cache: locked, resumed and checked against its hash.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read, Seek, Write},
    path::Path,
    thread,
    time::Duration,
};

use ring::digest;

use super::{
    api::Api,
    cache::{Cache, file_size, open_for_update, write_error},
    listing::{Entry, Listing},
    retry::{Attempt, Failure, retry},
};
use crate::{
    Error, Result,
    error::{bail, error},
};

const CHUNK_BYTES: usize = 128 << 10;
const LOCK_POLL: Duration = Duration::from_millis(100);

/// Puts `file` in its snapshot. `progress` gets the bytes of it that are on disk.
pub(super) fn download(
    api: &Api,
    cache: &Cache,
    listing: &Listing,
    file: &str,
    progress: &dyn Fn(u64) -> Result<()>,
) -> Result<()> {
    let entry = listing.entry(file)?;
    let hash = entry.hash()?;
    let blob = cache.blob(hash);
    let incomplete = blob.with_extension("incomplete");

    // While another process downloads the file, its progress is ours.
    let _lock = lock(&cache.lock(hash), || progress(file_size(&incomplete).unwrap_or(0).min(entry.size)))?;
    if !cache.holds(listing, file) {
        if !cache.has_blob(entry) {
            let open = |offset| api.open(&listing.commit, file, offset).map(|(at, reply)| (at, reply.into_body()));
            fill(&incomplete, entry, open, api.settings.first_backoff, progress)?;
            fs::rename(&incomplete, &blob).map_err(|cause| write_error(&blob, cause))?;
        }
        cache.link(&listing.commit, file, hash)?;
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

/// Extends the file at `path` until it has the size and hash of `entry`.
fn fill<Body: Read>(
    path: &Path,
    entry: &Entry,
    open: impl Fn(u64) -> Attempt<(u64, Body)>,
    first_backoff: Duration,
    progress: &dyn Fn(u64) -> Result<()>,
) -> Result<()> {
    // The fault may lie in what an earlier run left, so a wrong hash earns one fresh start.
    for _ in 0..2 {
        let mut partial = Partial::resume(open_for_update(path)?, path, entry)?;
        progress(partial.length)?;
        let mut furthest = partial.length;
        retry(first_backoff, || {
            if partial.length == entry.size {
                return Ok(());
            }
            let (start, body) = open(partial.length)?;
            if start != partial.length {
                partial.rewind()?;
            }
            match partial.receive(body, progress) {
                Err(Failure::Transient(cause, _)) if partial.length > furthest => {
                    furthest = partial.length;
                    Err(Failure::Advanced(cause))
                }
                outcome => outcome,
            }
        })?;

        let Partial { file, hasher, .. } = partial;
        let hash: String = hasher.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        if hash == entry.hash()? && file_size(path) == Some(entry.size) {
            // Otherwise a power cut could leave a blob with its final name and without its content.
            return file.sync_all().map_err(|cause| write_error(path, cause));
        }
        drop(file);
        fs::remove_file(path).map_err(|cause| write_error(path, cause))?;
    }
    bail!(Download, "the download does not match the hub's hash, so it was discarded: check any proxy or mirror")
}

/// The start of a file, hashed as it grows.
pub(super) struct Partial<'a, F> {
    file: F,
    path: &'a Path,
    entry: &'a Entry,
    length: u64,
    hasher: digest::Context,
}

impl<'a, F: Read + Write + Seek> Partial<'a, F> {
    /// Takes up what `file` already holds.
    pub fn resume(mut file: F, path: &'a Path, entry: &'a Entry) -> Result<Self> {
        let (mut length, mut hasher, mut buffer) = (0, hasher_for(entry), vec![0; CHUNK_BYTES]);
        let mut kept = Read::by_ref(&mut file).take(entry.size);
        while let chunk @ [_, ..] = read(&mut kept, &mut buffer).map_err(|cause| Error::io(path.display(), cause))? {
            hasher.update(chunk);
            length += chunk.len() as u64;
        }
        Ok(Self { file, path, entry, length, hasher })
    }

    fn rewind(&mut self) -> Result<()> {
        (self.length, self.hasher) = (0, hasher_for(self.entry));
        self.file.rewind().map_err(|cause| write_error(self.path, cause))
    }

    /// Appends `body`, and succeeds if that brings the file to its full size.
    pub fn receive(&mut self, body: impl Read, progress: &dyn Fn(u64) -> Result<()>) -> Attempt<()> {
        let broke_off = |cause| Failure::Transient(error!(Download, "the transfer broke off ({cause})"), None);
        let (mut body, mut buffer) = (body.take(self.entry.size - self.length), vec![0; CHUNK_BYTES]);
        while let chunk @ [_, ..] = read(&mut body, &mut buffer).map_err(broke_off)? {
            self.file.write_all(chunk).map_err(|cause| write_error(self.path, cause))?;
            self.hasher.update(chunk);
            self.length += chunk.len() as u64;
            progress(self.length)?;
        }
        if self.length < self.entry.size { Err(broke_off(io::ErrorKind::UnexpectedEof.into())) } else { Ok(()) }
    }
}

/// LFS names a file by its SHA-256, and git by the SHA-1 of a short header and the content.
fn hasher_for(entry: &Entry) -> digest::Context {
    if entry.lfs_sha256.is_some() {
        return digest::Context::new(&digest::SHA256);
    }
    let mut hasher = digest::Context::new(&digest::SHA1_FOR_LEGACY_USE_ONLY);
    hasher.update(format!("blob {}\0", entry.size).as_bytes());
    hasher
}

/// The next bytes of `source`, or none at its end.
fn read<'a>(source: &mut impl Read, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    loop {
        match source.read(buffer) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            count => return Ok(&buffer[..count?]),
        }
    }
}
