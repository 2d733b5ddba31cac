//! The latest output items, by their ids.
//!
//! Unless it is told `store: false`, the AI SDK sends an earlier reply back as nothing but a reference to its id. An id
//! cannot hold the text, since a stream gives it first.

use std::{
    collections::{HashMap, VecDeque},
    sync::{LazyLock, Mutex, PoisonError},
};

use tokmill::ToolCall;

pub(super) const MAX_BYTES: usize = 16 << 20;
/// Roughly what an item takes beside its text, with its id in both tables.
const OVERHEAD_BYTES: usize = 256;

static RECENT: LazyLock<Mutex<Recent>> = LazyLock::new(Mutex::default);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kept {
    Reasoning(String),
    Text(String),
    Call(ToolCall),
}

impl Kept {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Reasoning(text) | Self::Text(text) => OVERHEAD_BYTES + text.len(),
            Self::Call(call) => OVERHEAD_BYTES + call.name.len() + call.arguments.len(),
        }
    }
}

pub(super) fn keep(id: String, item: Kept) {
    RECENT.lock().unwrap_or_else(PoisonError::into_inner).keep(id, item);
}

pub(super) fn recall(id: &str) -> Option<Kept> {
    RECENT.lock().unwrap_or_else(PoisonError::into_inner).recall(id)
}

struct Entry {
    item: Kept,
    /// Whether it has been recalled since it joined the back of the queue.
    is_in_use: bool,
}

#[derive(Default)]
struct Recent {
    entries: HashMap<String, Entry>,
    oldest_first: VecDeque<String>,
    bytes: usize,
}

impl Recent {
    fn keep(&mut self, id: String, item: Kept) {
        self.bytes += item.bytes();
        self.oldest_first.push_back(id.clone());
        if let Some(replaced) = self.entries.insert(id, Entry { item, is_in_use: false }) {
            self.bytes -= replaced.item.bytes();
        }
        while self.bytes > MAX_BYTES {
            let Some(oldest) = self.oldest_first.pop_front() else { break };
            self.drop_unless_in_use(oldest);
        }
    }

    /// A conversation that goes on recalls all its items at each turn, and so keeps them.
    fn drop_unless_in_use(&mut self, id: String) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        if entry.is_in_use {
            entry.is_in_use = false;
            self.oldest_first.push_back(id);
        } else {
            self.bytes -= entry.item.bytes();
            self.entries.remove(&id);
        }
    }

    fn recall(&mut self, id: &str) -> Option<Kept> {
        let entry = self.entries.get_mut(id)?;
        entry.is_in_use = true;
        Some(entry.item.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_bounded_and_what_is_recalled_stays() {
        let mut recent = Recent::default();
        let large = || Kept::Text("a".repeat(MAX_BYTES / 8));
        recent.keep("used".into(), large());
        for index in 0..40 {
            recent.keep(index.to_string(), large());
            assert!(recent.recall("used").is_some());
            assert!(recent.entries.values().map(|entry| entry.item.bytes()).sum::<usize>() <= MAX_BYTES);
        }
        assert!(recent.recall("0").is_none());
        assert!(recent.recall("39").is_some());
    }
}
