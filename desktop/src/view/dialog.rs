//! The system's file dialog, awaited on a thread so that the window goes on.

use std::{
    path::PathBuf,
    sync::mpsc::{self, Receiver, TryRecvError},
    thread,
};

use rfd::{AsyncFileDialog, FileHandle};
use tokmill::Wait;

use crate::state::Wake;

pub struct Dialog {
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
        let choice = self.choice.as_ref()?.try_recv();
        if choice != Err(TryRecvError::Empty) {
            self.choice = None;
        }
        choice.ok().flatten()
    }

    /// The dialog is made by the caller, because macOS wants that done on the main thread.
    fn open(&mut self, dialog: impl Future<Output = Option<FileHandle>> + Send + 'static) {
        let ((sender, choice), wake) = (mpsc::channel(), self.wake.clone());
        let spawned = thread::Builder::new().name("dialog".into()).spawn(move || {
            if sender.send(dialog.wait().map(PathBuf::from)).is_ok() {
                wake();
            }
        });
        match spawned {
            Ok(_) => self.choice = Some(choice),
            Err(error) => log::warn!("the file dialog could not be opened: {error}"),
        }
    }
}
