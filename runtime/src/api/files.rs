//! A model's files as the caller supplies them: in memory, or behind a reader of its own.

use std::{collections::BTreeMap, fmt, io, sync::Arc};

use crate::{
    Error, Result,
    checkpoint::Files,
    error::ensure,
    source::{Folder, Location, Source},
    wait::{BoxFuture, unblock},
};

/// A file that is read by ranges, such as an entry of an archive or an object in a store.
///
/// Several reads may run at once, and some models go on reading rows while they generate. The futures may be polled
/// on any thread, so a reader that needs an async runtime must hand its work to that runtime.
///
/// ```
/// use std::io;
///
/// /// A file that is stored inside a larger one.
/// struct Entry {
///     archive: Vec<u8>,
///     start: usize,
///     size: u64,
/// }
///
/// impl tokmill::RangeReader for Entry {
///     fn size(&self) -> u64 {
///         self.size
///     }
///
///     async fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
///         let start = self.start + offset as usize;
///         buffer.copy_from_slice(&self.archive[start..start + buffer.len()]);
///         Ok(())
///     }
/// }
/// ```
pub trait RangeReader: Send + Sync + 'static {
    /// The file's size in bytes. It is asked for once.
    fn size(&self) -> u64;

    /// Fills all of `buffer` with the bytes that start at `offset`. The range always lies within the file.
    ///
    /// An error becomes the [source](std::error::Error::source) of an [`Error`] that names the file. To choose the kind
    /// and the message instead, wrap an [`Error`] in [`io::Error::other`].
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> impl Future<Output = io::Result<()>> + Send;
}

/// The files of a model that is not in a local folder, for
/// [`ModelBuilder::from_files`](crate::ModelBuilder::from_files).
///
/// They have the names that they would have in a folder: `config.json`, `tokenizer.json` and `model.safetensors`, say,
/// or `model-00001-of-00002.gguf` and `model-00002-of-00002.gguf`. A lone GGUF file may have any name. A file replaces
/// an earlier one of the same name. Clones are cheap.
///
/// ```
/// # const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/models/qwen3/hf");
/// use tokmill::{ModelBuilder, ModelFiles, Wait};
///
/// let mut files = ModelFiles::new("my model");
/// for name in ["config.json", "tokenizer.json", "model.safetensors"] {
///     files = files.with_bytes(name, std::fs::read(format!("{FOLDER}/{name}"))?);
/// }
/// let model = ModelBuilder::from_files(files).load().wait()?;
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct ModelFiles {
    name: String,
    files: BTreeMap<String, Arc<dyn Source>>,
}

impl ModelFiles {
    /// Starts with no files. Error messages call the model `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), files: BTreeMap::new() }
    }

    /// Adds a file that is in memory, such as a `Vec<u8>` or the result of `include_bytes!`.
    ///
    /// A loaded model does not keep it, unless it reads rows from it while it generates, or may yet have to load a
    /// vision tower from it.
    pub fn with_bytes(mut self, name: impl Into<String>, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        let name = name.into();
        let reader = InMemory(bytes);
        let file = GivenFile { name: name.clone(), size: reader.size(), is_local: true, reader };
        self.files.insert(name, Arc::new(file));
        self
    }

    /// Adds a file that is read a range at a time, so that it is never in memory whole.
    pub fn with_reader(mut self, name: impl Into<String>, reader: impl RangeReader) -> Self {
        let name = name.into();
        self.files.insert(name.clone(), given_file(name, reader));
        self
    }

    /// Fails unless the files hold all the weights that their headers list, as after a download that was cut short.
    ///
    /// It reads only headers, and takes a model of any architecture.
    pub async fn check_complete(&self) -> Result<()> {
        let location = self.clone().into_location();
        unblock(async move {
            for tensor in Files::open(location).await?.tensors().await? {
                tensor.check_extent()?;
            }
            Ok(())
        })
        .await
    }

    pub(super) fn into_location(self) -> Location {
        let lone_file = if self.files.len() == 1 { self.files.keys().next().cloned() } else { None };
        Location { folder: Arc::new(GivenFolder(self)), file: lone_file }
    }
}

impl fmt::Debug for ModelFiles {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("ModelFiles").field("name", &self.name).field("files", &self.files.keys()).finish()
    }
}

struct GivenFolder(ModelFiles);

impl Folder for GivenFolder {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn list(&self) -> Result<Vec<String>> {
        Ok(self.0.files.keys().cloned().collect())
    }

    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Arc<dyn Source>>>> {
        Box::pin(async move { Ok(self.0.files.get(file).cloned()) })
    }
}

pub(super) fn given_file(name: String, reader: impl RangeReader) -> Arc<dyn Source> {
    Arc::new(GivenFile { name, size: reader.size(), is_local: false, reader })
}

struct GivenFile<R> {
    name: String,
    size: u64,
    /// A caller's reader may be far away.
    is_local: bool,
    reader: R,
}

impl<R: RangeReader> Source for GivenFile<R> {
    fn name(&self) -> &str {
        &self.name
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn is_local(&self) -> bool {
        self.is_local
    }

    fn read<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let end = offset.saturating_add(into.len() as u64);
            ensure!(end <= self.size, Io, "{} ends before byte {end}", self.name);
            self.reader.read_at(offset, into).await.map_err(|cause| match cause.downcast::<Error>() {
                Ok(readers_own) => readers_own,
                Err(cause) => Error::io(&self.name, cause),
            })
        })
    }
}

struct InMemory<B>(B);

impl<B: AsRef<[u8]> + Send + Sync + 'static> RangeReader for InMemory<B> {
    fn size(&self) -> u64 {
        self.0.as_ref().len() as u64
    }

    async fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut rest = self.0.as_ref().get(offset as usize..).unwrap_or_default();
        io::Read::read_exact(&mut rest, buffer)
    }
}
