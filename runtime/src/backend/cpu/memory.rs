//! Large allocations, and access to them from several threads.

use std::{marker::PhantomData, slice};

#[cfg(not(target_family = "wasm"))]
pub(super) use memmap2::MmapMut as Memory;

#[cfg(target_family = "wasm")]
pub(super) use super::wasm_memory::Memory;
use crate::{Result, error::error};

/// Zeroed and page-aligned. Pages cost nothing until they are touched, so a cache grows with its tokens.
pub(super) fn allocate(bytes: u64, purpose: &str) -> Result<Memory> {
    let memory = Memory::map_anon(usize::try_from(bytes.max(1)).unwrap_or(usize::MAX));
    memory.map_err(|cause| error!(OutOfMemory, "cannot allocate {bytes} bytes for {purpose}: {cause}"))
}

/// For weights, which are all touched and are streamed faster with fewer TLB misses.
pub(super) fn allocate_huge(bytes: u64, purpose: &str) -> Result<Memory> {
    let memory = allocate(bytes, purpose)?;
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    Ok(memory)
}

/// Memory whose parts several tasks use at once.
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

    /// # Safety
    /// Nothing writes these bytes while the slice lives.
    #[inline(always)]
    pub unsafe fn read(self, offset: usize, bytes: usize) -> &'a [u8] {
        assert!(offset + bytes <= self.bytes);
        // SAFETY: the range is in bounds, and the caller rules out writers.
        unsafe { slice::from_raw_parts(self.start.add(offset), bytes) }
    }

    /// # Safety
    /// Nothing else reads or writes these bytes while the slice lives.
    #[inline(always)]
    pub unsafe fn write(self, offset: usize, bytes: usize) -> &'a mut [u8] {
        assert!(offset + bytes <= self.bytes);
        // SAFETY: the range is in bounds, and the caller has it alone.
        unsafe { slice::from_raw_parts_mut(self.start.add(offset), bytes) }
    }
}
