//! Where a model runs, and what is kept about a GPU's kernels.

use tokmill::Backend;
#[cfg(feature = "wgpu")]
use wasm_bindgen::prelude::*;

pub const BACKENDS: [(&str, Backend); 3] = [("auto", Backend::Auto), ("webgpu", Backend::Wgpu), ("cpu", Backend::Cpu)];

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
