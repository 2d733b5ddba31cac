//! A model's files, which JavaScript reads.

use std::io;

use js_sys::Uint8Array;
use send_wrapper::SendWrapper;
use tokmill::{Error, ErrorKind, ModelFiles, RangeReader};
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
    pub type ModelFile;
    #[wasm_bindgen(method, getter)]
    pub fn name(this: &ModelFile) -> String;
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

pub fn model_files(folder: &ModelFolder) -> ModelFiles {
    let mut files = ModelFiles::new(folder.name());
    // A later file replaces an earlier one of the same name, and here the first should win.
    for file in folder.files().into_iter().rev() {
        files = files.with_reader(file.name(), Reader(SendWrapper::new(file)));
    }
    files
}

pub struct Reader(pub SendWrapper<ModelFile>);

impl RangeReader for Reader {
    fn size(&self) -> u64 {
        self.0.size() as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> impl Future<Output = io::Result<()>> + Send {
        SendWrapper::new(async move { read_exactly(&self.0, offset, buffer).await.map_err(io::Error::other) })
    }
}

async fn read_exactly(file: &ModelFile, offset: u64, buffer: &mut [u8]) -> tokmill::Result<()> {
    let read = file.read(offset as f64, buffer.len()).await;
    let bytes: Uint8Array = read.map_err(|thrown| caught(&file.name(), &thrown))?.unchecked_into();
    if bytes.length() as usize != buffer.len() {
        let end = offset + buffer.len() as u64;
        return Err(Error::new(ErrorKind::Io, format!("{} ends before byte {end}", file.name())));
    }
    bytes.copy_to(buffer);
    Ok(())
}
