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
use files::ReadError;
pub use folder::{ChatId, Listing};
use folder::{DAMAGED_SETTINGS_FILE, Folder, Refusal};
use keeper::{Command, Keeper, Opened, Report};
pub use settings::Settings;

use super::{Chat, Wake, worker::Outbox};

/// How long typing, or a growing reply, goes unsaved. A crash loses at most this much.
pub(super) const SAVE_DELAY: Duration = Duration::from_secs(2);

const CRASHED: &str = "the thread that saves the chats has crashed, so nothing more is saved";

/// The app's folder within the platform's folder for data. There is none for a user who has no home.
pub fn data_folder() -> Option<PathBuf> {
    Some(choose_native_strategy().ok()?.data_dir().join("tokmill").join("desktop"))
}

/// The chat that is to replace the open one.
struct Opening {
    id: ChatId,
    outcome: Receiver<Opened>,
    /// The open chat's draft when this one was asked for. A change shows that the user has gone on with that chat.
    draft_text: String,
    /// Whether the settings asked for it, and not the user.
    is_from_last_run: bool,
}

impl Opening {
    fn new(id: &ChatId, outcome: Receiver<Opened>, shown: &Chat) -> Self {
        Self { id: id.clone(), outcome, draft_text: shown.draft.text.clone(), is_from_last_run: false }
    }
}

/// The window's end of the thread.
pub struct Storage {
    /// All chats, from the one that changed last.
    pub chats: Vec<Listing>,
    /// Why something could not be read or deleted.
    pub notice: Option<String>,
    /// Why something has not been saved, for as long as that is so.
    pub save_failure: Option<String>,
    opening: Option<Opening>,
    /// The chat that the settings named, if another window had it open. They name it until this window has a chat.
    other_windows_chat: Option<ChatId>,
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
        let (settings, notice) = match folder.read_settings() {
            Ok(settings) => (settings, None),
            Err(error) => (Settings::default(), Some(settings_notice(error))),
        };

        let (commands, inbox) = mpsc::channel();
        let (sender, reports) = mpsc::channel();
        let keeper = Keeper::new(folder, Outbox::new(sender, wake));
        let thread = thread::Builder::new().name("storage".into()).spawn(move || keeper.run(&inbox))?;
        let mut storage = Self {
            chats: Vec::new(),
            notice,
            save_failure: None,
            opening: None,
            other_windows_chat: None,
            saved_chat: shown.clone(),
            saved_settings: settings.clone(),
            save_due: None,
            commands,
            reports,
            thread: Some(thread),
        };
        if let Some(id) = &settings.chat {
            storage.opening = Some(Opening { is_from_last_run: true, ..storage.request(id, shown) });
        }
        storage.refresh();
        Ok((storage, settings))
    }

    /// The chat that is being read.
    pub fn opening(&self) -> Option<&ChatId> {
        Some(&self.opening.as_ref()?.id)
    }

    pub(super) fn other_windows_chat(&self) -> Option<&ChatId> {
        self.other_windows_chat.as_ref()
    }

    /// Lists the chats again, since another window may have changed them.
    pub fn refresh(&self) {
        self.command(Command::List);
    }

    /// Takes in the thread's reports.
    pub(super) fn poll(&mut self) {
        for report in self.reports.try_iter() {
            match report {
                Report::Chats(chats) => self.chats = chats,
                Report::SaveFailure(failure) => self.save_failure = failure,
                Report::NotDeleted(error) => self.notice = Some(format!("The chat was not deleted: {error}")),
            }
        }
    }

    /// Starts to read a chat that is to replace `shown`, in place of any that was asked for earlier.
    pub(super) fn open(&mut self, id: &ChatId, shown: &Chat) {
        // A double click reads the chat only once.
        if self.opening() != Some(id) {
            self.cancel_opening();
            self.notice = None;
            self.opening = Some(self.request(id, shown));
        }
    }

    /// As [`Self::open`], for an empty chat, which is ready at once.
    pub(super) fn open_new(&mut self, shown: &Chat) {
        self.cancel_opening();
        let chat = Chat::new();
        let (sender, outcome) = mpsc::channel();
        self.opening = Some(Opening::new(&chat.id, outcome, shown));
        let _ = sender.send(Ok(chat));
    }

    pub(super) fn cancel_opening(&mut self) {
        if let Some(opening) = self.opening.take() {
            self.command(Command::Release(opening.id));
        }
    }

    /// Gives the chat that was asked for, once it has been read. It is given up if the user has typed in `shown` since.
    pub(super) fn take_opened(&mut self, shown: &Chat) -> Option<Chat> {
        if self.opening.as_ref()?.draft_text != shown.draft.text {
            self.cancel_opening();
        }
        let outcome = self.opening.as_ref()?.outcome.try_recv().ok()?;
        let Opening { id, is_from_last_run, .. } = self.opening.take()?;
        match outcome {
            Ok(chat) => return Some(chat),
            Err(Refusal::InUse) if is_from_last_run => self.other_windows_chat = Some(id),
            Err(Refusal::Deleted) if is_from_last_run => {}
            Err(refusal) => self.notice = Some(format!("The chat was not opened: {}", String::from(refusal))),
        }
        None
    }

    pub(super) fn delete(&mut self, id: &ChatId) {
        self.notice = None;
        if self.opening() == Some(id) {
            self.cancel_opening();
        }
        self.command(Command::Delete(id.clone()));
    }

    /// Saves the chat that was open, and lets other windows have it.
    pub(super) fn switch(&mut self, old: &Chat, new: &Chat) {
        self.save(old);
        self.command(Command::Release(old.id.clone()));
        self.saved_chat = new.clone();
        if !new.is_empty() {
            self.other_windows_chat = None;
        }
    }

    /// Saves the open chat now, if it has changed.
    pub(super) fn save(&mut self, chat: &Chat) {
        self.save_due = None;
        if *chat != self.saved_chat {
            self.saved_chat = chat.clone();
            self.other_windows_chat = None;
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

    /// Waits until the thread has written all that it can, and says whether that includes every chat.
    pub(super) fn flush(&mut self) -> bool {
        let (sender, answer) = mpsc::channel();
        self.command(Command::Flush(sender));
        let answer = answer.recv();
        self.poll();
        if answer.is_err() {
            self.save_failure = Some(CRASHED.into());
        }
        answer == Ok(true)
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

    fn request(&self, id: &ChatId, shown: &Chat) -> Opening {
        let (sender, outcome) = mpsc::channel();
        self.command(Command::Open(id.clone(), sender));
        Opening::new(id, outcome, shown)
    }

    fn command(&self, command: Command) {
        if self.commands.send(command).is_err() {
            log::warn!("{CRASHED}");
        }
    }
}

fn settings_notice(error: ReadError) -> String {
    match error {
        ReadError::Damaged(error) => {
            format!("The settings start afresh, and the old file is kept as {DAMAGED_SETTINGS_FILE}: {error}")
        }
        ReadError::Unavailable(error) => format!("The settings are not used or changed: {error}"),
    }
}
