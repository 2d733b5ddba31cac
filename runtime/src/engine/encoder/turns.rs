//! A lock for futures, which serves them in the order of their coming. It works in a browser, where nothing may block.

use std::{
    collections::VecDeque,
    future::poll_fn,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Poll, Waker},
};

use crate::Result;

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

    /// It gives up if `check` fails, which it calls whenever it is woken.
    pub async fn wait(self: &Arc<Self>, check: impl Fn() -> Result<()>) -> Result<Turn> {
        let turn = self.join();
        poll_fn(|context| -> Poll<Result<()>> {
            check()?;
            let mut queue = self.queue();
            for (index, place) in queue.places.iter_mut().enumerate() {
                if place.ticket == turn.ticket && index > 0 {
                    place.waker.clone_from(context.waker());
                    return Poll::Pending;
                }
            }
            Poll::Ready(Ok(()))
        })
        .await?;
        Ok(turn)
    }

    fn join(self: &Arc<Self>) -> Turn {
        let mut queue = self.queue();
        let ticket = queue.next_ticket;
        queue.next_ticket += 1;
        queue.places.push_back(Place { ticket, waker: Waker::noop().clone() });
        Turn { turns: self.clone(), ticket }
    }
}

impl Turn {
    pub fn wake_others(&self) {
        let wakers: Vec<_> = self.turns.queue().places.iter().skip(1).map(|place| place.waker.clone()).collect();
        wakers.into_iter().for_each(Waker::wake);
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
    use std::{task::Context, thread};

    use super::{super::check, *};
    use crate::Cancel;

    #[test]
    fn a_cancelled_wait_ends_during_the_turn_of_another() {
        let turns = Arc::new(Turns::default());
        let first = pollster::block_on(turns.wait(|| Ok(()))).unwrap();
        let cancels = [Cancel::new()];
        thread::scope(|scope| {
            let second = scope.spawn(|| pollster::block_on(turns.wait(|| check(&cancels))));
            while turns.queue().places.get(1).is_none_or(|place| place.waker.will_wake(Waker::noop())) {
                thread::yield_now();
            }
            cancels[0].cancel();
            while !second.is_finished() {
                first.wake_others();
                thread::yield_now();
            }
            assert!(second.join().unwrap().is_err());
        });
    }

    #[test]
    fn turns_come_in_order_and_skip_those_who_have_left() {
        let turns = Arc::new(Turns::default());
        let context = &mut Context::from_waker(Waker::noop());
        let first = pollster::block_on(turns.wait(|| Ok(())));
        let [mut leaving, mut second, mut third] = [(); 3].map(|()| Box::pin(turns.wait(|| Ok(()))));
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
