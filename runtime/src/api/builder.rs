//! The settings with which a model is loaded.

use std::{fmt, num::NonZero, path::Path, sync::Arc};

use super::{ModelFiles, Origin, origin::Access, vision::VisionOptions};
use crate::{Backend, Cancel, Draft, KvCache, Optimization, Progress, Quantization, engine::Options};

/// The settings with which a [`Model`](crate::Model) is loaded.
#[derive(Clone)]
#[must_use]
pub struct ModelBuilder {
    pub(super) origin: Origin,
    /// Where the MTP head is, if it is stored apart from the model.
    pub(super) draft_model: Option<Origin>,
    pub(super) vision: VisionOptions,
    pub(crate) options: Options,
    pub(super) loads_tokenizer: bool,
    pub(super) chat_template: Option<String>,
    pub(super) progress: Arc<dyn Fn(Progress) + Send + Sync>,
    pub(super) access: Access,
}

impl ModelBuilder {
    pub(crate) fn new(origin: Origin) -> Self {
        Self {
            origin,
            draft_model: None,
            vision: VisionOptions::default(),
            options: Options::default(),
            loads_tokenizer: true,
            chat_template: None,
            progress: Arc::new(|_| {}),
            access: Access::default(),
        }
    }

    /// A builder for a GGUF file that is in memory, such as a `Vec<u8>` or the result of `include_bytes!`.
    pub fn from_bytes(gguf: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self::from_files(ModelFiles::new("the model in memory").with_bytes("model.gguf", gguf))
    }

    /// A builder for files that the caller supplies, in memory or through readers of its own.
    pub fn from_files(files: ModelFiles) -> Self {
        Self::new(Origin::Given(files.into_location()))
    }

    /// A back end other than [`Backend::Auto`] is used or the load fails.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.options.backend = backend;
        self
    }

    /// Runs the last so many layers on the GPU, and the others on the CPU.
    ///
    /// As in llama.cpp, the output matrix counts as the last layer. So 0 runs the model on the CPU, 1 gives the GPU only
    /// that matrix, and more than the model's layers gives it everything. By default [`Backend::Auto`] gives the GPU as
    /// much as fits, and a named back end gets everything.
    #[cfg(not(target_family = "wasm"))]
    pub fn gpu_layers(mut self, layers: usize) -> Self {
        self.options.gpu_layers = Some(layers);
        self
    }

    /// Runs the routed experts of every layer on the CPU. Routers and shared experts stay with their layers.
    #[cfg(not(target_family = "wasm"))]
    pub fn cpu_experts(mut self, on_cpu: bool) -> Self {
        self.options.cpu_experts = on_cpu;
        self
    }

    /// Threads for the CPU back end and for loading. The default is one for each core.
    pub fn threads(mut self, threads: NonZero<usize>) -> Self {
        self.options.threads = Some(threads);
        self
    }

    /// The most tokens in a prompt and its reply. The load fails if the [cache's memory](Self::cache_memory) cannot
    /// hold so many.
    ///
    /// The default is what the model was trained for, or as much of that as the cache's memory holds.
    pub fn context(mut self, tokens: usize) -> Self {
        self.options.context = Some(tokens);
        self
    }

    /// The most bytes that the KV caches and recurrent state of all the model's sessions and batches take together.
    ///
    /// The default follows from the memory that the device has free.
    pub fn cache_memory(mut self, bytes: u64) -> Self {
        self.options.cache_memory = Some(bytes);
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

    /// The most drafts that a step verifies, from 1 to 3. The default is 2 for [`Draft::Mtp`] and 3 for [`Draft::Ngram`].
    pub fn draft_tokens(mut self, tokens: usize) -> Self {
        self.options.draft_tokens = Some(tokens);
        self
    }

    /// Takes the MTP head from a second GGUF file, and drafts with it. Of a repository on the hub, a file that is named
    /// like such a head is preferred.
    pub fn draft_model(mut self, name: impl AsRef<Path>) -> Self {
        self.draft_model = Some(Origin::named(name.as_ref()));
        self.draft(Draft::Mtp)
    }

    /// As [`Self::draft_model`], for a GGUF file that the caller supplies.
    pub fn draft_model_files(mut self, files: ModelFiles) -> Self {
        self.draft_model = Some(Origin::Given(files.into_location()));
        self.draft(Draft::Mtp)
    }

    /// Takes a device only if it has room for a [`Batch`](crate::Batch) of this many replies. The default is 1.
    ///
    /// Each counts with the [context](Self::context), or if none is set with 4096 tokens. [`Backend::Auto`] then moves
    /// a part of the model off a GPU that could hold it but not the batch.
    pub fn room_for_replies(mut self, replies: usize) -> Self {
        self.options.slots = Some(replies);
        self
    }

    /// Uses this Jinja template in place of the model's own, or for a model that has none.
    pub fn chat_template(mut self, source: impl Into<String>) -> Self {
        self.chat_template = Some(source.into());
        self
    }

    /// Reads no tokenizer or chat template, so the files need have none. Such a model gives only
    /// [logits](crate::Logits).
    pub fn without_tokenizer(mut self) -> Self {
        self.loads_tokenizer = false;
        self
    }

    /// Takes a GPU's default kernels without checking or timing them, as `TOKMILL_SELF_CHECK=0` does.
    ///
    /// The first load is faster, but a kernel that the driver gets wrong is then not noticed.
    pub fn without_self_check(mut self) -> Self {
        self.options.skips_tuning = true;
        self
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
        self.access.cancels.push(cancel.clone());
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
        formatter.debug_struct("ModelBuilder").field("name", &self.origin.name()).finish_non_exhaustive()
    }
}
