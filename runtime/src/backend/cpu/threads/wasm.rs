//! The threads that a host lends to a wasm module, which cannot start any itself.
//!
//! The host instantiates the module again on the same memory, in another worker, and there makes a [`LentThread`].
//! A pool borrows such threads and gives them back. They end only when the host ends their workers.

use std::{
    cell::Cell,
    io,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicBool, Ordering::SeqCst, fence},
    },
    thread::{self, Thread},
};

/// Wasm has no clock, so a wait is counted in spins. With a quarter of these, two threads decode a fifth slower.
const MAX_SPINS: u32 = 1 << 16;
const MIN_SPINS: u32 = 1 << 12;

/// The lent threads that no pool has.
static SPARE: Mutex<Vec<Arc<Mailbox>>> = Mutex::new(Vec::new());
/// The module's first thread, which calls every pool.
static CALLER: OnceLock<Thread> = OnceLock::new();
/// Why a lent thread has stopped, if one has.
static FAILURE: OnceLock<String> = OnceLock::new();

thread_local! {
    /// How long this thread's next wait spins before it sleeps.
    static SPINS: Cell<u32> = const { Cell::new(MAX_SPINS) };
}

type Work = Box<dyn FnOnce() + Send>;

/// How a pool reaches a lent thread.
struct Mailbox {
    thread: Thread,
    /// What it should do next.
    work: Mutex<Option<Work>>,
    is_busy: AtomicBool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A thread that the host gives to the CPU back end for good.
pub struct LentThread(Arc<Mailbox>);

impl LentThread {
    /// Offers the calling thread to later loads. It must go on to [`Self::serve`].
    pub fn enrol() -> Self {
        let mailbox = Mailbox { thread: thread::current(), work: Mutex::new(None), is_busy: AtomicBool::new(false) };
        let mailbox = Arc::new(mailbox);
        lock(&SPARE).push(mailbox.clone());
        Self(mailbox)
    }

    /// Works for whichever pool borrows it, and sleeps otherwise.
    pub fn serve(&self) -> ! {
        loop {
            let Some(work) = lock(&self.0.work).take() else {
                thread::park();
                continue;
            };
            work();
            self.0.is_busy.store(false, SeqCst);
            wake_caller();
        }
    }
}

/// The caller, and every lent thread that no pool has.
pub fn default_threads() -> usize {
    lock(&SPARE).len() + 1
}

/// Tells the thread that waits for this lent one that it has panicked or trapped. That thread then panics too.
///
/// Wasm does not unwind, so it would otherwise wait for ever. Only the first reason is kept.
pub fn report_thread_failure(reason: String) {
    _ = FAILURE.set(reason);
    wake_caller();
}

pub struct Worker(Arc<Mailbox>);

impl Worker {
    pub fn start(work: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        CALLER.get_or_init(thread::current);
        let mailbox = lock(&SPARE).pop().ok_or_else(|| io::Error::other("the host has lent too few"))?;
        mailbox.is_busy.store(true, SeqCst);
        *lock(&mailbox.work) = Some(Box::new(work));
        mailbox.thread.unpark();
        Ok(Self(mailbox))
    }

    /// Ends its sleep in [`wait_for_work`].
    pub fn wake(&self) {
        self.0.thread.unpark();
    }

    pub fn join(self) {
        wait_for_workers(|| !self.0.is_busy.load(SeqCst));
        lock(&SPARE).push(self.0);
    }
}

/// A worker spins, and later sleeps, until `has_work`.
pub fn wait_for_work(has_work: impl Fn() -> bool) {
    spin_until(&has_work);
    while !has_work() {
        thread::park();
    }
}

/// The pool's caller spins, and later sleeps, until `are_done`. Whoever makes that true must call [`wake_caller`].
pub fn wait_for_workers(are_done: impl Fn() -> bool) {
    spin_until(&are_done);
    while !are_done() {
        if let Some(reason) = FAILURE.get() {
            panic!("a thread failed: {reason}");
        }
        thread::park();
    }
}

pub fn wake_caller() {
    if let Some(caller) = CALLER.get() {
        caller.unpark();
    }
}

/// Spins until `done`, or for a moment.
///
/// Wasm cannot offer its core to another thread except by sleeping. Where threads outnumber the free cores, a spin
/// only keeps the awaited thread off its core. So each spin that fails halves the next, and each other lengthens it.
fn spin_until(done: impl Fn() -> bool) {
    let spins = SPINS.get();
    for _ in 0..spins {
        if done() {
            SPINS.set((spins + spins / 16).min(MAX_SPINS));
            return;
        }
        // Wasm has no pause instruction. A fence also waits without using the core's units.
        fence(SeqCst);
    }
    SPINS.set((spins / 2).max(MIN_SPINS));
}
