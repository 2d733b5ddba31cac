//! Continuous batching: several replies at once, which join and leave between steps.

use std::{
    collections::VecDeque,
    fmt, mem,
    sync::{
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
};

use super::{Event, Finish, Generation, Model, PreparedReply, Usage};
use crate::{Error, Result, error::ensure, scheduler::Scheduler, sort::sort_by_key, wait::Lendable};

const MAX_CAPACITY: usize = 256;

/// Generates several replies at once. They share each step of the model, and so each read of its weights.
///
/// Replies join and leave between steps, and batching does not change what any of them says. A prompt does not compute
/// again a start that another reply of the model has computed, or is computing. If the KV cache is full, the replies
/// that were added last wait for room.
///
/// ```
/// # const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/models/qwen3/model.gguf");
/// use std::collections::HashMap;
/// use tokmill::{Event, GenerateOptions, Message, Model, Prompt, Wait};
///
/// let model = Model::builder(MODEL).load().wait()?;
/// let options = GenerateOptions::new().max_tokens(20);
/// let mut batch = model.batch(2).wait()?;
/// let mut answers = HashMap::new();
/// for question in ["Why is the sky blue?", "Why is the sea salty?", "Why is grass green?"] {
///     let reply = model.prepare(Prompt::Messages(&[Message::user(question)]), &options)?;
///     answers.insert(batch.add(reply)?, String::new());
/// }
///
/// while !batch.is_empty() {
///     batch.step().wait()?;
///     for update in batch.take_updates() {
///         for event in update.events {
///             if let Event::Text(piece) = event {
///                 answers.get_mut(&update.id).unwrap().push_str(&piece);
///             }
///         }
///     }
/// }
/// # Ok::<_, tokmill::Error>(())
/// ```
pub struct Batch {
    model: Model,
    scheduler: Lendable<Scheduler>,
    /// The reply that runs in each of the scheduler's slots.
    slots: Vec<Option<Member>>,
    /// The replies that have no slot yet, oldest first.
    waiting: VecDeque<Member>,
    updates: Vec<Update>,
}

/// Names a reply in a [`Batch`]. No two replies in a process have the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ReplyId(u64);

/// What a reply in a [`Batch`] has done since its last update.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Update {
    /// The reply.
    pub id: ReplyId,
    /// Its new events. There may be none.
    pub events: Vec<Event>,
    /// What the whole reply has cost so far.
    pub usage: Usage,
    /// Why the reply ended. If it is set, the reply has left the batch and this update is its last.
    pub finish: Option<Finish>,
    /// What went wrong, if the reply ended with [`Finish::Failed`].
    pub error: Option<Error>,
}

/// A reply that is in a batch.
struct Member {
    id: ReplyId,
    generation: Generation,
    /// The usage in its last update.
    reported: Usage,
}

pub(super) fn check_capacity(replies: usize) -> Result<()> {
    let is_in_range = (1..=MAX_CAPACITY).contains(&replies);
    ensure!(is_in_range, InvalidInput, "a batch runs 1 to {MAX_CAPACITY} replies at once, not {replies}");
    Ok(())
}

impl Batch {
    pub(super) async fn new(model: Model, capacity: usize) -> Result<Self> {
        check_capacity(capacity)?;
        let scheduler = Scheduler::new(model.engine.clone(), model.engine.speculation, capacity).await?;
        Ok(Self {
            model,
            scheduler: Lendable::new(scheduler),
            slots: (0..capacity).map(|_| None).collect(),
            waiting: VecDeque::new(),
            updates: Vec::new(),
        })
    }

