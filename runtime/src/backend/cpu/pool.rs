//! Worker threads that share a loop with the caller.
//!
//! A decode step has hundreds of loops of some microseconds each, less than it takes to wake a thread. So workers
//! spin between loops, and sleep only after a while without one. While they spin, they fetch the weights of the next.
//!
//! The caller publishes a pointer to a job on its own stack, and works on it too. When no task is left to take, it
//! clears the pointer and waits for the workers that are still inside. Only then does the job go away.

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    ptr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::*},
    },
};

use super::{
    simd::CACHE_LINE_BYTES,
    threads::{Worker, wait_for_work, wait_for_workers, wake_caller},
};
use crate::{Result, error::error};

/// The most that a worker prefetches for the next loop. It must stay in the worker's L2 cache.
const MAX_PREFETCH_BYTES: usize = 384 << 10;
/// A worker prefetches this much between two checks for a new loop.
const PREFETCH_BURST_BYTES: usize = 8 * CACHE_LINE_BYTES;

pub(super) struct Pool {
    board: Arc<Board>,
    workers: Vec<Worker>,
}

/// Where the caller posts its loops, and the workers watch for them.
#[derive(Default)]
struct Board {
    /// The current loop, or null.
    job: AtomicPtr<Job<'static>>,
    /// Counts the loops, so that a worker joins each once.
    generation: AtomicUsize,
    /// The number of workers that may be using `job`.
    inside: AtomicUsize,
    stopping: AtomicBool,
    /// One for each thread.
    cursors: Vec<Cursor>,
}

/// The next task in one thread's share of the loop. It has cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Cursor(AtomicUsize);

impl Cursor {
    /// Takes the next task, unless the share has reached `end`.
    fn take(&self, end: usize) -> Option<usize> {
        // Reading first lets the line of a finished share stay in every core's cache.
        if self.0.load(Relaxed) >= end {
            return None;
        }
        let index = self.0.fetch_add(1, Relaxed);
        (index < end).then_some(index)
    }
}

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    count: usize,
    /// The addresses that the next long loop will read, and share out in the same way.
    next_reads: Range<usize>,
    panicked: AtomicBool,
}

impl Job<'_> {
    /// Runs tasks until none is left to take, and notes a panic.
    fn work(&self, thread: usize, cursors: &[Cursor]) {
        if catch_unwind(AssertUnwindSafe(|| self.run_tasks(thread, cursors))).is_err() {
            self.panicked.store(true, Relaxed);
        }
    }

    /// A thread takes its own share first, in order, so that it reads memory as one stream. Then it helps the others.
    fn run_tasks(&self, thread: usize, cursors: &[Cursor]) {
        let threads = cursors.len();
        for owner in (thread..threads).chain(0..thread) {
            let end = share(self.count, owner, threads).end;
            while let Some(index) = cursors[owner].take(end) {
                (self.task)(index);
            }
        }
    }

    /// The addresses that `thread` should prefetch: the start of its share of the next reads.
    fn prefetch_range(&self, thread: usize, threads: usize) -> Range<usize> {
        let own = share(self.next_reads.len(), thread, threads);
        let start = self.next_reads.start + own.start;
        start..start + own.len().min(MAX_PREFETCH_BYTES)
    }
}

/// One thread's part of `count` items.
fn share(count: usize, thread: usize, threads: usize) -> Range<usize> {
    (count * thread).div_ceil(threads)..(count * (thread + 1)).div_ceil(threads)
}

