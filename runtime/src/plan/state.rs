//! What a graph keeps for each sequence from one step to the next: caches, and recurrent state.

use super::{DeltaShape, Graph};
use crate::weights::{Format, UNIT};

/// The tokens in a page of a cache, on every back end.
pub(crate) const PAGE: usize = 64;

/// How attention's keys and values are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum KvCache {
    /// 16 bits a value.
    #[default]
    F16,
    /// 8.5 bits a value.
    Q8_0,
    /// 4.5 bits a value.
    Q4_0,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CacheId(pub usize);

#[derive(Clone, Copy, Debug)]
pub(crate) struct StateId(pub usize);

/// Keys or values, kept for each sequence and token. Each back end lays them out for its own kernels.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cache {
    pub heads: usize,
    pub head_width: usize,
    /// The tokens that share an entry.
    pub block: usize,
    pub kind: KvCache,
    /// Keys are read across entries, and values along a head.
    pub is_keys: bool,
    /// If every op that reads it has a window, the widest of them. [`Graph::attention`] sets it.
    pub window: Option<usize>,
}

/// Where an entry lies among the pages of a sequence.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EntryPlace {
    /// Which of the sequence's pages has it.
    pub nth_page: usize,
    pub in_page: usize,
}

impl Graph {
    /// The widest window among the caches that have one.
    pub fn window(&self) -> Option<usize> {
        self.caches.iter().filter_map(|cache| cache.window).max()
    }
}

impl Cache {
    /// The widest head that the attention kernels take.
    pub const MAX_HEAD_WIDTH: usize = 512;

    pub fn padded_width(&self) -> usize {
        self.head_width.next_multiple_of(UNIT)
    }

    /// The complete entries that a sequence of so many tokens has.
    pub fn entries(&self, tokens: usize) -> usize {
        tokens / self.block
    }

    /// The most entries that a page has.
    pub fn entries_per_page(&self) -> usize {
        PAGE.div_ceil(self.block)
    }

    /// An entry lies in the page of its last token, so a page depends on no token after it.
    pub fn place_of(&self, entry: usize) -> EntryPlace {
        let last_token = (entry + 1) * self.block - 1;
        EntryPlace { nth_page: last_token / PAGE, in_page: last_token % PAGE / self.block }
    }

    /// The bits that each value is stored in, apart from any scale.
    #[inline(always)]
    pub fn bits(&self) -> usize {
        match self.kind {
            KvCache::F16 => 16,
            KvCache::Q8_0 => 8,
            KvCache::Q4_0 => 4,
        }
    }

    /// The weight type that stores a head with the same precision.
    pub fn format(&self) -> Format {
        match self.kind {
            KvCache::F16 => Format::F16,
            KvCache::Q8_0 => Format::Q8_0,
            KvCache::Q4_0 => Format::Q4_0,
        }
    }

    /// The bytes of one head of one entry, in that type.
    pub fn head_bytes(&self) -> usize {
        self.format().bytes(self.padded_width())
    }

    pub fn entry_bytes(&self) -> usize {
        self.heads * self.head_bytes()
    }
}

/// State in f32 that sums up a whole sequence, and so cannot be cut short as a cache can.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Recurrent {
    /// The latest inputs of a convolution, the newest first.
    Inputs { elements: usize },
    /// For each value head of a GatedDeltaNet, a matrix of values by keys.
    Matrices(DeltaShape),
}

impl Recurrent {
    pub fn elements(self) -> usize {
        match self {
            Self::Inputs { elements } => elements,
            Self::Matrices(shape) => shape.value_heads * shape.value_width * shape.key_width,
        }
    }

    /// The elements that a device stores. Its kernels take the value dimension a unit at a time.
    pub fn padded_elements(self) -> usize {
        match self {
            Self::Inputs { elements } => elements,
            Self::Matrices(shape) => shape.value_heads * shape.value_width.next_multiple_of(UNIT) * shape.key_width,
        }
    }

    pub fn padded_bytes(self) -> usize {
        self.padded_elements() * size_of::<f32>()
    }
}
