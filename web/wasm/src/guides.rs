//! Grammars, which the second module compiles and follows.

use js_sys::{Function, Promise};
use send_wrapper::SendWrapper;
use tokmill::{
    Error, ErrorKind, GenerateOptions, Model,
    browser::{self, Guide, GuideCompiler},
};
use tokmill_glue_wasm::errors::{Result, caught};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

type Throws<T> = std::result::Result<T, JsValue>;

#[wasm_bindgen]
extern "C" {
    /// The class `Compiler` of `web/grammar`.
    type Class;
    type Compiler;
    type Matcher;

    #[wasm_bindgen(method, catch)]
    fn open(this: &Class, words: &[u8], lengths: &[usize], ends: &[u32]) -> Throws<Compiler>;
    #[wasm_bindgen(method, catch)]
    fn compile(this: &Compiler, lark: &str, regexes: Vec<String>) -> Throws<Matcher>;
    #[wasm_bindgen(method, catch)]
    fn allowed(this: &Matcher) -> Throws<Vec<u32>>;
    #[wasm_bindgen(method, catch)]
    fn take(this: &Matcher, token: u32) -> Throws<()>;
    #[wasm_bindgen(method, catch)]
    fn free(this: &Matcher) -> Throws<()>;
}

/// Fetches the module with `load`, if this is the first reply that needs it.
pub async fn provide(model: &Model, options: &GenerateOptions, load: &Function) -> Result<()> {
    if !browser::needs_guide_compiler(model, options) {
        return Ok(());
    }
    let loading = async { JsFuture::from(Promise::resolve(&load.call0(&JsValue::NULL)?)).await };
    let class: Class = loading.await.map_err(|thrown| caught("the grammar module", &thrown))?.unchecked_into();
    browser::install_guide_compiler(model, |texts, end_tokens| {
        let lengths: Vec<_> = texts.iter().map(Vec::len).collect();
        let compiler = class.open(&texts.concat(), &lengths, end_tokens).map_err(refusal)?;
        Ok(Box::new(ModuleCompiler(SendWrapper::new(compiler))))
    })?;
    Ok(())
}

/// The module throws a string to refuse. Anything else is a trap, which must end the worker as a panic of ours does.
fn refusal(thrown: JsValue) -> Error {
    let message = thrown.as_string().unwrap_or_else(|| panic!("the grammar module trapped"));
    Error::new(ErrorKind::InvalidInput, message)
}

struct ModuleCompiler(SendWrapper<Compiler>);

impl GuideCompiler for ModuleCompiler {
    fn guide(&self, lark: &str, regexes: &[String]) -> tokmill::Result<Box<dyn Guide>> {
        let matcher = self.0.compile(lark, regexes.to_vec()).map_err(refusal)?;
        Ok(Box::new(ModuleMatcher(SendWrapper::new(matcher))))
    }
}

struct ModuleMatcher(SendWrapper<Matcher>);

impl Guide for ModuleMatcher {
    fn allowed(&mut self) -> tokmill::Result<Vec<u32>> {
        self.0.allowed().map_err(refusal)
    }

    fn take(&mut self, token: u32) -> tokmill::Result<()> {
        Matcher::take(&self.0, token).map_err(refusal)
    }
}

impl Drop for ModuleMatcher {
    fn drop(&mut self) {
        _ = self.0.free();
    }
}
