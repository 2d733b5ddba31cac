//! The thread that runs the language model. Requests join its batch in the order in which they came.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, mpsc::Receiver},
    thread,
    time::Instant,
};

use tokio::sync::{
    OwnedSemaphorePermit,
    mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
};
use tokmill::{Batch, ErrorKind, PreparedReply, ReplyId, Update, Usage, Wait};

use super::{
    errors::Refusal,
    metrics::Metrics,
    models::{Generator, Served},
};
use crate::report::say;

/// One reply of a request that has been accepted and prepared.
pub struct Job {
    reply: PreparedReply,
    client: Client,
}

/// What one of a request's replies has done.
pub struct ChoiceUpdate {
    /// The reply's index among those that were submitted together.
    pub choice: usize,
    pub update: Update,
}

/// The connection that waits for a reply.
struct Client {
    choice: usize,
    /// It is unbounded, so that a slow reader holds up nobody. The context bounds what a reply can put in it.
    updates: UnboundedSender<ChoiceUpdate>,
    request: Arc<Accepted>,
    /// The part of the reply's usage that the metrics have counted.
    counted: Usage,
}

/// What a request holds until the last of its replies has ended.
struct Accepted {
    arrived: Instant,
    /// Its place among those that may be running or waiting.
    _place: OwnedSemaphorePermit,
    _model: Arc<Served<Generator>>,
}

impl Served<Generator> {
    /// Hands the replies of one request to the model's thread. Dropping the receiver ends them all.
    pub fn submit(
        self: &Arc<Self>,
        replies: Vec<PreparedReply>,
        place: OwnedSemaphorePermit,
        arrived: Instant,
    ) -> Result<UnboundedReceiver<ChoiceUpdate>, Refusal> {
        let request = Arc::new(Accepted { arrived, _place: place, _model: self.clone() });
        let (sender, updates) = unbounded_channel();
        let job = |(choice, reply)| {
            let client =
                Client { choice, updates: sender.clone(), request: request.clone(), counted: Usage::default() };
            Job { reply, client }
        };
        let jobs = replies.into_iter().enumerate().map(job).collect();
        // Only the jobs may keep the place, which has to be free by the time that the last of them ends.
        drop(request);
        self.model.jobs.send(jobs).map_err(|_| Refusal::internal("the model's thread has failed"))?;
        Ok(updates)
    }
}

/// What the thread needs, before it has been started.
pub struct Scheduler {
    pub batch: Batch,
    /// How many replies the batch generates at once.
    pub slots: usize,
    pub jobs: Receiver<Vec<Job>>,
}

impl Scheduler {
    pub fn spawn(self, metrics: Arc<Metrics>) -> io::Result<()> {
        thread::Builder::new().name("scheduler".into()).spawn(move || run(self.batch, &self.jobs, &metrics))?;
        Ok(())
    }
}

struct Worker<'a> {
    batch: Batch,
    clients: HashMap<ReplyId, Client>,
    metrics: &'a Metrics,
}

/// Returns when nothing can send another job.
fn run(batch: Batch, jobs: &Receiver<Vec<Job>>, metrics: &Metrics) {
    let mut worker = Worker { batch, clients: HashMap::new(), metrics };
    loop {
        if worker.batch.is_empty() {
            metrics.set_load(0, 0);
            let Ok(first) = jobs.recv() else { return };
            first.into_iter().for_each(|job| worker.add(job));
        }
        for job in jobs.try_iter().flatten() {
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
        self.metrics.count_tokens(client.counted, update.usage, client.request.arrived);
        client.counted = update.usage;
        if update.finish.is_none() {
            if !update.events.is_empty() {
                _ = client.updates.send(ChoiceUpdate { choice: client.choice, update });
            }
        } else if let Some(client) = self.clients.remove(&update.id) {
            self.metrics.count_reply(client.request.arrived);
            // The place is freed before the client hears of the end, so that its next request finds it free.
            drop(client.request);
            _ = client.updates.send(ChoiceUpdate { choice: client.choice, update });
        }
    }
}
