//! The system's threads.

use std::{
    hint::spin_loop,
    io,
    num::NonZero,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// How long an idle worker spins before it sleeps.
const SPIN_TIME: Duration = Duration::from_millis(1);
/// How often a spinning thread checks its condition before it offers its core to another. That takes some microseconds.
const SPINS_BEFORE_YIELD: usize = 512;

/// One for each physical core. A core's second thread shares its vector units and its memory traffic.
pub fn default_threads() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get).min(num_cpus::get_physical())
}

pub struct Worker(JoinHandle<()>);

impl Worker {
    pub fn start(work: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        thread::Builder::new().name("tokmill".into()).spawn(work).map(Self)
    }

    /// Ends its sleep in [`wait_for_work`].
    pub fn wake(&self) {
        self.0.thread().unpark();
    }

    pub fn join(self) {
        let _ = self.0.join();
    }
}

/// A worker spins, and later sleeps, until `has_work`.
pub fn wait_for_work(has_work: impl Fn() -> bool) {
    let idle_since = Instant::now();
    while !spin_until(&has_work) {
        if idle_since.elapsed() > SPIN_TIME {
            thread::park();
        }
    }
}

/// The pool's caller waits until `are_done`.
pub fn wait_for_workers(are_done: impl Fn() -> bool) {
    while !spin_until(&are_done) {}
}

/// Here the caller never sleeps.
pub fn wake_caller() {}

/// Spins for a moment, and says whether `done` came true. If not, it offers the core to the thread that is awaited.
fn spin_until(done: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS_BEFORE_YIELD {
        if done() {
            return true;
        }
        spin_loop();
    }
    thread::yield_now();
    false
}
