//! The framing of a saved state: a preamble, a header and the sections, each followed by a checksum.
//!
//! A checksum also covers the one before it, so records that were moved, or taken from another file, do not pass.

use super::damaged;
use crate::{
    Cancel, Result,
    checkpoint::hash,
    error::{ensure, error},
    source::Source,
};

const MAGIC: &[u8; 8] = b"\x89TOKMILL";
const VERSION: u32 = 1;
const VERSION_END: usize = MAGIC.len() + size_of::<u32>();
/// The magic, the version, and the size of the header.
const PREAMBLE_BYTES: usize = VERSION_END + size_of::<u64>();
const CHECKSUM_BYTES: usize = size_of::<u128>();

type Checksum = [u8; CHECKSUM_BYTES];

fn chained(previous: &Checksum, record: &[u8]) -> Checksum {
    hash(&[previous, record]).to_le_bytes()
}

#[derive(Default)]
pub(super) struct RecordWriter {
    previous: Checksum,
}

impl RecordWriter {
    /// All that comes before the first section.
    pub fn opening(&mut self, header: &[u8]) -> Vec<u8> {
        let preamble = [&MAGIC[..], &VERSION.to_le_bytes(), &(header.len() as u64).to_le_bytes()].concat();
        [&preamble[..], &self.checksum_after(&preamble), header, &self.checksum_after(header)].concat()
    }

    pub fn checksum_after(&mut self, record: &[u8]) -> Checksum {
        self.previous = chained(&self.previous, record);
        self.previous
    }
}

/// It takes a record's size only from a record that has passed its check, and only if the file is that long.
#[derive(Clone)]
pub(super) struct RecordReader<'a> {
    source: &'a dyn Source,
    cancel: &'a Cancel,
    offset: u64,
    previous: Checksum,
}

impl<'a> RecordReader<'a> {
    pub fn new(source: &'a dyn Source, cancel: &'a Cancel) -> Self {
        Self { source, cancel, offset: 0, previous: Checksum::default() }
    }

    /// Reads all that comes before the first section, and gives the header.
    pub async fn opening(&mut self) -> Result<Vec<u8>> {
        let mut start = vec![0; self.source.size().min(VERSION_END as u64) as usize];
        ensure!(!start.is_empty(), InvalidInput, "it is empty");
        self.source.read(0, &mut start).await?;
        check_magic_and_version(&start)?;

        let preamble = self.next(PREAMBLE_BYTES).await?;
        let header_bytes = preamble.last_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
        self.next(usize::try_from(header_bytes).unwrap_or(usize::MAX)).await
    }

    /// Fails unless the rest of the file is exactly records of these sizes.
    pub fn check_rest(&self, sizes: &[usize]) -> Result<()> {
        let end = sizes.iter().fold(self.offset, |start, &size| end_of_record(start, size));
        self.check_reaches(end)?;
        if self.source.size() > end { Err(damaged("there are bytes after its end")) } else { Ok(()) }
    }

    pub async fn next(&mut self, size: usize) -> Result<Vec<u8>> {
        ensure!(!self.cancel.is_cancelled(), Cancelled, "it was cancelled");
        let end = end_of_record(self.offset, size);
        self.check_reaches(end)?;

        let stored_bytes = size.saturating_add(CHECKSUM_BYTES);
        let mut record = Vec::new();
        record.try_reserve_exact(stored_bytes).map_err(|_| error!(OutOfMemory, "there is no room for {size} bytes"))?;
        record.resize(stored_bytes, 0);
        self.source.read(self.offset, &mut record).await?;

        self.previous = chained(&self.previous, &record[..size]);
        if record[size..] != self.previous {
            return Err(damaged(&format!("bytes {} to {end} do not match their checksum", self.offset)));
        }
        self.offset = end;
        record.truncate(size);
        Ok(record)
    }

    fn check_reaches(&self, end: u64) -> Result<()> {
        let size = self.source.size();
        ensure!(end <= size, InvalidInput, "it is truncated: it has {size} bytes, and needs at least {end}");
        Ok(())
    }
}

fn end_of_record(start: u64, size: usize) -> u64 {
    start.saturating_add(size as u64).saturating_add(CHECKSUM_BYTES as u64)
}

/// They come before any checksum, since another version may have other checksums. A short `start` passes if it could
/// be that of a truncated file.
fn check_magic_and_version(start: &[u8]) -> Result<()> {
    let (magic, version) = start.split_at(start.len().min(MAGIC.len()));
    ensure!(MAGIC.starts_with(magic), InvalidInput, "it is not a state that tokmill has saved");
    let version = version.try_into().map_or(VERSION, u32::from_le_bytes);
    ensure!(
        version == VERSION,
        InvalidInput,
        "it has version {version} of the format, and this release of tokmill reads only version {VERSION}"
    );
    Ok(())
}
