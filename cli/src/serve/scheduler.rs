//! The thread that runs the model. Requests join its steps in the order in which they came.

use std::{collections::VecDeque, iter, sync::mpsc::Receiver, time::Instant};

use tokio::sync::{OwnedSemaphorePermit, mpsc::UnboundedSender};
use tokmill::{
    Usage, Wait,
    unstable::{Generation, Slots, Update},
};

use super::Metrics;

pub type Job = (Generation, Client);

pub struct Client {
    /// Unbounded, so that a slow reader holds up nobody. The context bounds what a reply can put in it.
    pub updates: UnboundedSender<Update>,
    pub place: Option<OwnedSemaphorePermit>,
    pub arrived: Instant,
    /// What the metrics have counted.
    pub counted: Usage,
}

/// Returns when nothing can send another job.
pub fn run(mut slots: Slots<Client>, jobs: &Receiver<Job>, metrics: &Metrics) {
    let mut waiting = VecDeque::<Job>::new();
    loop {
        if slots.taken() == 0 && waiting.is_empty() {
            metrics.set_load(0, 0);
            let Ok(job) = jobs.recv() else { return };
            waiting.push_back(job);
        }
        waiting.extend(jobs.try_iter());
        waiting.retain(|(_, client)| !client.updates.is_closed());
        slots.admit(iter::from_fn(|| waiting.pop_front()));
        metrics.set_load(slots.taken(), waiting.len());
        match slots.step(|client, update| client.tell(update, metrics)).wait() {
            Ok(false) => {}
            Ok(true) => metrics.count_step(true),
            Err(error) => {
                crate::report::say(format_args!("error: {error}"));
                metrics.count_step(false);
            }
        }
    }
}

impl Client {
    /// Whether it is still there.
    fn tell(&mut self, update: Update, metrics: &Metrics) -> bool {
        metrics.count_tokens(std::mem::replace(&mut self.counted, update.usage), update.usage, self.arrived);
        let is_last = !matches!(update.finish, Ok(None));
        if is_last {
            // Before it hears of the end, so that its next request finds the place free.
            self.place = None;
            metrics.count_reply(self.arrived);
        }
        if is_last || !update.events.is_empty() { self.updates.send(update).is_ok() } else { !self.updates.is_closed() }
    }
}
