//! The memory that all request bodies share.

use std::collections::BTreeSet;

use prometheus::IntGauge;
use tokio::sync::watch;

/// A body reserves all its bytes at once, so that half-read bodies can never wait for each other. The smallest that
/// waits goes first, so a crowd of large uploads does not hold up an ordinary one.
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

    /// Waits until `bytes` are free. A body that is larger than the whole memory waits until it is alone.
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let mut claim = Claim { bytes: bytes.min(self.capacity), number: 0 };
        self.state.send_modify(|state| {
            state.claims_so_far += 1;
            claim.number = state.claims_so_far;
            state.waiting.insert(claim);
        });
        let mut reservation = Reservation { memory: self.clone(), claim, bytes: 0 };
        let mut changes = self.state.subscribe();
        while !self.state.send_if_modified(|state| self.grant(claim, state)) {
            _ = changes.changed().await;
        }
        reservation.bytes = claim.bytes;
        reservation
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

    #[test]
    fn the_smallest_goes_first_and_one_that_leaves_holds_up_nobody() {
        let memory = BodyMemory::new(10, IntGauge::new("bytes", "bytes").unwrap());
        let mut whole = memory.reserve(1000).now_or_never().unwrap();
        assert!(memory.is_wanted().now_or_never().is_none());
        let [mut large, mut small, mut leaving] = [6, 5, 1].map(|bytes| Box::pin(memory.reserve(bytes)));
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
