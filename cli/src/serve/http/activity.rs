//! Whether a connection waits for its client, and since when. That decides which connections may be closed early.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll},
    time::Instant,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

/// How far a connection's request has come.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// There is no request, or only a part of its headers.
    Idle,
    Uploading,
    Answering,
}

/// A wait for a client. The least is the first to be given up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    /// Whether closing the connection would cut off a request or a response.
    is_midway: bool,
    pub since: Instant,
}

pub struct Activity(Mutex<State>);

struct State {
    stage: Stage,
    /// When the stage began or the client last took some bytes. Bytes that it sends do not count, since a trickle of
    /// them could keep a connection for ever.
    since: Instant,
    is_write_blocked: bool,
}

impl Activity {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(State { stage: Stage::Idle, since: Instant::now(), is_write_blocked: false })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn stage(&self) -> Stage {
        self.state().stage
    }

    pub fn enter(&self, stage: Stage) {
        let mut state = self.state();
        state.stage = stage;
        state.since = Instant::now();
    }

    /// `None` while it is the client that waits.
    pub fn wait(&self) -> Option<Wait> {
        let State { stage, since, is_write_blocked } = *self.state();
        let is_midway = is_write_blocked || stage == Stage::Uploading;
        (is_midway || stage == Stage::Idle).then_some(Wait { is_midway, since })
    }

    fn note_write(&self, outcome: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        let mut state = self.state();
        let goes_on_waiting = state.is_write_blocked && outcome.is_pending();
        if !goes_on_waiting {
            state.since = Instant::now();
        }
        state.is_write_blocked = outcome.is_pending();
        outcome
    }
}

/// A socket that tells its connection's [`Activity`] whether the client reads what is written.
pub struct WatchedSocket {
    pub socket: TcpStream,
    pub activity: Arc<Activity>,
}

impl AsyncRead for WatchedSocket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, into: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, into)
    }
}

impl AsyncWrite for WatchedSocket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.socket).poll_write(context, bytes);
        self.activity.note_write(outcome)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.socket).poll_write_vectored(context, slices);
        self.activity.note_write(outcome)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
