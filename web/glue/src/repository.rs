//! What downloads need of the runtime: the command line's rules for names and files, and a hash that streams.

use js_sys::{Function, Uint8Array};
use sha2::Digest;
use tokmill::{
    Error, ErrorKind,
    browser::{self, HubName, Role},
};
use wasm_bindgen::prelude::*;

use crate::errors::Result;

/// The repository, the revision and the model's folder, or nothing if `text` is no hub name.
#[wasm_bindgen(js_name = hubName)]
pub fn hub_name(text: &str) -> Vec<String> {
    HubName::parse(text).map_or(Vec::new(), |name| vec![name.repo.into(), name.revision(), name.folder()])
}

/// The files that make up the model, of those that are `listed`. It throws if `read` lacks one that it needs.
///
/// A hub name says which model is meant. Without one, the files are those of a plain folder.
#[wasm_bindgen(js_name = chooseFiles)]
pub fn choose_files(
    listed: Vec<String>,
    name: &str,
    #[wasm_bindgen(unchecked_param_type = "'model' | 'draft' | 'projector'")] role: &str,
    #[wasm_bindgen(unchecked_param_type = "(path: string) => Uint8Array | undefined")] read: Function,
) -> Result<Vec<String>> {
    let listed: Vec<_> = listed.iter().map(String::as_str).collect();
    let role = match role {
        "draft" => Role::DraftHead,
        "projector" => Role::Projector,
        _ => Role::Model,
    };
    let read = |path: &str| match read.call1(&JsValue::NULL, &path.into()) {
        Ok(content) if content.is_truthy() => Ok(content.unchecked_into::<Uint8Array>().to_vec()),
        _ => Err(Error::new(ErrorKind::Io, path)),
    };
    Ok(browser::choose_files(&listed, HubName::parse(name), role, read)?)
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
