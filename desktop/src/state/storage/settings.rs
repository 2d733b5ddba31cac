//! What the app starts with, and its form as JSON.

use serde::{Deserialize, Serialize};

use super::ChatId;
use crate::state::{BACKENDS, Choice};

#[derive(Clone, PartialEq)]
pub struct Settings {
    /// The last model that loaded.
    pub model: Option<Choice>,
    /// The chat that was open, unless it was empty.
    pub chat: Option<ChatId>,
    pub thinking: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { model: None, chat: None, thinking: true }
    }
}

#[derive(Serialize, Deserialize)]
pub struct SettingsFile {
    model: Option<StoredModel>,
    chat: Option<String>,
    thinking: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredModel {
    name: String,
    backend: String,
}

impl From<&Settings> for SettingsFile {
    fn from(settings: &Settings) -> Self {
        let stored = |model: &Choice| StoredModel {
            name: model.name.to_string_lossy().into_owned(),
            backend: model.backend.to_string(),
        };
        Self {
            model: settings.model.as_ref().map(stored),
            chat: settings.chat.as_ref().map(|id| id.as_str().into()),
            thinking: settings.thinking,
        }
    }
}

impl From<SettingsFile> for Settings {
    fn from(file: SettingsFile) -> Self {
        let choice = |model: StoredModel| {
            // A back end that a later release adds is read as the automatic one.
            let backend = BACKENDS.into_iter().find(|backend| backend.to_string() == model.backend);
            Choice { name: model.name.into(), backend: backend.unwrap_or_default() }
        };
        Self {
            model: file.model.map(choice),
            chat: file.chat.as_deref().and_then(ChatId::parse),
            thinking: file.thinking,
        }
    }
}
