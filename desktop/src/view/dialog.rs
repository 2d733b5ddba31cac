//! The system's file dialog. A thread waits for it, so that the window stays responsive.

use std::{
    path::PathBuf,
    sync::mpsc::{self, Receiver, TryRecvError},
    thread,
};

use rfd::{AsyncFileDialog, FileHandle};
use tokmill::Wait;

use crate::state::Wake;

pub struct Dialog {
    /// While a dialog is open, this receives the chosen path, or `None` if the user cancels.
    choice: Option<Receiver<Option<PathBuf>>>,
    wake: Wake,
}

impl Dialog {
    pub fn new(wake: Wake) -> Self {
        Self { choice: None, wake }
    }

    pub fn is_open(&self) -> bool {
        self.choice.is_some()
    }

    pub fn pick_gguf(&mut self) {
        self.open(AsyncFileDialog::new().set_title("Open a GGUF file").add_filter("GGUF", &["gguf"]).pick_file());
    }

    pub fn pick_folder(&mut self) {
        self.open(AsyncFileDialog::new().set_title("Open a safetensors folder").pick_folder());
    }

    pub fn take_choice(&mut self) -> Option<PathBuf> {
        let path = match self.choice.as_ref()?.try_recv() {
            Ok(path) => path,
            Err(TryRecvError::Empty) => return None,
            Err(TryRecvError::Disconnected) => None,
        };
        self.choice = None;
        path
    }

    /// The dialog is made by the caller, because macOS wants that done on the main thread.
    fn open(&mut self, dialog: impl Future<Output = Option<FileHandle>> + Send + 'static) {
        let (sender, choice) = mpsc::channel();
        let wake = self.wake.clone();
        let spawned = thread::Builder::new().name("dialog".into()).spawn(move || {
            let path = dialog.wait().map(PathBuf::from);
            if sender.send(path).is_ok() {
                wake();
            }
        });
        match spawned {
            Ok(_) => self.choice = Some(choice),
            Err(error) => log::warn!("the file dialog could not be opened: {error}"),
        }
    }
}
