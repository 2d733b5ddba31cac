//! What downloads need of the runtime: the command line's rules for a folder's files, and a hash that streams.

use js_sys::{Function, Uint8Array};
use sha2::Digest;
use tokmill::{Error, ErrorKind, browser};
use wasm_bindgen::prelude::*;

use crate::errors::Result;

/// The files that make up the model, of those that are `listed`. It throws if `read` lacks one that it needs.
#[wasm_bindgen(js_name = chooseInFolder)]
pub fn choose_in_folder(
    listed: Vec<String>,
    #[wasm_bindgen(unchecked_param_type = "(path: string) => Uint8Array | undefined")] read: Function,
) -> Result<Vec<String>> {
    let listed: Vec<_> = listed.iter().map(String::as_str).collect();
    Ok(browser::choose_files(&listed, &mut |path| read_with(&read, path))?)
}

pub fn read_with(read: &Function, path: &str) -> tokmill::Result<Vec<u8>> {
    match read.call1(&JsValue::NULL, &path.into()) {
        Ok(content) if content.is_truthy() => Ok(content.unchecked_into::<Uint8Array>().to_vec()),
        _ => Err(Error::new(ErrorKind::Io, path)),
    }
}

/// Every shard of the GGUF file `name`. There are none for any other file.
#[wasm_bindgen(js_name = shardsOf)]
pub fn shards_of(name: &str) -> Vec<String> {
    browser::shards_of(name)
}

/// What to look for in a safetensors folder that cannot be listed.
#[wasm_bindgen(js_name = folderFiles)]
pub fn folder_files() -> Vec<String> {
    browser::folder_files().into_iter().map(String::from).collect()
}

/// SHA-256. The browser's own takes a whole file at once.
#[wasm_bindgen]
#[derive(Default)]
pub struct Sha256(sha2::Sha256);

#[wasm_bindgen]
impl Sha256 {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn hex(&self) -> String {
        self.0.clone().finalize().iter().map(|byte| format!("{byte:02x}")).collect()
    }
}
