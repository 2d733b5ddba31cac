//! What the app knows and does, apart from how it looks. Nothing here needs a window.

mod conversation;
mod draft;
mod dropped;
#[cfg(test)]
mod tests;
mod turn;
mod warnings;
mod worker;

use std::{mem, path::Path, sync::Arc, time::Duration};

pub use conversation::Conversation;
pub use draft::{Attachments, Draft, Picture, Source};
pub use dropped::is_model;
use tokmill::{Backend, Model, Progress};
pub use turn::Turn;
pub use warnings::Warnings;
use worker::{Report, Worker};

/// How long the closing window waits for the worker to release its device.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

/// Asks, from any thread, for [`State::poll`] to be called soon.
pub type Wake = Arc<dyn Fn() + Send + Sync>;

#[derive(Default)]
pub enum State {
    #[default]
    Empty,
    Loading {
        worker: Worker,
        name: String,
        progress: Option<Progress>,
    },
    Failed(String),
    Ready(Conversation),
}

impl State {
    /// Replaces the model, and the chat with it.
    pub fn load(&mut self, model: &Path, backend: Backend, wake: Wake) {
        let builder = Model::builder(model).backend(backend);
        let previous = self.take_worker();
        let name = model.file_name().unwrap_or(model.as_os_str()).to_string_lossy().into_owned();
        *self = match Worker::start(builder, previous, wake) {
            Ok(worker) => Self::Loading { worker, name, progress: None },
            Err(error) => Self::Failed(format!("a thread could not be started: {error}")),
        };
    }

    pub fn cancel_load(&mut self) {
        if matches!(self, Self::Loading { .. }) {
            *self = Self::Empty;
        }
    }

    /// Takes in what the worker has done since the last call. It never blocks.
    pub fn poll(&mut self) {
        while let Self::Loading { worker, .. } = self
            && let Some(report) = worker.report()
        {
            *self = mem::take(self).after(report);
        }
        if let Self::Ready(conversation) = self {
            conversation.poll();
        }
    }

    /// The state to which `report` takes a model that is loading.
    fn after(self, report: Report) -> Self {
        let Self::Loading { worker, name, .. } = self else { return self };
        match report {
            Report::Progress(progress) => Self::Loading { worker, name, progress: Some(progress) },
            Report::Loaded { device, takes_pictures } => {
                Self::Ready(Conversation::new(worker, name, device, takes_pictures))
            }
            Report::Failed(error) => Self::Failed(error),
        }
    }

    /// Gives the worker a moment to let go of its device, since a driver may crash if the process exits under it.
    pub fn close(&mut self) {
        if let Some(worker) = self.take_worker() {
            worker.finish(CLOSE_TIMEOUT);
        }
    }

    fn take_worker(&mut self) -> Option<Worker> {
        match mem::take(self) {
            Self::Loading { worker, .. } => Some(worker),
            Self::Ready(conversation) => Some(conversation.into_worker()),
            Self::Empty | Self::Failed(_) => None,
        }
    }
}
