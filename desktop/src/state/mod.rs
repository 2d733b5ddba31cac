//! What the app knows and does, apart from how it looks. Nothing here needs a window.

mod conversation;
#[cfg(test)]
mod tests;
mod turn;
mod warnings;
mod worker;

use std::{mem, path::Path, sync::Arc, time::Duration};

pub use conversation::Conversation;
use tokmill::{Backend, Model, Progress};
pub use turn::Turn;
pub use warnings::Warnings;
use worker::{Report, Worker};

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
        let worker = Worker::start(Model::builder(model).backend(backend), self.take_worker(), wake);
        let name = model.file_name().unwrap_or(model.as_os_str()).to_string_lossy().into_owned();
        *self = worker.map_or_else(
            |error| Self::Failed(format!("a thread could not be started: {error}")),
            |worker| Self::Loading { worker, name, progress: None },
        );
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
            *self = match (mem::take(self), report) {
                (Self::Loading { worker, name, .. }, Report::Progress(progress)) => {
                    Self::Loading { worker, name, progress: Some(progress) }
                }
                (Self::Loading { worker, name, .. }, Report::Loaded(device)) => {
                    Self::Ready(Conversation::new(worker, name, device))
                }
                (_, Report::Failed(error)) => Self::Failed(error),
                (state, _) => state,
            };
        }
        if let Self::Ready(conversation) = self {
            conversation.poll();
        }
    }

    /// Gives the worker a moment to let go of its device, since a driver may crash if the process exits under it.
    pub fn close(&mut self) {
        if let Some(worker) = self.take_worker() {
            worker.finish(Duration::from_millis(500));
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
