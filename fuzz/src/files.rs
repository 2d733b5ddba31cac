//! Models in memory, of which one file is the fuzzer's input.

use std::{fs, io, path::Path, sync::LazyLock};

use tokmill::{ModelFiles, RangeReader};

/// This much follows a header, so that its tensors lie inside the file.
const WEIGHT_BYTES: u64 = 1 << 20;
/// Repeated, this byte is a small number in any type.
const FILLER: u8 = 0x21;

/// The fixtures that have a safetensors folder, sorted by name.
pub static MINIATURES: LazyLock<Vec<ModelFiles>> = LazyLock::new(|| {
    let models = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/models")).unwrap();
    let mut folders: Vec<_> =
        models.map(|model| model.unwrap().path().join("hf")).filter(|path| path.exists()).collect();
    folders.sort();
    folders.iter().map(|folder| read_folder(folder)).collect()
});

fn read_folder(folder: &Path) -> ModelFiles {
    let mut files = ModelFiles::new("the folder");
    for entry in fs::read_dir(folder).unwrap().flatten() {
        files = with_file(files, entry.file_name().to_str().unwrap(), &fs::read(entry.path()).unwrap());
    }
    files
}

/// Adds or replaces a file that begins with `start`. A file of weights goes on with filler.
pub fn with_file(files: ModelFiles, name: &str, start: &[u8]) -> ModelFiles {
    let has_weights = name.ends_with(".gguf") || name.ends_with(".safetensors");
    let filler_bytes = if has_weights { WEIGHT_BYTES } else { 0 };
    files.with_reader(name, PaddedFile { start: start.into(), size: start.len() as u64 + filler_bytes })
}

struct PaddedFile {
    start: Vec<u8>,
    size: u64,
}

impl RangeReader for PaddedFile {
    fn size(&self) -> u64 {
        self.size
    }

    async fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        assert!(offset + buffer.len() as u64 <= self.size, "a read past the end");
        let given = self.start.get(offset as usize..).unwrap_or_default();
        let (first, rest) = buffer.split_at_mut(given.len().min(buffer.len()));
        first.copy_from_slice(&given[..first.len()]);
        rest.fill(FILLER);
        Ok(())
    }
}
