//! Tells a model that is dropped on the window from a picture.

use std::{fs::File, io::Read, path::Path};

const MODEL_EXTENSIONS: [&str; 3] = ["gguf", "json", "safetensors"];
const GGUF_MAGIC: &[u8; 4] = b"GGUF";

/// Anything else is tried as a picture, which costs nothing if it fails, whereas a load may unload the model.
pub fn is_model(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    path.is_dir() || MODEL_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) || starts_as_gguf(path)
}

/// Some programs keep models under names with no extension.
fn starts_as_gguf(path: &Path) -> bool {
    let mut start = [0; GGUF_MAGIC.len()];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *GGUF_MAGIC
}
