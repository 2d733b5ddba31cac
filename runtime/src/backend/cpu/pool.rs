//! Worker threads that share a loop with the caller.
//!
//! A decode step has hundreds of loops of some microseconds each, less than it takes to wake a thread. So workers
//! spin between loops, and sleep only after a while without one.

use std::{
    hint::spin_loop,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    ptr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::*},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use crate::{Result, error::error};

const SPIN: Duration = Duration::from_millis(1);

pub(super) struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    /// The current loop, or null.
    job: AtomicPtr<Job<'static>>,
    /// Counts the loops, so that a worker joins each once.
    generation: AtomicUsize,
    /// Workers that may be using `job`.
    inside: AtomicUsize,
    stopping: AtomicBool,
}

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    count: usize,
    next: AtomicUsize,
    panicked: AtomicBool,
}

impl Job<'_> {
    fn work(&self) {
        let tasks = std::iter::repeat_with(|| self.next.fetch_add(1, Relaxed)).take_while(|&index| index < self.count);
        if catch_unwind(AssertUnwindSafe(|| tasks.for_each(self.task))).is_err() {
            self.panicked.store(true, Relaxed);
        }
    }
}

impl Pool {
    /// The caller is one of the `threads`.
    pub fn new(threads: usize) -> Result<Self> {
        let mut pool = Self { shared: Arc::default(), workers: Vec::new() };
        for _ in 1..threads {
            let shared = pool.shared.clone();
            let worker = thread::Builder::new().name("tokmill".into()).spawn(move || serve(&shared));
            pool.workers.push(worker.map_err(|cause| error!(Device, "cannot start {threads} threads: {cause}"))?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Calls `task` once with each index below `count`, and returns when all are done.
    pub fn run(&mut self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        if count <= 1 || self.workers.is_empty() {
            return (0..count).for_each(task);
        }
        let (job, shared) = (Job { task, count, next: 0.into(), panicked: false.into() }, &*self.shared);
        shared.job.store(ptr::from_ref(&job).cast_mut().cast(), SeqCst);
        shared.generation.fetch_add(1, SeqCst);
        self.workers.iter().take(count - 1).for_each(|worker| worker.thread().unpark());
        job.work();
        // A worker that the system has set aside need not be waited for, unless it is in the middle of a task.
        shared.job.store(ptr::null_mut(), SeqCst);
        while !spin_until(|| shared.inside.load(SeqCst) == 0) {}
        if job.panicked.load(Relaxed) {
            resume_unwind(Box::new("a task panicked"));
        }
    }

    /// Calls `task` once with each item and its index.
    pub fn for_each<T: Send>(&mut self, items: impl Iterator<Item = T>, task: impl Fn(usize, T) + Sync) {
        let items: Vec<_> = items.map(|item| std::sync::Mutex::new(Some(item))).collect();
        self.run(items.len(), &|index| {
            if let Some(item) = items[index].lock().ok().and_then(|mut item| item.take()) {
                task(index, item);
            }
        });
    }
}

fn serve(shared: &Shared) {
    let mut seen = 0;
    loop {
        let idle_since = Instant::now();
        while !spin_until(|| shared.generation.load(SeqCst) != seen) {
            if idle_since.elapsed() > SPIN {
                thread::park();
            }
        }
        seen = shared.generation.load(SeqCst);
        if shared.stopping.load(SeqCst) {
            return;
        }
        shared.inside.fetch_add(1, SeqCst);
        // SAFETY: `run` clears the pointer, then waits until nobody is inside, and only then drops the job.
        if let Some(job) = unsafe { shared.job.load(SeqCst).as_ref() } {
            job.work();
        }
        shared.inside.fetch_sub(1, SeqCst);
    }
}

/// Spins for some microseconds. If that is in vain, offers the core to whichever thread is being waited for.
fn spin_until(done: impl Fn() -> bool) -> bool {
    for _ in 0..512 {
        if done() {
            return true;
        }
        spin_loop();
    }
    thread::yield_now();
    false
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
        self.shared.generation.fetch_add(1, SeqCst);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            let _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_task_runs_once_whether_workers_spin_or_sleep() {
        let mut pool = Pool::new(4).unwrap();
        for count in 0..300 {
            let mut runs = vec![0; count];
            pool.for_each(runs.iter_mut(), |index, runs| *runs += index + 1);
            assert!(runs.into_iter().eq(1..=count));
            if count % 50 == 0 {
                thread::sleep(3 * SPIN);
            }
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_spares_the_pool() {
        let mut pool = Pool::new(3).unwrap();
        assert!(catch_unwind(AssertUnwindSafe(|| pool.run(9, &|index| assert_ne!(index, 7)))).is_err());
        let done = AtomicUsize::new(0);
        pool.run(9, &|_| _ = done.fetch_add(1, SeqCst));
        assert_eq!(done.into_inner(), 9);
    }
}
