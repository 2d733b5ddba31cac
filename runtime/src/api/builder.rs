//! The settings with which a model is loaded.

use std::{fmt, num::NonZero, path::Path, sync::Arc};

use super::Origin;
use crate::{Backend, Cancel, Draft, KvCache, Optimization, Progress, Quantization, engine::Options};

/// The settings with which a [`Model`](crate::Model) is loaded.
#[derive(Clone)]
#[must_use]
pub struct ModelBuilder {
    pub(crate) origin: Origin,
    pub(crate) draft_model: Option<Origin>,
    pub(crate) options: Options,
    pub(super) progress: Arc<dyn Fn(Progress) + Send + Sync>,
    pub(super) cancels: Vec<Cancel>,
}

impl ModelBuilder {
    pub(super) fn new(origin: Origin) -> Self {
        Self { origin, draft_model: None, options: Options::default(), progress: Arc::new(|_| {}), cancels: Vec::new() }
    }

    /// A back end other than [`Backend::Auto`] is used or the load fails.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.options.backend = backend;
        self
    }

    /// Threads for the CPU back end and for loading. The default is one for each core.
    pub fn threads(mut self, threads: NonZero<usize>) -> Self {
        self.options.threads = Some(threads);
        self
    }

    /// The most tokens in a session. The default is 4096, or the model's own limit if that is less.
    pub fn context(mut self, tokens: usize) -> Self {
        self.options.context = Some(tokens);
        self
    }

    /// Quantises float matrices as they load. The embedding and output matrices get Q8_0 in either case.
    pub fn quantize(mut self, quantization: Quantization) -> Self {
        self.options.quantization = Some(quantization);
        self
    }

    /// How keys and values are stored.
    pub fn kv_cache(mut self, kind: KvCache) -> Self {
        self.options.kv_cache = kind;
        self
    }

    /// Decodes speculatively. The text is the same as without.
    pub fn draft(mut self, draft: Draft) -> Self {
        self.options.draft = draft;
        self
    }

    /// How many drafts a step verifies, from 1 to 3. The default is 2.
    pub fn draft_tokens(mut self, tokens: usize) -> Self {
        self.options.draft_tokens = Some(tokens);
        self
    }

    /// Takes the MTP head from a second GGUF file, and drafts with it.
    pub fn draft_model(mut self, name: impl AsRef<Path>) -> Self {
        self.draft_model = Some(Origin::Named(name.as_ref().into()));
        self.draft(Draft::Mtp)
    }

    /// Switches an optimisation off.
    pub fn disable(mut self, optimization: Optimization) -> Self {
        self.options.disabled.push(optimization);
        self
    }

    /// Reports progress, perhaps from several threads.
    pub fn on_progress(mut self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.progress = Arc::new(report);
        self
    }

    /// Ends the load with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled) when `cancel` is signalled, as soon
    /// as it next makes progress. Dropping its future does the same. A later load resumes the download.
    pub fn cancel_on(mut self, cancel: &Cancel) -> Self {
        self.cancels.push(cancel.clone());
        self
    }

    /// Runs on a device that the app has opened with wgpu 31, and chooses [`Backend::Wgpu`].
    ///
    /// The device needs at least wgpu's default limits. `SHADER_F16` and `SUBGROUP` are used if it has them. Its error
    /// and device-lost handlers stay the app's.
    #[cfg(all(feature = "wgpu", not(target_family = "wasm")))]
    pub fn wgpu_device(mut self, device: wgpu::Device, queue: wgpu::Queue) -> Self {
        self.options.wgpu = Some((device, queue));
        self.backend(Backend::Wgpu)
    }
}

impl fmt::Debug for ModelBuilder {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let name = match &self.origin {
            Origin::Named(name) => name,
            Origin::Given(location) => Path::new(location.folder.name()),
        };
        formatter.debug_struct("ModelBuilder").field("name", &name).finish_non_exhaustive()
    }
}
