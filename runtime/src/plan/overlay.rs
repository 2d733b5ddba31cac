//! Inputs that most steps lack, such as the rows of a picture among the tokens of a prompt.
//!
//! An overlay is a formula in the graph. A plan for steps that give no rows drops it, and its readers take its base.

use super::{Expr, Graph, GraphInput, Value};

#[derive(Clone, Debug)]
pub(crate) struct Overlay {
    /// A column that has no row of its own has zeros. If rows replace the base's, each ends in one more element, a 1.
    pub input: GraphInput,
    pub base: Value,
    result: Value,
}

impl Graph {
    /// `base`, but with the step's own rows in the columns for which it gives some.
    pub fn overlaid(&mut self, base: Value, name: &'static str) -> Value {
        let width = base.width;
        let rows = self.column_value(width + 1);
        let is_given = rows.view(width, &[(width, 0)]);
        self.add_overlay(name, base, rows, base * (is_given * -1.0 + 1.0) + rows.part(0, width))
    }

    /// `base`, plus the step's own rows in the columns for which it gives some.
    pub fn with_added(&mut self, base: Value, name: &'static str) -> Value {
        let rows = self.column_value(base.width);
        self.add_overlay(name, base, rows, base + rows)
    }

    fn add_overlay(&mut self, name: &'static str, base: Value, rows: Value, formula: Expr) -> Value {
        let result = self.residual(formula);
        self.overlays.push(Overlay { input: GraphInput { name, value: rows, lookup: None }, base, result });
        result
    }

    pub fn overlay_named(&self, name: &str) -> Option<&Overlay> {
        self.overlays.iter().find(|overlay| overlay.input.name == name)
    }

    /// Makes ordinary inputs of the overlays if they `are_given`, and otherwise takes them out of the graph.
    pub(super) fn resolve_overlays(&mut self, are_given: bool) {
        // One overlay's result may be the base of a later one.
        while let Some(Overlay { input, base, result }) = self.overlays.pop() {
            if are_given {
                self.inputs.push(input);
                continue;
            }
            let bypass = |value: &mut Value| *value = if *value == result { base } else { *value };
            self.nodes.retain(|node| node.op.outputs() != [result]);
            self.nodes.iter_mut().for_each(|node| node.op.for_each_float_input(&bypass));
            self.outputs.iter_mut().for_each(|output| bypass(&mut output.value));
        }
    }
}
