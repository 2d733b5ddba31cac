//! Loading a model, and the handle that sessions share.

use std::{
    fmt,
    num::NonZero,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    Backend, Cancel, Chat, Draft, KvCache, MemoryEstimate, Optimization, Progress, Quantization, Result, Session,
    Stage,
    cancel::CancelOnDrop,
    chat::Language,
    checkpoint::{Files, Reading},
    engine::{Engine, Options},
    error::ensure,
    plan::Network,
    source::{self, Location, Need},
    wait::unblock,
};

/// A loaded model. Clones are cheap, and share the weights across threads.
#[derive(Clone)]
pub struct Model {
    pub(crate) engine: Arc<Engine>,
    pub(crate) language: Arc<Language>,
}

/// The settings with which a [`Model`] is loaded.
#[derive(Clone)]
#[must_use]
pub struct ModelBuilder {
    pub(crate) origin: Origin,
    pub(crate) draft_model: Option<Origin>,
    pub(crate) options: Options,
    progress: Arc<dyn Fn(Progress) + Send + Sync>,
    cancels: Vec<Cancel>,
}

#[derive(Clone)]
pub(crate) enum Origin {
    Named(PathBuf),
    /// Files that the caller has found, as a browser does.
    Given(Location),
}

impl Model {
    /// `name` is a GGUF file, a safetensors folder, or a hub name: `owner/repo` or `owner/repo:Q4_K_M`.
    pub fn builder(name: impl AsRef<Path>) -> ModelBuilder {
        ModelBuilder {
            origin: Origin::Named(name.as_ref().into()),
            draft_model: None,
            options: Options::default(),
            progress: Arc::new(|_| {}),
            cancels: Vec::new(),
        }
    }

    /// Starts a conversation that keeps its own history.
    pub async fn chat(&self) -> Result<Chat> {
        self.session().await.map(Chat::new)
    }

    /// Starts a session, for callers that keep the history themselves or complete raw text.
    pub async fn session(&self) -> Result<Session> {
        unblock(Session::new(self.clone())).await
    }

    /// The back end that runs the model. It is never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        self.engine.device.capabilities().backend
    }

    /// A description of the device that runs the model.
    pub fn device(&self) -> &str {
        &self.engine.device.capabilities().name
    }

    /// The most tokens that a prompt and its reply can have together.
    pub fn context(&self) -> usize {
        self.engine.trunk.context
    }

    /// Whether the model can be given messages, and not only raw text.
    pub fn has_chat_template(&self) -> bool {
        self.language.template.is_some()
    }
}

impl ModelBuilder {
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

    /// The memory that the model will take with these settings. It reads only headers, on the hub too.
    pub async fn estimate(&self) -> Result<MemoryEstimate> {
        let own = self.clone();
        unblock(async move {
            let mut network = own.network(&own.files(Need::Headers).await?, Reading::ToMeasure).await?;
            let stacks = network.optimize(&own.options.disabled);
            MemoryEstimate::of(&network, &stacks)
        })
        .await
    }

    /// Downloads the model if need be, and brings it onto the device.
    pub async fn load(self) -> Result<Model> {
        let abandoned = CancelOnDrop(Cancel::new());
        let own = self.cancel_on(&abandoned.0);
        unblock(async move {
            let files = own.files(Need::Weights).await?;
            let network = own.network(&files, Reading::ToRun).await?;
            let language = Arc::new(Language::read(&files).await?);
            drop(files);
            Ok(Model { engine: own.engine(network).await?, language })
        })
        .await
    }

    pub(crate) async fn files(&self, need: Need) -> Result<Files> {
        self.open(&self.origin, need).await
    }

    pub(crate) async fn network(&self, files: &Files, reading: Reading) -> Result<Network> {
        let need = if matches!(reading, Reading::ToRun) { Need::Weights } else { Need::Headers };
        let head = match &self.draft_model {
            Some(origin) => Some(self.open(origin, need).await?),
            None => None,
        };
        self.options.network(files, head.as_ref(), reading).await
    }

    pub(crate) async fn engine(&self, network: Network) -> Result<Arc<Engine>> {
        Engine::load(network, &self.options, &|progress| self.report(progress)).await.map(Arc::new)
    }

    async fn open(&self, origin: &Origin, need: Need) -> Result<Files> {
        let progress = |done, total| self.report(Progress { stage: Stage::Download, done, total });
        let location = match origin {
            Origin::Named(name) => source::find(name, need, &progress)?,
            Origin::Given(location) => location.clone(),
        };
        Files::open(location).await
    }

    fn report(&self, progress: Progress) -> Result<()> {
        (self.progress)(progress);
        ensure!(!self.cancels.iter().any(Cancel::is_cancelled), Cancelled, "the load was cancelled");
        Ok(())
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Model").field("device", &self.device()).finish_non_exhaustive()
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
