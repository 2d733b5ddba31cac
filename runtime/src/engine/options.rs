//! The settings of a load.

use std::num::NonZero;

use super::{Draft, Speculation};
use crate::{Backend, KvCache, Optimization, Quantization, backend};

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub backend: Backend,
    pub threads: Option<NonZero<usize>>,
    /// The last so many layers run on the GPU, of which the output matrix is one.
    pub gpu_layers: Option<usize>,
    #[cfg(not(target_family = "wasm"))]
    pub cpu_experts: bool,
    pub context: Option<usize>,
    /// The contexts that a load must find room for, if more than one.
    pub slots: Option<usize>,
    /// The most bytes for the KV caches and recurrent state of all sequences together.
    pub cache_memory: Option<u64>,
    pub quantization: Option<Quantization>,
    pub kv_cache: KvCache,
    pub disabled: Vec<Optimization>,
    /// Leaves the weights as zeros, for a caller that only wants to see the plan.
    pub skips_upload: bool,
    /// Takes the vendor's default kernels, unchecked and untimed.
    pub skips_tuning: bool,
    pub draft: Draft,
    pub draft_tokens: Option<usize>,
    #[cfg(not(target_family = "wasm"))]
    pub allowance: Option<std::sync::Arc<dyn crate::state::Allowance>>,
    #[cfg(not(target_family = "wasm"))]
    pub watcher: Option<std::sync::Arc<dyn crate::source::Watcher>>,
    /// The app's own device.
    #[cfg(all(feature = "wgpu", not(target_family = "wasm")))]
    pub wgpu: Option<(wgpu::Device, wgpu::Queue)>,
    /// Makes any wgpu adapter the only GPU, with so many bytes of memory.
    #[cfg(all(test, feature = "wgpu"))]
    pub wgpu_memory: Option<u64>,
}

impl Options {
    /// The back end that the options call for.
    pub fn asked_backend(&self) -> Backend {
        if self.gpu_layers == Some(0) { Backend::Cpu } else { self.backend }
    }

    #[cfg(not(target_family = "wasm"))]
    pub fn splits_by_hand(&self) -> bool {
        self.gpu_layers.is_some() || self.cpu_experts
    }

    pub fn speculation(&self) -> Speculation {
        Speculation::new(self.draft, self.draft_tokens)
    }

    pub fn thread_count(&self) -> usize {
        self.threads.map_or_else(backend::default_threads, NonZero::get)
    }

    /// Whether a load compiles the kernels of the back end that it has opened.
    pub fn precompiles_for(&self, opened: Backend) -> bool {
        // A browser keeps no kernels from one visit to the next, so the wait for them belongs in the load's progress.
        opened != Backend::Cpu && (self.backend == Backend::Auto || cfg!(target_family = "wasm"))
    }

    /// Whether a load checks a GPU's kernels, and chooses among them.
    pub fn tunes(&self) -> bool {
        !self.skips_tuning && std::env::var_os("TOKMILL_SELF_CHECK").is_none_or(|value| value != "0")
    }
}
