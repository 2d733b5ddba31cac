//! Files on this machine.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use super::{BoxFuture, Folder, Location, Source, Watcher};
use crate::{
    Error, Result,
    error::{ensure, error},
    sort::sort,
};

/// Links are not resolved: in the hub cache a file's siblings lie beside the link, not beside its target.
pub(crate) fn locate(path: &Path) -> Result<Location> {
    if fs::metadata(path).map_err(|cause| Error::io(path.display(), cause))?.is_dir() {
        return Ok(Location { folder: Arc::new(LocalFolder::new(path)), file: None });
    }
    let file = path.file_name().and_then(|name| name.to_str());
    let file = file.ok_or_else(|| error!(InvalidInput, "{}: the file's name is not UTF-8", path.display()))?;
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    Ok(Location { folder: Arc::new(LocalFolder::new(parent)), file: Some(file.to_owned()) })
}

pub(crate) struct LocalFolder {
    path: PathBuf,
    name: String,
    watcher: Option<Arc<dyn Watcher>>,
}

impl LocalFolder {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), name: path.display().to_string(), watcher: None }
    }
}

impl Folder for LocalFolder {
    fn name(&self) -> &str {
        &self.name
    }

    fn list(&self) -> Result<Vec<String>> {
        let entries = fs::read_dir(&self.path).map_err(|cause| Error::io(&self.name, cause))?;
        let mut names: Vec<_> = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
        sort(&mut names);
        Ok(names)
    }

    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Arc<dyn Source>>>> {
        Box::pin(async move {
            let path = self.path.join(file);
            if let Some(watcher) = &self.watcher {
                watcher.opening(&path);
            }
            match LocalFile::open(&path) {
                Ok(file) => Ok(Some(Arc::new(LocalFile { watcher: self.watcher.clone(), ..file }) as Arc<dyn Source>)),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
                Err(cause) => Err(Error::io(path.display(), cause)),
            }
        })
    }

    #[cfg(not(target_family = "wasm"))]
    fn watched_by(&self, watcher: Arc<dyn Watcher>) -> Option<Arc<dyn Folder>> {
        Some(Arc::new(Self { watcher: Some(watcher), ..Self::new(&self.path) }))
    }
}

/// A file is read and not mapped, because a mapped file that shrinks kills the process, and its pages would count
/// twice in memory.
pub(crate) struct LocalFile {
    file: File,
    name: String,
    size: u64,
    modified: Option<SystemTime>,
    watcher: Option<Arc<dyn Watcher>>,
}

impl LocalFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let name = path.display().to_string();
        Ok(Self { file, name, size: metadata.len(), modified: metadata.modified().ok(), watcher: None })
    }

    /// Bytes from before and after a write must not be mixed. A file that is replaced by a rename stays open as it was.
    fn read_unchanged(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        let outcome = read_at(&self.file, offset, into);
        // A write sets the time before it changes a byte, so the check comes after the read.
        let has_changed =
            self.file.metadata().is_ok_and(|now| now.len() != self.size || now.modified().ok() != self.modified);
        ensure!(!has_changed, Io, "{} has changed since it was opened; load it again", self.name);
        outcome.map_err(|cause| Error::io(&self.name, cause))
    }
}

impl Source for LocalFile {
    fn name(&self) -> &str {
        &self.name
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn is_local(&self) -> bool {
        true
    }

    fn read<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let outcome = self.read_unchanged(offset, into);
            if let (Err(_), Some(watcher)) = (&outcome, &self.watcher) {
                watcher.read_failed();
            }
            outcome
        })
    }
}

#[cfg(unix)]
fn read_at(file: &File, offset: u64, into: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, into, offset)
}

#[cfg(not(unix))]
fn read_at(mut file: &File, offset: u64, into: &mut [u8]) -> io::Result<()> {
    use std::io::{Read, Seek};

    // Threads that load a model share the file's cursor.
    static CURSOR: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = CURSOR.lock();
    file.seek(io::SeekFrom::Start(offset))?;
    file.read_exact(into)
}
