//! Who holds the pool's pages, and who waits.
//!
//! Sequences start in the order of their arrival, once the pool has room for their prompts. If a reply then outgrows the
//! pool, the youngest sequence gives its pages back and waits. So the oldest always goes on, and no reply is lost.

use super::{Scheduler, policy::Turn};
use crate::{
    Error, ErrorKind, Result,
    state::{Mark, MarkKind},
};

/// Fewer shared tokens than this are worth neither a wait nor a checkpoint.
pub(super) const WORTHWHILE_TOKENS: usize = 16;

/// A sequence that is computing the start of another's prompt.
#[derive(Clone, Copy)]
pub(super) struct Leader {
    slot: usize,
    arrival: u64,
    /// The tokens that the other waits for.
    tokens: usize,
}

impl Scheduler {
    /// Starts the sequences that wait, as far as there is room.
    pub(super) async fn admit(&mut self) -> Result<()> {
        for slot in self.active_slots() {
            if self[slot].is_running() || self[slot].leader.is_some_and(|leader| self.is_under_way(leader)) {
                continue;
            }
            let known = self.engine.state.known(self[slot].reusable_path());
            self[slot].leader = self.choose_leader(slot, known.reusable);
            if self[slot].leader.is_some() {
                continue;
            }
            match lack_of_room(self.sequences[slot].start(&self.engine.state).await)? {
                // Prompts part here, and the next one should find a checkpoint.
                None if known.shared >= known.reusable + WORTHWHILE_TOKENS => _ = self.mark_fork(slot, known.shared),
                None => {}
                // Other sessions hold the pool, and their caller may be waiting for this one.
                Some(error) if self.running_slots().is_empty() => self[slot].fail(error),
                // Later sequences wait too, or short ones would starve a long one.
                Some(_) => break,
            }
        }
        Ok(())
    }

    fn is_under_way(&self, leader: Leader) -> bool {
        let sequence = &self[leader.slot];
        sequence.arrival == leader.arrival && sequence.is_running() && sequence.confirmed < leader.tokens
    }

    /// The running sequence that has most of this slot's prompt still before it, if that is worth waiting for.
    fn choose_leader(&mut self, slot: usize, reusable: usize) -> Option<Leader> {
        let path = self[slot].reusable_path();
        let as_leader = |slot: usize| {
            let other = &self[slot];
            let tokens = other.path(other.tokens().len()).shared_length(path);
            let is_worthwhile = tokens >= reusable.max(other.confirmed) + WORTHWHILE_TOKENS;
            is_worthwhile.then_some(Leader { slot, arrival: other.arrival, tokens })
        };
        let leader = self.running_slots().into_iter().filter_map(as_leader).max_by_key(|leader| leader.tokens)?;
        Some(Leader { tokens: self.mark_fork(leader.slot, leader.tokens), ..leader })
    }

    /// Makes sure of a checkpoint after so many tokens, or a little earlier, and gives its place.
    fn mark_fork(&mut self, slot: usize, tokens: usize) -> usize {
        let sequence = &mut self[slot];
        let is_near = |mark: &&mut Mark| mark.tokens <= tokens && mark.tokens + WORTHWHILE_TOKENS > tokens;
        if let Some(near) = sequence.marks.iter_mut().find(is_near) {
            near.kind = MarkKind::Fork;
            return near.tokens;
        }
        sequence.marks.push(Mark { tokens, kind: MarkKind::Fork });
        tokens
    }

    /// The turns of the next round, which have the pages and banks that they need.
    pub(super) async fn turns_with_room(&mut self) -> Result<Vec<Turn>> {
        for slot in self.running_slots() {
            let sequence = &mut self[slot];
            sequence.release_before(sequence.confirmed);
        }
        // A sequence that leaves may have had the prompt tokens of the round, so the turns are given out anew.
        'round: loop {
            let turns = self.next_turns();
            let running = self.running_slots();
            // The oldest come first, since the youngest is the one to give way.
            for turn in running.iter().filter_map(|&slot| turns.iter().find(|turn| turn.slot == slot)) {
                let Some(error) = self.reserve(turn).await? else { continue };
                match running[..] {
                    [_, .., youngest] => self.set_back(youngest),
                    _ => self[turn.slot].fail(error),
                }
                continue 'round;
            }
            return Ok(turns);
        }
    }

    fn set_back(&mut self, slot: usize) {
        self[slot].set_back();
        // Where any step gives the same bits, the reply so far can be computed again as fast as a prompt.
        if self.is_batch_invariant() {
            self[slot].prompt_length = self[slot].tokens().len();
        }
    }

    /// Gives the error if the pool has no room for the turn.
    pub(super) async fn reserve(&mut self, turn: &Turn) -> Result<Option<Error>> {
        // A draft head goes on from the step's last token, and caches its own drafts.
        let head_drafts = if self.draft_head.is_some() { self.speculation.tokens } else { 0 };
        lack_of_room(self[turn.slot].reserve(turn.end, head_drafts).await)
    }
}

/// Tells a full pool, which concerns one sequence, from a failure of the device.
pub(super) fn lack_of_room(outcome: Result<()>) -> Result<Option<Error>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(Some(error)),
        outcome => outcome.map(|()| None),
    }
}
