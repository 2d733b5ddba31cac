//! An export of both modules, which each compiles as a file of its own. In a crate apart, it would get a second copy
//! of the code that reads a model's headers.

use tokmill_glue_wasm::{
    errors,
    files::{ModelFolder, model_files},
};
use wasm_bindgen::prelude::*;

/// Throws unless the files hold all the weights that their headers list.
#[wasm_bindgen(js_name = checkWhole)]
pub async fn check_whole(files: ModelFolder) -> errors::Result<()> {
    Ok(model_files(&files).check_complete().await?)
}
