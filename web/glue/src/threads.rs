//! What a worker needs to become a thread of a module for the CPU.
//!
//! Such a thread must make no `JsValue`. `wasm-bindgen` is built for one thread, and its table of values is the first's.

use tokmill::browser;
use wasm_bindgen::prelude::*;

/// For the first thread to send to the others.
#[wasm_bindgen(js_name = compiledModule, unchecked_return_type = "WebAssembly.Module")]
pub fn compiled_module() -> JsValue {
    wasm_bindgen::module()
}

#[wasm_bindgen]
pub struct LentThread(browser::LentThread);

#[wasm_bindgen]
impl LentThread {
    /// From now on, a load takes the calling thread too.
    pub fn enrol() -> Self {
        Self(browser::LentThread::enrol())
    }

    /// It ends only by a trap, which the caller must pass to `reportThreadFailure`.
    pub fn serve(&self) {
        self.0.serve();
    }
}

#[wasm_bindgen(js_name = reportThreadFailure)]
pub fn report_thread_failure(reason: String) {
    browser::report_thread_failure(reason);
}
