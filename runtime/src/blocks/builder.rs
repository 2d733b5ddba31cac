//! A graph under construction, with the tensors that it draws on.

use std::collections::HashMap;

use crate::{
    Result,
    checkpoint::{Tensors, layer_prefix},
    plan::{CacheId, Graph, KvCache, Value},
    weights::Quantization,
};

/// What the user chooses about a graph.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub context: usize,
    /// Whether the user asked for this context. If not, it is only the most that a sequence may grow to.
    pub is_context_chosen: bool,
    /// Whether a sequence goes on from step to step. If not, as in an encoder, layers take turns at the same caches.
    pub keeps_state: bool,
    pub kv_cache: KvCache,
    pub quantization: Option<Quantization>,
}

/// Its methods take GGUF's names without the layer's prefix. A stem also lacks `.weight` or `.bias`.
pub(crate) struct Builder<'a> {
    pub graph: Graph,
    pub tensors: &'a mut Tensors,
    pub settings: Settings,
    /// Rotated copies, by the id of the original, so that matrices with one input share one.
    pub(super) rotated: HashMap<usize, Value>,
    /// The caches of keys and of values that each layer has made.
    pub(super) caches: HashMap<usize, [CacheId; 2]>,
}

impl<'a> Builder<'a> {
    pub fn new(tensors: &'a mut Tensors, settings: Settings) -> Self {
        Self { graph: Graph::new(settings.context), tensors, settings, rotated: HashMap::new(), caches: HashMap::new() }
    }

    /// Passes `x` through `apply` once for each of `layers`, with that layer's tensors.
    pub fn layers<Layer>(
        &mut self,
        layers: impl IntoIterator<Item = Layer>,
        mut x: Value,
        mut apply: impl FnMut(&mut Self, Layer, Value) -> Result<Value>,
    ) -> Result<Value> {
        for (index, layer) in layers.into_iter().enumerate() {
            self.graph.layer = Some(index);
            x = apply(self, layer, x)?;
        }
        self.graph.layer = None;
        Ok(x)
    }

    /// The whole name of a tensor of the current layer.
    pub fn name(&self, name: &str) -> String {
        match self.graph.layer {
            Some(layer) => layer_prefix(layer) + name,
            None => name.to_owned(),
        }
    }

    pub fn weight_name(&self, stem: &str) -> String {
        self.name(stem) + ".weight"
    }

    pub fn has(&self, stem: &str) -> bool {
        self.tensors.has(&self.weight_name(stem))
    }

    /// Lets the current layer have this tensor, though the graph does not use it.
    pub fn ignore(&mut self, name: &str) {
        self.tensors.ignore(&self.name(name));
    }

    /// The values of a small tensor, if the checkpoint has it.
    pub fn optional_vector(&mut self, name: &str, shape: &[usize]) -> Result<Option<Vec<f32>>> {
        self.tensors.optional_vector(&self.name(name), shape)
    }

    /// The values of a small tensor.
    pub fn vector(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        self.tensors.vector(&self.name(name), shape)
    }
}