impl Pool {
    /// The caller is one of the `threads`.
    pub fn new(threads: usize) -> Result<Self> {
        let cursors = (0..threads).map(|_| Cursor::default()).collect();
        let board = Arc::new(Board { cursors, ..Board::default() });
        // If a thread cannot start, dropping the pool stops those that did.
        let mut pool = Self { board, workers: Vec::new() };
        for thread in 1..threads {
            let board = pool.board.clone();
            let started = Worker::start(move || serve(&board, thread));
            let worker = started.map_err(|cause| error!(Device, "cannot start {threads} threads: {cause}"))?;
            pool.workers.push(worker);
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

    /// As [`Self::run`]. Afterwards the idle workers prefetch `next_reads`, the addresses that a later loop reads.
    pub fn run_before(&mut self, next_reads: Range<usize>, count: usize, task: &(dyn Fn(usize) + Sync)) {
        if count <= 1 || self.workers.is_empty() {
            for index in 0..count {
                task(index);
            }
            return;
        }
        let job = Job { task, count, next_reads, panicked: AtomicBool::new(false) };
        self.post(&job);
        job.work(0, &self.board.cursors);
        self.withdraw();
        if job.panicked.load(Relaxed) {
            resume_unwind(Box::new("a task panicked"));
        }
    }

    /// Shows a job to the workers, and wakes as many as it has tasks for. It must live until [`Self::withdraw`]
    /// returns.
    fn post(&self, job: &Job) {
        for (thread, Cursor(cursor)) in self.board.cursors.iter().enumerate() {
            cursor.store(share(job.count, thread, self.threads()).start, Relaxed);
        }
        self.board.job.store(ptr::from_ref(job).cast_mut().cast(), SeqCst);
        self.board.generation.fetch_add(1, SeqCst);
        for worker in self.workers.iter().take(job.count - 1) {
            worker.wake();
        }
    }

    /// Hides the job, and waits for the workers that have seen it. One that the system has set aside before it saw the
    /// job holds nothing up.
    fn withdraw(&self) {
        self.board.job.store(ptr::null_mut(), SeqCst);
        wait_for_workers(|| self.board.inside.load(SeqCst) == 0);
    }

    /// Calls `task` once with each item and its index.
    pub fn for_each<T: Send>(&mut self, items: impl Iterator<Item = T>, task: impl Fn(usize, T) + Sync) {
        // Each lock is taken once, to move its item to whichever thread has the task.
        let items: Vec<_> = items.map(|item| Mutex::new(Some(item))).collect();
        self.run(items.len(), &|index| {
            let item = items[index].lock().ok().and_then(|mut item| item.take());
            if let Some(item) = item {
                task(index, item);
            }
        });
    }
}

/// The life of a worker.
fn serve(board: &Board, thread: usize) {
    let mut seen_generation = 0;
    let mut to_prefetch = 0..0;
    loop {
        while !to_prefetch.is_empty() && board.generation.load(Relaxed) == seen_generation {
            prefetch_burst(&mut to_prefetch);
        }
        wait_for_work(|| board.generation.load(SeqCst) != seen_generation);
        seen_generation = board.generation.load(SeqCst);
        if board.stopping.load(SeqCst) {
            return;
        }
        board.inside.fetch_add(1, SeqCst);
        // SAFETY: `withdraw` clears the pointer and waits until nobody is inside, and only then is the job dropped.
        if let Some(job) = unsafe { board.job.load(SeqCst).as_ref() } {
            job.work(thread, &board.cursors);
            if !job.next_reads.is_empty() {
                to_prefetch = job.prefetch_range(thread, board.cursors.len());
            }
        }
        if board.inside.fetch_sub(1, SeqCst) == 1 {
            wake_caller();
        }
    }
}

/// Prefetches the first few lines of `addresses`, and removes them from it.
fn prefetch_burst(addresses: &mut Range<usize>) {
    let end = addresses.end.min(addresses.start + PREFETCH_BURST_BYTES);
    for address in (addresses.start..end).step_by(CACHE_LINE_BYTES) {
        prefetch(address);
    }
    addresses.start = end;
}

/// Asks for a line to be brought into the L2 cache, on x86-64 and in wasm only.
fn prefetch(_address: usize) {
    #[cfg(target_family = "wasm")]
    // SAFETY: wasm has no such hint, so the line is read. Its memory never shrinks, so the address stays readable.
    unsafe {
        ptr::without_provenance::<u8>(_address).read_volatile();
    }
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it may have any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(ptr::without_provenance(_address));
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.stopping.store(true, SeqCst);
        self.board.generation.fetch_add(1, SeqCst);
        for worker in self.workers.drain(..) {
            worker.wake();
            worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{thread, time::Duration};

    use super::*;

    /// Longer than an idle worker spins.
    const NAP: Duration = Duration::from_millis(3);

    #[test]
    fn each_task_runs_once_whether_workers_spin_or_sleep() {
        let mut pool = Pool::new(4).unwrap();
        for count in 0..300 {
            let mut runs = vec![0; count];
            pool.for_each(runs.iter_mut(), |index, runs| *runs += index + 1);
            assert!(runs.into_iter().eq(1..=count));
            if count % 50 == 0 {
                thread::sleep(NAP);
            }
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_spares_the_pool() {
        let mut pool = Pool::new(3).unwrap();
        let outcome = catch_unwind(AssertUnwindSafe(|| pool.run(9, &|index| assert_ne!(index, 7))));
        assert!(outcome.is_err());
        let done = AtomicUsize::new(0);
        pool.run(9, &|_| {
            done.fetch_add(1, SeqCst);
        });
        assert_eq!(done.into_inner(), 9);
    }
}
