//! Anonymous maps for wasm, made of fresh pages. Those are zero without being touched, whereas the allocator would
//! write to every one to clear it.

use std::{
    arch::wasm32::{memory_grow, memory_size},
    ops::{Deref, DerefMut},
    ptr, slice,
    sync::{Mutex, PoisonError},
};

const PAGE_BYTES: usize = 1 << 16;

/// Wasm memory never shrinks, so the pages of a dropped map wait here for the next map that fits in them.
static SPARE: Mutex<Vec<&'static mut [u8]>> = Mutex::new(Vec::new());

pub(super) struct Memory {
    pages: &'static mut [u8],
    /// The size that was asked for. The pages can be longer.
    bytes: usize,
}

impl Memory {
    pub fn map_anon(bytes: usize) -> Result<Self, &'static str> {
        let pages = reuse_spare_pages(bytes).or_else(|| grow(bytes));
        let pages = pages.ok_or("wasm has 4 GiB at most, and the browser gives no more")?;
        Ok(Self { pages, bytes })
    }
}

/// The bytes of the address space that the module has not taken, or has spare. A browser may give less.
pub(super) fn unused_bytes() -> u64 {
    const ADDRESS_SPACE_BYTES: u64 = 1 << 32;
    let spare: usize = SPARE.lock().unwrap_or_else(PoisonError::into_inner).iter().map(|pages| pages.len()).sum();
    ADDRESS_SPACE_BYTES - memory_size::<0>() as u64 * PAGE_BYTES as u64 + spare as u64
}

/// Takes the smallest spare run of pages that holds `bytes`, and clears it.
fn reuse_spare_pages(bytes: usize) -> Option<&'static mut [u8]> {
    let mut spare = SPARE.lock().unwrap_or_else(PoisonError::into_inner);
    let fitting = (0..spare.len()).filter(|&index| spare[index].len() >= bytes);
    let smallest = fitting.min_by_key(|&index| spare[index].len())?;
    let pages = spare.swap_remove(smallest);
    for page in pages.chunks_mut(PAGE_BYTES) {
        // Writing to a page that was never used would make the system back it with memory.
        let set_bits = page.iter().fold(0, |bits, byte| bits | byte);
        if set_bits != 0 {
            page.fill(0);
        }
    }
    Some(pages)
}

/// Adds enough pages for `bytes` to the module's memory.
fn grow(bytes: usize) -> Option<&'static mut [u8]> {
    /// No slice can be longer than `isize::MAX`.
    const MAX_PAGES: usize = isize::MAX as usize / PAGE_BYTES;
    const REFUSED: usize = usize::MAX;
    let count = bytes.div_ceil(PAGE_BYTES);
    if count > MAX_PAGES {
        return None;
    }
    let first_page = memory_grow::<0>(count);
    if first_page == REFUSED {
        return None;
    }
    let start = ptr::with_exposed_provenance_mut(first_page * PAGE_BYTES);
    // SAFETY: the pages are new, so nothing else refers to them, and they are never taken away.
    Some(unsafe { slice::from_raw_parts_mut(start, count * PAGE_BYTES) })
}

impl Drop for Memory {
    fn drop(&mut self) {
        let pages = std::mem::take(&mut self.pages);
        SPARE.lock().unwrap_or_else(PoisonError::into_inner).push(pages);
    }
}

impl Deref for Memory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.pages[..self.bytes]
    }
}

impl DerefMut for Memory {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.pages[..self.bytes]
    }
}
