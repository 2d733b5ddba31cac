//! A chat with a loaded model.

use std::mem;

use tokmill::{Finish, GenerateOptions};

use super::{
    Draft, Turn,
    worker::{Command, Device, Report, Worker},
};

pub struct Conversation {
    /// The model's name, as the header shows it.
    pub model: String,
    pub device: Device,
    pub takes_pictures: bool,
    pub turns: Vec<Turn>,
    /// Why the worker has ended, if it has. The turns can still be read.
    pub failure: Option<String>,
    worker: Worker,
}

impl Conversation {
    pub(super) fn new(worker: Worker, model: String, device: Device, takes_pictures: bool) -> Self {
        Self { model, device, takes_pictures, turns: Vec::new(), failure: None, worker }
    }

    pub fn is_replying(&self) -> bool {
        self.turns.last().is_some_and(|turn| turn.end.is_none())
    }

    /// Whether the draft has pictures that this model cannot see.
    pub fn refuses_pictures_of(&self, draft: &Draft) -> bool {
        !self.takes_pictures && !draft.attachments.pictures.is_empty()
    }

    pub fn accepts(&self, draft: &Draft) -> bool {
        let is_empty = draft.text.trim().is_empty() && draft.attachments.pictures.is_empty();
        let is_ready = !is_empty && !draft.attachments.is_reading() && !self.refuses_pictures_of(draft);
        is_ready && !self.is_replying() && self.failure.is_none()
    }

    /// Starts a reply and empties the draft, if the conversation [accepts](Self::accepts) it, and says whether it did.
    pub fn send(&mut self, draft: &mut Draft, options: GenerateOptions) -> bool {
        if !self.accepts(draft) {
            return false;
        }
        let Draft { text, attachments } = mem::take(draft);
        let (turn, question) = Turn::begin(text.trim().into(), attachments.pictures, options);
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
        while let Some(report) = self.worker.report() {
            match (report, self.turns.last_mut()) {
                (Report::Failed(error), _) => self.failure = Some(error),
                (Report::Progress(progress), Some(turn)) => turn.vision_progress = Some(progress),
                _ => {}
            }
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
