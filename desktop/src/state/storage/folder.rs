//! What lies where in the data folder. Each chat has a folder of its own, so two windows never write the same chat.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File, TryLockError},
    io::ErrorKind,
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::{
    Settings,
    chat_file::{ChatFile, PICTURES},
    files::{self, ReadError, Result, naming},
    settings::SettingsFile,
};
use crate::state::{Chat, Picture};

const SETTINGS_FILE: &str = "settings.json";
pub const DAMAGED_SETTINGS_FILE: &str = "settings.damaged.json";
const CHATS: &str = "chats";
const CHAT_FILE: &str = "chat.json";
const LOCK_FILE: &str = "lock";

const MAX_TITLE_CHARACTERS: usize = 80;

/// The name of a chat's folder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChatId(String);

impl ChatId {
    pub(in crate::state) fn new() -> Self {
        Self(format!("{:016x}", fastrand::u64(..)))
    }

    pub(super) fn parse(name: &str) -> Option<Self> {
        is_plain_name(name).then(|| Self(name.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A chat as the list of chats shows it.
#[derive(Clone, Debug)]
pub struct Listing {
    pub id: ChatId,
    /// The start of its first message, or why its file cannot be read.
    pub title: Result<String>,
    pub changed: SystemTime,
}

impl Listing {
    /// For a chat that has just changed.
    pub(super) fn of(chat: &Chat) -> Self {
        let first = chat.turns.first().map_or(&chat.draft, |turn| &turn.message);
        Self { id: chat.id.clone(), title: Ok(title(&first.text)), changed: SystemTime::now() }
    }
}

/// Keeps other windows from a chat. The system releases it if the app crashes.
pub struct Lock {
    _file: File,
}

/// Why a window cannot have a chat.
pub enum Refusal {
    InUse,
    Deleted,
    Failed(String),
}

impl From<String> for Refusal {
    fn from(error: String) -> Self {
        Self::Failed(error)
    }
}

impl From<Refusal> for String {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::InUse => "it is open in another window".into(),
            Refusal::Deleted => "it has been deleted".into(),
            Refusal::Failed(error) => error,
        }
    }
}

pub struct Folder {
    root: Option<PathBuf>,
}

impl Folder {
    pub fn new(root: Option<PathBuf>) -> Self {
        Self { root }
    }

    pub fn read_settings(&self) -> std::result::Result<Settings, ReadError> {
        match self.path(SETTINGS_FILE) {
            Ok(path) if path.exists() => Ok(files::read_json::<SettingsFile>(&path)?.into()),
            _ => Ok(Settings::default()),
        }
    }

    /// A damaged file is set aside, and one that may be whole is left alone. Both are reported when the app starts.
    pub fn write_settings(&self, settings: &Settings) -> Result<()> {
        let path = self.path(SETTINGS_FILE)?;
        match self.read_settings() {
            Ok(_) => {}
            Err(ReadError::Damaged(_)) => {
                fs::rename(&path, self.path(DAMAGED_SETTINGS_FILE)?).map_err(naming(&path))?
            }
            Err(ReadError::Unavailable(_)) => return Ok(()),
        }
        files::write_json(&path, &SettingsFile::from(settings))
    }

    /// It reads no pictures, and no chat whose file has not changed since it was listed in `known`.
    pub fn list_chats(&self, known: &HashMap<ChatId, Listing>) -> Result<Vec<Listing>> {
        let path = self.path(CHATS)?;
        let entries = match fs::read_dir(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(naming(&path))?,
        };
        let ids = entries.flatten().filter_map(|entry| ChatId::parse(entry.file_name().to_str()?));
        ids.filter(|id| self.has_chat(id)).map(|id| self.listing(id, known)).collect()
    }

    pub fn has_folder_for(&self, id: &ChatId) -> bool {
        self.chat_path(id).is_ok_and(|folder| folder.exists())
    }

    /// A chat whose folder cannot be looked into counts, so that its fault is reported.
    pub fn has_chat(&self, id: &ChatId) -> bool {
        self.chat_path(id).is_ok_and(|folder| folder.is_dir() && folder.join(CHAT_FILE).try_exists().unwrap_or(true))
    }

    pub fn lock(&self, id: &ChatId) -> std::result::Result<Lock, Refusal> {
        let folder = self.chat_path(id)?;
        files::create_folder(&folder)?;
        let path = folder.join(LOCK_FILE);
        let writable = File::options().write(true).create(true).truncate(false).open(&path);
        // A chat can still be read in a folder that cannot be written.
        let file = writable.or_else(|error| File::open(&path).map_err(|_| error)).map_err(naming(&path))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Err(Refusal::InUse),
            // Some network and FUSE file systems have no locks. Saving matters more than keeping windows apart.
            Ok(()) | Err(TryLockError::Error(_)) => Ok(Lock { _file: file }),
        }
    }

    pub fn read_chat(&self, id: &ChatId) -> Result<Chat> {
        let folder = self.chat_path(id)?;
        let path = folder.join(CHAT_FILE);
        let read_picture = |name: &str| Picture::read_stored(&folder.join(PICTURES), name);
        let file: ChatFile = files::read_json(&path)?;
        file.into_chat(id.clone(), &read_picture).map_err(|cause| files::damaged(&path, cause))
    }

    /// The pictures are written first and removed last, so after a crash the chat's file names none that is missing.
    pub fn write_chat(&self, chat: &Chat) -> Result<()> {
        let folder = self.chat_path(&chat.id)?;
        let messages = chat.turns.iter().map(|turn| &turn.message).chain([&chat.draft]);
        let mut paths = HashSet::new();
        for picture in messages.flat_map(|message| &message.pictures) {
            let path = folder.join(PICTURES).join(&picture.file_name);
            // Adding a picture again repairs a file that was cut short.
            if let Some(file) = picture.file()
                && !fs::metadata(&path).is_ok_and(|stored| stored.len() == file.len() as u64)
            {
                files::write(&path, file)?;
            }
            paths.insert(path);
        }
        files::write_json(&folder.join(CHAT_FILE), &ChatFile::from(chat))?;
        remove_files(&folder.join(PICTURES), |path| !paths.contains(path));
        remove_files(&folder, files::is_unfinished);
        Ok(())
    }

    pub fn delete_chat(&self, id: &ChatId) -> Result<()> {
        let folder = self.chat_path(id)?;
        // The chat goes in one step. Otherwise another window could open it after its lock had gone.
        let path = folder.join(CHAT_FILE);
        if path.exists() {
            fs::remove_file(&path).map_err(naming(&path))?;
        }
        fs::remove_dir_all(&folder).map_err(naming(&folder))
    }

    fn listing(&self, id: ChatId, known: &HashMap<ChatId, Listing>) -> Result<Listing> {
        let path = self.chat_path(&id)?.join(CHAT_FILE);
        let changed = fs::metadata(&path).and_then(|file| file.modified()).unwrap_or(SystemTime::UNIX_EPOCH);
        if let Some(listing) = known.get(&id).filter(|listing| listing.changed == changed && listing.title.is_ok()) {
            return Ok(listing.clone());
        }
        let title = files::read_json(&path).map(|file: ChatFile| title(&file.first_text())).map_err(String::from);
        Ok(Listing { id, title, changed })
    }

    fn chat_path(&self, id: &ChatId) -> Result<PathBuf> {
        Ok(self.path(CHATS)?.join(id.as_str()))
    }

    fn path(&self, name: &str) -> Result<PathBuf> {
        Ok(self.root.as_ref().ok_or("the system names no home folder")?.join(name))
    }
}

/// Whether `name` is that of a file, and no path that could lead out of its folder.
pub(super) fn is_plain_name(name: &str) -> bool {
    Path::new(name).file_name().is_some_and(|last| last == name)
}

/// A file that cannot be removed only takes up room, so that is no failure.
fn remove_files(folder: &Path, is_unwanted: impl Fn(&Path) -> bool) {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    for path in paths.filter(|path| is_unwanted(path)) {
        let _ = fs::remove_file(path);
    }
}

/// Only a message of pictures alone has no text.
fn title(text: &str) -> String {
    let first_line = text.trim().lines().next().unwrap_or("A picture");
    match first_line.char_indices().nth(MAX_TITLE_CHARACTERS) {
        Some((end, _)) => format!("{}…", &first_line[..end]),
        None => first_line.into(),
    }
}
