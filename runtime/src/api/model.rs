//! A loaded model: the handle that sessions share.

use std::{fmt, path::Path, sync::Arc};

use super::{Chat, Language, ModelBuilder, Origin, Session};
use crate::{Backend, Result, engine::Engine, wait::unblock};

/// A loaded model. Clones are cheap, and share the weights across threads.
#[derive(Clone)]
pub struct Model {
    pub(crate) engine: Arc<Engine>,
    pub(crate) language: Arc<Language>,
}

impl Model {
    /// `name` is a GGUF file, a safetensors folder, or a hub name: `owner/repo` or `owner/repo:Q4_K_M`.
    pub fn builder(name: impl AsRef<Path>) -> ModelBuilder {
        ModelBuilder::new(Origin::Named(name.as_ref().into()))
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

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Model").field("device", &self.device()).finish_non_exhaustive()
    }
}
