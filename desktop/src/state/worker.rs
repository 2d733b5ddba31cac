//! The thread that owns a model. Everything slow happens on it.

use std::{
    any::Any,
    error::Error,
    io,
    panic::{self, AssertUnwindSafe},
    sync::mpsc::{self, Receiver, Sender},
    thread,
    time::{Duration, Instant},
};

use tokmill::{Backend, Cancel, ModelBuilder, Progress, Wait};

use super::{Wake, answer::Question};

/// How long a new model waits for the previous one to free its memory.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(5);

/// A message from the worker to the window.
pub enum Report {
    /// The worker waits for [`Worker::load_after`].
    ReadyToLoad,
    Progress(Progress),
    Loaded(Traits),
    /// The worker has ended.
    Failed(String),
}

/// What the window needs to know of a loaded model.
pub struct Traits {
    pub backend: Backend,
    pub device: String,
    pub context: usize,
    pub takes_pictures: bool,
}

/// Cancels when it is dropped, so that no work outlives the part of the window that shows it.
#[derive(Default)]
pub struct CancelOnDrop(pub Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// A channel to the window. Each message also wakes the window.
pub struct Outbox<T> {
    sender: Sender<T>,
    wake: Wake,
}

impl<T> Outbox<T> {
    pub fn new(sender: Sender<T>, wake: Wake) -> Self {
        Self { sender, wake }
    }

    pub fn send(&self, message: T) {
        // Sending fails if the window has abandoned this work, and then there is nothing to draw.
        if self.sender.send(message).is_ok() {
            (self.wake)();
        }
    }
}

/// The window's end of the thread. Dropping it ends the thread, without waiting for it.
pub struct Worker {
    predecessors: Sender<Vec<Ending>>,
    questions: Sender<Question>,
    reports: Receiver<Report>,
    _cancel_load: CancelOnDrop,
}

impl Worker {
    /// With `checks_first`, it is [ready to load](Report::ReadyToLoad) only if the model's headers show no fault.
    pub fn start(builder: ModelBuilder, checks_first: bool, wake: Wake) -> io::Result<Self> {
        let (predecessors, predecessors_inbox) = mpsc::channel();
        let (questions, questions_inbox) = mpsc::channel();
        let (sender, reports) = mpsc::channel();
        let progress_outbox = Outbox::new(sender.clone(), wake.clone());
        let report_progress = move |progress| progress_outbox.send(Report::Progress(progress));
        let cancel_load = CancelOnDrop::default();
        let job = Job {
            builder: builder.cancel_on(&cancel_load.0).on_progress(report_progress),
            checks_first,
            predecessors: predecessors_inbox,
            questions: questions_inbox,
        };
        let outbox = Outbox::new(sender, wake);
        thread::Builder::new().name("model".into()).spawn(move || job.run_and_report_failure(&outbox))?;
        Ok(Self { predecessors, questions, reports, _cancel_load: cancel_load })
    }

    /// Loads the model once these workers have freed theirs, since the device may not have room for both.
    pub fn load_after(&self, predecessors: Vec<Ending>) {
        // Sending fails only if the worker has ended, and then it has already reported why.
        let _ = self.predecessors.send(predecessors);
    }

    pub fn ask(&self, question: Question) {
        // If the worker has ended, the question is dropped, which its answer notices.
        let _ = self.questions.send(question);
    }

    pub fn report(&self) -> Option<Report> {
        self.reports.try_recv().ok()
    }

    pub fn end(self) -> Ending {
        Ending(self.reports)
    }
}

/// A worker that has been told to end.
pub struct Ending(Receiver<Report>);

impl Ending {
    pub fn wait(self, timeout: Duration) {
        let start = Instant::now();
        // The channel of reports closes when the thread ends.
        while let Some(time_left) = timeout.checked_sub(start.elapsed()) {
            if self.0.recv_timeout(time_left).is_err() {
                break;
            }
        }
    }
}

/// The thread's end.
struct Job {
    builder: ModelBuilder,
    checks_first: bool,
    predecessors: Receiver<Vec<Ending>>,
    questions: Receiver<Question>,
}

impl Job {
    fn run_and_report_failure(self, outbox: &Outbox<Report>) {
        match panic::catch_unwind(AssertUnwindSafe(|| self.run(outbox).wait())) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => outbox.send(Report::Failed(error.to_string())),
            Err(payload) => outbox.send(Report::Failed(format!("tokmill crashed: {}", panic_message(&*payload)))),
        }
    }

    /// Loads the model, and then answers questions until the window drops its end of the channel.
    async fn run(self, outbox: &Outbox<Report>) -> Result<(), Box<dyn Error>> {
        if self.checks_first {
            self.builder.inspect().await?.memory?;
        }
        outbox.send(Report::ReadyToLoad);
        let Ok(predecessors) = self.predecessors.recv() else { return Ok(()) };
        for predecessor in predecessors {
            predecessor.wait(HANDOVER_TIMEOUT);
        }

        let model = self.builder.load().await?;
        if !model.has_chat_template() {
            return Err("the model has no chat template, so it cannot chat".into());
        }
        let mut session = model.session().await?;
        outbox.send(Report::Loaded(Traits {
            backend: model.backend(),
            device: model.device().into(),
            context: model.context(),
            takes_pictures: model.takes_images(),
        }));
        for question in self.questions {
            question.answer(&mut session, outbox.wake.clone()).await;
        }
        Ok(())
    }
}

fn panic_message(payload: &(dyn Any + Send)) -> &str {
    if let Some(formatted) = payload.downcast_ref::<String>() {
        formatted
    } else if let Some(literal) = payload.downcast_ref::<&str>() {
        literal
    } else {
        "no reason was given"
    }
}
