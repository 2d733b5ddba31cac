//! A limit on memory that several models share.

use std::fmt::Debug;

/// Grants the memory that a model takes after its load: for the growth of its pool, and for its vision tower.
pub trait Allowance: Debug + Send + Sync {
    /// Whether the model may take so many more bytes. They count until they are released, or the model is dropped.
    ///
    /// Bytes that are not needed would only keep old prefixes cached, so a refusal of them ends no reply.
    fn claim(&self, bytes: u64, is_needed: bool) -> bool;

    /// Gives back bytes that were granted, but could not be allocated.
    fn release(&self, bytes: u64);
}
