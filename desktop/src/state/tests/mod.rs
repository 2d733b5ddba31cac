//! Each test has a temporary data folder of its own.

mod models;
mod pictures;
mod replies;
mod storage;
mod switching;

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;
use tokmill::{Backend, GenerateOptions};

use super::{Choice, Reply, Source, State, Wake};

/// A tiny model, whose replies are nonsense.
const BABBLER: &str = "qwen3/model.gguf";
/// With greedy sampling, this model repeats one token until the context is full.
const REPEATER: &str = "mistral/hf";
/// A tiny model that takes pictures.
const SEER: &str = "../vision/qwen35/model.gguf";
const PICTURES: [&str; 2] = ["../vision/qwen35/0.png", "../vision/qwen35/1.png"];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/models").join(name)
}

fn choice(name: &str) -> Choice {
    Choice::new(&fixture(name), Backend::Cpu)
}

fn no_wake() -> Wake {
    Arc::new(|| {})
}

fn wait_until(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < Duration::from_secs(60), "the other thread never got there");
        thread::sleep(Duration::from_millis(1));
    }
}

/// The state of one window.
struct App {
    state: State,
    folder: Arc<TempDir>,
}

impl App {
    fn without_model() -> Self {
        Self::start(new_folder(), None, no_wake())
    }

    fn with(model: &str) -> Self {
        Self::start(new_folder(), Some(model), no_wake())
    }

    fn start(folder: Arc<TempDir>, model: Option<&str>, wake: Wake) -> Self {
        let state = State::start(Some(folder.path().into()), model.map(choice), wake).unwrap();
        let mut app = Self { state, folder };
        app.settle();
        app
    }

    /// A second app on the same data folder.
    fn second_window(&self) -> Self {
        Self::start(self.folder.clone(), None, no_wake())
    }

    fn restart(self) -> Self {
        let folder = self.folder.clone();
        drop(self);
        Self::start(folder, None, no_wake())
    }

    fn poll_until(&mut self, is_done: impl Fn(&State) -> bool) {
        wait_until(|| {
            self.state.poll();
            is_done(&self.state)
        });
    }

    /// Waits until nothing is being loaded, read or generated.
    fn settle(&mut self) {
        self.poll_until(|state| {
            let is_reading = state.storage.opening().is_some() || state.picture_reader.is_reading();
            !is_reading && state.models.loading.is_none() && !state.is_replying()
        });
    }

    fn load(&mut self, model: &str) {
        self.state.models.load(choice(model));
        self.settle();
    }

    fn model(&self) -> Option<Choice> {
        Some(self.state.models.loaded.as_ref()?.choice.clone())
    }

    fn attach(&mut self, files: &[&str]) {
        self.state.attach(files.iter().map(|name| Source::File(fixture(name))).collect());
        self.settle();
    }

    fn send(&mut self, text: &str, options: GenerateOptions) -> bool {
        self.state.chat.draft.text = text.into();
        self.state.send(options.temperature(0.0))
    }

    /// Sends a message, and waits for a short reply.
    fn say(&mut self, text: &str) {
        assert!(self.send(text, GenerateOptions::new().max_tokens(4)));
        self.settle();
    }

    fn ask(&mut self, text: &str) -> Reply {
        self.say(text);
        assert_eq!(self.state.refusal, None);
        self.last_reply().clone()
    }

    fn last_reply(&self) -> &Reply {
        &self.state.chat.turns.last().unwrap().reply
    }
}

impl Drop for App {
    /// Nothing may write to the folder once it has been removed.
    fn drop(&mut self) {
        self.state.close();
    }
}

fn new_folder() -> Arc<TempDir> {
    Arc::new(TempDir::new().unwrap())
}

/// What the worker does when it is let go.
type Release = Box<dyn FnOnce() + Send>;

/// An app whose reply has begun. The model is tiny, so its worker is held until the sender is used or dropped.
fn mid_reply() -> (App, Sender<Release>) {
    /// The worker wakes the window for the dropped messages, and then twice for each token.
    const WAKES_BEFORE_HOLD: usize = 5;

    let (release, released) = mpsc::channel::<Release>();
    let released = Mutex::new(released);
    let is_armed = Arc::new(AtomicBool::new(false));
    let armed = is_armed.clone();
    let wakes = AtomicUsize::new(0);
    let wake = move || {
        let counts = armed.load(Relaxed) && thread::current().name() == Some("model");
        if counts && wakes.fetch_add(1, Relaxed) == WAKES_BEFORE_HOLD {
            let action = released.lock().unwrap().recv();
            action.into_iter().for_each(|action| action());
        }
    };
    let mut app = App::start(new_folder(), Some(REPEATER), Arc::new(wake));
    is_armed.store(true, Relaxed);
    assert!(app.send("Hi", GenerateOptions::new().max_tokens(16)));
    app.poll_until(|state| state.chat.turns[0].reply.has_words());
    (app, release)
}
