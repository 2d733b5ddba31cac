//! Keys and values, from a GGUF header or a JSON file.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Result, error::error, source::Folder};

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
        let values = serde_json::from_str(&text).map_err(|cause| error!(InvalidModel, "{origin}: {cause}"))?;
        Ok(Some(Self { origin, values }))
    }

    /// A null counts as absent.
    pub fn get<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        let value = self.values.get(key).filter(|value| !value.is_null());
        let parsed = value.map(T::deserialize).transpose();
        parsed.map_err(|cause| error!(InvalidModel, "{}: {key}: {cause}", self.origin))
    }

    pub fn require<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| error!(InvalidModel, "{}: {key} is missing", self.origin))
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
}
