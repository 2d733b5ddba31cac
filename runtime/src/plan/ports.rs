//! The named inputs and outputs through which the host talks to a graph.

use std::{fmt, sync::Arc};

use super::{Graph, Type, Value};
use crate::{Result, wait::BoxFuture};

/// The output that holds the token drawn for each output column.
pub(crate) const TOKENS: &str = "tokens";
/// The output that holds the logits of each output column.
pub(crate) const LOGITS: &str = "logits";
/// The output that holds the final hidden state of every column.
pub(crate) const HIDDEN: &str = "hidden";
/// What one side of a split model sends to the other: the bytes of each value's rows, as they lie in the arena.
pub(crate) const CROSSING: &str = "crossing";

/// A row for each column, which the host writes before a step.
#[derive(Clone, Debug)]
pub(crate) struct GraphInput {
    pub name: &'static str,
    pub value: Value,
    /// Where the rows come from, if they follow from the tokens. Otherwise whoever runs the graph gives them.
    pub lookup: Option<Arc<dyn TokenRows>>,
}

/// A value that the host can read after a step.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GraphOutput {
    pub name: &'static str,
    pub value: Value,
}

/// Rows that the host finds from a sequence's tokens, such as those of a table that is too large for the device.
pub(crate) trait TokenRows: Send + Sync {
    /// The elements in a row.
    fn width(&self) -> usize;

    /// Appends the row of the last of `tokens`, which are the sequence up to it.
    fn look_up<'a>(&'a self, tokens: &'a [u32], into: &'a mut Vec<f32>) -> BoxFuture<'a, Result<()>>;
}

impl fmt::Debug for dyn TokenRows {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "rows of {} elements", self.width())
    }
}

/// Which of a graph's outputs the host reads after a step. A plan leaves out the work that only the others need.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Wanted {
    /// A bit for each output, in the graph's order.
    bits: u64,
}

impl Wanted {
    pub const NOTHING: Self = Self { bits: 0 };
    #[cfg(any(not(target_family = "wasm"), feature = "encoders", feature = "wgpu"))]
    pub const EVERYTHING: Self = Self { bits: u64::MAX };

    pub(super) fn has(self, output: usize) -> bool {
        self.bits & (1 << output) != 0
    }
}

impl Graph {
    /// Adds an input whose rows the caller gives with each step.
    pub fn input(&mut self, name: &'static str, width: usize) -> Value {
        self.add_input(name, width, None)
    }

    /// Adds an input whose rows follow from the tokens.
    pub fn looked_up_input(&mut self, name: &'static str, rows: Arc<dyn TokenRows>) -> Value {
        self.add_input(name, rows.width(), Some(rows))
    }

    fn add_input(&mut self, name: &'static str, width: usize, lookup: Option<Arc<dyn TokenRows>>) -> Value {
        let value = self.column_value(width);
        self.inputs.push(GraphInput { name, value, lookup });
        self.precise(value)
    }

    /// Lets the host read `value`, which therefore stays in 32 bits.
    pub fn output(&mut self, name: &'static str, value: Value) {
        if self.type_of(value) == Type::F32 {
            self.precise(value);
        }
        self.outputs.push(GraphOutput { name, value });
    }

    #[cfg(test)]
    pub fn output_named(&self, name: &str) -> Option<Value> {
        self.outputs.iter().find(|output| output.name == name).map(|output| output.value)
    }

    pub fn input_values(&self) -> impl Iterator<Item = Value> {
        self.inputs.iter().map(|input| input.value)
    }

    pub fn output_values(&self) -> impl Iterator<Item = Value> {
        self.outputs.iter().map(|output| output.value)
    }

    /// Those of the graph's outputs that have one of these names.
    pub fn wanted(&self, names: &[&str]) -> Wanted {
        let mut wanted = Wanted::NOTHING;
        for (index, output) in self.outputs.iter().enumerate() {
            if names.contains(&output.name) {
                wanted.bits |= 1 << index;
            }
        }
        wanted
    }

    /// Whether the host must know a token before it can start the step that takes it.
    pub fn looks_up_tokens(&self) -> bool {
        self.inputs.iter().any(|input| input.lookup.is_some())
    }
}
