//! Keys and values, from a GGUF header or a JSON file.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    Result,
    error::{ensure, error},
    source::Folder,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Metadata {
    /// The file that error messages name.
    pub origin: String,
    pub values: Map<String, Value>,
}

impl Metadata {
    /// Reads a file that holds one JSON object, or gives `None` if there is no such file.
    pub async fn read_json(folder: &dyn Folder, file: &str) -> Result<Option<Self>> {
        let Some(text) = folder.read_text(file).await? else { return Ok(None) };
        let origin = format!("{}/{file}", folder.name().trim_end_matches('/'));
        let values = serde_json::from_str(&text)
            .map_err(|cause| error!(InvalidModel, "{origin}: {cause}").with_source(cause))?;
        Ok(Some(Self { origin, values }))
    }

    /// A null counts as absent.
    pub fn has(&self, key: &str) -> bool {
        self.values.get(key).is_some_and(|value| !value.is_null())
    }

    /// A null counts as absent.
    pub fn get<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        let value = self.values.get(key).filter(|value| !value.is_null());
        let parsed = value.map(T::deserialize).transpose();
        parsed.map_err(|cause| error!(InvalidModel, "{}: {key}: {cause}", self.origin).with_source(cause))
    }

    pub fn require<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| error!(InvalidModel, "{}: {key} is missing", self.origin))
    }

    /// Adds those keys of the object `defaults` that are missing.
    pub fn set_defaults(&mut self, defaults: &Value) {
        for (key, value) in defaults.as_object().into_iter().flatten() {
            self.values.entry(key).or_insert_with(|| value.clone());
        }
    }

    /// Lets `alias` stand for `key`. It wins if there are both.
    pub fn alias(&mut self, alias: &str, key: &str) {
        if self.has(alias) {
            self.values.insert(key.to_owned(), self.values[alias].clone());
        }
    }

    pub fn remove(&mut self, key: &str) {
        self.values.remove(key);
    }

    /// A size from 1 to `most`.
    pub fn size(&self, key: &str, most: usize) -> Result<usize> {
        let size: u64 = self.require(key)?;
        let fits = (1..=most as u64).contains(&size);
        ensure!(fits, InvalidModel, "{}: {key} is {size}, but must be from 1 to {most}", self.origin);
        Ok(size as usize)
    }

    pub fn size_or(&self, key: &str, most: usize, default: usize) -> Result<usize> {
        if self.has(key) { self.size(key, most) } else { Ok(default) }
    }

    /// A size for which zero means none.
    pub fn size_if_set(&self, key: &str, most: usize) -> Result<Option<usize>> {
        match self.get::<u64>(key)? {
            None | Some(0) => Ok(None),
            Some(_) => self.size(key, most).map(Some),
        }
    }

    /// Refuses settings that are not implemented, unless they are absent or have the value that changes nothing.
    pub fn refuse_unless(&self, neutral_values: &[(&str, Value)]) -> Result<()> {
        for (key, neutral) in neutral_values.iter().filter(|(key, _)| self.has(key)) {
            let value = &self.values[*key];
            // JSON tells 1 from 1.0.
            let is_same_number = value.is_number() && value.as_f64() == neutral.as_f64();
            ensure!(
                value == neutral || is_same_number,
                Unsupported,
                "{}: {key} = {value} is not supported",
                self.origin
            );
        }
        Ok(())
    }

    /// One token id or a list of them.
    pub fn token_ids(&self, key: &str) -> Result<Vec<u32>> {
        match self.values.get(key) {
            Some(Value::Array(_)) => self.require(key),
            _ => Ok(self.get(key)?.into_iter().collect()),
        }
    }

    /// The object under `key`.
    pub fn nested(&self, key: &str) -> Result<Option<Self>> {
        Ok(self.get(key)?.map(|values| Self { origin: format!("{}: {key}", self.origin), values }))
    }

    /// The keys that begin with `prefix`, without it.
    pub fn under(&self, prefix: &str) -> Self {
        let mut values = Map::new();
        for (key, value) in &self.values {
            if let Some(rest) = key.strip_prefix(prefix) {
                values.insert(rest.to_owned(), value.clone());
            }
        }
        Self { origin: self.origin.clone(), values }
    }
}
