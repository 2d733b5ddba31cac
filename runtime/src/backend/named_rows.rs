//! The values that cross between the host and a device in a step.

use std::collections::BTreeMap;

/// The rows of a graph's inputs or outputs, by name. They lie one after another, with no padding.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NamedRows(BTreeMap<&'static str, Vec<f32>>);

impl NamedRows {
    #[cfg(any(test, feature = "cuda", feature = "encoders", feature = "wgpu"))]
    pub fn of(name: &'static str, rows: Vec<f32>) -> Self {
        Self([(name, rows)].into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// It is empty if there are no rows of this name.
    pub fn floats(&self, name: &str) -> &[f32] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    /// The rows of a value that holds integers, such as tokens.
    pub fn words(&self, name: &str) -> &[u32] {
        bytemuck::cast_slice(self.floats(name))
    }

    pub fn floats_mut(&mut self, name: &'static str) -> &mut Vec<f32> {
        self.0.entry(name).or_default()
    }

    #[cfg(not(target_family = "wasm"))]
    pub fn take(&mut self, name: &str) -> Vec<f32> {
        self.0.remove(name).unwrap_or_default()
    }

    /// Puts each of the `other`'s rows after its own of that name.
    #[cfg(any(not(target_family = "wasm"), feature = "encoders"))]
    pub fn extend(&mut self, other: Self) {
        for (name, mut rows) in other.0 {
            let own = self.floats_mut(name);
            if own.is_empty() { *own = rows } else { own.append(&mut rows) }
        }
    }
}
