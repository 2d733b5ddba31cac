//! The requests for one model: how many may be there, and the threads that do their slow work.

use std::sync::Arc;

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokmill::Cancel;

use super::errors::Refusal;

/// A body of more bytes than this is large.
const LARGE_BODY_BYTES: usize = 512 << 10;

pub struct Queue {
    /// There is a permit for each request that may be running or waiting.
    places: Arc<Semaphore>,
    threads: Arc<Semaphore>,
    large_body_turn: Arc<Semaphore>,
}

impl Queue {
    pub fn new(places: usize, threads: usize) -> Self {
        Self {
            places: Arc::new(Semaphore::new(places)),
            threads: Arc::new(Semaphore::new(threads)),
            large_body_turn: Arc::new(Semaphore::new(1)),
        }
    }

    /// A request has its place for as long as it keeps the permit.
    pub fn admit(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let full =
            |_| Refusal::new(StatusCode::TOO_MANY_REQUESTS, Some("queue_full"), "the queue is full; try again soon");
        self.places.clone().try_acquire_owned().map_err(full)
    }

    /// Runs `work` on another thread when its turn comes. Dropping the future drops work that has not begun.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let thread = self.threads.clone().acquire_owned().await.map_err(Refusal::internal)?;
        let working = tokio::task::spawn_blocking(move || {
            let _thread = thread;
            work()
        });
        working.await.map_err(Refusal::internal)?
    }

    /// As [`Self::run`], for work that makes a prompt of a body of `bytes`.
    ///
    /// That takes ten times the body's size in memory, or more. So large bodies take turns, which also leaves the
    /// other threads to ordinary requests.
    pub async fn prepare<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        if bytes <= LARGE_BODY_BYTES {
            return self.run(work).await;
        }
        let turn = self.large_body_turn.clone().acquire_owned().await.map_err(Refusal::internal)?;
        let working = self.run(move || {
            let _turn = turn;
            let outcome = work();
            release_freed_memory();
            outcome
        });
        working.await
    }
}

/// glibc keeps what a thread has freed for that thread, and the next large body may come to another.
fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and locks each arena that it trims.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// A client that leaves drops its request's future or stream. That holds one of these, so its work is cancelled.
pub struct CancelOnDrop(pub Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}