    /// Adds a reply that this batch's model has prepared. If there is no room for it yet, it waits its turn.
    pub fn add(&mut self, reply: PreparedReply) -> Result<ReplyId> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);

        let generation = reply.into_generation(&self.model)?;
        let id = ReplyId(NEXT_ID.fetch_add(1, Relaxed));
        self.waiting.push_back(Member { id, generation, reported: Usage::default() });
        self.admit();
        Ok(id)
    }

    /// Takes a reply out of the batch, with its updates that have not been taken. It does nothing for any other id.
    pub fn remove(&mut self, id: ReplyId) {
        for (slot, place) in self.slots.iter_mut().enumerate() {
            // If the scheduler is away in a step, the next call of `step` stops the sequence.
            if place.take_if(|member| member.id == id).is_some()
                && let Some(scheduler) = self.scheduler.at_hand()
            {
                scheduler[slot].stop();
            }
        }
        self.waiting.retain(|member| member.id != id);
        self.updates.retain(|update| update.id != id);
        self.admit();
    }

    /// The number of replies that are being generated.
    pub fn running(&self) -> usize {
        self.slots.iter().flatten().count()
    }

    /// The number of replies that wait for room.
    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// Whether no reply is running or waiting.
    pub fn is_empty(&self) -> bool {
        self.running() == 0 && self.waiting() == 0
    }

    /// Runs one step of the model if any reply needs one, and says whether it did. Dropping the future loses nothing.
    ///
    /// A reply that fails ends with an [`Update::error`], and the others go on. If the device fails, every running
    /// reply ends in that way and this gives the error too. The batch can still be used afterwards.
    pub async fn step(&mut self) -> Result<bool> {
        // A step whose future was dropped may still be running.
        self.scheduler.get().await?;
        self.end_cancelled_waiting();
        // A reply may end without a step, and so make room for the next.
        loop {
            self.admit();
            self.collect_updates().await?;
            if self.running() > 0 || self.waiting.is_empty() {
                break;
            }
        }

        let needs_step = self.running() > 0;
        let mut outcome = Ok(());
        if needs_step {
            outcome = self.advance().await;
            self.collect_updates().await?;
        }
        self.admit();
        outcome.map(|()| needs_step)
    }

    /// What the replies have done since the last call, in order. A reply may have several updates, or none.
    pub fn take_updates(&mut self) -> Vec<Update> {
        mem::take(&mut self.updates)
    }

    /// Gives free slots to the replies that have waited longest.
    fn admit(&mut self) {
        for place in self.slots.iter_mut().filter(|place| place.is_none()) {
            *place = self.waiting.pop_front();
        }
    }

    /// A reply that is cancelled need not wait for a slot in order to end.
    fn end_cancelled_waiting(&mut self) {
        self.waiting.retain_mut(|member| {
            let has_ended = member.generation.finish_if_cancelled();
            if has_ended {
                self.updates.extend(member.update(None));
            }
            !has_ended
        });
    }

    /// Starts the replies that are new in their slots, reads the tokens of all, and frees the slots of those that end.
    async fn collect_updates(&mut self) -> Result<()> {
        let scheduler = self.scheduler.get().await?;
        // The scheduler serves replies in the order in which they start.
        let mut order: Vec<_> = (0..self.slots.len()).collect();
        sort_by_key(&mut order, |&slot| self.slots[slot].as_ref().map(|member| member.id));
        for slot in order {
            let place = &mut self.slots[slot];
            let Some(member) = place else {
                // The slot's reply may have been removed before its end.
                scheduler[slot].stop();
                continue;
            };
            let error = member.read_all(scheduler, slot).err();
            self.updates.extend(member.update(error));
            if member.generation.finish.is_some() {
                *place = None;
            }
        }
        Ok(())
    }

    async fn advance(&mut self) -> Result<()> {
        let (report, failure) = mpsc::channel();
        let advance = |mut scheduler: Scheduler| async move {
            if let Err(error) = scheduler.advance().await {
                // If the caller has stopped listening, the replies still carry the error.
                _ = report.send(error);
            }
            scheduler
        };
        self.scheduler.lend(advance).await?;
        match failure.try_recv() {
            Ok(error) => Err(error),
            Err(_) => Ok(()),
        }
    }
}

impl Member {
    /// Reads tokens until the reply ends or must wait for a step.
    fn read_all(&mut self, scheduler: &mut Scheduler, slot: usize) -> Result<()> {
        while self.generation.finish.is_none() {
            let made_progress = self.generation.read(scheduler, slot)?;
            if !made_progress {
                break;
            }
        }
        Ok(())
    }

    /// Takes the reply's news, if it has any.
    fn update(&mut self, error: Option<Error>) -> Option<Update> {
        let Generation { events, usage, finish, .. } = &mut self.generation;
        if events.is_empty() && *usage == self.reported && finish.is_none() {
            return None;
        }
        self.reported = *usage;
        Some(Update { id: self.id, events: events.drain(..).collect(), usage: *usage, finish: *finish, error })
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Batch")
            .field("running", &self.running())
            .field("waiting", &self.waiting())
            .finish_non_exhaustive()
    }
}
