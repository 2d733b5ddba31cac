//! A chat with a loaded model.

use tokmill::{Finish, GenerateOptions};

use super::{
    Turn,
    worker::{Command, Device, Report, Worker},
};

pub struct Conversation {
    /// The model's name, as the header shows it.
    pub model: String,
    pub device: Device,
    pub turns: Vec<Turn>,
    /// Why the worker has ended, if it has. The turns can still be read.
    pub failure: Option<String>,
    worker: Worker,
}

impl Conversation {
    pub(super) fn new(worker: Worker, model: String, device: Device) -> Self {
        Self { model, device, turns: Vec::new(), failure: None, worker }
    }

    pub fn is_replying(&self) -> bool {
        self.turns.last().is_some_and(|turn| turn.end.is_none())
    }

    pub fn accepts(&self, message: &str) -> bool {
        !message.trim().is_empty() && !self.is_replying() && self.failure.is_none()
    }

    /// Starts a reply, if the conversation [accepts](Self::accepts) the message, and says whether it did.
    pub fn send(&mut self, message: &str, options: GenerateOptions) -> bool {
        if !self.accepts(message) {
            return false;
        }
        let (turn, question) = Turn::begin(message.trim().into(), options);
        self.turns.push(turn);
        self.worker.command(Command::Answer(question.into()));
        true
    }

    pub fn stop(&self) {
        if let Some(turn) = self.turns.last() {
            turn.stop();
        }
    }

    pub fn clear(&mut self) {
        self.turns.clear();
        self.worker.command(Command::ClearChat);
    }

    pub(super) fn poll(&mut self) {
        if let Some(Report::Failed(error)) = self.worker.report() {
            self.failure = Some(error);
        }
        if let Some(turn) = self.turns.last_mut() {
            turn.poll();
            // A worker that has ended will never finish its reply.
            if self.failure.is_some() && turn.end.is_none() {
                turn.end = Some(Ok(Finish::Failed));
            }
        }
    }

    pub(super) fn into_worker(self) -> Worker {
        self.worker
    }
}
