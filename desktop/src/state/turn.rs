//! A message and its reply: the worker's half, and the window's.

use std::{
    sync::mpsc::{self, Receiver, Sender},
    time::Instant,
};

use tokmill::{Chat, Event, Finish, GenerateOptions, Usage};

use super::{
    Wake,
    worker::{CancelOnDrop, Outbox},
};

/// Each turn has a channel of its own, so the tail of an abandoned reply cannot reach the next.
enum Update {
    Event(Event),
    Cost(Cost),
    End(Result<Finish, String>),
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub usage: Usage,
    /// Counted from the first piece of text, so it leaves out the prompt.
    pub tokens_per_second: Option<f64>,
}

/// The worker's half.
pub struct Question {
    text: String,
    options: GenerateOptions,
    updates: Sender<Update>,
}

impl Question {
    pub async fn answer(self, chat: &mut Chat, wake: Wake) {
        let outbox = Outbox::new(self.updates, wake);
        let end = stream(chat, self.text, &self.options, &outbox).await;
        outbox.send(Update::End(end.map_err(|error| error.to_string())));
    }
}

async fn stream(
    chat: &mut Chat,
    text: String,
    options: &GenerateOptions,
    outbox: &Outbox<Update>,
) -> tokmill::Result<Finish> {
    let mut reply = chat.send(text, options)?;
    let mut first = None;
    while let Some(event) = reply.next_event().await? {
        outbox.send(Update::Event(event));
        let usage = reply.usage();
        let (start, before) = *first.get_or_insert_with(|| (Instant::now(), usage.generated));
        let rate = (usage.generated - before) as f64 / start.elapsed().as_secs_f64();
        outbox.send(Update::Cost(Cost { usage, tokens_per_second: rate.is_normal().then_some(rate) }));
    }
    Ok(reply.finish().unwrap_or(Finish::Stop))
}

/// The window's half. Dropping it stops the reply.
pub struct Turn {
    pub message: String,
    pub reasoning: String,
    pub reply: String,
    pub cost: Option<Cost>,
    /// `None` while the reply is being generated.
    pub end: Option<Result<Finish, String>>,
    updates: Receiver<Update>,
    cancel: CancelOnDrop,
}

impl Turn {
    pub(super) fn begin(message: String, options: GenerateOptions) -> (Self, Question) {
        let ((sender, updates), cancel) = (mpsc::channel(), CancelOnDrop::default());
        let question = Question { text: message.clone(), options: options.cancel_on(&cancel.0), updates: sender };
        let (reasoning, reply) = Default::default();
        (Self { message, reasoning, reply, cost: None, end: None, updates, cancel }, question)
    }

    /// Whether the model is still reading the prompt.
    pub fn is_waiting(&self) -> bool {
        self.cost.is_none() && self.end.is_none()
    }

    pub(super) fn stop(&self) {
        self.cancel.0.cancel();
    }

    pub(super) fn poll(&mut self) {
        for update in self.updates.try_iter() {
            match update {
                Update::Event(Event::Text(piece)) => self.reply += &piece,
                Update::Event(Event::Reasoning(piece)) => self.reasoning += &piece,
                Update::Event(_) => {}
                Update::Cost(cost) => self.cost = Some(cost),
                Update::End(end) => self.end = Some(end),
            }
        }
    }
}
