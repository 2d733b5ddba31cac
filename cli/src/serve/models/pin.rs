//! Holds a model to the files of its first load, so that one name never gives the replies of two models.

use std::{
    collections::BTreeSet,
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

#[derive(Clone, Debug)]
pub struct UsedFiles {
    model: Vec<Sighting>,
    /// The one that was found beside the model, where another may be found next time.
    projector: Option<Sighting>,
}

/// The files that a load opens.
#[derive(Debug)]
pub struct OpenedFiles {
    files: Mutex<UsedFiles>,
    /// It is set once the load has succeeded, which it may have done without a file that could not be read.
    status: OnceLock<Arc<Status>>,
}

impl OpenedFiles {
    pub fn new(projector: Option<&Path>) -> Self {
        let files = UsedFiles { model: projector.map(Sighting::of).into_iter().collect(), projector: None };
        Self { files: Mutex::new(files), status: OnceLock::new() }
    }

    /// From now on, a read that fails breaks the model.
    pub fn report_to(&self, status: Arc<Status>) {
        _ = self.status.set(status);
    }

    /// Fails if one has changed since it was first opened.
    pub fn unchanged(&self) -> Result<UsedFiles> {
        let files = self.files.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let is_unchanged = |file: &Sighting| Sighting::of(&file.path) == *file;
        ensure!(files.model.iter().chain(&files.projector).all(is_unchanged), "its files changed while it was loading");
        Ok(files)
    }
}

impl Watcher for OpenedFiles {
    fn opening(&self, path: &Path) {
        let mut files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        if files.model.iter().all(|file| file.path != path) {
            files.model.push(Sighting::of(path));
        }
    }

    fn considered_projector(&self, path: &Path, is_chosen: bool) {
        let mut files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        let opened = files.model.extract_if(.., |file| file.path == path).next();
        if is_chosen {
            files.projector = opened;
        }
    }

    fn read_failed(&self) {
        if let Some(status) = self.status.get() {
            status.mark_broken();
        }
    }
}

/// What holds one model to its files. It is empty until the first load.
#[derive(Default)]
pub struct Pins {
    model: Option<Pin>,
    projector: Option<Pin>,
}

impl Pins {
    /// Fails if a load has used other bytes than the first. A projector under a new name is no change.
    pub fn hold(&mut self, files: UsedFiles) -> Result<()> {
        Pin::hold(&mut self.model, files.model)?;
        let Some(projector) = files.projector else { return Ok(()) };
        self.projector.take_if(|pin| pin.accepted.iter().all(|file| file.path != projector.path));
        Pin::hold(&mut self.projector, vec![projector])
    }

    /// Checks the files that the next load is likely to open.
    pub fn check_again(&mut self) -> Result<()> {
        self.model.iter_mut().chain(&mut self.projector).try_for_each(Pin::check_again)
    }
}

struct Pin {
    /// The hash of the first load's files, unless they changed before it was done. It lets a file be put back.
    digest: Arc<OnceLock<Option<u128>>>,
    /// The last files that were found to be the same, and any that have been found to differ since.
    accepted: Vec<Sighting>,
    rejected: Option<Vec<Sighting>>,
}

impl Pin {
    fn hold(pin: &mut Option<Self>, files: Vec<Sighting>) -> Result<()> {
        match pin {
            Some(pin) => pin.check(files)?,
            None => *pin = Some(Self::new(files)?),
        }
        Ok(())
    }

    fn new(files: Vec<Sighting>) -> io::Result<Self> {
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
    fn check(&mut self, files: Vec<Sighting>) -> Result<()> {
        if files != self.accepted && self.rejected.as_ref() != Some(&files) {
            if *self.digest.wait() == Some(digest(&files)?) {
                self.accepted = files.clone();
            } else {
                self.rejected = Some(files.clone());
            }
        }
        ensure!(
            files == self.accepted || snapshots(&files) == snapshots(&self.accepted),
            "a newer revision has been pulled since the server first loaded it; restart the server to serve that one"
        );
        ensure!(
            files == self.accepted,
            "its files have changed since the server first loaded it; put them back, or restart the server"
        );
        self.rejected = None;
        Ok(())
    }

    /// If a file is gone, the name may now lead to others.
    fn check_again(&mut self) -> Result<()> {
        let latest = self.rejected.as_ref().unwrap_or(&self.accepted);
        let now = look_again(latest);
        let is_any_gone = latest.iter().zip(&now).any(|(then, now)| then.stamp.is_some() && now.stamp.is_none());
        if is_any_gone { Ok(()) } else { self.check(now) }
    }
}

/// The folders of the hub cache in which the files lie. Each revision has its own.
fn snapshots(files: &[Sighting]) -> BTreeSet<&Path> {
    let folders = files.iter().flat_map(|file| file.path.ancestors());
    folders.filter(|folder| folder.parent().is_some_and(|parent| parent.ends_with("snapshots"))).collect()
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
