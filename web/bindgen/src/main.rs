//! `tokmill-bindgen MODULE.wasm FOLDER NAME`
//!
//! With `TOKMILL_WASM_NAMES` set, the functions keep their names, for a profiler.

use anyhow::{Result, bail};
use wasm_bindgen_cli_support::Bindgen;

fn main() -> Result<()> {
    let [_, module, folder, name] = &std::env::args_os().collect::<Vec<_>>()[..] else {
        bail!("usage: tokmill-bindgen MODULE.wasm FOLDER NAME");
    };
    Bindgen::new()
        .input_path(module)
        .out_name(&name.to_string_lossy())
        .web(true)?
        .typescript(true)
        .remove_name_section(std::env::var_os("TOKMILL_WASM_NAMES").is_none())
        .omit_default_module_path(false)
        .generate(folder)
}
