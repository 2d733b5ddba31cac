//! Memory on the card, and host memory that the card can copy from and to by itself.

use std::{
    ffi::c_void,
    ops::Range,
    ptr, slice,
    sync::{Arc, Once},
};

use crate::{
    Card, Error, Result,
    card::{Handle, call},
};

/// Memory on the card.
pub struct Buffer {
    card: Arc<Card>,
    address: u64,
    bytes: usize,
    freed: Once,
}

impl Buffer {
    /// Allocates a buffer of zeros.
    pub fn new(card: &Arc<Card>, bytes: usize) -> Result<Self> {
        let free = card.free_bytes()?;
        if bytes > free {
            return Err(Error::OutOfMemory(format!(": {free} bytes are free, and the next buffer takes {bytes}")));
        }
        // SAFETY: the driver writes the address.
        let address = unsafe { call!(card, cuMemAlloc_v2 -> _(bytes)) }?;
        let buffer = Self { card: card.clone(), address, bytes, freed: Once::new() };
        buffer.fill(0)?;
        Ok(buffer)
    }

    /// Sets every byte, and waits until that is done.
    pub fn fill(&self, byte: u8) -> Result<()> {
        // SAFETY: the range is this buffer.
        unsafe { call!(self.card, cuMemsetD8_v2(self.address, byte, self.bytes)) }?;
        self.wait_for_default_stream()
    }

    /// Copies `bytes` to `offset`, and waits until they are there.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let address = self.address(offset..offset + bytes.len())?;
        // SAFETY: both ranges are in bounds, and the driver has read the host's when it returns.
        unsafe { call!(self.card, cuMemcpyHtoD_v2(address, bytes.as_ptr().cast(), bytes.len())) }?;
        self.wait_for_default_stream()
    }

    /// Gives the memory back now, though calls and graphs still refer to it.
    ///
    /// # Safety
    ///
    /// Neither the buffer nor any of those is used again.
    pub unsafe fn free(&self) {
        // SAFETY: the driver waits for the work that uses the buffer, and the caller starts no more.
        self.freed.call_once(|| _ = unsafe { call!(self.card, cuMemFree_v2(self.address)) });
    }

    /// A fill or a copy runs on the default stream and can return before it is done. Our streams do not wait for that
    /// one.
    fn wait_for_default_stream(&self) -> Result<()> {
        // SAFETY: null is the default stream.
        unsafe { call!(self.card, cuStreamSynchronize(ptr::null_mut())) }
    }

    pub(crate) fn address(&self, range: Range<usize>) -> Result<u64> {
        check_bounds(&range, self.bytes)?;
        Ok(self.address + range.start as u64)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: nothing refers to it.
        unsafe { self.free() }
    }
}

/// Page-locked host memory, with which a copy is asynchronous.
pub struct Pinned {
    card: Arc<Card>,
    start: Handle<c_void>,
    bytes: usize,
}

impl Pinned {
    /// Allocates zeros, aligned for any type of number.
    pub fn new(card: &Arc<Card>, bytes: usize) -> Result<Self> {
        const NO_FLAGS: u32 = 0;
        // SAFETY: the driver gives that many bytes.
        unsafe {
            let start = call!(card, cuMemHostAlloc -> _(bytes.max(1), NO_FLAGS))?;
            start.cast::<u8>().write_bytes(0, bytes);
            Ok(Self { card: card.clone(), start: Handle(start), bytes })
        }
    }

    /// Its contents.
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: they are ours and initialised. Whoever starts a copy promises not to come here before it ends.
        unsafe { slice::from_raw_parts_mut(self.start.0.cast(), self.bytes) }
    }

    pub(crate) fn address(&self, range: Range<usize>) -> Result<*mut c_void> {
        check_bounds(&range, self.bytes)?;
        Ok(self.start.0.wrapping_byte_add(range.start))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: no copy is under way, by the promise of whoever started one.
        let _ = unsafe { call!(self.card, cuMemFreeHost(self.start.0)) };
    }
}

fn check_bounds(range: &Range<usize>, bytes: usize) -> Result<()> {
    if range.end > bytes {
        return Err(Error::Driver(format!("bytes {range:?} lie outside a buffer of {bytes}")));
    }
    Ok(())
}
