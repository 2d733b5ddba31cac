//! Standard input, which is neither waited for nor left unread without a word.

use std::{
    io::{self, IsTerminal, Read},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use crate::report::say;

/// A longer wait is explained, since a program may have inherited a pipe that nobody will ever close.
const SILENT_WAIT: Duration = Duration::from_secs(2);
/// A parent with nothing to send closes the pipe only after it has started the program.
const TIME_TO_CLOSE: Duration = Duration::from_millis(250);
const PEEK_INTERVAL: Duration = Duration::from_millis(5);
const EMPTY_FILE: &str = if cfg!(windows) { "NUL" } else { "/dev/null" };
const END_KEYS: &str = if cfg!(windows) { "Ctrl-Z and Enter" } else { "Ctrl-D" };

pub(super) fn read_all() -> Result<Vec<u8>> {
    let (reading, has_ended) = mpsc::channel::<()>();
    thread::Builder::new().spawn(move || {
        if has_ended.recv_timeout(SILENT_WAIT) == Err(RecvTimeoutError::Timeout) {
            explain_wait();
        }
    })?;
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).context("standard input")?;
    drop(reading);
    Ok(bytes)
}

fn explain_wait() {
    if io::stdin().is_terminal() {
        say(format_args!("Reading standard input, which {END_KEYS} will end."));
    } else {
        say(format_args!("Waiting for standard input to end. If none will come, redirect it from {EMPTY_FILE}."));
    }
}

/// Warns unless standard input is empty. It reads nothing, since a shell's `while read` loop may need the rest.
pub fn warn_if_unread(reason: &str) {
    if io::stdin().is_terminal() {
        return;
    }
    let start = Instant::now();
    while peek() == State::Idle && start.elapsed() < TIME_TO_CLOSE {
        thread::sleep(PEEK_INTERVAL);
    }
    if peek() != State::Empty {
        say(format_args!("warning: standard input is left unread, since {reason}"));
    }
}

#[derive(PartialEq)]
enum State {
    /// It has nothing, and nothing can come.
    Empty,
    /// It has nothing yet, but it is open.
    Idle,
    HasBytes,
}

#[cfg(unix)]
fn peek() -> State {
    let mut request = libc::pollfd { fd: libc::STDIN_FILENO, events: libc::POLLIN, revents: 0 };
    // SAFETY: the list is the one request above.
    let ready = unsafe { libc::poll(&raw mut request, 1, 0) };
    if ready == 0 {
        return State::Idle;
    }
    let mut bytes: libc::c_int = 0;
    // SAFETY: FIONREAD writes one int. Where it fails, as on /dev/null, the count stays 0.
    unsafe { libc::ioctl(libc::STDIN_FILENO, libc::FIONREAD, &raw mut bytes) };
    if bytes == 0 { State::Empty } else { State::HasBytes }
}

#[cfg(windows)]
fn peek() -> State {
    use std::{
        fs::File,
        io::Seek,
        os::windows::io::{AsHandle, AsRawHandle},
        ptr::null_mut,
    };

    use windows_sys::Win32::System::Pipes::PeekNamedPipe;

    let Ok(handle) = io::stdin().as_handle().try_clone_to_owned() else { return State::Empty };
    let mut bytes = 0;
    // SAFETY: the handle is open, and the call writes only the count.
    let is_open_pipe =
        unsafe { PeekNamedPipe(handle.as_raw_handle(), null_mut(), 0, null_mut(), &raw mut bytes, null_mut()) } != 0;
    if is_open_pipe {
        return if bytes == 0 { State::Idle } else { State::HasBytes };
    }
    let mut file = File::from(handle);
    match (file.stream_position(), file.metadata()) {
        (Ok(position), Ok(metadata)) if position < metadata.len() => State::HasBytes,
        _ => State::Empty,
    }
}
