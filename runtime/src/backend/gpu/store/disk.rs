//! The store as a folder. An entry is a file that holds the 128-bit XXH3 of its value, and then the value.

use std::{
    env, fs,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use xxhash_rust::xxh3::xxh3_128;

use super::entry_name;

/// Another format takes another folder.
const FOLDER: &str = "kernels-v1";

pub(in crate::backend) struct Store {
    /// `None` if the machine has no place for a cache.
    pub root: Option<PathBuf>,
}

impl Store {
    /// It lies in `TOKMILL_CACHE`, or else in the system's folder for caches.
    pub fn open() -> Self {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let system = || match env::consts::OS {
            "windows" => variable("LOCALAPPDATA"),
            "macos" => Some(env::home_dir()?.join("Library/Caches")),
            _ => variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache"))),
        };
        Self { root: variable("TOKMILL_CACHE").or_else(|| Some(system()?.join("tokmill"))) }
    }

    fn path(&self, key: &[&str]) -> Option<PathBuf> {
        Some(self.root.as_ref()?.join(FOLDER).join(entry_name(key)))
    }

    pub fn get(&self, key: &[&str]) -> Option<Vec<u8>> {
        let file = fs::read(self.path(key)?).ok()?;
        let (hash, value) = file.split_first_chunk()?;
        (u128::from_le_bytes(*hash) == xxh3_128(value)).then(|| value.to_vec())
    }

    /// Gives whether the value has been stored.
    pub fn put(&self, key: &[&str], value: &[u8]) -> bool {
        let Some(path) = self.path(key) else { return false };
        let written = write_whole(&path, &[&xxh3_128(value).to_le_bytes(), value].concat());
        if let Err(cause) = &written {
            log::info!("cannot write {}: {cause}", path.display());
        }
        written.is_ok()
    }
}

/// Other threads and processes see the old file or the new one.
fn write_whole(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    static WRITES: AtomicU64 = AtomicU64::new(0);
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let partial = path.with_extension(format!("{}-{}", std::process::id(), WRITES.fetch_add(1, Relaxed)));
    let written = fs::write(&partial, bytes).and_then(|()| fs::rename(&partial, path));
    if written.is_err() {
        _ = fs::remove_file(&partial);
    }
    written
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_entry_with_the_same_key_is_found() {
        let folder = tempfile::TempDir::new().unwrap();
        let store = Store { root: Some(folder.path().into()) };
        store.put(&["ab", "c"], b"value");
        assert_eq!(store.get(&["ab", "c"]).unwrap(), b"value");
        assert_eq!(store.get(&["a", "bc"]), None);

        let path = store.path(&["ab", "c"]).unwrap();
        let whole = fs::read(&path).unwrap();
        for length in [0, 16, whole.len() - 1] {
            fs::write(&path, &whole[..length]).unwrap();
            assert_eq!(store.get(&["ab", "c"]), None);
        }
    }
}
