//! A model's files, which JavaScript reads.

use std::sync::Arc;

use js_sys::Uint8Array;
use send_wrapper::SendWrapper;
use tokmill::{
    ErrorKind, Result,
    unstable::web::{self, BoxFuture, Folder, Location, Source},
};
use wasm_bindgen::prelude::*;

use crate::errors::caught;

#[wasm_bindgen(typescript_custom_section)]
const TYPES: &str = "
export interface ModelFile {
  readonly name: string;
  readonly size: number;
  read(offset: number, length: number): Promise<Uint8Array>;
}
export interface ModelFolder {
  readonly name: string;
  readonly files: ModelFile[];
}";

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(typescript_type = "ModelFile")]
    type ModelFile;
    #[wasm_bindgen(method, getter)]
    fn name(this: &ModelFile) -> String;
    // A double counts bytes exactly up to 8 PiB.
    #[wasm_bindgen(method, getter)]
    fn size(this: &ModelFile) -> f64;
    #[wasm_bindgen(method, catch)]
    async fn read(this: &ModelFile, offset: f64, length: usize) -> Result<JsValue, JsValue>;

    #[wasm_bindgen(typescript_type = "ModelFolder")]
    pub type ModelFolder;
    #[wasm_bindgen(method, getter)]
    fn name(this: &ModelFolder) -> String;
    #[wasm_bindgen(method, getter)]
    fn files(this: &ModelFolder) -> Vec<ModelFile>;
}

struct File {
    name: String,
    size: u64,
    file: SendWrapper<ModelFile>,
}

struct Files {
    name: String,
    files: Vec<Arc<File>>,
}

/// A lone file is the model, whatever its name.
pub fn locate(folder: &ModelFolder) -> Location {
    let file =
        |file: ModelFile| Arc::new(File { name: file.name(), size: file.size() as u64, file: SendWrapper::new(file) });
    let mut files: Vec<_> = folder.files().into_iter().map(file).collect();
    files.sort_by(|a, b| a.name.cmp(&b.name));
    let file = if let [only] = &files[..] { Some(only.name.clone()) } else { None };
    Location { folder: Arc::new(Files { name: folder.name(), files }), file }
}

impl Source for File {
    fn name(&self) -> &str {
        &self.name
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn read<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> BoxFuture<'a, Result<()>> {
        Box::pin(SendWrapper::new(async move {
            let read = self.file.read(offset as f64, into.len()).await;
            let bytes: Uint8Array = read.map_err(|thrown| caught(&self.name, &thrown))?.unchecked_into();
            if bytes.length() as usize != into.len() {
                return Err(web::error(
                    ErrorKind::Io,
                    format!("{} ends before byte {}", self.name, offset + into.len() as u64),
                ));
            }
            bytes.copy_to(into);
            Ok(())
        }))
    }
}

impl Folder for Files {
    fn name(&self) -> &str {
        &self.name
    }

    fn list(&self) -> Result<Vec<String>> {
        Ok(self.files.iter().map(|file| file.name.clone()).collect())
    }

    fn open<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Option<Arc<dyn Source>>>> {
        let file = self.files.iter().find(|file| file.name == name);
        Box::pin(async move { Ok(file.map(|file| file.clone() as Arc<dyn Source>)) })
    }
}
