//! What the app knows and does, apart from how it looks. Nothing here needs a window.

mod answer;
mod chat;
mod dropped;
mod models;
mod picture;
mod storage;
#[cfg(test)]
mod tests;
mod too_long;
mod warnings;
mod worker;

use std::{
    io, mem,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use answer::Answer;
pub use chat::{Chat, End, Reply, Turn, UserMessage};
pub use dropped::is_model;
pub use models::{BACKENDS, Choice, Loaded, Loading, Models, Step, short_name};
pub use picture::{Decoded, Picture, PictureReader, Source};
use storage::Settings;
pub use storage::{ChatId, Listing, Storage, data_folder};
use tokmill::GenerateOptions;
pub use warnings::Warnings;

/// Asks, from any thread, for [`State::poll`] to be called soon.
pub type Wake = Arc<dyn Fn() + Send + Sync>;

pub struct State {
    pub models: Models,
    /// The chat that is open.
    pub chat: Chat,
    pub picture_reader: PictureReader,
    /// Why the last message came back to the draft, if that was a failure.
    pub refusal: Option<String>,
    /// Whether a model that can reason is to do so.
    pub thinking: bool,
    pub storage: Storage,
    /// The source of the chat's last reply, while that is being generated.
    answer: Option<Answer>,
    /// The last model that loaded, in this run or an earlier one.
    last_model: Option<Choice>,
    wake: Wake,
}

impl State {
    /// Goes on where the app left off in this data folder, with `model` in place of the last model if one is given.
    pub fn start(folder: Option<PathBuf>, model: Option<Choice>, wake: Wake) -> io::Result<Self> {
        let chat = Chat::new();
        let (storage, settings) = Storage::start(folder, &chat, wake.clone())?;
        let mut models = Models::new(wake.clone());
        if let Some(model) = model {
            models.load(model);
        } else if let Some(last) = &settings.model {
            models.restore(last.clone());
        }
        Ok(Self {
            models,
            chat,
            picture_reader: PictureReader::default(),
            refusal: None,
            thinking: settings.thinking,
            storage,
            answer: None,
            last_model: settings.model,
            wake,
        })
    }

    /// Takes in what the other threads have done since the last call. It never blocks.
    pub fn poll(&mut self) {
        self.picture_reader.poll(&mut self.chat.draft.pictures);
        if let (Some(answer), Some(turn)) = (&self.answer, self.chat.turns.last_mut())
            && let Some(end) = answer.poll(&mut turn.reply)
        {
            self.end_reply(end);
        }
        self.models.poll(self.is_replying());
        if let Some(loaded) = &self.models.loaded {
            self.last_model = Some(loaded.choice.clone());
        }
        self.storage.poll();
        self.switch_if_ready();
    }

    /// Saves what has changed, if that is due. Otherwise it says how soon to call it again, if anything has changed.
    pub fn autosave(&mut self, now: Instant) -> Option<Duration> {
        self.storage.save_settings(self.settings());
        self.storage.save_when_due(&self.chat, now)
    }

    /// Saves the chats and waits for that, without ending anything. Says whether all of them are on the disk.
    pub fn save_before_closing(&mut self) -> bool {
        self.storage.save(&self.chat);
        self.storage.flush()
    }

    /// Saves everything, and waits for that.
    pub fn close(&mut self) {
        self.stop();
        self.storage.save(&self.chat);
        self.storage.close(self.settings());
        self.models.close();
    }

    pub fn is_replying(&self) -> bool {
        self.answer.is_some()
    }

    /// How many of the chat's first turns the model no longer sees.
    pub fn dropped_turns(&self) -> usize {
        let Some(last) = self.chat.turns.last() else { return 0 };
        // A dropped turn stays dropped, so that each prompt starts as the last one did and its cache is used.
        // A model with a larger context is offered the whole chat again.
        let has_more_room = self.models.loaded.as_ref().is_some_and(|model| model.traits.context > last.reply.context);
        if has_more_room { 0 } else { last.reply.dropped_turns }
    }

    pub fn attach(&mut self, sources: Vec<Source>) {
        self.storage.cancel_opening();
        self.picture_reader.add(sources, self.wake.clone());
    }

    /// Whether the draft has pictures that the loaded model cannot see.
    pub fn refuses_pictures(&self) -> bool {
        let is_blind = self.models.loaded.as_ref().is_some_and(|model| !model.traits.takes_pictures);
        is_blind && !self.chat.draft.pictures.is_empty()
    }

    pub fn can_send(&self) -> bool {
        let is_ready = !self.chat.draft.is_blank() && !self.picture_reader.is_reading() && !self.refuses_pictures();
        is_ready && self.models.loaded.is_some() && !self.is_replying()
    }

    /// Makes a turn of the draft and starts its reply, if the draft [can be sent](Self::can_send). Says whether it did.
    pub fn send(&mut self, options: GenerateOptions) -> bool {
        let Some(model) = self.models.loaded.as_ref().filter(|_| self.can_send()) else { return false };
        let takes_pictures = model.traits.takes_pictures;
        let message = mem::take(&mut self.chat.draft);
        let dropped_turns = self.dropped_turns();
        let history = &self.chat.turns[dropped_turns..];
        let mut pictures = history.iter().flat_map(|turn| &turn.message.pictures).chain(&message.pictures);
        let reply = Reply {
            model: model.choice.name.to_string_lossy().into_owned(),
            context: model.traits.context,
            dropped_turns,
            dropped_pictures: pictures.any(|picture| !takes_pictures || picture.decoded.is_err()),
            ..Reply::default()
        };

        let messages = history.iter().flat_map(|turn| turn.messages(takes_pictures)).chain([message.to_message()]);
        let (answer, question) = Answer::begin(messages.collect(), options.thinking(self.thinking));
        model.ask(question);
        self.answer = Some(answer);
        self.chat.turns.push(Turn { message, reply });
        self.storage.cancel_opening();
        self.clear_draft_errors();
        self.storage.save(&self.chat);
        true
    }

    pub fn stop(&mut self) {
        if self.is_replying() {
            self.end_reply(End::Stopped);
        }
    }

    pub fn new_chat(&mut self) {
        self.clear_draft_errors();
        self.storage.open_new(&self.chat);
        self.switch_if_ready();
    }

    /// The chat replaces the open one once it has been read, unless the user goes on with the open one meanwhile.
    pub fn open_chat(&mut self, id: &ChatId) {
        if *id == self.chat.id {
            self.storage.cancel_opening();
        } else {
            self.clear_draft_errors();
            self.storage.open(id, &self.chat);
        }
    }

    pub fn delete_chat(&mut self, id: &ChatId) {
        if *id == self.chat.id {
            self.picture_reader = PictureReader::default();
            self.new_chat();
        }
        self.storage.delete(id);
    }

    /// A chat is not left while pictures for its draft are being read, or they would land in the next one.
    fn switch_if_ready(&mut self) {
        if !self.picture_reader.is_reading()
            && let Some(chat) = self.storage.take_opened(&self.chat)
        {
            self.stop();
            self.storage.switch(&self.chat, &chat);
            self.chat = chat;
        }
    }

    fn end_reply(&mut self, end: End) {
        self.answer = None;
        let is_taken_back = self.chat.end_reply(end.clone());
        self.refusal = match end {
            End::Failed(error) if is_taken_back => Some(error),
            End::CutOff if is_taken_back => Some("The message leaves no room for a reply. Shorten it.".into()),
            _ => None,
        };
        self.storage.save(&self.chat);
    }

    fn clear_draft_errors(&mut self) {
        self.refusal = None;
        self.picture_reader.failures.clear();
    }

    fn settings(&self) -> Settings {
        let open_chat = (!self.chat.is_empty()).then(|| self.chat.id.clone());
        // The chat of the last run is still being read in the first frames.
        let chat = self.storage.opening().cloned().or(open_chat);
        let chat = chat.or_else(|| self.storage.other_windows_chat().cloned());
        Settings { model: self.last_model.clone(), chat, thinking: self.thinking }
    }
}
