//! How far the pool may grow: a budget of memory, shared out among the kinds of piece.

use super::lease::SPARE_WINDOW_PAGES;
use crate::{
    Result,
    backend::{ByPiece, Piece, Room},
    error::ensure,
    plan::{MAX_COLUMNS, PAGE},
};

/// The default budget, in percent of the memory that is free after the load. Other programs need the system's more than
/// a card's.
const SYSTEM_MEMORY_PERCENT: u64 = 50;
const CARD_MEMORY_PERCENT: u64 = 80;
/// A budget that was asked for may have this much.
const MOST_PERCENT: u64 = 90;
/// The default budget where no one tells how much is free.
const BLIND_BUDGET: u64 = if cfg!(target_family = "wasm") { 1 << 30 } else { 4 << 30 };
/// Windows and recurrent state get the budget over this, and up to twice that if the slots need it.
const CHECKPOINT_DIVISOR: u64 = 4;
/// More than this of one kind, beyond what the slots can hold, would only make eviction slow.
const MOST_IDLE_PIECES: usize = 1 << 16;
/// A sequence that starts inside a page holds both that page and its copy, for a moment.
const COPIED_PAGES: usize = 1;

/// What a running sequence needs.
#[derive(Clone, Copy)]
pub(crate) struct Needs {
    /// The widest sliding window.
    pub window: Option<usize>,
    pub banks: usize,
}

/// What a load asks of its pool.
#[derive(Clone, Copy)]
pub(crate) struct Demand {
    pub needs: Needs,
    /// The most tokens that the graphs take.
    pub context: usize,
    /// The default budget has room for `slots` sequences of this length, however little memory is free.
    pub assured_context: usize,
    pub slots: usize,
    pub budget: Option<u64>,
    /// The bytes that steps will take beside the state.
    pub activations: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub pieces: ByPiece<usize>,
    /// The sequences that can run at once.
    pub sequences: usize,
    /// The most tokens that a sequence can have, if it has the pool to itself.
    pub context: usize,
}

impl Needs {
    /// The most pieces that a sequence of so many tokens holds at once.
    pub fn at(self, tokens: usize) -> ByPiece<usize> {
        let pages = tokens.div_ceil(PAGE);
        // A window and the widest step after it need not start at a page.
        let spanned = |window: usize| (window + MAX_COLUMNS).div_ceil(PAGE) + 1 + SPARE_WINDOW_PAGES;
        ByPiece::from_fn(|piece| match piece {
            Piece::Page => pages + COPIED_PAGES,
            Piece::WindowPage => self.window.map_or(0, |window| spanned(window).min(pages) + COPIED_PAGES),
            Piece::Bank => self.banks,
        })
    }
}

impl Demand {
    /// The pieces that a device must have room for, or else the load fails.
    pub fn assured(&self) -> ByPiece<usize> {
        let each = self.needs.at(self.assured_context);
        ByPiece::from_fn(|piece| each[piece].saturating_mul(self.slots))
    }

    fn default_budget(&self, room: &Room) -> u64 {
        let percent = if room.is_system_memory { SYSTEM_MEMORY_PERCENT } else { CARD_MEMORY_PERCENT };
        self.part_of_free(room, percent).unwrap_or(BLIND_BUDGET)
    }

    fn part_of_free(&self, room: &Room, percent: u64) -> Option<u64> {
        room.free_bytes.map(|free| free.saturating_sub(self.activations) / 100 * percent)
    }

    /// The pieces that `budget` pays for. Each kind has a fixed share, since a store never shrinks.
    fn share_out(&self, budget: u64, bytes: ByPiece<u64>) -> ByPiece<usize> {
        let needs = self.needs.at(self.context);
        let of_sequence: u64 =
            [Piece::WindowPage, Piece::Bank].map(|piece| needs[piece] as u64 * bytes[piece]).iter().sum();
        let usual = budget / CHECKPOINT_DIVISOR;
        let for_checkpoints = match of_sequence {
            0 => 0,
            _ if bytes[Piece::Page] == 0 => budget,
            _ => (of_sequence * self.slots as u64).clamp(usual, 2 * usual).max(of_sequence).min(budget),
        };
        ByPiece::from_fn(|piece| {
            let count = match piece {
                _ if bytes[piece] == 0 => u64::MAX,
                Piece::Page => (budget - for_checkpoints) / bytes[piece],
                _ => for_checkpoints.saturating_mul(needs[piece] as u64) / of_sequence,
            };
            usize::try_from(count).unwrap_or(usize::MAX)
        })
    }

    /// What the budget that was asked for pays for, as far as the memory is there.
    fn within_budget(&self, budget: u64, rooms: &[Room]) -> ByPiece<usize> {
        let bytes = ByPiece::from_fn(|piece| rooms.iter().map(|room| room.piece_bytes[piece]).sum());
        let free = self.in_every(rooms, |room| self.part_of_free(room, MOST_PERCENT).unwrap_or(budget));
        let asked = self.share_out(budget, bytes);
        ByPiece::from_fn(|piece| asked[piece].min(free[piece]))
    }

    fn in_every(&self, rooms: &[Room], budget: impl Fn(&Room) -> u64) -> ByPiece<usize> {
        let shares: Vec<_> = rooms.iter().map(|room| self.share_out(budget(room), room.piece_bytes)).collect();
        ByPiece::from_fn(|piece| shares.iter().map(|share| share[piece]).min().unwrap_or(0))
    }
}

impl Limits {
    pub fn new(demand: &Demand, rooms: &[Room]) -> Result<Self> {
        let paid = match demand.budget {
            Some(budget) => demand.within_budget(budget, rooms),
            None => {
                let usual = demand.in_every(rooms, |room| demand.default_budget(room));
                ByPiece::from_fn(|piece| usual[piece].max(demand.assured()[piece]))
            }
        };
        let longest = demand.needs.at(demand.context);
        let pieces = ByPiece::from_fn(|piece| {
            let useful = longest[piece].saturating_mul(demand.slots).saturating_add(MOST_IDLE_PIECES);
            rooms.iter().map(|room| room.most_pieces[piece]).fold(paid[piece].min(useful), usize::min)
        });

        // The needs grow with the length, a page at a time.
        let fits = |tokens: usize| Piece::ALL.iter().all(|&piece| demand.needs.at(tokens)[piece] <= pieces[piece]);
        let pages = (1..=demand.context.div_ceil(PAGE)).take_while(|pages| fits(pages * PAGE)).count();
        let context = demand.context.min(pages * PAGE);
        ensure!(context > 0, OutOfMemory, "the memory for the KV cache does not hold even {PAGE} tokens");

        let each = demand.needs.at(context);
        let sequences_by = |piece: Piece| pieces[piece].checked_div(each[piece]).unwrap_or(usize::MAX);
        Ok(Self { pieces, sequences: sequences_by(Piece::WindowPage).min(sequences_by(Piece::Bank)), context })
    }
}
