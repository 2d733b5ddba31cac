//! Prints views and formulas as WGSL expressions.

use super::{
    Launch, Lowering, Memory,
    parameters::{Literal, ValueLayout},
};
use crate::plan::{Expr, Norm, Value, View};

/// What the expressions that have been printed for a kernel read.
#[derive(Default)]
pub(super) struct Inputs {
    /// Each is bound once, as `input0`, `input1` and so on.
    values: Vec<Value>,
    /// The constant vectors, one after another. They are bound as `vectors`.
    vectors: Vec<f32>,
}

impl Inputs {
    pub fn has_vectors(&self) -> bool {
        !self.vectors.is_empty()
    }

    /// An expression for element `index` of `view` in row `row`, for a reader with `repeat` rows a column.
    pub fn read(&mut self, view: &View, repeat: usize, index: &str) -> String {
        let binding = self.binding_of(view.value);
        let mut address = format!("row * {}u + {}u", view.pitch(repeat), view.offset);
        let mut inner_elements = view.width();
        for (axis, (length, stride)) in view.axes.iter().enumerate() {
            inner_elements /= length;
            let wrap = if axis == 0 { String::new() } else { format!(" % {length}u") };
            address += &format!(" + {index} / {inner_elements}u{wrap} * {stride}u");
        }
        format!("input{binding}_at({address})")
    }

    fn binding_of(&mut self, value: Value) -> usize {
        if let Some(binding) = self.values.iter().position(|&known| known == value) {
            return binding;
        }
        self.values.push(value);
        self.values.len() - 1
    }

    /// An expression for element `i` of `formula` in row `row`.
    pub fn print(&mut self, formula: &Expr, repeat: usize) -> String {
        match formula {
            Expr::Read(view) => self.read(view, repeat, "i"),
            Expr::Norm(norm) => self.print_norm(norm, repeat),
            Expr::Join(first, second) => self.print_join(first, second, repeat),
            Expr::Constant(constant) => Literal(*constant).to_string(),
            Expr::Vector(vector) => {
                let start = self.vectors.len();
                self.vectors.extend_from_slice(vector);
                format!("vectors[{start}u + i % {}u]", vector.len())
            }
            Expr::Add(left, right) => format!("({} + {})", self.print(left, repeat), self.print(right, repeat)),
            Expr::Mul(left, right) => format!("({} * {})", self.print(left, repeat), self.print(right, repeat)),
            Expr::Apply(function, argument) => {
                let name = serde_json::json!(function);
                format!("apply_{}({})", name.as_str().unwrap_or_default(), self.print(argument, repeat))
            }
            Expr::Clamp { argument, low, high } => {
                let mut clamped = self.print(argument, repeat);
                // WGSL cannot spell an infinity, and such a bound does nothing.
                if low.is_finite() {
                    clamped = format!("at_least({clamped}, {})", Literal(*low));
                }
                if high.is_finite() {
                    clamped = format!("at_most({clamped}, {})", Literal(*high));
                }
                clamped
            }
        }
    }

    fn print_norm(&mut self, norm: &Norm, repeat: usize) -> String {
        let mut element = self.read(&norm.input, repeat, "i");
        if norm.centered {
            element = format!("({element} - statistics.mean)");
        }
        format!("({element} * (statistics.scale * norm_weight[i % {}u]))", norm.weight.len())
    }

    /// `select` evaluates both sides, so each reads inside its own view.
    fn print_join(&mut self, first: &View, second: &View, repeat: usize) -> String {
        let width = first.width();
        let from_second = self.read(second, repeat, &format!("(max(i, {width}u) - {width}u)"));
        let from_first = self.read(first, repeat, &format!("min(i, {}u)", width - 1));
        format!("select({from_second}, {from_first}, i < {width}u)")
    }
}

impl Lowering<'_> {
    pub(super) fn layouts(&self, inputs: &Inputs) -> Vec<ValueLayout> {
        inputs.values.iter().map(|&value| self.layout(value)).collect()
    }

    pub(super) fn bind_inputs(&self, mut launch: Launch, inputs: &Inputs) -> Launch {
        for (index, &value) in inputs.values.iter().enumerate() {
            launch = launch.bind(format!("input{index}"), self.memory(value));
        }
        if inputs.has_vectors() {
            launch = launch.bind("vectors", Memory::Floats(inputs.vectors.as_slice().into()));
        }
        launch
    }
}
