//! Loading a model, and the handle that sessions share.

use std::{
    fmt,
    num::NonZero,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    Backend, Chat, Draft, KvCache, Optimization, Quantization, Result, Session,
    chat::Language,
    checkpoint::{Files, Reading},
    engine::{Engine, Options},
    models::Network,
    source::{self, Location},
};

/// A loaded model. Clones are cheap, and share the weights across threads.
#[derive(Clone)]
pub struct Model {
    pub(crate) engine: Arc<Engine>,
    pub(crate) language: Arc<Language>,
}

/// How far a load has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// What is being done.
    pub stage: Stage,
    /// How much of this stage is done: bytes, or for [`Stage::Compile`] kinds of step.
    pub done: u64,
    /// How much there is in all.
    pub total: u64,
}

/// A part of a load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Fetching files from the hub.
    Download,
    /// Bringing weights onto the device.
    Upload,
    /// Compiling kernels for a GPU, where that is done ahead of the first reply.
    Compile,
}

/// The settings with which a [`Model`] is loaded.
#[derive(Clone)]
#[must_use]
pub struct ModelBuilder {
    pub(crate) origin: Origin,
    pub(crate) draft_model: Option<Origin>,
    pub(crate) options: Options,
    progress: Arc<dyn Fn(Progress) + Send + Sync>,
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
        }
    }

    /// Starts a conversation that keeps its own history.
    pub async fn chat(&self) -> Result<Chat> {
        self.session().await.map(Chat::new)
    }

    /// Starts a session, for callers that keep the history themselves or complete raw text.
    pub async fn session(&self) -> Result<Session> {
        Session::new(self.clone()).await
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

    /// Downloads the model if need be, and brings it onto the device.
    pub async fn load(self) -> Result<Model> {
        let files = self.files(true).await?;
        let network = self.network(&files, Reading::ToRun).await?;
        let language = Arc::new(Language::read(&files).await?);
        drop(files);
        Ok(Model { engine: self.engine(network).await?, language })
    }

    pub(crate) async fn files(&self, with_weights: bool) -> Result<Files> {
        self.open(&self.origin, with_weights).await
    }

    pub(crate) async fn network(&self, files: &Files, reading: Reading) -> Result<Network> {
        let head = match &self.draft_model {
            Some(origin) => Some(self.open(origin, true).await?),
            None => None,
        };
        self.options.network(files, head.as_ref(), reading).await
    }

    pub(crate) async fn engine(&self, network: Network) -> Result<Arc<Engine>> {
        Engine::load(network, &self.options, &*self.progress).await.map(Arc::new)
    }

    async fn open(&self, origin: &Origin, with_weights: bool) -> Result<Files> {
        let progress = |done, total| (self.progress)(Progress { stage: Stage::Download, done, total });
        let location = match origin {
            Origin::Named(name) => source::find(name, with_weights, &progress)?,
            Origin::Given(location) => location.clone(),
        };
        Files::open(location).await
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
