//! Holds a model to the files of its first load, so that one name never gives the replies of two models.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock, PoisonError},
    thread,
    time::SystemTime,
};

use anyhow::{Result, ensure};
use tokmill::Watcher;
use xxhash_rust::xxh3::Xxh3;

use super::Status;

/// Larger models are hashed while they already serve.
const MOST_BYTES_HASHED_AT_ONCE: u64 = 256 << 20;
const READ_BYTES: usize = 1 << 20;

/// A file as it was at some time. If two of these are equal, so is the content.
#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    path: PathBuf,
    /// It is `None` if there was no such file, which matters to a load too.
    stamp: Option<Stamp>,
}

#[derive(Clone, Debug, PartialEq)]
struct Stamp {
    size: u64,
    modified: Option<SystemTime>,
    /// The inode and the time of its last change, which a copy that keeps the times cannot keep.
    #[cfg(unix)]
    inode: (u64, i64, i64),
}

impl Sighting {
    fn of(path: &Path) -> Self {
        let stamp = fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|file| Stamp {
            size: file.len(),
            modified: file.modified().ok(),
            #[cfg(unix)]
            inode: {
                use std::os::unix::fs::MetadataExt;
                (file.ino(), file.ctime(), file.ctime_nsec())
            },
        });
        Self { path: path.into(), stamp }
    }
}

fn look_again(files: &[Sighting]) -> Vec<Sighting> {
    files.iter().map(|file| Sighting::of(&file.path)).collect()
}

/// The files that a load opens.
#[derive(Debug)]
pub struct OpenedFiles {
    files: Mutex<Vec<Sighting>>,
    /// It is set once the load has succeeded, which it may have done without a file that could not be read.
    status: OnceLock<Arc<Status>>,
}

impl OpenedFiles {
    pub fn new(projector: Option<&Path>) -> Self {
        Self { files: Mutex::new(projector.map(Sighting::of).into_iter().collect()), status: OnceLock::new() }
    }

    /// From now on, a read that fails breaks the model.
    pub fn report_to(&self, status: Arc<Status>) {
        _ = self.status.set(status);
    }

    /// Fails if one has changed since it was first opened.
    pub fn unchanged(&self) -> Result<Vec<Sighting>> {
        let files = self.files.lock().unwrap_or_else(PoisonError::into_inner).clone();
        ensure!(look_again(&files) == files, "its files changed while it was loading");
        Ok(files)
    }
}

impl Watcher for OpenedFiles {
    fn opening(&self, path: &Path) {
        let mut files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        if files.iter().all(|file| file.path != path) {
            files.push(Sighting::of(path));
        }
    }

    fn read_failed(&self) {
        if let Some(status) = self.status.get() {
            status.mark_broken();
        }
    }
}

pub struct Pin {
    /// The hash of the first load's files, unless they changed before it was done. It lets a file be put back.
    digest: Arc<OnceLock<Option<u128>>>,
    /// The last files that were found to be the same, and any that have been found to differ since.
    accepted: Vec<Sighting>,
    rejected: Option<Vec<Sighting>>,
}

impl Pin {
    pub fn new(files: Vec<Sighting>) -> io::Result<Self> {
        let pin = Self { digest: Arc::default(), accepted: files.clone(), rejected: None };
        let bytes: u64 = files.iter().filter_map(|file| file.stamp.as_ref()).map(|stamp| stamp.size).sum();
        let slot = pin.digest.clone();
        let hash = move || _ = slot.set(digest(&files).ok());
        if bytes <= MOST_BYTES_HASHED_AT_ONCE {
            hash();
        } else {
            thread::Builder::new().name("digest".into()).spawn(hash)?;
        }
        Ok(pin)
    }

    /// Fails unless `files` have the content of the first load's.
    pub fn check(&mut self, files: Vec<Sighting>) -> Result<()> {
        if files != self.accepted && self.rejected.as_ref() != Some(&files) {
            if *self.digest.wait() == Some(digest(&files)?) {
                self.accepted = files.clone();
            } else {
                self.rejected = Some(files.clone());
            }
        }
        ensure!(
            files == self.accepted,
            "its files have changed since the server first loaded it; put them back, or restart the server"
        );
        self.rejected = None;
        Ok(())
    }

    /// Checks the files that the next load is likely to open. If one is gone, the name may now lead to others.
    pub fn check_again(&mut self) -> Result<()> {
        let latest = self.rejected.as_ref().unwrap_or(&self.accepted);
        let now = look_again(latest);
        let is_any_gone = latest.iter().zip(&now).any(|(then, now)| then.stamp.is_some() && now.stamp.is_none());
        if is_any_gone { Ok(()) } else { self.check(now) }
    }
}

/// A hash of all that the files hold. It fails if they are no longer as they were seen.
fn digest(files: &[Sighting]) -> Result<u128> {
    let mut hasher = Xxh3::new();
    for Sighting { path, stamp } in files {
        let Some(stamp) = stamp else { continue };
        hasher.update(&stamp.size.to_le_bytes());
        let mut reader = BufReader::with_capacity(READ_BYTES, File::open(path)?);
        while let bytes @ [_, ..] = reader.fill_buf()? {
            hasher.update(bytes);
            let count = bytes.len();
            reader.consume(count);
        }
    }
    ensure!(look_again(files) == files, "its files are being written to");
    Ok(hasher.digest128())
}
