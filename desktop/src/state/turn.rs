//! A message and its reply. The worker holds one half as a [`Question`], and the window the other as a [`Turn`].

use std::{
    sync::mpsc::{self, Receiver, Sender},
    time::Instant,
};

use tokmill::{Chat, ErrorKind, Event, Finish, GenerateOptions, Message, Progress, Usage};

use super::{
    Picture, Wake,
    worker::{CancelOnDrop, Outbox},
};

/// Each turn has a channel of its own, so the tail of an abandoned reply cannot reach the next.
enum Update {
    DroppedMessages(usize),
    Event(Event),
    Cost(Cost),
    End(Result<Finish, String>),
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub usage: Usage,
    /// The rate counts from the reply's first event, so it leaves out the time spent on the prompt.
    pub tokens_per_second: Option<f64>,
}

/// Measures the rate of a reply from the moment at which it is made.
struct RateMeter {
    start: Instant,
    tokens_at_start: usize,
}

impl RateMeter {
    fn start(tokens: usize) -> Self {
        Self { start: Instant::now(), tokens_at_start: tokens }
    }

    /// There is no rate until more tokens have come, and some time has passed.
    fn tokens_per_second(&self, tokens: usize) -> Option<f64> {
        let rate = (tokens - self.tokens_at_start) as f64 / self.start.elapsed().as_secs_f64();
        rate.is_normal().then_some(rate)
    }
}

/// The worker's half of a turn.
pub struct Question {
    message: Message,
    options: GenerateOptions,
    updates: Sender<Update>,
}

impl Question {
    pub async fn answer(self, chat: &mut Chat, wake: Wake) {
        let outbox = Outbox::new(self.updates, wake);
        let end = match stream(chat, self.message, &self.options, &outbox).await {
            // The turn was stopped while the vision tower loaded.
            Err(error) if error.kind() == ErrorKind::Cancelled => Ok(Finish::Cancelled),
            end => end,
        };
        outbox.send(Update::End(end.map_err(|error| error.to_string())));
    }
}

async fn stream(
    chat: &mut Chat,
    message: Message,
    options: &GenerateOptions,
    outbox: &Outbox<Update>,
) -> tokmill::Result<Finish> {
    let mut reply = chat.send_messages([message], options)?;
    outbox.send(Update::DroppedMessages(reply.dropped_messages()));
    let mut meter = None;
    while let Some(event) = reply.next_event().await? {
        outbox.send(Update::Event(event));
        let usage = reply.usage();
        let meter = meter.get_or_insert_with(|| RateMeter::start(usage.generated));
        outbox.send(Update::Cost(Cost { usage, tokens_per_second: meter.tokens_per_second(usage.generated) }));
    }
    Ok(reply.finish().unwrap_or(Finish::Stop))
}

/// The window's half of a turn. Dropping it stops the reply.
pub struct Turn {
    pub message: String,
    pub pictures: Vec<Picture>,
    /// How far the vision tower has loaded, if this is the first turn that needs it.
    pub vision_progress: Option<Progress>,
    pub reasoning: String,
    pub reply: String,
    /// The oldest messages that the chat dropped to make room for this reply.
    pub dropped_messages: usize,
    pub cost: Option<Cost>,
    /// `None` while the reply is being generated.
    pub end: Option<Result<Finish, String>>,
    updates: Receiver<Update>,
    cancel: CancelOnDrop,
}

impl Turn {
    pub(super) fn begin(message: String, pictures: Vec<Picture>, options: GenerateOptions) -> (Self, Question) {
        let (sender, updates) = mpsc::channel();
        let cancel = CancelOnDrop::default();
        let images = pictures.iter().map(|picture| picture.image.clone());
        let question = Question {
            message: Message::user(&message).with_images(images),
            options: options.cancel_on(&cancel.0),
            updates: sender,
        };
        let turn = Self {
            message,
            pictures,
            vision_progress: None,
            reasoning: String::new(),
            reply: String::new(),
            dropped_messages: 0,
            cost: None,
            end: None,
            updates,
            cancel,
        };
        (turn, question)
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
                Update::DroppedMessages(count) => self.dropped_messages = count,
                Update::Event(Event::Text(piece)) => self.reply += &piece,
                Update::Event(Event::Reasoning(piece)) => self.reasoning += &piece,
                Update::Event(_) => {}
                Update::Cost(cost) => self.cost = Some(cost),
                Update::End(end) => self.end = Some(end),
            }
        }
    }
}
