//! Where a model's bytes come from. Reads are ranged and async, because a browser's are.

mod local;

use std::{path::Path, pin::Pin, sync::Arc};

#[cfg(test)]
pub(crate) use local::LocalFolder;

use crate::{Result, error::ensure};

pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// One file.
pub(crate) trait Source: Send + Sync {
    /// What error messages call it.
    fn name(&self) -> &str;
    fn size(&self) -> u64;
    /// Fills `into` with the bytes that start at `offset`.
    fn read<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> BoxFuture<'a, Result<()>>;
}

/// The files that lie beside one another and make up a model.
pub(crate) trait Folder: Send + Sync {
    /// What error messages call it.
    fn name(&self) -> &str;
    /// The names of its files, sorted.
    fn list(&self) -> Result<Vec<String>>;
    /// `None` if there is no such file.
    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Arc<dyn Source>>>>;
}

/// A model as the user named it: a folder, or one file in it.
pub(crate) struct Location {
    pub folder: Box<dyn Folder>,
    pub file: Option<String>,
}

/// Finds a model on this machine, or else on the hub. `progress` gets the bytes downloaded and their total.
#[cfg_attr(not(feature = "hub"), allow(unused_variables))]
pub(crate) fn find(name: &Path, with_weights: bool, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<Location> {
    #[cfg(feature = "hub")]
    if let Some(name) = name.to_str().filter(|text| !name.exists() && crate::hub::is_name(text)) {
        use crate::hub::{Wanted, fetch};

        // `models/tiny.gguf` is a mistyped path, and the hub need not hear of it.
        let lower = name.to_lowercase();
        if name.contains(':') || !(lower.ends_with(".gguf") || lower.ends_with(".safetensors")) {
            return local::locate(&fetch(
                name,
                if with_weights { Wanted::Everything } else { Wanted::Tokenizer },
                progress,
            )?);
        }
    }
    local::locate(name)
}

/// Several times the largest released tokenizer.
const MAX_TEXT_BYTES: u64 = 256 << 20;

impl dyn Folder + '_ {
    /// The whole of a UTF-8 file without its byte-order mark, or `None` if there is no such file.
    pub async fn read_text(&self, file: &str) -> Result<Option<String>> {
        let Some(source) = self.open(file).await? else { return Ok(None) };
        let (name, size) = (source.name(), source.size());
        ensure!(size <= MAX_TEXT_BYTES, InvalidModel, "{name} is too large for a text file: {size} bytes");
        let mut bytes = vec![0; size as usize];
        source.read(0, &mut bytes).await?;
        if bytes.starts_with("\u{feff}".as_bytes()) {
            bytes.drain(..3);
        }
        let text = String::from_utf8(bytes);
        text.map(Some).map_err(|cause| crate::error::error!(InvalidModel, "{name} is not UTF-8 text: {cause}"))
    }
}
