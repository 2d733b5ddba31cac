//! The devices that the tests judge.

use std::{num::NonZero, sync::Arc};

use crate::{
    Result,
    backend::{Device, cpu::Isa},
    weights::{FormatSet, Stack},
};

type Open = Box<dyn Fn(&[Stack]) -> Result<Arc<dyn Device>>>;

/// A device that a test can open, for the weights of its graph.
pub(crate) struct Target {
    pub name: String,
    pub arithmetic: Arithmetic,
    pub open: Open,
}

/// The roundings that a device may add to those of f32 and of a plan's types.
#[derive(Clone, Copy)]
pub(crate) struct Arithmetic {
    /// The types whose GEMM may round its weights to f16, if its input is f16.
    pub f16_gemm: FormatSet,
    /// A prompt's attention may round its weights, and what it reads of a quantised cache, to f16.
    pub f16_attention: bool,
    /// Conversion to f16 gives the nearest value. WGSL allows either neighbour.
    pub nearest_f16: bool,
}

/// Every instruction set of this processor.
pub(crate) fn cpu() -> Vec<Target> {
    // With three threads, the work seldom divides evenly.
    let threads = NonZero::new(if cfg!(target_family = "wasm") { 1 } else { 3 });
    let target = |isa: Isa| Target {
        name: isa.name.into(),
        arithmetic: Arithmetic { f16_gemm: FormatSet::default(), f16_attention: false, nearest_f16: true },
        open: Box::new(move |stacks| isa.open(threads, stacks)),
    };
    Isa::available().into_iter().map(target).collect()
}

#[cfg(feature = "cuda")]
pub(crate) use crate::backend::cuda::tests::{cuda, cuda_variants, emulated_metal, emulated_metal_variants};
#[cfg(all(feature = "wgpu", target_vendor = "apple"))]
pub(crate) use crate::backend::wgpu::tests::{metal, metal_variants};
#[cfg(feature = "wgpu")]
pub(crate) use crate::backend::wgpu::tests::{wgpu, wgpu_bare, wgpu_variants};

#[cfg(target_family = "wasm")]
pub(crate) fn report_panics() {
    #[link(wasm_import_module = "runner")]
    unsafe extern "C" {
        safe fn panicked(message: *const u8, bytes: usize);
    }
    std::panic::set_hook(Box::new(|panic| {
        let message = panic.to_string();
        panicked(message.as_ptr(), message.len());
    }));
}

/// Turns each `fn body(&Target)` into tests such as `body::cpu` and `body::wgpu`: one for each of the functions above
/// that list targets.
macro_rules! on_every_device {
    ($($body:ident),+ $(,)?) => {$(
        mod $body {
            use $crate::backend::tests::devices::on_every_device;

            on_every_device!($body on the cpu);
            on_every_device!($body if feature = "wgpu": wgpu wgpu_bare);
            on_every_device!($body if feature = "cuda": cuda emulated_metal);
            on_every_device!($body if all(feature = "wgpu", target_vendor = "apple"): metal);
        }
    )+};
    ($body:ident on the cpu) => {
        on_every_device!($body if all(): cpu);
        /// On wasm the harness can neither filter nor print, so scripts/test-simd128 calls this.
        #[cfg(target_family = "wasm")]
        #[unsafe(export_name = module_path!())]
        extern "C" fn exported() {
            $crate::backend::tests::devices::report_panics();
            cpu();
        }
    };
    ($body:ident if $condition:meta: $($list:ident)+) => {$(
        #[test]
        #[cfg($condition)]
        fn $list() {
            for target in $crate::backend::tests::devices::$list() {
                super::$body(&target);
            }
        }
    )+};
}

/// As [`on_every_device`], for what only the CPU's kernels promise or risk.
macro_rules! on_the_cpu {
    ($($body:ident),+ $(,)?) => {$(
        mod $body {
            use $crate::backend::tests::devices::on_every_device;

            on_every_device!($body on the cpu);
        }
    )+};
}

pub(crate) use {on_every_device, on_the_cpu};

/// As [`on_every_device`], for the variants that are no GPU's default.
#[cfg(any(feature = "cuda", feature = "wgpu"))]
macro_rules! on_other_variants {
    ($($body:ident),+ $(,)?) => {$(
        mod $body {
            use $crate::backend::tests::devices::on_every_device;

            on_every_device!($body if feature = "wgpu": wgpu_variants);
            on_every_device!($body if feature = "cuda": cuda_variants emulated_metal_variants);
            on_every_device!($body if all(feature = "wgpu", target_vendor = "apple"): metal_variants);
        }
    )+};
}

#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub(crate) use on_other_variants;
