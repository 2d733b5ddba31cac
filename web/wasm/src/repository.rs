//! What downloads need of the runtime: the command line's rules for names and files, and a hash that streams.

use sha2::Digest;
use tokmill::browser::{self, HubName};
use wasm_bindgen::prelude::*;

use crate::errors::Result;

/// The repository, the revision and then the path of any safetensors index, or nothing if `text` is no hub name.
#[wasm_bindgen(js_name = hubName)]
pub fn hub_name(text: &str) -> Vec<String> {
    let Some(name) = HubName::parse(text) else { return Vec::new() };
    let mut parts = vec![name.repo.into(), name.revision()];
    parts.extend(name.index());
    parts
}

/// The files that make up the model, of those that are `listed`. `index` is the safetensors index, if there is one.
///
/// A hub name says which model is meant. Without one, the files are those of a plain folder.
#[wasm_bindgen(js_name = chooseFiles)]
pub fn choose_files(listed: Vec<String>, index: Vec<u8>, name: &str, is_for_draft_head: bool) -> Result<Vec<String>> {
    let listed: Vec<_> = listed.iter().map(String::as_str).collect();
    Ok(match HubName::parse(name) {
        Some(name) => name.choose_files(&listed, is_for_draft_head, index)?,
        None => browser::choose_files(&listed, None, index)?,
    })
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
