//! The thread that reads and writes the data folder.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet, hash_map::Entry},
    sync::mpsc::{Receiver, RecvTimeoutError, Sender},
    time::Duration,
};

use super::{
    ChatId, Listing, Settings,
    files::Result,
    folder::{Folder, Lock, Refusal},
};
use crate::state::{Chat, worker::Outbox};

/// How often a write that has failed is tried again, if nothing else happens.
const RETRY_DELAY: Duration = Duration::from_secs(5);

pub type Opened = std::result::Result<Chat, Refusal>;

/// A message from the window to the thread.
pub enum Command {
    List,
    /// Each request has a channel of its own, so the answer to one that was given up reaches nobody.
    Open(ChatId, Sender<Opened>),
    Save(Chat),
    /// The window no longer has this chat open.
    Release(ChatId),
    Delete(ChatId),
    SaveSettings(Settings),
    /// Writes what is unsaved, and answers whether all chats are then on the disk.
    Flush(Sender<bool>),
    Finish,
}

/// A message from the thread to the window.
pub enum Report {
    Chats(Vec<Listing>),
    NotDeleted(String),
    /// `None` says that all is saved again.
    SaveFailure(Option<String>),
}

pub struct Keeper {
    folder: Folder,
    listings: HashMap<ChatId, Listing>,
    /// A chat stays here until it has been written, so it can be opened again even if the disk is full.
    unsaved: HashMap<ChatId, Chat>,
    unsaved_settings: Option<Settings>,
    /// The chats that the window has open.
    in_use: HashSet<ChatId>,
    /// The locks of the chats that are in use or unsaved.
    locks: HashMap<ChatId, Lock>,
    save_failure: Option<String>,
    outbox: Outbox<Report>,
}

impl Keeper {
    pub fn new(folder: Folder, outbox: Outbox<Report>) -> Self {
        Self {
            folder,
            listings: HashMap::new(),
            unsaved: HashMap::new(),
            unsaved_settings: None,
            in_use: HashSet::new(),
            locks: HashMap::new(),
            save_failure: None,
            outbox,
        }
    }

    pub fn run(mut self, inbox: &Receiver<Command>) {
        let mut is_finished = false;
        while !is_finished {
            let patience = if self.save_failure.is_some() { RETRY_DELAY } else { Duration::MAX };
            let first = match inbox.recv_timeout(patience) {
                Ok(command) => Some(command),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => Some(Command::Finish),
            };
            // All that waits is taken before anything is written, so a slow disk gets only a chat's latest state.
            for command in first.into_iter().chain(inbox.try_iter()) {
                is_finished |= matches!(command, Command::Finish);
                self.carry_out(command);
            }
            self.write_and_report();
        }
        if let Some(failure) = &self.save_failure {
            eprintln!("error: the last changes were not saved: {failure}");
        }
    }

    /// The report also wakes the window for a chat that has been opened.
    fn write_and_report(&mut self) {
        self.write_unsaved();
        self.locks.retain(|id, _| self.in_use.contains(id) || self.unsaved.contains_key(id));
        self.report_chats();
    }

    fn carry_out(&mut self, command: Command) {
        match command {
            Command::List => self.list(),
            Command::Open(id, answer) => _ = answer.send(self.open(&id)),
            Command::Save(chat) => {
                self.note_change(&chat);
                self.in_use.insert(chat.id.clone());
                self.unsaved.insert(chat.id.clone(), chat);
            }
            Command::Release(id) => _ = self.in_use.remove(&id),
            Command::Delete(id) => match self.delete(&id) {
                Ok(()) => _ = self.listings.remove(&id),
                Err(error) => self.outbox.send(Report::NotDeleted(error)),
            },
            Command::SaveSettings(settings) => self.unsaved_settings = Some(settings),
            Command::Flush(answer) => {
                self.write_and_report();
                let _ = answer.send(self.unsaved.is_empty());
            }
            Command::Finish => {}
        }
    }

    fn list(&mut self) {
        match self.folder.list_chats(&self.listings) {
            Ok(stored) => {
                self.listings.retain(|id, _| self.unsaved.contains_key(id));
                let up_to_date = stored.into_iter().filter(|listing| !self.unsaved.contains_key(&listing.id));
                self.listings.extend(up_to_date.map(|listing| (listing.id.clone(), listing)));
            }
            Err(error) => log::warn!("the chats cannot be listed: {error}"),
        }
    }

    fn note_change(&mut self, chat: &Chat) {
        if chat.is_empty() {
            self.listings.remove(&chat.id);
        } else {
            self.listings.insert(chat.id.clone(), Listing::of(chat));
        }
    }

    fn report_chats(&self) {
        let mut chats: Vec<_> = self.listings.values().cloned().collect();
        chats.sort_by_key(|listing| Reverse((listing.changed, listing.id.clone())));
        self.outbox.send(Report::Chats(chats));
    }

    fn open(&mut self, id: &ChatId) -> Opened {
        let chat = match self.unsaved.get(id) {
            Some(chat) => chat.clone(),
            None if self.folder.has_chat(id) => {
                self.lock(id)?;
                self.folder.read_chat(id)?
            }
            None => return Err(Refusal::Deleted),
        };
        self.in_use.insert(id.clone());
        Ok(chat)
    }

    fn delete(&mut self, id: &ChatId) -> Result<()> {
        if self.folder.has_folder_for(id) {
            self.lock(id)?;
            self.folder.delete_chat(id)?;
        }
        self.locks.remove(id);
        self.unsaved.remove(id);
        Ok(())
    }

    fn write_unsaved(&mut self) {
        let chats: Vec<_> = self.unsaved.values().cloned().collect();
        let mut failures: Vec<_> = chats.iter().filter_map(|chat| self.write_chat(chat).err()).collect();
        failures.extend(self.write_settings().err());
        let failure = failures.into_iter().next();
        if failure != self.save_failure {
            self.save_failure = failure.clone();
            self.outbox.send(Report::SaveFailure(failure));
        }
    }

    /// A chat that has become empty, because its draft was erased, is not kept.
    fn write_chat(&mut self, chat: &Chat) -> Result<()> {
        if chat.is_empty() {
            return self.delete(&chat.id);
        }
        self.lock(&chat.id)?;
        self.folder.write_chat(chat)?;
        self.unsaved.remove(&chat.id);
        Ok(())
    }

    fn write_settings(&mut self) -> Result<()> {
        if let Some(settings) = &self.unsaved_settings {
            self.folder.write_settings(settings)?;
        }
        self.unsaved_settings = None;
        Ok(())
    }

    fn lock(&mut self, id: &ChatId) -> std::result::Result<(), Refusal> {
        if let Entry::Vacant(place) = self.locks.entry(id.clone()) {
            place.insert(self.folder.lock(id)?);
        }
        Ok(())
    }
}
