//! A loaded model: the handle that sessions and batches share.

use std::{fmt, path::Path, sync::Arc};

use super::{
    Batch, Chat, Language, ModelBuilder, Origin, Session, Tokenizer, saved::Identity, spans::RecentSpans,
    vision::VisionSlot,
};
use crate::{Backend, Error, Result, engine::Engine, error::error, wait::unblock};

/// A loaded model. Clones are cheap, and share the weights across threads.
#[derive(Clone)]
pub struct Model {
    pub(crate) engine: Arc<Engine>,
    /// `None` if the model was loaded without its tokenizer.
    pub(super) language: Option<Arc<Language>>,
    /// The most tokens in a reply whose options set none.
    pub(super) default_max_tokens: usize,
    pub(super) identity: Arc<Identity>,
    pub(super) recent_spans: Arc<RecentSpans>,
    pub(super) vision: Arc<VisionSlot>,
}

impl Model {
    /// `name` is a GGUF file, a safetensors folder, or a hub name: `owner/repo`, with any `@revision` and `:Q4_K_M`,
    /// or the address of its page.
    ///
    /// For a model that is none of these, see [`ModelBuilder::from_bytes`] and [`ModelBuilder::from_files`].
    pub fn builder(name: impl AsRef<Path>) -> ModelBuilder {
        ModelBuilder::new(Origin::named(name.as_ref()))
    }

    /// Starts a conversation that keeps its own history.
    pub async fn chat(&self) -> Result<Chat> {
        self.session().await.map(Chat::new)
    }

    /// Starts a session, for callers that keep the history themselves, complete raw text or read logits.
    pub async fn session(&self) -> Result<Session> {
        unblock(Session::new(self.clone())).await
    }

    /// Starts a batch that generates up to `capacity` replies at once, from 1 to 256.
    pub async fn batch(&self, capacity: usize) -> Result<Batch> {
        unblock(Batch::new(self.clone(), capacity)).await
    }

    /// The model's tokenizer. It fails only for a model that was loaded [without one](ModelBuilder::without_tokenizer).
    pub fn tokenizer(&self) -> Result<&Tokenizer> {
        Ok(&self.language()?.tokenizer)
    }

    /// The back end that runs the model. It is never [`Backend::Auto`], and for a split model it is the GPU's.
    pub fn backend(&self) -> Backend {
        self.engine.device.capabilities().backend
    }

    /// The back ends that [`Backend::Auto`] tried before this one, each with the reason why it was not taken.
    pub fn passed_over(&self) -> &[(Backend, Error)] {
        &self.engine.passed_over
    }

    /// What the CPU runs, if the model is split between it and a GPU.
    #[cfg(not(target_family = "wasm"))]
    pub fn split(&self) -> Option<crate::Split> {
        self.engine.device.as_split().map(|device| device.split)
    }

    /// A description of the device that runs the model. For a split model it also says what the CPU runs.
    pub fn device(&self) -> &str {
        &self.engine.device.capabilities().name
    }

    /// The most tokens that a prompt and its reply can have together.
    pub fn context(&self) -> usize {
        self.engine.context()
    }

    /// The number of token ids that the model takes, which is also the length of a row of logits.
    pub fn vocabulary(&self) -> usize {
        self.engine.vocabulary
    }

    /// Whether the model can be given messages, and not only raw text.
    pub fn has_chat_template(&self) -> bool {
        self.language.as_ref().is_some_and(|language| language.template.is_some())
    }

    pub(super) fn language(&self) -> Result<&Arc<Language>> {
        self.language.as_ref().ok_or_else(|| error!(InvalidInput, "the model was loaded without its tokenizer"))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Model").field("device", &self.device()).finish_non_exhaustive()
    }
}
