//! The model that is loaded, and the one that is to replace it.
//!
//! The device may have no room for both, so the old model goes before the new one loads. It stays until the new one's
//! headers have been checked, which finds most faults. After a later fault, or a cancellation, it is loaded again.

use std::{
    mem,
    path::{self, Path, PathBuf},
    time::Duration,
};

use tokmill::{Backend, Model, ModelBuilder, Progress};

use super::{
    Wake,
    answer::Question,
    worker::{Ending, Report, Traits, Worker},
};

pub const BACKENDS: [Backend; 5] = [Backend::Auto, Backend::Cuda, Backend::Metal, Backend::Wgpu, Backend::Cpu];

/// How long the closing window waits for a worker to release its device.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

/// What the user has asked to load.
#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    /// A hub name or a path.
    pub name: PathBuf,
    pub backend: Backend,
}

impl Choice {
    /// A path is made absolute, since the app may next start in another folder.
    pub fn new(name: &Path, backend: Backend) -> Self {
        let absolute = path::absolute(name).ok().filter(|path| path.exists());
        Self { name: absolute.unwrap_or_else(|| name.into()), backend }
    }

    fn builder(&self) -> ModelBuilder {
        Model::builder(&self.name).backend(self.backend)
    }
}

pub struct Loaded {
    pub choice: Choice,
    pub traits: Traits,
    /// How far the vision tower has loaded. It loads for the first message that needs it.
    pub vision_progress: Option<Progress>,
    worker: Worker,
}

impl Loaded {
    pub(super) fn ask(&self, question: Question) {
        self.worker.ask(question);
    }
}

pub struct Loading {
    pub choice: Choice,
    pub step: Step,
    worker: Worker,
}

#[derive(Clone, Copy)]
pub enum Step {
    Checking,
    /// The old model is finishing a reply.
    Waiting,
    Loading(Option<Progress>),
}

pub struct Models {
    pub loaded: Option<Loaded>,
    pub loading: Option<Loading>,
    /// Why the last load did not succeed, or why the loaded model has gone.
    pub notice: Option<String>,
    /// The model that made way for the one that is loading.
    displaced: Option<Choice>,
    /// Workers that have been told to end, and may still hold memory.
    endings: Vec<Ending>,
    wake: Wake,
}

impl Models {
    pub(super) fn new(wake: Wake) -> Self {
        Self { loaded: None, loading: None, notice: None, displaced: None, endings: Vec::new(), wake }
    }

    pub fn load(&mut self, choice: Choice) {
        self.notice = None;
        self.start(choice.builder(), choice);
    }

    /// Loads a model that was in use before. The user has not asked for that, so nothing is downloaded.
    pub(super) fn restore(&mut self, choice: Choice) {
        self.start(choice.builder().cached_only(), choice);
    }

    pub fn cancel_load(&mut self) {
        if let Some(loading) = &self.loading {
            self.give_up(format!("The load of {} was cancelled.", short_name(&loading.choice.name)));
        }
    }

    /// Takes in what the workers have done since the last call. The loaded model is not replaced during a reply.
    pub(super) fn poll(&mut self, is_replying: bool) {
        self.poll_loading();
        if let Some(loading) = &mut self.loading
            && matches!(loading.step, Step::Waiting)
            && !is_replying
        {
            if let Some(old) = self.loaded.take() {
                self.displaced = Some(old.choice);
                self.endings.push(old.worker.end());
            }
            loading.worker.load_after(mem::take(&mut self.endings));
            loading.step = Step::Loading(None);
        }
        self.poll_loaded();
    }

    /// Gives the workers a moment to let go of their devices, since a driver may crash if the process exits under them.
    pub(super) fn close(&mut self) {
        self.end_loading();
        self.endings.extend(self.loaded.take().map(|loaded| loaded.worker.end()));
        for ending in self.endings.drain(..) {
            ending.wait(CLOSE_TIMEOUT);
        }
    }

    fn start(&mut self, builder: ModelBuilder, choice: Choice) {
        self.end_loading();
        let checks_first = self.loaded.is_some();
        match Worker::start(builder, checks_first, self.wake.clone()) {
            Ok(worker) => self.loading = Some(Loading { choice, step: Step::Checking, worker }),
            Err(error) => self.add_notice(format!("A thread could not be started: {error}")),
        }
    }

    fn poll_loading(&mut self) {
        while let Some(loading) = &mut self.loading
            && let Some(report) = loading.worker.report()
        {
            match report {
                Report::ReadyToLoad => loading.step = Step::Waiting,
                Report::Progress(progress) => loading.step = Step::Loading(Some(progress)),
                Report::Loaded(traits) => self.finish_loading(traits),
                Report::Failed(error) => {
                    let notice = format!("{} could not be loaded: {error}", short_name(&loading.choice.name));
                    self.give_up(notice);
                }
            }
        }
    }

    fn poll_loaded(&mut self) {
        while let Some(loaded) = &mut self.loaded
            && let Some(report) = loaded.worker.report()
        {
            match report {
                Report::Progress(progress) => loaded.vision_progress = Some(progress),
                Report::Failed(error) => {
                    self.loaded = None;
                    self.add_notice(error);
                }
                Report::ReadyToLoad | Report::Loaded(_) => {}
            }
        }
    }

    fn finish_loading(&mut self, traits: Traits) {
        let Some(Loading { choice, worker, .. }) = self.loading.take() else { return };
        self.loaded = Some(Loaded { choice, traits, vision_progress: None, worker });
        self.displaced = None;
    }

    fn give_up(&mut self, notice: String) {
        self.add_notice(notice);
        self.end_loading();
        if let Some(choice) = self.displaced.take() {
            self.restore(choice);
        }
    }

    fn end_loading(&mut self) {
        self.endings.extend(self.loading.take().map(|loading| loading.worker.end()));
    }

    /// If the old model fails to come back, that must not hide why the new one failed.
    fn add_notice(&mut self, notice: String) {
        let lines: Vec<_> = self.notice.take().into_iter().chain([notice]).collect();
        self.notice = Some(lines.join("\n"));
    }
}

/// A model's name without its owner or its folder.
pub fn short_name(model: impl AsRef<Path>) -> String {
    let model = model.as_ref();
    model.file_name().unwrap_or(model.as_os_str()).to_string_lossy().into_owned()
}
