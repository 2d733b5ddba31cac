//! Rewrites a GGUF fixture as another converter would have written it. It shares no code with the runtime's reader.

use std::collections::BTreeMap;

use super::*;

const VERSION: u32 = 3;
const ALIGNMENT: usize = 32;

// The numbers of the types of values.
const U32: u32 = 4;
const I32: u32 = 5;
const F32: u32 = 6;
const BOOL: u32 = 7;
const STRING: u32 = 8;
const LIST: u32 = 9;

/// A key's value as it is stored.
#[derive(Clone)]
pub(super) struct Setting {
    kind: u32,
    bytes: Vec<u8>,
}

impl From<u32> for Setting {
    fn from(value: u32) -> Self {
        Self { kind: U32, bytes: value.to_le_bytes().into() }
    }
}

impl From<i32> for Setting {
    fn from(value: i32) -> Self {
        Self { kind: I32, bytes: value.to_le_bytes().into() }
    }
}

impl From<f32> for Setting {
    fn from(value: f32) -> Self {
        Self { kind: F32, bytes: value.to_le_bytes().into() }
    }
}

impl From<bool> for Setting {
    fn from(value: bool) -> Self {
        Self { kind: BOOL, bytes: vec![value.into()] }
    }
}

impl From<&str> for Setting {
    fn from(value: &str) -> Self {
        Self { kind: STRING, bytes: with_length(value) }
    }
}

impl<T: Into<Setting>, const N: usize> From<[T; N]> for Setting {
    fn from(items: [T; N]) -> Self {
        let items = items.map(Into::into);
        let mut bytes = items[0].kind.to_le_bytes().to_vec();
        bytes.extend((N as u64).to_le_bytes());
        bytes.extend(items.iter().flat_map(|item: &Setting| &item.bytes));
        Self { kind: LIST, bytes }
    }
}

fn with_length(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

#[derive(Clone)]
pub(super) struct Tensor {
    /// From the width outwards.
    pub shape: Vec<u64>,
    /// The number of its ggml type.
    pub kind: u32,
    pub bytes: Vec<u8>,
}

impl Tensor {
    pub const F32: u32 = 0;
    pub const F16: u32 = 1;
    pub const BF16: u32 = 30;
    pub const MXFP4: u32 = 39;

    pub fn zeros(length: usize) -> Self {
        Self { shape: vec![length as u64], kind: Self::F32, bytes: vec![0; length * size_of::<f32>()] }
    }
}

fn stored_size(kind: u32, elements: usize) -> usize {
    match kind {
        Tensor::F32 => elements * 4,
        Tensor::F16 | Tensor::BF16 => elements * 2,
        Tensor::MXFP4 => elements / 32 * 17,
        _ => panic!("no edited fixture has the type {kind}"),
    }
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, length: usize) -> &'a [u8] {
        self.0.split_off(..length).unwrap()
    }

    fn u32(&mut self) -> u32 {
        u32::from_le_bytes(self.take(4).try_into().unwrap())
    }

    fn u64(&mut self) -> u64 {
        u64::from_le_bytes(self.take(8).try_into().unwrap())
    }

    fn string(&mut self) -> String {
        let length = self.u64() as usize;
        String::from_utf8(self.take(length).into()).unwrap()
    }

    fn skip_value(&mut self, kind: u32) {
        match kind {
            U32 | I32 | F32 => _ = self.u32(),
            BOOL => _ = self.take(1),
            STRING => _ = self.string(),
            LIST => {
                let item_kind = self.u32();
                (0..self.u64()).for_each(|_| self.skip_value(item_kind));
            }
            _ => panic!("no edited fixture has a value of type {kind}"),
        }
    }

    fn setting(&mut self) -> Setting {
        let kind = self.u32();
        let start = self.0;
        self.skip_value(kind);
        Setting { kind, bytes: start[..start.len() - self.0.len()].into() }
    }
}

/// In the names of keys, `*.` stands for the architecture's prefix.
pub(super) struct Gguf {
    keys: BTreeMap<String, Setting>,
    pub tensors: BTreeMap<String, Tensor>,
}

