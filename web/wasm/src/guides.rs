//! Grammars, which the second module compiles and follows.

use js_sys::{Function, Promise};
use send_wrapper::SendWrapper;
use tokmill::{
    Error, ErrorKind, GenerateOptions, Model,
    unstable::web::{self, Guide, Guides},
};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use crate::errors::{Result, caught};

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
    if web::lacks_guides(model, options) {
        let loading = async { JsFuture::from(Promise::resolve(&load.call0(&JsValue::NULL)?)).await };
        let class: Class = loading.await.map_err(|thrown| caught("the grammar module", &thrown))?.unchecked_into();
        web::install_guides(model, |words, ends| {
            let compiler = class.open(&words.concat(), &words.iter().map(Vec::len).collect::<Vec<_>>(), ends);
            Ok(Box::new(Remote(SendWrapper::new(compiler.map_err(refusal)?))))
        });
    }
    Ok(())
}

/// The module throws a string to refuse. Anything else is a trap, after which the worker must end as for our own.
fn refusal(thrown: JsValue) -> Error {
    web::error(ErrorKind::InvalidInput, thrown.as_string().unwrap_or_else(|| panic!("the grammar module trapped")))
}

struct Remote(SendWrapper<Compiler>);

impl Guides for Remote {
    fn guide(&self, lark: &str, regexes: &[String]) -> tokmill::Result<Box<dyn Guide>> {
        Ok(Box::new(Place(SendWrapper::new(self.0.compile(lark, regexes.to_vec()).map_err(refusal)?))))
    }
}

struct Place(SendWrapper<Matcher>);

impl Guide for Place {
    fn allowed(&mut self) -> tokmill::Result<Vec<u32>> {
        self.0.allowed().map_err(refusal)
    }

    fn take(&mut self, token: u32) -> tokmill::Result<()> {
        Matcher::take(&self.0, token).map_err(refusal)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        _ = self.0.free();
    }
}
