//! Where a model's bytes come from. Reads are ranged and async, because a browser's are.

mod local;

use std::{fmt::Debug, path::Path, sync::Arc};

#[cfg(not(target_family = "wasm"))]
pub(crate) use local::LocalFile;
#[cfg(test)]
pub(crate) use local::LocalFolder;

pub(crate) use local::locate;

use crate::{
    Result,
    error::{ensure, error},
    wait::BoxFuture,
};

/// One file.
pub(crate) trait Source: Send + Sync {
    /// What error messages call it.
    fn name(&self) -> &str;
    /// The file's size in bytes.
    fn size(&self) -> u64;
    /// A read of fewer bytes than this takes as long as one of this many.
    fn smallest_cheap_read(&self) -> usize {
        0
    }
    /// Whether it lies in memory or on a disk, so that thousands of small reads take only a moment.
    fn is_local(&self) -> bool {
        false
    }
    /// Fills `into` with the bytes that start at `offset`.
    fn read<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> BoxFuture<'a, Result<()>>;
}

/// The files that lie beside one another and make up a model.
pub(crate) trait Folder: Send + Sync {
    /// What error messages call it.
    fn name(&self) -> &str;
    /// The names of its files, sorted.
    fn list(&self) -> Result<Vec<String>>;
    /// Opens a file, or gives `None` if there is no such file.
    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Arc<dyn Source>>>>;
    /// The same folder, whose files are reported to `watcher`, if it is on this machine.
    #[cfg(not(target_family = "wasm"))]
    fn watched_by(&self, _watcher: Arc<dyn Watcher>) -> Option<Arc<dyn Folder>> {
        None
    }
}

/// Hears of the files on this machine that a model reads.
pub trait Watcher: Debug + Send + Sync {
    /// A file is about to be opened. It may not exist.
    fn opening(&self, path: &Path);
    /// A file beside the model might have been its vision projector. Nothing more is read from one that is not chosen.
    #[cfg(not(target_family = "wasm"))]
    fn considered_projector(&self, path: &Path, is_chosen: bool);
    /// A file could not be read, or has been written to since it was opened.
    fn read_failed(&self);
}

/// A model as the user named it: a folder, or one file in it.
#[derive(Clone)]
pub(crate) struct Location {
    /// Where its files lie.
    pub folder: Arc<dyn Folder>,
    /// The GGUF file, if the folder may hold several.
    pub file: Option<String>,
}

#[cfg(not(target_family = "wasm"))]
impl Location {
    pub fn watched_by(self, watcher: Option<&Arc<dyn Watcher>>) -> Self {
        let watched = watcher.and_then(|watcher| self.folder.watched_by(watcher.clone()));
        Self { folder: watched.unwrap_or(self.folder), ..self }
    }
}

const BYTE_ORDER_MARK: &str = "\u{feff}";
/// This is several times the size of the largest released tokenizer.
const MAX_TEXT_BYTES: u64 = 256 << 20;

impl dyn Folder + '_ {
    /// The whole of a UTF-8 file without its byte-order mark, or `None` if there is no such file.
    pub(crate) async fn read_text(&self, file: &str) -> Result<Option<String>> {
        let Some(source) = self.open(file).await? else { return Ok(None) };
        let name = source.name();
        let size = source.size();
        ensure!(size <= MAX_TEXT_BYTES, InvalidModel, "{name} is too large for a text file: {size} bytes");
        let mut bytes = vec![0; size as usize];
        source.read(0, &mut bytes).await?;
        if bytes.starts_with(BYTE_ORDER_MARK.as_bytes()) {
            bytes.drain(..BYTE_ORDER_MARK.len());
        }
        let text = String::from_utf8(bytes).map_err(|cause| {
            error!(InvalidModel, "{name} is not UTF-8 text: {cause}").with_source(cause.utf8_error())
        })?;
        Ok(Some(text))
    }
}
