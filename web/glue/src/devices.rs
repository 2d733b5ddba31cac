//! Where a model runs, and what is kept about a GPU's kernels.

use serde_json::{Value, json};
use tokmill::{Backend, Error};
#[cfg(feature = "wgpu")]
use wasm_bindgen::prelude::*;

pub const BACKENDS: [(&str, Backend); 3] = [("auto", Backend::Auto), ("webgpu", Backend::Wgpu), ("cpu", Backend::Cpu)];

/// Where a model runs, and why that is not WebGPU.
pub fn describe_backend(backend: Backend, passed_over: &[(Backend, Error)]) -> Value {
    let name = BACKENDS.iter().find(|(_, known)| *known == backend).map(|(name, _)| name);
    let reason = passed_over.iter().find(|(backend, _)| *backend == Backend::Wgpu).map(|(_, why)| why.to_string());
    json!({ "backend": name, "fallbackReason": reason })
}

/// Lets loads keep what they find out about the GPU's kernels. `json` is what `kernelCache` gave on an earlier visit.
#[cfg(feature = "wgpu")]
#[wasm_bindgen(js_name = openKernelCache)]
pub fn open_kernel_cache(json: &str) {
    tokmill::browser::open_kernel_cache(json);
}

#[cfg(feature = "wgpu")]
#[wasm_bindgen(js_name = kernelCache)]
pub fn kernel_cache() -> String {
    tokmill::browser::kernel_cache()
}
