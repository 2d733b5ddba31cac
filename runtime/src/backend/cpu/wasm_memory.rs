//! Anonymous maps for wasm: fresh pages, which are zero without being touched. The allocator would clear them.

use std::{
    arch::wasm32::memory_grow,
    ops::{Deref, DerefMut},
    ptr, slice,
    sync::{Mutex, PoisonError},
};

const PAGE: usize = 1 << 16;

/// Wasm memory never shrinks, so what is let go waits here for the next map that it can hold.
static SPARE: Mutex<Vec<&'static mut [u8]>> = Mutex::new(Vec::new());

pub(super) struct Memory {
    pages: &'static mut [u8],
    bytes: usize,
}

impl Memory {
    pub fn map_anon(bytes: usize) -> Result<Self, &'static str> {
        let mut spare = SPARE.lock().unwrap_or_else(PoisonError::into_inner);
        let fitting = (0..spare.len()).filter(|&index| spare[index].len() >= bytes);
        if let Some(index) = fitting.min_by_key(|&index| spare[index].len()) {
            let pages = spare.swap_remove(index);
            // Writing would make the system back the pages that were never used.
            let used = pages.chunks_mut(PAGE).filter(|page| page.iter().fold(0, |bits, byte| bits | byte) != 0);
            used.for_each(|page| page.fill(0));
            return Ok(Self { pages, bytes });
        }
        let count = bytes.div_ceil(PAGE);
        let first = if count <= isize::MAX as usize / PAGE { memory_grow::<0>(count) } else { usize::MAX };
        if first == usize::MAX {
            return Err("wasm has 4 GiB at most, and the browser gives no more");
        }
        // SAFETY: the pages are new, so nothing else refers to them, and they are never taken away.
        let pages = unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(first * PAGE), count * PAGE) };
        Ok(Self { pages, bytes })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        SPARE.lock().unwrap_or_else(PoisonError::into_inner).push(std::mem::take(&mut self.pages));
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
