//! What reaches a chat from outside: what is typed, Ctrl-C, and the signals that end it.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        mpsc::{self, Receiver, Sender},
    },
    thread,
};

use anyhow::Result;
use tokmill::Cancel;

use super::editor::Editor;

/// What the user has entered, or `None` at the end of the input.
type Entered = Result<Option<String>>;

/// While it exists, Ctrl-C cancels the current work, and does not end the program.
pub struct Console {
    prompts: Sender<String>,
    entries: Receiver<Entered>,
    signals: Signals,
}

impl Console {
    /// With `catches_termination`, a closing terminal and SIGTERM cancel the current work and end the input.
    pub fn open(catches_termination: bool) -> Result<Self> {
        let signals = Signals::default();
        let for_handler = signals.clone();
        ctrlc::set_handler(move || for_handler.lock().work.cancel())?;

        let (entry_sender, entries) = mpsc::channel();
        if catches_termination {
            let signals = signals.clone();
            let entry_sender = entry_sender.clone();
            on_termination(move || {
                let mut state = signals.lock();
                state.is_terminated = true;
                state.work.cancel();
                _ = entry_sender.send(Ok(None));
            })?;
        }

        // The editor has its own thread, since nothing can wake it while it waits for a key.
        let (prompts, prompt_receiver) = mpsc::channel::<String>();
        let mut editor = Editor::open()?;
        thread::Builder::new().spawn(move || {
            for prompt in prompt_receiver {
                _ = entry_sender.send(editor.read_entry(&prompt));
            }
        })?;
        Ok(Self { prompts, entries, signals })
    }

    /// Ctrl-C gives an empty entry.
    pub fn read_entry(&self, prompt: String) -> Entered {
        if self.is_terminated() {
            return Ok(None);
        }
        self.prompts.send(prompt)?;
        self.entries.recv()?
    }

    /// What the next Ctrl-C or termination cancels.
    pub fn next_work(&self) -> Cancel {
        let mut state = self.signals.lock();
        if !state.is_terminated {
            state.work = Cancel::new();
        }
        state.work.clone()
    }

    pub fn is_terminated(&self) -> bool {
        self.signals.lock().is_terminated
    }
}

#[derive(Clone, Default)]
struct Signals(Arc<Mutex<SignalState>>);

#[derive(Default)]
struct SignalState {
    work: Cancel,
    is_terminated: bool,
}

impl Signals {
    fn lock(&self) -> MutexGuard<'_, SignalState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Calls `handler` at the first request to end. Later ones do nothing, since a closing terminal may send two.
fn on_termination(handler: impl FnOnce() + Send + 'static) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _context = runtime.enter();
    #[cfg(unix)]
    let [mut closed, mut terminated] = {
        use tokio::signal::unix::{SignalKind, signal};
        [signal(SignalKind::hangup())?, signal(SignalKind::terminate())?]
    };
    // Windows ends the process about five seconds after either of these.
    #[cfg(windows)]
    let mut closed = tokio::signal::windows::ctrl_close()?;
    #[cfg(windows)]
    let mut terminated = tokio::signal::windows::ctrl_shutdown()?;
    thread::Builder::new().spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                _ = closed.recv() => {}
                _ = terminated.recv() => {}
            }
        });
        handler();
    })?;
    Ok(())
}
