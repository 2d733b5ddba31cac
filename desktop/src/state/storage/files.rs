//! Writes files atomically, and reads JSON that has a version.

use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tempfile::NamedTempFile;

/// The version of the stored format, which docs/desktop.md describes. Later releases must still read this one.
const VERSION: u64 = 1;

/// How the name of a file starts until it is whole.
const UNFINISHED_PREFIX: &str = ".tokmill-";

/// An error is a message for the user, which names the file.
pub type Result<T> = std::result::Result<T, String>;

/// Why a JSON file was not read.
pub enum ReadError {
    Damaged(String),
    /// The file may be whole, but it cannot be opened, or it has another version.
    Unavailable(String),
}

impl From<ReadError> for String {
    fn from((ReadError::Damaged(message) | ReadError::Unavailable(message)): ReadError) -> Self {
        message
    }
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u64,
    #[serde(flatten)]
    content: &'a T,
}

#[derive(Deserialize)]
struct Header {
    version: u64,
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> std::result::Result<T, ReadError> {
    let bytes = fs::read(path).map_err(naming(path)).map_err(ReadError::Unavailable)?;
    let as_damage = |cause: serde_json::Error| ReadError::Damaged(damaged(path, cause));
    let Header { version } = serde_json::from_slice(&bytes).map_err(as_damage)?;
    if version != VERSION {
        let message = format!("{} has version {version}, and this tokmill reads version {VERSION}", path.display());
        return Err(ReadError::Unavailable(message));
    }
    serde_json::from_slice(&bytes).map_err(as_damage)
}

pub fn write_json(path: &Path, content: &impl Serialize) -> Result<()> {
    let text = serde_json::to_string_pretty(&Versioned { version: VERSION, content }).map_err(naming(path))?;
    write(path, (text + "\n").as_bytes())
}

/// After a crash, a power cut or an error, the file is the old one or the new one. On Unix only its owner can read it.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_folder(folder)?;
    let replace = || {
        let mut file = NamedTempFile::with_prefix_in(UNFINISHED_PREFIX, folder)?;
        file.as_file_mut().write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        sync_folder(folder);
        io::Result::Ok(())
    };
    replace().map_err(naming(path))
}

pub fn create_folder(folder: &Path) -> Result<()> {
    let missing: Vec<_> = folder.ancestors().take_while(|path| !path.exists()).collect();
    fs::create_dir_all(folder).map_err(naming(folder))?;
    missing.into_iter().filter_map(Path::parent).for_each(sync_folder);
    Ok(())
}

/// Whether this is a file that [`write`] began and a crash left behind.
pub fn is_unfinished(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(UNFINISHED_PREFIX.as_bytes()))
}

/// Makes the folder's new names survive a power cut. Windows and some file systems cannot, which is no failure.
fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

pub fn damaged(path: &Path, cause: impl Display) -> String {
    format!("{} is damaged: {cause}", path.display())
}

pub fn naming<E: Display>(path: &Path) -> impl Fn(E) -> String {
    move |cause| format!("{}: {cause}", path.display())
}
