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

/// How long a new model waits for the previous one to free its memory.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(5);

/// A message from the window to the worker.
pub enum Command {
    Answer(Box<Question>),
    ClearChat,
}

/// A message from the worker to the window.
pub enum Report {
    Progress(Progress),
    Loaded {
        device: Device,
        takes_pictures: bool,
    },
    /// The worker has ended.
    Failed(String),
}

pub struct Device {
    pub backend: Backend,
    pub name: String,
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
    commands: Sender<Command>,
    reports: Receiver<Report>,
    cancel_load: CancelOnDrop,
}

impl Worker {
    /// Loads a model once `previous` has freed its own, since the device may not have room for both.
    pub fn start(builder: ModelBuilder, previous: Option<Self>, wake: Wake) -> io::Result<Self> {
        let (commands, inbox) = mpsc::channel();
        let (sender, reports) = mpsc::channel();
        let outbox = Outbox::new(sender.clone(), wake.clone());
        let progress_outbox = Outbox::new(sender, wake);
        let cancel_load = CancelOnDrop::default();
        let report_progress = move |progress| progress_outbox.send(Report::Progress(progress));
        let builder = builder.cancel_on(&cancel_load.0).on_progress(report_progress);
        thread::Builder::new().name("model".into()).spawn(move || {
            if let Some(previous) = previous {
                previous.finish(HANDOVER_TIMEOUT);
            }
            serve_and_report_failure(builder, &inbox, &outbox);
        })?;
        Ok(Self { commands, reports, cancel_load })
    }

    pub fn command(&self, command: Command) {
        // Sending fails only if the worker has ended, and then it has already reported why.
        let _ = self.commands.send(command);
    }

    pub fn report(&self) -> Option<Report> {
        self.reports.try_recv().ok()
    }

    /// Ends the thread, and waits at most `timeout` for it.
    pub fn finish(self, timeout: Duration) {
        drop(self.commands);
        drop(self.cancel_load);
        let start = Instant::now();
        // The channel of reports closes when the thread ends.
        while let Some(time_left) = timeout.checked_sub(start.elapsed()) {
            if self.reports.recv_timeout(time_left).is_err() {
                break;
            }
        }
    }
}

fn serve_and_report_failure(builder: ModelBuilder, inbox: &Receiver<Command>, outbox: &Outbox<Report>) {
    match panic::catch_unwind(AssertUnwindSafe(|| serve(builder, inbox, outbox).wait())) {
        Ok(Ok(())) => {}
        Ok(Err(error)) => outbox.send(Report::Failed(error.to_string())),
        Err(payload) => outbox.send(Report::Failed(format!("tokmill crashed: {}", panic_message(&*payload)))),
    }
}

/// Loads the model, and then carries out commands until the window drops its end of the channel.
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
    let device = Device { backend: model.backend(), name: model.device().into() };
    outbox.send(Report::Loaded { device, takes_pictures: model.takes_images() });
    for command in inbox {
        match command {
            Command::Answer(question) => question.answer(&mut chat, outbox.wake.clone()).await,
            Command::ClearChat => chat.clear(),
        }
    }
    Ok(())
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
