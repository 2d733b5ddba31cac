//! The thread that runs the language model. Requests join its batch in the order in which they came.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, mpsc::Receiver},
    thread,
    time::Instant,
};

use tokio::sync::{OwnedSemaphorePermit, mpsc::UnboundedSender, oneshot};
use tokmill::{Batch, ErrorKind, PreparedReply, ReplyId, Update, Usage, Wait};

use super::Metrics;
use crate::report::say;

/// A request that has been accepted and prepared.
pub struct Job {
    pub reply: PreparedReply,
    pub client: Client,
}

/// The connection that waits for a reply.
pub struct Client {
    /// It is unbounded, so that a slow reader holds up nobody. The context bounds what a reply can put in it.
    pub updates: UnboundedSender<Update>,
    /// The request's place among those that may be running or waiting.
    pub place: OwnedSemaphorePermit,
    pub arrived: Instant,
    /// The part of the reply's usage that the metrics have counted.
    pub counted: Usage,
}

/// What the thread needs, before it has been started.
pub struct Scheduler {
    pub batch: Batch,
    /// How many replies the batch generates at once.
    pub slots: usize,
    pub jobs: Receiver<Job>,
}

impl Scheduler {
    /// The receiver wakes when the thread ends, by a panic too.
    pub fn spawn(self, metrics: Arc<Metrics>) -> io::Result<oneshot::Receiver<()>> {
        let (alive, ended) = oneshot::channel();
        thread::Builder::new().name("scheduler".into()).spawn(move || {
            run(self.batch, &self.jobs, &metrics);
            drop(alive);
        })?;
        Ok(ended)
    }
}

struct Worker<'a> {
    batch: Batch,
    clients: HashMap<ReplyId, Client>,
    metrics: &'a Metrics,
}

/// Returns when nothing can send another job.
fn run(batch: Batch, jobs: &Receiver<Job>, metrics: &Metrics) {
    let mut worker = Worker { batch, clients: HashMap::new(), metrics };
    loop {
        if worker.batch.is_empty() {
            metrics.set_load(0, 0);
            let Ok(job) = jobs.recv() else { return };
            worker.add(job);
        }
        for job in jobs.try_iter() {
            worker.add(job);
        }
        worker.remove_departed();
        metrics.set_load(worker.batch.running(), worker.batch.waiting());
        worker.step();
    }
}

impl Worker<'_> {
    fn add(&mut self, Job { reply, client }: Job) {
        match self.batch.add(reply) {
            Ok(id) => {
                self.clients.insert(id, client);
            }
            // Dropping the client closes its channel, which it reports as a lost reply.
            Err(error) => say(format_args!("error: {error}")),
        }
    }

    /// Frees the room of the replies whose clients have left.
    fn remove_departed(&mut self) {
        for (id, _) in self.clients.extract_if(|_, client| client.updates.is_closed()) {
            self.batch.remove(id);
        }
    }

    fn step(&mut self) {
        match self.batch.step().wait() {
            Ok(false) => {}
            Ok(true) => self.metrics.count_step(true),
            Err(error) => {
                say(format_args!("error: {error}"));
                // A lack of memory ends only the replies that met it, and says nothing against the device.
                if error.kind() != ErrorKind::OutOfMemory {
                    self.metrics.count_step(false);
                }
            }
        }
        for update in self.batch.take_updates() {
            self.deliver(update);
        }
    }

    /// A client that has left gets nothing, and its reply is removed before the next step.
    fn deliver(&mut self, update: Update) {
        let Some(client) = self.clients.get_mut(&update.id) else { return };
        self.metrics.count_tokens(client.counted, update.usage, client.arrived);
        client.counted = update.usage;
        if update.finish.is_none() {
            if !update.events.is_empty() {
                _ = client.updates.send(update);
            }
        } else if let Some(client) = self.clients.remove(&update.id) {
            // The place is freed before the client hears of the end, so that its next request finds it free.
            drop(client.place);
            self.metrics.count_reply(client.arrived);
            _ = client.updates.send(update);
        }
    }
}
