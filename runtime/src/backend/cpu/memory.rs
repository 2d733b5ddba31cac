//! Large allocations, and access to them from several threads.

use std::{
    marker::PhantomData,
    ops::{Deref, DerefMut},
    ptr::NonNull,
    slice,
    sync::Arc,
};

#[cfg(not(target_family = "wasm"))]
pub(super) use memmap2::MmapMut as Memory;

use super::simd::CACHE_LINE_BYTES;
#[cfg(target_family = "wasm")]
pub(super) use super::wasm_memory::Memory;
use crate::{Result, error::error};

/// Gives zeroed, page-aligned memory. Pages cost nothing until they are touched, so a cache grows with its tokens.
pub(super) fn allocate(bytes: u64, purpose: &str) -> Result<Memory> {
    // A map cannot be empty, and one that is too large for the address space must fail.
    let length = usize::try_from(bytes.max(1)).unwrap_or(usize::MAX);
    Memory::map_anon(length)
        .map_err(|cause| error!(OutOfMemory, "cannot allocate {bytes} bytes for {purpose}: {cause}"))
}

/// A range of a shared allocation, which nothing else uses.
pub(super) struct Region {
    bytes: NonNull<[u8]>,
    _whole: Arc<Memory>,
}

// SAFETY: it owns its bytes, as a `Box` does.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// Whoever writes through this rules out every other use of those bytes.
    pub fn shared(&self) -> Shared<'_> {
        Shared { start: self.bytes.as_ptr().cast(), bytes: self.bytes.len(), borrow: PhantomData }
    }
}

impl Deref for Region {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: `_whole` keeps the bytes alive, and no other region has them.
        unsafe { self.bytes.as_ref() }
    }
}

impl DerefMut for Region {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { self.bytes.as_mut() }
    }
}

/// The size of the system's pages that back an allocation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Backing {
    /// This is for state, of which only what has been touched should cost anything.
    Small,
    /// This is for weights, which are all touched, and which stream faster with fewer TLB misses. It is only advice.
    Huge,
}

/// Allocates a region of each size. Regions share allocations, since each matrix of a small model is less than a huge page.
pub(super) fn allocate_regions(sizes: &[u64], backing: Backing, purpose: &str) -> Result<Vec<Region>> {
    let aligned: Vec<_> = sizes.iter().map(|size| size.next_multiple_of(CACHE_LINE_BYTES as u64)).collect();
    let mut regions = Vec::new();
    let mut rest = &aligned[..];
    while !rest.is_empty() {
        let (together, later) = rest.split_at(count_that_share(rest));
        regions.extend(allocate_together(together, backing, purpose)?);
        rest = later;
    }
    Ok(regions)
}

/// How many of the first `sizes` go into one allocation. The first always does, however large it is.
fn count_that_share(sizes: &[u64]) -> usize {
    const MAX_SHARED_BYTES: u64 = 256 << 20;
    let mut count = 1;
    let mut total = sizes[0];
    while count < sizes.len() && total + sizes[count] <= MAX_SHARED_BYTES {
        total += sizes[count];
        count += 1;
    }
    count
}

fn allocate_together(sizes: &[u64], backing: Backing, purpose: &str) -> Result<Vec<Region>> {
    let mut memory = allocate(sizes.iter().sum(), purpose)?;
    if backing == Backing::Huge {
        // A refusal is no error.
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
    }

    let mut ranges = Vec::new();
    let mut rest = &mut memory[..];
    for &size in sizes {
        let (range, after) = rest.split_at_mut(size as usize);
        ranges.push(NonNull::from(range));
        rest = after;
    }
    let whole = Arc::new(memory);
    Ok(ranges.into_iter().map(|bytes| Region { bytes, _whole: whole.clone() }).collect())
}

/// Memory of which several tasks use different ranges at once.
#[derive(Clone, Copy)]
pub(super) struct Shared<'a> {
    start: *mut u8,
    bytes: usize,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: all access is through the unsafe methods, whose callers rule out races.
unsafe impl Sync for Shared<'_> {}
// SAFETY: as above.
unsafe impl Send for Shared<'_> {}

impl<'a> Shared<'a> {
    pub fn new(memory: &'a mut [u8]) -> Self {
        Self { start: memory.as_mut_ptr(), bytes: memory.len(), borrow: PhantomData }
    }

    /// Whether the range is in bounds. It does not compute `offset + bytes`, which could wrap.
    #[inline(always)]
    fn contains(self, offset: usize, bytes: usize) -> bool {
        offset <= self.bytes && bytes <= self.bytes - offset
    }

    /// # Safety
    /// Nothing writes these bytes while the slice lives.
    #[inline(always)]
    pub unsafe fn read(self, offset: usize, bytes: usize) -> &'a [u8] {
        assert!(self.contains(offset, bytes));
        // SAFETY: the range is in bounds, and the caller rules out writers.
        unsafe { slice::from_raw_parts(self.start.add(offset), bytes) }
    }

    /// # Safety
    /// Nothing else reads or writes these bytes while the slice lives.
    #[inline(always)]
    pub unsafe fn write(self, offset: usize, bytes: usize) -> &'a mut [u8] {
        assert!(self.contains(offset, bytes));
        // SAFETY: the range is in bounds, and the caller has it alone.
        unsafe { slice::from_raw_parts_mut(self.start.add(offset), bytes) }
    }
}

#[cfg(test)]
mod tests {
    use super::Shared;

    #[test]
    fn a_range_whose_end_wraps_is_out_of_bounds() {
        let mut memory = [0; 8];
        let shared = Shared::new(&mut memory);
        assert!(shared.contains(0, 8));
        assert!(shared.contains(8, 0));
        assert!(!shared.contains(1, 8));
        assert!(!shared.contains(usize::MAX, 2));
        assert!(!shared.contains(2, usize::MAX));
    }
}
