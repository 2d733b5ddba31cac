//! The store in a browser: a map of texts, which the worker reads from storage before a load and writes back after it.

use std::cell::RefCell;

use serde_json::{Map, Value};

use super::entry_name;

thread_local! {
    /// `None` where the worker has no storage.
    static ENTRIES: RefCell<Option<Map<String, Value>>> = const { RefCell::new(None) };
}

pub(in crate::backend) struct Store;

/// Takes what [`kernel_cache`] gave on an earlier visit. Anything else counts as an empty cache.
pub fn open_kernel_cache(json: &str) {
    ENTRIES.set(Some(serde_json::from_str(json).unwrap_or_default()));
}

/// What there is to keep, as JSON.
pub fn kernel_cache() -> String {
    ENTRIES.with_borrow(|entries| Value::Object(entries.clone().unwrap_or_default()).to_string())
}

impl Store {
    pub fn open() -> Self {
        Self
    }

    pub fn get(&self, key: &[&str]) -> Option<Vec<u8>> {
        ENTRIES.with_borrow(|entries| Some(entries.as_ref()?.get(&entry_name(key))?.as_str()?.into()))
    }

    /// Gives whether the value has been stored.
    pub fn put(&self, key: &[&str], value: &[u8]) -> bool {
        let text = Value::from(String::from_utf8_lossy(value));
        ENTRIES.with_borrow_mut(|entries| {
            let Some(entries) = entries else { return false };
            entries.insert(entry_name(key), text);
            true
        })
    }
}
