//! The memory that all request bodies share.

use std::collections::BTreeSet;

use prometheus::IntGauge;
use tokio::sync::watch;

/// The smallest claim that waits goes first, so a crowd of large uploads does not hold up an ordinary one.
#[derive(Clone)]
pub struct BodyMemory {
    capacity: usize,
    state: watch::Sender<State>,
    gauge: IntGauge,
}

#[derive(Default)]
struct State {
    reserved: usize,
    waiting: BTreeSet<Claim>,
    claims_so_far: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Claim {
    bytes: usize,
    number: u64,
    /// What its body keeps while it waits.
    held: usize,
}

/// Gives its bytes back when it is dropped, or its turn if it still waits.
pub struct Reservation {
    memory: BodyMemory,
    claim: Claim,
    bytes: usize,
}

impl BodyMemory {
    pub fn new(capacity: usize, gauge: IntGauge) -> Self {
        Self { capacity, state: watch::Sender::default(), gauge }
    }

    /// It starts with no bytes.
    pub fn reservation(&self) -> Reservation {
        Reservation { memory: self.clone(), claim: Claim::default(), bytes: 0 }
    }

    /// Puts a claim in line, unless its body holds memory and the claim could be met only by others that wait.
    ///
    /// So the latest of those that hold memory can always be served in the end, and then so can any smaller claim.
    fn enqueue(&self, claim: &mut Claim, state: &mut State) -> bool {
        let held_by_waiting: usize = state.waiting.iter().map(|other| other.held).sum();
        if claim.held > 0 && held_by_waiting + claim.held + claim.bytes > self.capacity {
            return false;
        }
        state.claims_so_far += 1;
        claim.number = state.claims_so_far;
        state.waiting.insert(*claim)
    }

    fn grant(&self, claim: Claim, state: &mut State) -> bool {
        let is_granted = state.waiting.first() == Some(&claim) && claim.bytes <= self.capacity - state.reserved;
        if is_granted {
            state.waiting.remove(&claim);
            state.reserved += claim.bytes;
            self.gauge.set(state.reserved as i64);
        }
        is_granted
    }

    /// Returns once some body waits.
    pub async fn is_wanted(&self) {
        _ = self.state.subscribe().wait_for(|state| !state.waiting.is_empty()).await;
    }
}

impl Reservation {
    /// Waits until it has `bytes`, or all the memory if that is less. It gives up at once where half-read bodies would
    /// wait for each other.
    pub async fn grow_to(&mut self, bytes: usize) -> bool {
        let memory = &self.memory;
        self.claim = Claim { bytes: bytes.min(memory.capacity) - self.bytes, number: 0, held: self.bytes };
        if !memory.state.send_if_modified(|state| memory.enqueue(&mut self.claim, state)) {
            return false;
        }
        let mut changes = memory.state.subscribe();
        while !memory.state.send_if_modified(|state| memory.grant(self.claim, state)) {
            _ = changes.changed().await;
        }
        self.bytes += self.claim.bytes;
        true
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        let freed = self.bytes.saturating_sub(bytes);
        self.bytes -= freed;
        self.memory.state.send_modify(|state| {
            state.waiting.remove(&self.claim);
            state.reserved -= freed;
            self.memory.gauge.set(state.reserved as i64);
        });
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    async fn reserve(memory: &BodyMemory, bytes: usize) -> Reservation {
        let mut reservation = memory.reservation();
        assert!(reservation.grow_to(bytes).await);
        reservation
    }

    #[test]
    fn of_two_that_would_wait_for_each_other_the_later_gives_up() {
        let memory = BodyMemory::new(10, IntGauge::new("bytes", "bytes").unwrap());
        let [mut first, mut second] = [4, 4].map(|bytes| reserve(&memory, bytes).now_or_never().unwrap());
        let mut growing = Box::pin(first.grow_to(8));
        assert_eq!((&mut growing).now_or_never(), None);
        assert_eq!(second.grow_to(8).now_or_never(), Some(false));
        drop(second);
        assert_eq!(growing.now_or_never(), Some(true));
        assert_eq!(memory.gauge.get(), 8);
    }

    #[test]
    fn the_smallest_goes_first_and_one_that_leaves_holds_up_nobody() {
        let memory = BodyMemory::new(10, IntGauge::new("bytes", "bytes").unwrap());
        let mut whole = reserve(&memory, 1000).now_or_never().unwrap();
        assert!(memory.is_wanted().now_or_never().is_none());
        let [mut large, mut small, mut leaving] = [6, 5, 1].map(|bytes| Box::pin(reserve(&memory, bytes)));
        for waiting in [&mut large, &mut small, &mut leaving] {
            assert!(waiting.now_or_never().is_none());
        }
        assert!(memory.is_wanted().now_or_never().is_some());

        drop(leaving);
        whole.shrink_to(4);
        assert!((&mut large).now_or_never().is_none());
        let small = small.now_or_never().unwrap();
        assert!((&mut large).now_or_never().is_none());
        assert_eq!(memory.gauge.get(), 9);
        drop(small);
        assert!(large.now_or_never().is_some());
        assert_eq!(memory.gauge.get(), 4);
    }
}
