//! The launches that work on each row by itself, and the printing of formulas as WGSL.

use serde_json::json;

use super::{Launch, Lowering, Memory, extent, float};
use crate::{
    Result,
    error::ensure,
    plan::{Dot, Expr, Map, Pick, Route, Type, Value, View},
};

/// The values that a kernel reads through views. Each is bound once, as `input0`, `input1` and so on.
#[derive(Default)]
pub(super) struct Inputs(Vec<Value>);

impl Inputs {
    /// An expression for element `index` of `view` in row `row`, for a reader with `repeat` rows a column.
    pub fn read(&mut self, view: &View, repeat: usize, index: &str) -> String {
        let binding = self.0.iter().position(|&value| value == view.value).unwrap_or_else(|| {
            self.0.push(view.value);
            self.0.len() - 1
        });
        let (mut address, mut inner) = (format!("row * {}u + {}u", view.pitch(repeat), view.offset), view.width());
        for (axis, (length, stride)) in view.axes.iter().enumerate() {
            inner /= length;
            let wrap = if axis == 0 { String::new() } else { format!(" % {length}u") };
            address += &format!(" + {index} / {inner}u{wrap} * {stride}u");
        }
        format!("input{binding}_at({address})")
    }

    /// An expression for element `i` of `formula` in row `row`.
    fn print(&mut self, formula: &Expr, repeat: usize) -> String {
        match formula {
            Expr::Read(view) => self.read(view, repeat, "i"),
            Expr::Norm(norm) => {
                format!(
                    "({} * (norm_scale * norm_weight[i % {}u]))",
                    self.read(&norm.input, repeat, "i"),
                    norm.weight.len()
                )
            }
            Expr::Join(first, second) => {
                let width = first.width();
                let second = self.read(second, repeat, &format!("(max(i, {width}u) - {width}u)"));
                format!(
                    "select({second}, {}, i < {width}u)",
                    self.read(first, repeat, &format!("min(i, {}u)", width - 1))
                )
            }
            Expr::Constant(constant) => float(*constant),
            Expr::Add(left, right) => format!("({} + {})", self.print(left, repeat), self.print(right, repeat)),
            Expr::Mul(left, right) => format!("({} * {})", self.print(left, repeat), self.print(right, repeat)),
            Expr::Apply(function, argument) => {
                format!("apply_{}({})", json!(function).as_str().unwrap_or_default(), self.print(argument, repeat))
            }
        }
    }
}

impl Lowering<'_> {
    /// Gives a launch its `inputs` parameter and their bindings.
    pub(super) fn with_inputs(&self, mut launch: Launch, Inputs(values): Inputs) -> Launch {
        launch.parameters["inputs"] =
            json!(values.iter().map(|&value| self.plan.graph.type_of(value)).collect::<Vec<Type>>());
        values
            .into_iter()
            .enumerate()
            .fold(launch, |launch, (index, value)| launch.bind(format!("input{index}"), self.memory(value)))
    }

    pub(super) fn map(&self, op: &Map) -> Result<Launch> {
        let (output, norm, mut inputs) = (op.output, op.formula.norm(), Inputs::default());
        let span = op.rotation.as_ref().map(|rotation| rotation.block).or(norm.map(|norm| norm.group)).unwrap_or(512);
        // Threads write pairs.
        ensure!(
            span.is_multiple_of(2) || span == output.width,
            Unsupported,
            "norms of {span} values each need the CPU back end"
        );
        let formula = inputs.print(&op.formula, output.repeat);
        let norm_input = norm.map(|norm| inputs.read(&norm.input, output.repeat, "i"));
        let parameters = json!({
            "formula": formula, "output": self.describe(output), "extent": extent(output),
            "span": span, "threads": (span.next_power_of_two() / 2).clamp(32, 256),
            "teams": norm.map_or(1, |norm| (span / norm.group).max(1)),
            "rotation": op.rotation.as_ref().map(|rotation| json!({ "inverse": rotation.inverse })),
            "norm": norm.map(|norm| json!({ "input": norm_input, "group": norm.group, "epsilon": float(norm.epsilon) })),
        });
        let launch = Launch::new("map", parameters, move |step| step.rows(output) * output.width.div_ceil(span))
            .or_native(self.native_rotation(op, &formula, norm_input.as_deref(), &inputs.0))
            .bind("output", self.memory(output))
            .bind("norm_weight", norm.map(|norm| Memory::Floats(norm.weight.clone())))
            .bind("signs", op.rotation.as_ref().map(|rotation| Memory::Floats(rotation.signs.clone())));
        Ok(self.with_inputs(launch, inputs))
    }

    pub(super) fn pick(&self, op: &Pick) -> Result<Launch> {
        let mut launch = self.map(&Map { formula: op.input.into(), rotation: None, output: op.output })?;
        launch.parameters["picked"] = true.into();
        Ok(launch)
    }

    pub(super) fn dot(&self, op: &Dot) -> Launch {
        let (output, mut inputs) = (op.output, Inputs::default());
        let parameters = json!({
            "left": inputs.read(&op.left.into(), 1, "i"), "right": inputs.read(&op.right.into(), 1, "i"),
            "output": self.describe(output), "extent": extent(output), "part": op.left.width / output.width,
        });
        let launch = Launch::new("dot", parameters, move |step| step.rows(output) * output.width);
        self.with_inputs(launch.bind("output", self.memory(output)), inputs)
    }

    pub(super) fn route(&self, op: &Route) -> Launch {
        let parameters =
            json!({ "logits": self.describe(op.logits), "used": op.experts.width, "normalized": op.normalized });
        Launch::new("route", parameters, |step| step.columns.len())
            .bind("logits", self.memory(op.logits))
            .bind("experts", self.memory(op.experts))
            .bind("weights", self.memory(op.weights))
    }
}
