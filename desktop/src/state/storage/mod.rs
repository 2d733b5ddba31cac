//! Keeps the chats and the settings in the data folder. A thread does the work, so the window never waits for a disk.

mod chat_file;
mod files;
mod folder;
mod keeper;
mod settings;

use std::{
    io,
    path::PathBuf,
    sync::mpsc::{self, Receiver, Sender},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use etcetera::{BaseStrategy, base_strategy::choose_native_strategy};
use folder::Folder;
pub use folder::{ChatId, Listing};
use keeper::{Command, Keeper, Report};
pub use settings::Settings;

use super::{Chat, Wake, worker::Outbox};

/// How long typing, or a growing reply, goes unsaved. A crash loses at most this much.
pub(super) const SAVE_DELAY: Duration = Duration::from_secs(2);

/// The app's folder within the platform's folder for data. There is none for a user who has no home.
pub fn data_folder() -> Option<PathBuf> {
    Some(choose_native_strategy().ok()?.data_dir().join("tokmill").join("desktop"))
}

/// The window's end of the thread.
pub struct Storage {
    /// All chats, from the one that changed last.
    pub chats: Vec<Listing>,
    /// Why something could not be read or deleted.
    pub notice: Option<String>,
    /// Why something has not been saved, for as long as that is so.
    pub save_failure: Option<String>,
    opening: Option<ChatId>,
    /// The open chat as the thread last had it. Changes are found by comparing, so none can go unnoticed.
    saved_chat: Chat,
    saved_settings: Settings,
    save_due: Option<Instant>,
    commands: Sender<Command>,
    reports: Receiver<Report>,
    thread: Option<JoinHandle<()>>,
}

impl Storage {
    /// Reads the settings, and starts to open the chat that they name. Until then the empty chat `shown` is open.
    pub(super) fn start(root: Option<PathBuf>, shown: &Chat, wake: Wake) -> io::Result<(Self, Settings)> {
        let folder = Folder::new(root);
        let stored = folder.read_settings();
        let notice = stored.as_ref().err().map(|error| format!("The settings are not used or changed: {error}"));
        let settings = stored.unwrap_or_default();

        let (commands, inbox) = mpsc::channel();
        let (sender, reports) = mpsc::channel();
        let keeper = Keeper::new(folder, Outbox::new(sender, wake));
        let thread = thread::Builder::new().name("storage".into()).spawn(move || keeper.run(&inbox))?;
        let mut storage = Self {
            chats: Vec::new(),
            notice,
            save_failure: None,
            opening: None,
            saved_chat: shown.clone(),
            saved_settings: settings.clone(),
            save_due: None,
            commands,
            reports,
            thread: Some(thread),
        };
        if let Some(id) = &settings.chat {
            storage.start_opening(id);
        }
        storage.refresh();
        Ok((storage, settings))
    }

    /// The chat that is being read.
    pub fn opening(&self) -> Option<&ChatId> {
        self.opening.as_ref()
    }

    /// Lists the chats again, since another window may have changed them.
    pub fn refresh(&self) {
        self.command(Command::List);
    }

    /// Takes in the thread's reports, and gives a chat that it has opened.
    pub(super) fn poll(&mut self) -> Option<Chat> {
        for report in self.reports.try_iter() {
            match report {
                Report::Chats(chats) => self.chats = chats,
                Report::SaveFailure(failure) => self.save_failure = failure,
                Report::NotDeleted(error) => self.notice = Some(format!("The chat was not deleted: {error}")),
                Report::Opened(outcome) => {
                    self.opening = None;
                    match outcome {
                        Ok(chat) => return Some(chat),
                        Err(error) => self.notice = Some(format!("The chat was not opened: {error}")),
                    }
                }
            }
        }
        None
    }

    /// One chat is read at a time. A request that comes meanwhile is ignored.
    pub(super) fn open(&mut self, id: &ChatId) {
        if self.opening.is_none() {
            self.notice = None;
            self.start_opening(id);
        }
    }

    pub(super) fn delete(&mut self, id: &ChatId) {
        self.notice = None;
        self.command(Command::Delete(id.clone()));
    }

    /// Saves the chat that was open, and lets other windows have it.
    pub(super) fn switch(&mut self, old: &Chat, new: &Chat) {
        self.save(old);
        self.command(Command::Release(old.id.clone()));
        self.saved_chat = new.clone();
    }

    /// Saves the open chat now, if it has changed.
    pub(super) fn save(&mut self, chat: &Chat) {
        self.save_due = None;
        if *chat != self.saved_chat {
            self.saved_chat = chat.clone();
            self.command(Command::Save(chat.clone()));
        }
    }

    /// Saves the open chat [`SAVE_DELAY`] after it changes. Gives the time that is left until then.
    pub(super) fn save_when_due(&mut self, chat: &Chat, now: Instant) -> Option<Duration> {
        if self.save_due.is_none() && *chat != self.saved_chat {
            self.save_due = Some(now + SAVE_DELAY);
        }
        if self.save_due? <= now {
            self.save(chat);
        }
        Some(self.save_due? - now)
    }

    pub(super) fn save_settings(&mut self, settings: Settings) {
        if settings != self.saved_settings {
            self.saved_settings = settings.clone();
            self.command(Command::SaveSettings(settings));
        }
    }

    /// Ends the thread, and waits until it has written all that it can.
    pub(super) fn close(&mut self, settings: Settings) {
        // Another window may have written its own since these were saved. The window that closes last counts.
        self.command(Command::SaveSettings(settings));
        self.command(Command::Finish);
        if let Some(thread) = self.thread.take() {
            // A panic has been printed already.
            let _ = thread.join();
        }
    }

    fn start_opening(&mut self, id: &ChatId) {
        self.opening = Some(id.clone());
        self.command(Command::Open(id.clone()));
    }

    fn command(&self, command: Command) {
        if self.commands.send(command).is_err() {
            log::warn!("the thread that saves the chats has crashed, so nothing more is saved");
        }
    }
}