impl Gguf {
    pub fn read(path: &Path) -> Self {
        let file = fs::read(path).unwrap();
        let mut cursor = Cursor(&file);
        assert_eq!(cursor.take(4), b"GGUF");
        assert_eq!(cursor.u32(), VERSION);
        let tensor_count = cursor.u64();
        let key_count = cursor.u64();
        let keys = (0..key_count).map(|_| (cursor.string(), cursor.setting())).collect();

        let mut listed = Vec::new();
        for _ in 0..tensor_count {
            let name = cursor.string();
            let shape: Vec<_> = (0..cursor.u32()).map(|_| cursor.u64()).collect();
            let kind = cursor.u32();
            listed.push((name, shape, kind, cursor.u64() as usize));
        }
        let data = &file[(file.len() - cursor.0.len()).next_multiple_of(ALIGNMENT)..];
        let tensors = listed.into_iter().map(|(name, shape, kind, offset)| {
            let size = stored_size(kind, shape.iter().product::<u64>() as usize);
            (name, Tensor { shape, kind, bytes: data[offset..][..size].into() })
        });
        Self { keys, tensors: tensors.collect() }
    }

    pub fn write(&self, path: &Path) {
        let mut file = b"GGUF".to_vec();
        file.extend(VERSION.to_le_bytes());
        file.extend((self.tensors.len() as u64).to_le_bytes());
        file.extend((self.keys.len() as u64).to_le_bytes());
        for (key, setting) in &self.keys {
            file.extend(with_length(key));
            file.extend(setting.kind.to_le_bytes());
            file.extend(&setting.bytes);
        }
        let mut data = Vec::new();
        for (name, tensor) in &self.tensors {
            file.extend(with_length(name));
            file.extend((tensor.shape.len() as u32).to_le_bytes());
            file.extend(tensor.shape.iter().flat_map(|length| length.to_le_bytes()));
            file.extend(tensor.kind.to_le_bytes());
            file.extend((data.len() as u64).to_le_bytes());
            data.extend(&tensor.bytes);
            data.resize(data.len().next_multiple_of(ALIGNMENT), 0);
        }
        file.resize(file.len().next_multiple_of(ALIGNMENT), 0);
        fs::write(path, [file, data].concat()).unwrap();
    }

    fn architecture(&self) -> String {
        Cursor(&self.keys["general.architecture"].bytes).string()
    }

    fn full_name(&self, key: &str) -> String {
        key.replace('*', &self.architecture())
    }

    pub fn set(&mut self, key: &str, value: impl Into<Setting>) {
        self.keys.insert(self.full_name(key), value.into());
    }

    pub fn remove(&mut self, key: &str) -> Setting {
        self.keys.remove(&self.full_name(key)).unwrap_or_else(|| panic!("the fixture has no {key}"))
    }

    pub fn rename(&mut self, key: &str, new_key: &str) {
        let value = self.remove(key);
        self.set(new_key, value);
    }

    /// Appends to a list.
    pub fn push(&mut self, key: &str, item: impl Into<Setting>) {
        let list = &mut self.keys.get_mut(key).unwrap().bytes;
        let count = &mut list[size_of::<u32>()..][..size_of::<u64>()];
        let longer = Cursor(count).u64() + 1;
        count.copy_from_slice(&longer.to_le_bytes());
        list.extend(item.into().bytes);
    }

    pub fn rename_architecture(&mut self, name: &str) {
        let old_prefix = self.full_name("*.");
        let keys = std::mem::take(&mut self.keys).into_iter();
        self.keys = keys.map(|(key, value)| (key.replace(&old_prefix, &format!("{name}.")), value)).collect();
        self.keys.insert("general.architecture".into(), name.into());
    }

    /// Takes out the tensors whose names contain `part`, of which there must be some.
    pub fn take_tensors(&mut self, part: &str) -> Vec<(String, Tensor)> {
        let taken: Vec<_> = self.tensors.extract_if(.., |name, _| name.contains(part)).collect();
        assert!(!taken.is_empty(), "the fixture has no {part}");
        taken
    }

    pub fn rename_tensors(&mut self, part: &str, new_part: &str) {
        for (name, tensor) in self.take_tensors(part) {
            self.tensors.insert(name.replace(part, new_part), tensor);
        }
    }
}
