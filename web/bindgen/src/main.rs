//! `tokmill-bindgen MODULE.wasm FOLDER NAME [FLAG...]`
//!
//! Writes a module's JavaScript bindings and the module as they expect it, shrunk by `wasm-opt` with those flags. A
//! module for the CPU is written in each of its [forms]. The functions are put in the [order] that gzips well.
//!
//! With `TOKMILL_WASM_NAMES` set, the functions keep their names, for a profiler, and are not ordered.

mod forms;
mod order;
mod waits;

use std::{env, fs, path::Path, process::Command};

use anyhow::{Context, Result, bail, ensure};
use forms::KernelSlots;
use walrus::{Module, ModuleConfig};
use wasm_bindgen_cli_support::Bindgen;

fn main() -> Result<()> {
    let [_, input, folder, name, flags @ ..] = &env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: tokmill-bindgen MODULE.wasm FOLDER NAME [FLAG...]");
    };
    let mut module = read(Path::new(input))?;
    let has_forms = forms::defer_choice(&mut module)?;
    if has_forms {
        forms::restore_strict_extremes(&mut module);
    }
    let mut output = Bindgen::new()
        .input_module(name, module)
        .web(true)?
        .typescript(true)
        .omit_default_module_path(true)
        .generate_output()?;
    output.emit(folder)?;

    let path_of = |suffix: &str| Path::new(folder).join(format!("{name}{suffix}_bg.wasm"));
    let bound = path_of("");
    wasm_opt(&bound, flags)?;
    let optimized = fs::read(&bound)?;
    if !has_forms {
        return write_in_order(&bound, optimized, flags);
    }
    let slots = KernelSlots::of(output.wasm_mut())?;
    // Every form comes from this one run of wasm-opt, which takes much longer than all that follows.
    for is_relaxed in [false, true] {
        let mut module = config().parse(&optimized)?;
        slots.choose(&mut module, is_relaxed)?;
        waits::isolate(&mut module);
        let instructions = if is_relaxed { "_relaxed" } else { "" };
        let shared = module.emit_wasm();
        forms::validate(&shared, is_relaxed)?;
        write_in_order(&path_of(&format!("_shared{instructions}")), shared, flags)?;
        forms::unshare_memory(&mut module);
        write_in_order(&path_of(instructions), module.emit_wasm(), flags)?;
    }
    Ok(())
}

fn write_in_order(path: &Path, mut module: Vec<u8>, flags: &[String]) -> Result<()> {
    if keeps_names() {
        return Ok(fs::write(path, module)?);
    }
    order::name_by_place(&mut module)?;
    fs::write(path, module)?;
    let mut sorting = vec!["--reorder-functions-by-name".to_owned()];
    sorting.extend(flags.iter().filter(|flag| flag.starts_with("--enable-")).cloned());
    wasm_opt(path, &sorting)
}

fn keeps_names() -> bool {
    env::var_os("TOKMILL_WASM_NAMES").is_some()
}

fn config() -> ModuleConfig {
    let mut config = ModuleConfig::new();
    config.generate_name_section(keeps_names()).generate_producers_section(false);
    config
}

fn read(path: &Path) -> Result<Module> {
    config().parse_file(path).with_context(|| format!("cannot read {}", path.display()))
}

fn wasm_opt(path: &Path, flags: &[String]) -> Result<()> {
    let mut command = Command::new("wasm-opt");
    command.arg(path).arg("--output").arg(path).args(flags).args(keeps_names().then_some("--debuginfo"));
    let status = command.status().context("cannot run wasm-opt")?;
    ensure!(status.success(), "wasm-opt failed on {}", path.display());
    Ok(())
}
