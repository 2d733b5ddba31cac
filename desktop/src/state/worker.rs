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

use super::{Wake, turn::Question};

pub enum Command {
    Answer(Box<Question>),
    Forget,
}

pub enum Report {
    Progress(Progress),
    Loaded(Device),
    /// The worker has ended.
    Failed(String),
}

pub struct Device {
    pub backend: Backend,
    pub name: String,
}

/// Gives its signal when dropped, so that no work outlives what shows it.
#[derive(Default)]
pub struct CancelOnDrop(pub Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// A channel to the window, which wakes it.
pub struct Outbox<T> {
    sender: Sender<T>,
    wake: Wake,
}

impl<T> Outbox<T> {
    pub fn new(sender: Sender<T>, wake: Wake) -> Self {
        Self { sender, wake }
    }

    pub fn send(&self, message: T) {
        // Nobody listens to work that was abandoned.
        if self.sender.send(message).is_ok() {
            (self.wake)();
        }
    }
}

/// The window's end of the thread. Dropping it ends the thread, without waiting for it.
pub struct Worker {
    commands: Sender<Command>,
    reports: Receiver<Report>,
    load: CancelOnDrop,
}

impl Worker {
    /// Loads a model once `previous` has freed its own, since the device may not have room for both.
    pub fn start(builder: ModelBuilder, previous: Option<Self>, wake: Wake) -> io::Result<Self> {
        let ((commands, inbox), (sender, reports)) = (mpsc::channel(), mpsc::channel());
        let (outbox, progress) = (Outbox::new(sender.clone(), wake.clone()), Outbox::new(sender, wake));
        let load = CancelOnDrop::default();
        let builder = builder.cancel_on(&load.0).on_progress(move |now| progress.send(Report::Progress(now)));
        thread::Builder::new().name("model".into()).spawn(move || {
            if let Some(previous) = previous {
                previous.finish(Duration::from_secs(5));
            }
            match panic::catch_unwind(AssertUnwindSafe(|| serve(builder, &inbox, &outbox).wait())) {
                Ok(Ok(())) => {}
                Ok(Err(error)) => outbox.send(Report::Failed(error.to_string())),
                Err(payload) => outbox.send(Report::Failed(format!("tokmill crashed: {}", panic_message(&*payload)))),
            }
        })?;
        Ok(Self { commands, reports, load })
    }

    pub fn command(&self, command: Command) {
        // A worker that has ended has reported why.
        let _ = self.commands.send(command);
    }

    pub fn report(&self) -> Option<Report> {
        self.reports.try_recv().ok()
    }

    /// Ends the thread, and waits at most `patience` for it.
    pub fn finish(self, patience: Duration) {
        drop((self.commands, self.load));
        let start = Instant::now();
        while patience.checked_sub(start.elapsed()).is_some_and(|left| self.reports.recv_timeout(left).is_ok()) {}
    }
}

async fn serve(
    builder: ModelBuilder,
    inbox: &Receiver<Command>,
    outbox: &Outbox<Report>,
) -> Result<(), Box<dyn Error>> {
    let model = builder.load().await?;
    if !model.has_chat_template() {
        return Err("the model has no chat template, so it cannot chat".into());
    }
    let mut chat = model.chat().await?;
    outbox.send(Report::Loaded(Device { backend: model.backend(), name: model.device().into() }));
    for command in inbox {
        match command {
            Command::Answer(question) => question.answer(&mut chat, outbox.wake.clone()).await,
            Command::Forget => chat.clear(),
        }
    }
    Ok(())
}

fn panic_message(payload: &(dyn Any + Send)) -> &str {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no reason was given")
}
