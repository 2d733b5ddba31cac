//! A lock for futures, which serves them in the order of their coming. It works in a browser, where nothing may block.

use std::{
    collections::VecDeque,
    future::poll_fn,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Poll, Waker},
};

#[derive(Default)]
pub(super) struct Turns(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    next_ticket: u64,
    /// The first has its turn.
    places: VecDeque<Place>,
}

struct Place {
    ticket: u64,
    waker: Waker,
}

/// Dropping it ends the turn, or gives up the wait for it.
pub(super) struct Turn {
    turns: Arc<Turns>,
    ticket: u64,
}

impl Turns {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn wait(self: &Arc<Self>) -> Turn {
        let turn = self.join();
        poll_fn(|context| {
            let mut queue = self.queue();
            for (index, place) in queue.places.iter_mut().enumerate() {
                if place.ticket == turn.ticket && index > 0 {
                    place.waker.clone_from(context.waker());
                    return Poll::Pending;
                }
            }
            Poll::Ready(())
        })
        .await;
        turn
    }

    fn join(self: &Arc<Self>) -> Turn {
        let mut queue = self.queue();
        let ticket = queue.next_ticket;
        queue.next_ticket += 1;
        queue.places.push_back(Place { ticket, waker: Waker::noop().clone() });
        Turn { turns: self.clone(), ticket }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut queue = self.turns.queue();
        queue.places.retain(|place| place.ticket != self.ticket);
        let first = queue.places.front().map(|place| place.waker.clone());
        drop(queue);
        if let Some(waker) = first {
            waker.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Context;

    use super::*;

    #[test]
    fn turns_come_in_order_and_skip_those_who_have_left() {
        let turns = Arc::new(Turns::default());
        let context = &mut Context::from_waker(Waker::noop());
        let first = pollster::block_on(turns.wait());
        let [mut leaving, mut second, mut third] = [(); 3].map(|()| Box::pin(turns.wait()));
        for waiting in [&mut leaving, &mut second, &mut third] {
            assert!(waiting.as_mut().poll(context).is_pending());
        }
        drop(leaving);
        assert!(second.as_mut().poll(context).is_pending());
        drop(first);
        assert!(third.as_mut().poll(context).is_pending());
        assert!(second.as_mut().poll(context).is_ready());
        assert!(third.as_mut().poll(context).is_ready());
    }
}
