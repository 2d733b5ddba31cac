//! Writes files atomically, and reads JSON that has a version.

use std::{
    fmt::Display,
    fs,
    io::{self, Write},
    path::Path,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tempfile::NamedTempFile;

/// The version of the stored format, which docs/desktop.md describes. Later releases must still read this one.
const VERSION: u64 = 1;

/// An error is a message for the user, which names the file.
pub type Result<T> = std::result::Result<T, String>;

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

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = fs::read(path).map_err(naming(path))?;
    let Header { version } = serde_json::from_slice(&bytes).map_err(|cause| damaged(path, cause))?;
    if version != VERSION {
        return Err(format!("{} has version {version}, and this tokmill reads version {VERSION}", path.display()));
    }
    serde_json::from_slice(&bytes).map_err(|cause| damaged(path, cause))
}

pub fn write_json(path: &Path, content: &impl Serialize) -> Result<()> {
    let text = serde_json::to_string_pretty(&Versioned { version: VERSION, content }).map_err(naming(path))?;
    write(path, (text + "\n").as_bytes())
}

/// After a crash or an error, the file is the old one or the new one. On Unix only its owner can read it.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).map_err(naming(folder))?;
    let replace = || {
        let mut file = NamedTempFile::with_prefix_in(".tokmill-", folder)?;
        file.as_file_mut().write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        io::Result::Ok(())
    };
    replace().map_err(naming(path))
}

pub fn damaged(path: &Path, cause: impl Display) -> String {
    format!("{} is damaged: {cause}", path.display())
}

pub fn naming<E: Display>(path: &Path) -> impl Fn(E) -> String {
    move |cause| format!("{}: {cause}", path.display())
}
