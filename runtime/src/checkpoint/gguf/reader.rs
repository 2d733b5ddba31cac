//! Reads the items of a GGUF header one after another, and trusts no length in it.

use serde_json::Value;

use crate::{
    Result,
    error::{bail, ensure, error},
    source::Source,
};

const MAGIC: &[u8] = b"GGUF";
const MAX_HEADER_BYTES: u64 = 256 << 20;
/// A parsed value is far larger than a stored one, so the file's size alone does not bound memory.
const MAX_VALUES: u64 = 1 << 22;
const MAX_DIMENSIONS: u32 = 8;
const READ_AHEAD: u64 = 1 << 20;

/// The ids of the types of metadata values.
mod value_type {
    pub const U8: u32 = 0;
    pub const I8: u32 = 1;
    pub const U16: u32 = 2;
    pub const I16: u32 = 3;
    pub const U32: u32 = 4;
    pub const I32: u32 = 5;
    pub const F32: u32 = 6;
    pub const BOOL: u32 = 7;
    pub const STRING: u32 = 8;
    pub const ARRAY: u32 = 9;
    pub const U64: u32 = 10;
    pub const I64: u32 = 11;
    pub const F64: u32 = 12;
}

/// One item of the header's list of tensors.
pub(super) struct Entry {
    pub name: String,
    /// Outermost first, which is the reverse of the file's order.
    pub shape: Vec<u64>,
    pub type_id: u32,
    /// From the start of the data, which follows the header.
    pub offset: u64,
}

pub(super) struct Reader<'a> {
    source: &'a dyn Source,
    /// The bytes that were last read from the file, which begin at `window_start`.
    window: Vec<u8>,
    window_start: u64,
    position: u64,
    values_left: u64,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a dyn Source) -> Self {
        Self { source, window: Vec::new(), window_start: 0, position: 0, values_left: MAX_VALUES }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub async fn check_magic_and_version(&mut self) -> Result<()> {
        let file = self.source.name();
        let magic = self.take(MAGIC.len() as u64).await?;
        ensure!(magic == MAGIC, InvalidModel, "{file} is not a GGUF file");
        match self.u32().await? {
            2 | 3 => Ok(()),
            version if matches!(version.swap_bytes(), 1..=3) => {
                bail!(Unsupported, "{file} is a big-endian GGUF file; get the little-endian one")
            }
            version => bail!(Unsupported, "{file} is GGUF version {version}; only 2 and 3 are supported"),
        }
    }

    pub async fn entry(&mut self) -> Result<Entry> {
        let file = self.source.name();
        let name = self.string().await?;
        let rank = self.u32().await?;
        ensure!(rank <= MAX_DIMENSIONS, InvalidModel, "{file}: tensor {name} claims {rank} dimensions");
        let mut shape = Vec::new();
        for _ in 0..rank {
            shape.push(self.u64().await?);
        }
        shape.reverse();
        let type_id = self.u32().await?;
        let offset = self.u64().await?;
        Ok(Entry { name, shape, type_id, offset })
    }

    /// The value of `key`, which errors name.
    pub async fn value(&mut self, key: &str) -> Result<Value> {
        match self.u32().await? {
            value_type::ARRAY => self.array(key).await,
            kind => self.scalar(kind, key).await,
        }
    }

    async fn array(&mut self, key: &str) -> Result<Value> {
        let kind = self.u32().await?;
        let count = self.count(&format!("items in {key}")).await?;
        let mut items = Vec::new();
        for _ in 0..count {
            items.push(self.scalar(kind, key).await?);
        }
        Ok(Value::Array(items))
    }

    async fn scalar(&mut self, kind: u32, key: &str) -> Result<Value> {
        let file = self.source.name();
        Ok(match kind {
            value_type::U8 => u8::from_le_bytes(self.bytes().await?).into(),
            value_type::I8 => i8::from_le_bytes(self.bytes().await?).into(),
            value_type::U16 => u16::from_le_bytes(self.bytes().await?).into(),
            value_type::I16 => i16::from_le_bytes(self.bytes().await?).into(),
            value_type::U32 => self.u32().await?.into(),
            value_type::I32 => i32::from_le_bytes(self.bytes().await?).into(),
            // JSON has no infinity, and a vocabulary may hold one as a score.
            value_type::F32 => f32::from_le_bytes(self.bytes().await?).clamp(f32::MIN, f32::MAX).into(),
            value_type::BOOL => (self.bytes().await? != [0]).into(),
            value_type::STRING => self.string().await?.into(),
            value_type::U64 => self.u64().await?.into(),
            value_type::I64 => i64::from_le_bytes(self.bytes().await?).into(),
            value_type::F64 => f64::from_le_bytes(self.bytes().await?).into(),
            value_type::ARRAY => bail!(Unsupported, "{file}: {key} is an array of arrays"),
            _ => bail!(InvalidModel, "{file}: {key} has the unknown value type {kind}"),
        })
    }

    /// The number of items that follow. `what` names them in errors.
    pub async fn count(&mut self, what: &str) -> Result<u64> {
        let file = self.source.name();
        let count = self.u64().await?;
        let fits = count <= self.source.size() - self.position;
        ensure!(fits, InvalidModel, "{file} is truncated or damaged: it claims {count} {what}, more than it can hold");
        let left = self.values_left.checked_sub(count);
        self.values_left = left.ok_or_else(|| error!(InvalidModel, "{file} claims too many {what}: {count}"))?;
        Ok(count)
    }

    pub async fn string(&mut self) -> Result<String> {
        let length = self.u64().await?;
        Ok(String::from_utf8_lossy(self.take(length).await?).into_owned())
    }

    async fn u32(&mut self) -> Result<u32> {
        self.bytes().await.map(u32::from_le_bytes)
    }

    async fn u64(&mut self) -> Result<u64> {
        self.bytes().await.map(u64::from_le_bytes)
    }

    async fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        bytes.copy_from_slice(self.take(N as u64).await?);
        Ok(bytes)
    }

    async fn take(&mut self, length: u64) -> Result<&[u8]> {
        let file = self.source.name();
        let size = self.source.size();
        let start = self.position;
        let end = start.saturating_add(length);
        ensure!(
            end <= size,
            InvalidModel,
            "{file} is truncated or damaged: its header needs {length} bytes at {start}, past the end of the file"
        );
        ensure!(end <= MAX_HEADER_BYTES, InvalidModel, "{file} is damaged: its header is too large");

        let window_end = self.window_start + self.window.len() as u64;
        if end > window_end {
            let window_length = length.max(READ_AHEAD).min(size - start);
            self.window.resize(window_length as usize, 0);
            self.window_start = start;
            self.source.read(start, &mut self.window).await?;
        }
        self.position = end;
        let start_in_window = (start - self.window_start) as usize;
        Ok(&self.window[start_in_window..][..length as usize])
    }
}
