//! Memory on the card, and host memory that the card can copy from and to by itself.

use std::{ffi::c_void, ops::Range, ptr, slice, sync::Arc};

use crate::{
    Card, Error, Result,
    card::{Handle, call},
};

/// Memory on the card.
pub struct Buffer {
    card: Arc<Card>,
    address: u64,
    bytes: usize,
}

impl Buffer {
    /// It holds zeros.
    pub fn new(card: &Arc<Card>, bytes: usize) -> Result<Self> {
        let free = card.free_bytes()?;
        if bytes > free {
            return Err(Error::OutOfMemory(format!(": {free} bytes are free, and the next buffer takes {bytes}")));
        }
        // SAFETY: the driver writes the address.
        let address = unsafe { call!(card, cuMemAlloc_v2 -> _(bytes)) }?;
        let buffer = Self { card: card.clone(), address, bytes };
        buffer.fill(0).map(|()| buffer)
    }

    /// Sets every byte, and waits until that is done.
    pub fn fill(&self, byte: u8) -> Result<()> {
        // SAFETY: the range is this buffer.
        unsafe { call!(self.card, cuMemsetD8_v2(self.address, byte, self.bytes)) }?;
        self.settle()
    }

    /// Copies `bytes` to `offset`, and waits until they are there.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let address = self.address(offset..offset + bytes.len())?;
        // SAFETY: both ranges are in bounds, and the driver has read the host's when it returns.
        unsafe { call!(self.card, cuMemcpyHtoD_v2(address, bytes.as_ptr().cast(), bytes.len())) }?;
        self.settle()
    }

    /// Those calls can return before they are done, and our streams do not wait for the default one.
    fn settle(&self) -> Result<()> {
        // SAFETY: null is the default stream.
        unsafe { call!(self.card, cuStreamSynchronize(ptr::null_mut())) }
    }

    pub(crate) fn address(&self, range: Range<usize>) -> Result<u64> {
        within(&range, self.bytes).map(|()| self.address + range.start as u64)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the driver waits for the work that uses the buffer.
        let _ = unsafe { call!(self.card, cuMemFree_v2(self.address)) };
    }
}

/// Page-locked host memory, with which a copy is asynchronous.
pub struct Pinned {
    card: Arc<Card>,
    start: Handle<c_void>,
    bytes: usize,
}

impl Pinned {
    /// It holds zeros, and is aligned for any number.
    pub fn new(card: &Arc<Card>, bytes: usize) -> Result<Self> {
        // SAFETY: the driver gives that many bytes.
        unsafe {
            let start = call!(card, cuMemHostAlloc -> _(bytes.max(1), 0))?;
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
        within(&range, self.bytes).map(|()| self.start.0.wrapping_byte_add(range.start))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: no copy is under way, by the promise of whoever started one.
        let _ = unsafe { call!(self.card, cuMemFreeHost(self.start.0)) };
    }
}

fn within(range: &Range<usize>, bytes: usize) -> Result<()> {
    if range.end <= bytes {
        Ok(())
    } else {
        Err(Error::Driver(format!("bytes {range:?} lie outside a buffer of {bytes}")))
    }
}
