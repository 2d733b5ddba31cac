//! Worker threads that share a loop with the caller.
//!
//! A decode step has hundreds of loops of some microseconds each, less than it takes to wake a thread. So workers
//! spin between loops, and sleep only after a while without one. While they spin, they fetch the weights of the next.

use std::{
    hint::spin_loop,
    ops::Range,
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
/// What a worker fetches ahead must stay in its L2 cache.
const AHEAD_BYTES: usize = 384 << 10;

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
    /// For each thread, the next task of its share of the loop.
    cursors: Vec<Cursor>,
}

/// On cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Cursor(AtomicUsize);

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    count: usize,
    /// The addresses that the next long loop will share out in the same way.
    ahead: Range<usize>,
    panicked: AtomicBool,
}

impl Job<'_> {
    /// A thread takes its own share first, in order, so that it reads memory as one stream. Then it helps the others.
    fn work(&self, thread: usize, cursors: &[Cursor]) {
        let tasks = (thread..cursors.len()).chain(0..thread).flat_map(|owner| {
            let (Cursor(cursor), end) = (&cursors[owner], share(self.count, owner, cursors.len()).end);
            // Looking first leaves the line of a finished share in every cache.
            let take = move || (cursor.load(Relaxed) < end).then(|| cursor.fetch_add(1, Relaxed));
            std::iter::from_fn(take).take_while(move |&index| index < end)
        });
        if catch_unwind(AssertUnwindSafe(|| tasks.for_each(self.task))).is_err() {
            self.panicked.store(true, Relaxed);
        }
    }
}

fn share(count: usize, thread: usize, threads: usize) -> Range<usize> {
    (count * thread).div_ceil(threads)..(count * (thread + 1)).div_ceil(threads)
}

impl Pool {
    /// The caller is one of the `threads`.
    pub fn new(threads: usize) -> Result<Self> {
        let cursors = (0..threads).map(|_| Cursor::default()).collect();
        let mut pool = Self { shared: Arc::new(Shared { cursors, ..Shared::default() }), workers: Vec::new() };
        for thread in 1..threads {
            let shared = pool.shared.clone();
            let worker = thread::Builder::new().name("tokmill".into()).spawn(move || serve(&shared, thread));
            pool.workers.push(worker.map_err(|cause| error!(Device, "cannot start {threads} threads: {cause}"))?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Calls `task` once with each index below `count`, and returns when all are done.
    pub fn run(&mut self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        self.run_before(0..0, count, task);
    }

    /// As [`Self::run`], ahead of a loop that reads the memory at the addresses `ahead`.
    pub fn run_before(&mut self, ahead: Range<usize>, count: usize, task: &(dyn Fn(usize) + Sync)) {
        if count <= 1 || self.workers.is_empty() {
            return (0..count).for_each(task);
        }
        let (job, shared) = (Job { task, count, ahead, panicked: false.into() }, &*self.shared);
        for (thread, Cursor(cursor)) in shared.cursors.iter().enumerate() {
            cursor.store(share(count, thread, self.threads()).start, Relaxed);
        }
        shared.job.store(ptr::from_ref(&job).cast_mut().cast(), SeqCst);
        shared.generation.fetch_add(1, SeqCst);
        self.workers.iter().take(count - 1).for_each(|worker| worker.thread().unpark());
        job.work(0, &shared.cursors);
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

fn serve(shared: &Shared, thread: usize) {
    let (mut seen, mut ahead) = (0, (0..0).step_by(1));
    loop {
        while shared.generation.load(Relaxed) == seen && ahead.len() > 0 {
            ahead.by_ref().take(8).for_each(prefetch);
        }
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
            job.work(thread, &shared.cursors);
            if !job.ahead.is_empty() {
                let own = share(job.ahead.len(), thread, shared.cursors.len());
                let start = job.ahead.start + own.start;
                ahead = (start..start + own.len().min(AHEAD_BYTES)).step_by(64);
            }
        }
        shared.inside.fetch_sub(1, SeqCst);
    }
}

fn prefetch(_address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it may have any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(ptr::without_provenance(_address));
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
