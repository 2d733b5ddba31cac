//! What the libraries log, kept for the window to show.

use std::sync::{Mutex, MutexGuard, PoisonError};

use log::{Level, LevelFilter, Log, Metadata, Record};

use super::Wake;

const MAX_LINES: usize = 20;

/// The crates whose messages are shown, each with the least severe level that counts.
///
/// Only wgpu's log has what Metal's compiler says of a kernel, and only rfd's has why a file dialog did not open.
const SOURCES: [(&str, Level); 3] = [("tokmill", Level::Warn), ("wgpu_core", Level::Error), ("rfd", Level::Error)];

const MUTED_MODULES: [&str; 2] = [
    // Without a portal rfd tries zenity, so only a failure of that is worth showing.
    "rfd::backend::xdg_desktop_portal::portal",
    // It warns of dropped turns. The transcript marks those, in the chat to which they belong.
    "tokmill::api::session",
];

pub struct Warnings {
    lines: Mutex<Vec<String>>,
    wake: Wake,
}

impl Warnings {
    /// Makes the list, and installs it as the process's logger.
    pub fn install(wake: Wake) -> &'static Self {
        let warnings = Box::leak(Box::new(Self { lines: Mutex::default(), wake }));
        if log::set_logger(warnings).is_ok() {
            log::set_max_level(LevelFilter::Warn);
        }
        warnings
    }

    /// The lines, oldest first. They are a copy, so that the code that draws them can log without a deadlock.
    pub fn lines(&self) -> Vec<String> {
        self.lock().clone()
    }

    pub fn clear(&self) {
        self.lock().clear();
    }

    fn lock(&self) -> MutexGuard<'_, Vec<String>> {
        self.lines.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Log for Warnings {
    fn enabled(&self, metadata: &Metadata) -> bool {
        let target = metadata.target();
        if MUTED_MODULES.iter().any(|module| target.starts_with(module)) {
            return false;
        }
        SOURCES.iter().any(|&(source, level)| metadata.level() <= level && target.starts_with(source))
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let line = record.args().to_string();
        let mut lines = self.lock();
        // A repeated line moves to the end.
        lines.retain(|kept| *kept != line);
        if lines.len() == MAX_LINES {
            lines.remove(0);
        }
        lines.push(line);
        drop(lines);
        (self.wake)();
    }

    fn flush(&self) {}
}
