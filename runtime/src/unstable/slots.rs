//! Several replies at once, which join and leave between steps.

use crate::{Event, Finish, Model, ModelBuilder, Result, Usage, api::Generation, scheduler::Scheduler};

/// Room for a number of replies, each with its own state and a `T` of the caller's.
pub struct Slots<T> {
    batch: Scheduler,
    replies: Vec<Option<(Generation, T)>>,
}

/// What a reply has done since its last update.
pub struct Update {
    /// There may be none.
    pub events: Vec<Event>,
    /// Of the whole reply.
    pub usage: Usage,
    /// With a finish or an error, this update is the last.
    pub finish: Result<Option<Finish>>,
}

/// Makes a load pass over, or refuse, a device that has no room for [`Slots`] of this many.
pub fn reserving(mut builder: ModelBuilder, count: usize) -> ModelBuilder {
    builder.options.slots = Some(count);
    builder
}

impl<T> Slots<T> {
    /// Allocates a context for each.
    pub async fn new(model: &Model, count: usize) -> Result<Self> {
        let batch = Scheduler::new(model.engine.clone(), model.engine.speculation, count).await?;
        Ok(Self { batch, replies: (0..count).map(|_| None).collect() })
    }

    /// The replies that are running.
    pub fn taken(&self) -> usize {
        self.replies.iter().flatten().count()
    }

    /// Starts as many of `waiting` as there is room for.
    pub fn admit(&mut self, waiting: impl Iterator<Item = (Generation, T)>) {
        for reply in waiting.take(self.replies.len() - self.taken()) {
            let free = (0..self.replies.len()).filter(|&slot| self.replies[slot].is_none());
            let prompt = reply.0.request.as_ref().map_or(&[][..], |request| &request.prompt);
            if let Some(slot) = self.batch.best_slot(free, prompt) {
                self.replies[slot] = Some(reply);
            }
        }
    }

    /// Runs a step, which blocks. `each` gets an update on every reply, and says whether that is still wanted.
    ///
    /// `false` if no reply needed one. If the device fails, so does every reply, and this gives the error too.
    pub async fn step(&mut self, mut each: impl FnMut(&mut T, Update) -> bool) -> Result<bool> {
        self.report(&mut each);
        let outcome = if self.taken() > 0 { self.batch.advance().await.map(|()| true) } else { Ok(false) };
        self.report(&mut each);
        outcome
    }

    fn report(&mut self, each: &mut impl FnMut(&mut T, Update) -> bool) {
        for (slot, reply) in self.replies.iter_mut().enumerate() {
            let Some((generation, own)) = reply else { continue };
            let mut read = Ok(true);
            while generation.finish.is_none() && matches!(read, Ok(true)) {
                read = generation.read(&mut self.batch, slot);
            }
            let (events, usage, finish) = (generation.events.drain(..).collect(), generation.usage, generation.finish);
            if !each(own, Update { events, usage, finish: read.map(|_| finish) }) || finish.is_some() {
                self.batch[slot].stop();
                *reply = None;
            }
        }
    }
}
