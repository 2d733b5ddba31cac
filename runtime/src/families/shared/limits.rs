//! Limits on settings. They are far above any released model, and low enough that products of sizes cannot overflow.

pub(crate) const MAX_LAYERS: usize = 1 << 10;
pub(crate) const MAX_HEADS: usize = 1 << 10;
pub(crate) const MAX_EXPERTS: usize = 1 << 10;
pub(crate) const MAX_WIDTH: usize = 1 << 20;
/// For contexts, windows and other lengths in tokens.
pub(crate) const MAX_POSITIONS: usize = u32::MAX as usize;
/// For taps, streams, chosen experts and the like, over which kernels are unrolled.
pub(crate) const MAX_UNROLLED: usize = 32;
