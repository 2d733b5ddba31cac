//! How far the pool may grow: a budget of memory, shared out among the kinds of piece.

use super::tree::SPARE_WINDOW_PAGES;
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
/// More than these, beyond what the slots can hold, would only make eviction slow.
const MOST_IDLE_PAGES: usize = 1 << 16;
const MOST_IDLE_BANKS: usize = 1 << 12;
/// A context that was asked for also bounds the memory. Idle prefixes then get the pages of this many more slots, and the
/// windows and banks of this many more, since even a short prompt leaves checkpoints.
const SPARE_CONTEXTS: usize = 3;
const SPARE_CHECKPOINT_SETS: usize = 16;
/// A sequence that starts inside a page holds both that page and its copy, for a moment.
const COPIED_PAGES: usize = 1;

/// What a running sequence needs.
#[derive(Clone, Copy, Debug)]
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
    pub is_context_asked: bool,
    pub slots: usize,
    pub budget: Option<u64>,
    /// The bytes that steps will take beside the state.
    pub activations: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// The most tokens that a sequence can have, if it has the pool to itself.
    pub context: usize,
    /// The pieces that the budget pays for.
    paid: ByPiece<usize>,
    /// The bytes of one piece, on all devices together.
    #[cfg(not(target_family = "wasm"))]
    pub(super) piece_bytes: ByPiece<u64>,
    /// Those that each slot may have, even beyond the default budget.
    assured: ByPiece<usize>,
    pub(super) needs: Needs,
    /// Whether the pool stays in proportion to its slots, because their context was asked for.
    follows_slots: bool,
    /// The slots that the load made room for.
    least_slots: usize,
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
        let bytes = piece_bytes(rooms);
        let free = self.in_every(rooms, |room| self.part_of_free(room, MOST_PERCENT).unwrap_or(budget));
        let asked = self.share_out(budget, bytes);
        ByPiece::from_fn(|piece| asked[piece].min(free[piece]))
    }

    fn in_every(&self, rooms: &[Room], budget: impl Fn(&Room) -> u64) -> ByPiece<usize> {
        let shares: Vec<_> = rooms.iter().map(|room| self.share_out(budget(room), room.piece_bytes)).collect();
        ByPiece::from_fn(|piece| shares.iter().map(|share| share[piece]).min().unwrap_or(0))
    }
}

fn piece_bytes(rooms: &[Room]) -> ByPiece<u64> {
    ByPiece::from_fn(|piece| rooms.iter().map(|room| room.piece_bytes[piece]).sum())
}

impl Limits {
    pub fn new(demand: &Demand, rooms: &[Room]) -> Result<Self> {
        let paid = match demand.budget {
            Some(budget) => demand.within_budget(budget, rooms),
            None => demand.in_every(rooms, |room| demand.default_budget(room)),
        };
        let longest = demand.needs.at(demand.context);
        let bindable = ByPiece::from_fn(|piece| rooms.iter().map(|room| room.most_pieces[piece]).min().unwrap_or(0));
        let idle = |piece| if piece == Piece::Bank { MOST_IDLE_BANKS } else { MOST_IDLE_PAGES };
        let useful = |piece| longest[piece].saturating_mul(demand.slots).saturating_add(idle(piece));
        let is_default = demand.budget.is_none();
        let mut limits = Self {
            context: 0,
            #[cfg(not(target_family = "wasm"))]
            piece_bytes: piece_bytes(rooms),
            paid: ByPiece::from_fn(|piece| paid[piece].min(useful(piece)).min(bindable[piece])),
            assured: if is_default { demand.needs.at(demand.assured_context) } else { ByPiece::default() },
            needs: demand.needs,
            follows_slots: is_default && demand.is_context_asked,
            least_slots: demand.slots,
        };

        let has_room = |piece, count| count <= limits.pieces(piece, 0).min(bindable[piece]);
        let fits = |tokens: usize| Piece::ALL.iter().all(|&piece| has_room(piece, demand.needs.at(tokens)[piece]));
        let pages = (1..=demand.context.div_ceil(PAGE)).take_while(|pages| fits(pages * PAGE)).count();
        ensure!(pages > 0, OutOfMemory, "the memory for the KV cache does not hold even {PAGE} tokens");
        limits.context = demand.context.min(pages * PAGE);
        Ok(limits)
    }

    /// The most pieces of a kind, while the model's sessions and batches have so many slots.
    pub fn pieces(&self, piece: Piece, slots: usize) -> usize {
        let slots = slots.max(self.least_slots);
        let of_slots = |slots: usize| self.assured[piece].saturating_mul(slots);
        let spare_slots = if piece == Piece::Page { SPARE_CONTEXTS } else { SPARE_CHECKPOINT_SETS };
        let wanted = if self.follows_slots { of_slots(slots + spare_slots) } else { usize::MAX };
        self.paid[piece].min(wanted).max(of_slots(slots))
    }

    /// The sequences that can run at once without taking each other's banks.
    pub fn sequences(&self, slots: usize) -> usize {
        self.pieces(Piece::Bank, slots).checked_div(self.needs.banks).unwrap_or(usize::MAX)
    }

    /// Exactly so many pieces, for which so many sequences compete.
    #[cfg(test)]
    pub fn cramp(&mut self, pieces: ByPiece<usize>, sequences: usize) {
        self.paid = pieces;
        self.assured = ByPiece::default();
        self.needs.banks = self.needs.banks.min(pieces[Piece::Bank] / sequences);
        self.follows_slots = false;
    }
}
