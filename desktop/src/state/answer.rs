//! A reply that is being generated. The worker holds one half as a [`Question`], and the window the other as an
//! [`Answer`].

use std::{
    sync::mpsc::{self, Receiver, Sender, TryRecvError},
    time::Instant,
};

use tokmill::{Event, Finish, GenerateOptions, Message, Session};

use super::{
    End, Reply, Wake,
    chat::MESSAGES_PER_TURN,
    too_long,
    worker::{CancelOnDrop, Outbox},
};

/// Each reply has a channel of its own, so the tail of an abandoned reply cannot reach the next.
enum Update {
    DroppedMessages(usize),
    Event(Event),
    Cost { tokens: usize, tokens_per_second: Option<f64> },
    End(End),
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

/// The worker's half. It brings the whole conversation, so the worker keeps no history that could differ from the chat.
pub struct Question {
    messages: Vec<Message>,
    options: GenerateOptions,
    updates: Sender<Update>,
}

impl Question {
    pub async fn answer(mut self, session: &mut Session, wake: Wake) {
        let outbox = Outbox::new(self.updates, wake);
        let end = match stream(session, &mut self.messages, &self.options, &outbox).await {
            Ok(Some(Finish::Length)) => End::CutOff,
            Ok(Some(Finish::Cancelled)) => End::Stopped,
            Ok(_) => End::Complete,
            // Older turns are dropped to make room, so only the last message can be too long.
            Err(error) => End::Failed(match (self.messages.last(), error.overflow()) {
                (Some(message), Some(overflow)) => too_long::advice(message, overflow),
                _ => error.to_string(),
            }),
        };
        outbox.send(Update::End(end));
    }
}

async fn stream(
    session: &mut Session,
    messages: &mut Vec<Message>,
    options: &GenerateOptions,
    outbox: &Outbox<Update>,
) -> tokmill::Result<Option<Finish>> {
    let mut reply = session.respond_trimming(messages, options)?;
    outbox.send(Update::DroppedMessages(reply.dropped_messages()));
    let mut meter = None;
    while let Some(event) = reply.next_event().await? {
        outbox.send(Update::Event(event));
        let tokens = reply.usage().generated;
        let meter = meter.get_or_insert_with(|| RateMeter::start(tokens));
        outbox.send(Update::Cost { tokens, tokens_per_second: meter.tokens_per_second(tokens) });
    }
    Ok(reply.finish())
}

/// The window's half. Dropping it stops the reply.
pub struct Answer {
    updates: Receiver<Update>,
    _cancel: CancelOnDrop,
}

impl Answer {
    pub fn begin(messages: Vec<Message>, options: GenerateOptions) -> (Self, Question) {
        let (sender, updates) = mpsc::channel();
        let cancel = CancelOnDrop::default();
        let question = Question { messages, options: options.cancel_on(&cancel.0), updates: sender };
        (Self { updates, _cancel: cancel }, question)
    }

    /// Adds what has arrived to `reply`, and gives the end if that has come.
    pub fn poll(&self, reply: &mut Reply) -> Option<End> {
        loop {
            match self.updates.try_recv() {
                Ok(Update::DroppedMessages(count)) => reply.dropped_turns += count / MESSAGES_PER_TURN,
                Ok(Update::Event(Event::Text(piece))) => reply.content += &piece,
                Ok(Update::Event(Event::Reasoning(piece))) => reply.reasoning += &piece,
                Ok(Update::Event(_)) => {}
                Ok(Update::Cost { tokens, tokens_per_second }) => {
                    reply.tokens = tokens;
                    reply.tokens_per_second = tokens_per_second;
                }
                Ok(Update::End(end)) => return Some(end),
                Err(TryRecvError::Disconnected) => return Some(End::Failed("The model crashed.".into())),
                Err(TryRecvError::Empty) => return None,
            }
        }
    }
}
