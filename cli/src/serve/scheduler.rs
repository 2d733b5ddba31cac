//! The thread that runs a language model. Requests join its batch in the order in which they came.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, mpsc::Receiver},
    thread::{self, JoinHandle},
    time::Instant,
};

use tokio::sync::{
    OwnedSemaphorePermit,
    mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
};
use tokmill::{Batch, ErrorKind, PreparedReply, ReplyId, Update, Usage, Wait};

use super::{
    errors::Refusal,
    metrics::{Load, Metrics},
    models::{Generator, Served, Status},
};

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
    served: Arc<Served<Generator>>,
}

impl Drop for Accepted {
    fn drop(&mut self) {
        self.served.status.mark_used();
    }
}

impl Served<Generator> {
    /// Hands the replies of one request to the model's thread. Dropping the receiver ends them all.
    pub fn submit(
        self: &Arc<Self>,
        replies: Vec<PreparedReply>,
        place: OwnedSemaphorePermit,
        arrived: Instant,
    ) -> Result<UnboundedReceiver<ChoiceUpdate>, Refusal> {
        let request = Arc::new(Accepted { arrived, _place: place, served: self.clone() });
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
    /// The thread ends, and lets go of the model, when nothing can send it another job.
    pub fn spawn(self, metrics: Arc<Metrics>, status: Arc<Status>) -> io::Result<JoinHandle<()>> {
        let Self { batch, slots, jobs } = self;
        let worker = Worker { batch, clients: HashMap::new(), load: metrics.add_load(slots), metrics, status };
        thread::Builder::new().name("scheduler".into()).spawn(move || worker.run(&jobs))
    }
}

struct Worker {
    batch: Batch,
    clients: HashMap<ReplyId, Client>,
    metrics: Arc<Metrics>,
    load: Load,
    status: Arc<Status>,
}

/// If the thread ends by a panic, this gets the model loaded again.
impl Drop for Worker {
    fn drop(&mut self) {
        self.status.mark_broken();
    }
}

impl Worker {
    fn run(mut self, jobs: &Receiver<Vec<Job>>) {
        loop {
            if self.batch.is_empty() {
                self.load.set(0, 0);
                let Ok(first) = jobs.recv() else { return };
                first.into_iter().for_each(|job| self.add(job));
            }
            for job in jobs.try_iter().flatten() {
                self.add(job);
            }
            self.remove_departed();
            self.load.set(self.batch.running(), self.batch.waiting());
            self.step();
        }
    }

    fn add(&mut self, Job { reply, client }: Job) {
        match self.batch.add(reply) {
            Ok(id) => {
                self.clients.insert(id, client);
            }
            // Dropping the client closes its channel, which it reports as a lost reply.
            Err(error) => tracing::error!("{error}"),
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
            Ok(true) => self.count_step(true),
            Err(error) => {
                tracing::error!("{error}");
                // A lack of memory ends only the replies that met it, and says nothing against the device.
                if error.kind() != ErrorKind::OutOfMemory {
                    self.count_step(false);
                }
            }
        }
        for update in self.batch.take_updates() {
            self.deliver(update);
        }
    }

    fn count_step(&self, succeeded: bool) {
        self.metrics.count_step();
        self.status.set_failing(!succeeded);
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
