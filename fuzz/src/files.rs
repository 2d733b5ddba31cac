//! A folder in memory.

use std::{
    collections::BTreeMap,
    fs,
    sync::{Arc, LazyLock},
};

use tokmill::{
    Result,
    unstable::web::{BoxFuture, Folder, Source},
};

/// After a header, so that its tensors lie inside the file. Its bytes are small numbers in any type.
const WEIGHT_BYTES: u64 = 1 << 20;
const FILLER: u8 = 0x21;

/// The fixtures that have a safetensors folder, by name.
pub static MINIATURES: LazyLock<Vec<Files>> = LazyLock::new(|| {
    let models = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/models")).unwrap();
    let mut folders: Vec<_> =
        models.map(|model| model.unwrap().path().join("hf")).filter(|path| path.exists()).collect();
    folders.sort();
    let add = |files: Files, entry: fs::DirEntry| {
        files.with(entry.file_name().to_str().unwrap(), &fs::read(entry.path()).unwrap())
    };
    folders.iter().map(|folder| fs::read_dir(folder).unwrap().flatten().fold(Files::default(), add)).collect()
});

#[derive(Clone, Default)]
pub struct Files(BTreeMap<String, Arc<File>>);

struct File {
    start: Vec<u8>,
    size: u64,
}

impl Files {
    pub fn with(mut self, name: &str, start: &[u8]) -> Self {
        let has_weights = name.ends_with(".gguf") || name.ends_with(".safetensors");
        let size = start.len() as u64 + if has_weights { WEIGHT_BYTES } else { 0 };
        self.0.insert(name.into(), Arc::new(File { start: start.into(), size }));
        self
    }
}

impl Folder for Files {
    fn name(&self) -> &str {
        "the folder"
    }

    fn list(&self) -> Result<Vec<String>> {
        Ok(self.0.keys().cloned().collect())
    }

    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Arc<dyn Source>>>> {
        Box::pin(async move { Ok(self.0.get(file).map(|file| file.clone() as _)) })
    }
}

impl Source for File {
    fn name(&self) -> &str {
        "a file"
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn read<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> BoxFuture<'a, Result<()>> {
        assert!(offset + into.len() as u64 <= self.size, "a read past the end");
        let given = self.start.get(offset as usize..).unwrap_or_default();
        let (first, rest) = into.split_at_mut(given.len().min(into.len()));
        first.copy_from_slice(&given[..first.len()]);
        rest.fill(FILLER);
        Box::pin(async { Ok(()) })
    }
}
