//! The header of a GGUF file, version 2 or 3.

use serde_json::Value;

use super::Metadata;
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

const STRING: u32 = 8;
const ARRAY: u32 = 9;

pub(crate) struct Header {
    pub metadata: Metadata,
    pub tensors: Vec<Entry>,
}

pub(crate) struct Entry {
    pub name: String,
    /// Outermost first, which is the reverse of the file's order.
    pub shape: Vec<u64>,
    pub type_id: u32,
    /// From the start of the file.
    pub offset: u64,
}

pub(crate) async fn read_header(source: &dyn Source) -> Result<Header> {
    let reader = Reader { source, window: Vec::new(), window_start: 0, position: 0, values_left: MAX_VALUES };
    reader.header().await
}

pub(super) fn alignment(metadata: &Metadata) -> Result<u64> {
    let (file, alignment) = (&metadata.origin, metadata.get::<u32>("general.alignment")?.unwrap_or(32));
    ensure!(alignment.is_power_of_two(), InvalidModel, "{file}: general.alignment {alignment} is no power of two");
    Ok(alignment.into())
}

/// What to call a type that we do not read.
pub(super) fn type_name(id: u32) -> String {
    let name = match id {
        16 => "IQ2_XXS",
        17 => "IQ2_XS",
        18 => "IQ3_XXS",
        19 => "IQ1_S",
        21 => "IQ3_S",
        22 => "IQ2_S",
        29 => "IQ1_M",
        31 => "Q4_0_4_4",
        32 => "Q4_0_4_8",
        33 => "Q4_0_8_8",
        39 => "MXFP4",
        40 => "NVFP4",
        _ => return format!("id {id}"),
    };
    format!("{name} (id {id})")
}

struct Reader<'a> {
    source: &'a dyn Source,
    window: Vec<u8>,
    window_start: u64,
    position: u64,
    values_left: u64,
}

impl Reader<'_> {
    async fn header(mut self) -> Result<Header> {
        let file = self.source.name();
        ensure!(self.take(4).await? == MAGIC, InvalidModel, "{file} is not a GGUF file");
        match self.u32().await? {
            2 | 3 => {}
            version if matches!(version.swap_bytes(), 1..=3) => {
                bail!(Unsupported, "{file} is a big-endian GGUF file; get the little-endian one")
            }
            version => bail!(Unsupported, "{file} is GGUF version {version}; only 2 and 3 are supported"),
        }
        let tensor_count = self.count("tensors").await?;
        let key_count = self.count("metadata keys").await?;

        let mut metadata = Metadata { origin: file.to_owned(), ..Metadata::default() };
        for _ in 0..key_count {
            let key = self.string().await?;
            let value = match self.u32().await? {
                ARRAY => self.array(&key).await?,
                kind => self.scalar(kind, &key).await?,
            };
            metadata.values.insert(key, value);
        }
        let mut tensors = Vec::new();
        for _ in 0..tensor_count {
            tensors.push(self.entry().await?);
        }

        let data_start = self.position.next_multiple_of(alignment(&metadata)?);
        for tensor in &mut tensors {
            tensor.offset = tensor.offset.saturating_add(data_start);
        }
        Ok(Header { metadata, tensors })
    }

    async fn entry(&mut self) -> Result<Entry> {
        let (file, name) = (self.source.name(), self.string().await?);
        let rank = self.u32().await?;
        ensure!(rank <= MAX_DIMENSIONS, InvalidModel, "{file}: tensor {name} claims {rank} dimensions");
        let mut shape = Vec::new();
        for _ in 0..rank {
            shape.insert(0, self.u64().await?);
        }
        Ok(Entry { name, shape, type_id: self.u32().await?, offset: self.u64().await? })
    }

    async fn array(&mut self, key: &str) -> Result<Value> {
        let kind = self.u32().await?;
        let mut items = Vec::new();
        for _ in 0..self.count(&format!("items in {key}")).await? {
            items.push(self.scalar(kind, key).await?);
        }
        Ok(Value::Array(items))
    }

    async fn scalar(&mut self, kind: u32, key: &str) -> Result<Value> {
        Ok(match kind {
            0 => u8::from_le_bytes(self.bytes().await?).into(),
            1 => i8::from_le_bytes(self.bytes().await?).into(),
            2 => u16::from_le_bytes(self.bytes().await?).into(),
            3 => i16::from_le_bytes(self.bytes().await?).into(),
            4 => self.u32().await?.into(),
            5 => i32::from_le_bytes(self.bytes().await?).into(),
            // JSON has no infinity, and a vocabulary may hold one as a score.
            6 => f32::from_le_bytes(self.bytes().await?).clamp(f32::MIN, f32::MAX).into(),
            7 => (self.bytes().await? != [0]).into(),
            STRING => self.string().await?.into(),
            10 => self.u64().await?.into(),
            11 => i64::from_le_bytes(self.bytes().await?).into(),
            12 => f64::from_le_bytes(self.bytes().await?).into(),
            ARRAY => bail!(Unsupported, "{}: {key} is an array of arrays", self.source.name()),
            _ => bail!(InvalidModel, "{}: {key} has the unknown value type {kind}", self.source.name()),
        })
    }

    async fn count(&mut self, what: &str) -> Result<u64> {
        let (file, count) = (self.source.name(), self.u64().await?);
        let fits = count <= self.source.size() - self.position;
        ensure!(fits, InvalidModel, "{file} is truncated or damaged: it claims {count} {what}, more than it can hold");
        let left = self.values_left.checked_sub(count);
        self.values_left = left.ok_or_else(|| error!(InvalidModel, "{file} claims too many {what}: {count}"))?;
        Ok(count)
    }

    async fn string(&mut self) -> Result<String> {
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
        let (file, size, start) = (self.source.name(), self.source.size(), self.position);
        let end = start.saturating_add(length);
        ensure!(
            end <= size,
            InvalidModel,
            "{file} is truncated or damaged: its header needs {length} bytes at {start}, past the end of the file"
        );
        ensure!(end <= MAX_HEADER_BYTES, InvalidModel, "{file} is damaged: its header is too large");
        if end > self.window_start + self.window.len() as u64 {
            self.window.resize(length.max(READ_AHEAD).min(size - start) as usize, 0);
            self.window_start = start;
            self.source.read(start, &mut self.window).await?;
        }
        self.position = end;
        Ok(&self.window[(start - self.window_start) as usize..][..length as usize])
    }
}
