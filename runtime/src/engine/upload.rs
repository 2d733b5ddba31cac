//! Reads, repacks and uploads weights a chunk at a time, so that a model is never in memory twice.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
};

use crate::{Result, backend::Device, error::error, sort::sort_by_key, weights::Stack};

pub(crate) async fn upload(
    device: &dyn Device,
    stacks: &[Stack],
    threads: usize,
    progress: &(dyn Fn(u64, u64) -> Result<()> + Sync),
) -> Result<()> {
    let total = stacks.iter().map(Stack::bytes).sum();
    let done = AtomicU64::new(0);
    // The largest is taken first, so that no thread is left with it at the end.
    let mut waiting: Vec<_> = stacks.iter().enumerate().collect();
    sort_by_key(&mut waiting, |(_, stack)| stack.bytes());
    let waiting = Mutex::new(waiting);
    let take_next = || waiting.lock().ok()?.pop();
    let work = async || {
        while let Some((index, stack)) = take_next() {
            for chunk in stack.load_chunks() {
                let bands = stack.read(&chunk).await?;
                device.upload(index, chunk.first_band, &bands).await?;
                let bytes = bands.len() as u64;
                let before = done.fetch_add(bytes, Relaxed);
                progress(before + bytes, total)?;
            }
        }
        Ok(())
    };
    // A browser loads on one thread, which must not block.
    if threads == 1 {
        return work().await;
    }
    let work = || {
        let outcome = pollster::block_on(work());
        // After a failure, the other threads take no more.
        if outcome.is_err()
            && let Ok(mut waiting) = waiting.lock()
        {
            waiting.clear();
        }
        outcome
    };
    thread::scope(|scope| {
        // Where a thread cannot be started, the others do its share.
        let helpers: Vec<_> =
            (1..threads).filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok()).collect();
        let joined = |helper: thread::ScopedJoinHandle<_>| {
            helper.join().unwrap_or_else(|_| Err(error!(Device, "a loader failed")))
        };
        let own = work();
        helpers.into_iter().map(joined).fold(own, Result::and)
    })
}
