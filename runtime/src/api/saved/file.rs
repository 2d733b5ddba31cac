//! Saved states as files on this machine.

use std::{
    fs::{self, Metadata},
    io::{self, Write},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

use crate::{
    Cancel, Chat, Error, Message, Result, Session, Wait, cancel::CancelOnDrop, error::ensure, source::LocalFile,
    wait::unblock,
};

impl Session {
    /// Writes what is cached of the latest prompt and its reply to a file, for [`Self::restore`].
    ///
    /// The file is replaced atomically: after an error, a crash or a dropped future it is the old one or the new one,
    /// whole. It holds the tokens, so it is as private as their text.
    pub async fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.save_with(path.as_ref().into(), None).await
    }

    /// Brings back a saved state, from any back end. A later prompt then costs only what it does not share with it.
    ///
    /// A missing file gives [`NotFound`](crate::ErrorKind::NotFound). One that is damaged, newer than this release,
    /// longer than the context, or of another model or setting gives [`InvalidInput`](crate::ErrorKind::InvalidInput).
    /// After an error or a dropped future, the session is as it was.
    pub async fn restore(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.restore_with_messages(path.as_ref().into()).await.map(drop)
    }

    async fn save_with(&mut self, path: PathBuf, messages: Option<Vec<Message>>) -> Result<()> {
        let export = self.scheduler.get().await?.export(0)?;
        let model = self.model.clone();
        let abandoned = CancelOnDrop(Cancel::new());
        let cancel = abandoned.0.clone();
        let save = move || {
            let mut file = Replacement::start(&path, cancel)?;
            super::write(&model, &export, messages, async |bytes| file.append(bytes)).wait()?;
            file.commit()
        };
        unblock(async { save() }).await
    }

    async fn restore_with_messages(&mut self, path: PathBuf) -> Result<Option<Vec<Message>>> {
        let model = self.model.clone();
        let abandoned = CancelOnDrop(Cancel::new());
        let cancel = abandoned.0.clone();
        let read = async move {
            let file = open(&path).map_err(|cause| Error::io(format_args!("cannot restore {}", path.display()), cause));
            super::read(&model, &file?, &cancel).await
        };
        self.adopt(unblock(read).await?).await
    }
}

impl Chat {
    /// As [`Session::save`], with the messages too. To save a system prompt, [prefill](Self::prefill) it first.
    ///
    /// ```
    /// # const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/models/qwen3/model.gguf");
    /// # use tokmill::{GenerateOptions, Model, Wait};
    /// # let model = Model::builder(MODEL).load().wait()?;
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("keeper.state");
    /// let options = GenerateOptions::new().max_tokens(20);
    /// let mut chat = model.chat().wait()?.with_system("You keep a lighthouse.");
    /// chat.prefill(&options).wait()?;
    /// chat.save(&path).wait()?;
    ///
    /// // In a later process:
    /// let mut chat = model.chat().wait()?;
    /// chat.restore(&path).wait()?;
    /// println!("{}", chat.send("Is the lamp lit?", &options)?.text().wait()?);
    /// # Ok::<_, tokmill::Error>(())
    /// ```
    pub async fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.session.save_with(path.as_ref().into(), Some(self.messages.clone())).await
    }

    /// As [`Session::restore`], and the saved messages replace the history. A session's file has none, and leaves it.
    pub async fn restore(&mut self, path: impl AsRef<Path>) -> Result<()> {
        if let Some(messages) = self.session.restore_with_messages(path.as_ref().into()).await? {
            self.messages = messages;
        }
        Ok(())
    }
}

fn open(path: &Path) -> io::Result<LocalFile> {
    regular_file(path)?;
    LocalFile::open(path)
}

/// Opening a pipe could wait for ever, and a rename would replace a device.
fn regular_file(path: &Path) -> io::Result<Metadata> {
    let metadata = fs::metadata(path)?;
    if metadata.is_file() { Ok(metadata) } else { Err(io::Error::other("it is not a regular file")) }
}

/// A temporary file beside the one that it will replace. Dropping it deletes it.
struct Replacement {
    temporary: NamedTempFile,
    target: PathBuf,
    /// What errors start with.
    subject: String,
    cancel: Cancel,
}

impl Replacement {
    fn start(path: &Path, cancel: Cancel) -> Result<Self> {
        let subject = format!("cannot save {}", path.display());
        // A link stays, and the file behind it is replaced.
        let target = behind_links(path);
        let temporary = temporary_for(&target).map_err(|cause| Error::io(&subject, cause))?;
        Ok(Self { temporary, target, subject, cancel })
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.check_wanted()?;
        self.temporary.as_file_mut().write_all(bytes).map_err(|cause| Error::io(&self.subject, cause))
    }

    fn commit(self) -> Result<()> {
        // Otherwise a power cut could leave the new name on data that never reached the disk.
        self.temporary.as_file().sync_all().map_err(|cause| Error::io(&self.subject, cause))?;
        self.check_wanted()?;
        self.temporary.persist(&self.target).map(drop).map_err(|failure| Error::io(&self.subject, failure.error))
    }

    fn check_wanted(&self) -> Result<()> {
        ensure!(!self.cancel.is_cancelled(), Cancelled, "{}: it was cancelled", self.subject);
        Ok(())
    }
}

/// The path at the end of any links, whether or not a file is there yet.
fn behind_links(path: &Path) -> PathBuf {
    /// No system follows more, so a loop is reported when the result is opened.
    const MAX_LINKS: usize = 64;
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { break };
        path.pop();
        path.push(target);
    }
    path
}

/// It has the permissions of `target` if that exists, and otherwise only its owner may read it.
fn temporary_for(target: &Path) -> io::Result<NamedTempFile> {
    let permissions = match regular_file(target) {
        Ok(old) if old.permissions().readonly() => {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is read-only"));
        }
        Ok(old) => Some(old.permissions()),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
        Err(cause) => return Err(cause),
    };
    let temporary = NamedTempFile::with_prefix_in(".tokmill-", target.parent().unwrap_or(target))?;
    if let Some(permissions) = permissions {
        // Some file systems have no permissions to set.
        _ = temporary.as_file().set_permissions(permissions);
    }
    Ok(temporary)
}
