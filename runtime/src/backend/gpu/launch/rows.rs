//! The launches that work on each row by itself, and the printing of formulas as WGSL.

use serde::Serialize;

use super::{
    Launch, Lowering, Memory,
    parameters::{Literal, ValueLayout, extent},
};
use crate::{
    Result,
    backend::Step,
    error::ensure,
    plan::{Dot, Expr, Map, Pick, QUANTIZED_SPAN, Route, Type, Value, View},
};

/// The elements of a workgroup, where nothing else decides that.
const PLAIN_SPAN: usize = 512;

/// As `parts/formula.wgsl` reads them, for `map` and `transform`.
#[derive(Serialize)]
struct MapParameters {
    values: Vec<ValueLayout>,
    formula: String,
    norm: Option<NormParameters>,
    rotation: Option<RotationParameters>,
    output: ValueLayout,
    extent: &'static str,
    span: usize,
    threads: usize,
    teams: usize,
    picks: bool,
}

#[derive(Serialize)]
struct NormParameters {
    element: String,
    group: usize,
    epsilon: Literal,
}

#[derive(Serialize)]
struct RotationParameters {
    inverse: bool,
}

#[derive(Serialize)]
struct DotParameters {
    values: Vec<ValueLayout>,
    left: String,
    right: String,
    output: ValueLayout,
    extent: &'static str,
    part: usize,
}

#[derive(Serialize)]
struct RouteParameters {
    logits: ValueLayout,
    used: usize,
    normalized: bool,
}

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
            Expr::Constant(constant) => Literal(*constant).to_string(),
            Expr::Add(left, right) => format!("({} + {})", self.print(left, repeat), self.print(right, repeat)),
            Expr::Mul(left, right) => format!("({} * {})", self.print(left, repeat), self.print(right, repeat)),
            Expr::Apply(function, argument) => {
                format!(
                    "apply_{}({})",
                    serde_json::json!(function).as_str().unwrap_or_default(),
                    self.print(argument, repeat)
                )
            }
        }
    }
}

impl Lowering<'_> {
    pub(super) fn layouts(&self, inputs: &Inputs) -> Vec<ValueLayout> {
        inputs.0.iter().map(|&value| self.layout(value)).collect()
    }

    pub(super) fn bind_inputs(&self, launch: Launch, inputs: &Inputs) -> Launch {
        let bind = |launch: Launch, (index, &value)| launch.bind(format!("input{index}"), self.memory(value));
        inputs.0.iter().enumerate().fold(launch, bind)
    }

    pub(super) fn map(&self, op: &Map) -> Result<Launch> {
        self.formula(op, false)
    }

    pub(super) fn pick(&self, op: &Pick) -> Result<Launch> {
        self.formula(&Map { formula: op.input.into(), rotation: None, output: op.output }, true)
    }

    fn formula(&self, op: &Map, picks: bool) -> Result<Launch> {
        let output = op.output;
        let norm = op.formula.norm();
        let quantizes = self.plan.graph.type_of(output) == Type::Q8;
        let span = match (&op.rotation, norm) {
            (Some(rotation), _) => rotation.block,
            _ if quantizes => QUANTIZED_SPAN.min(output.width.next_power_of_two()),
            (_, Some(norm)) => norm.group,
            _ => PLAIN_SPAN,
        };
        let is_in_pairs = span.is_multiple_of(2) || span == output.width;
        ensure!(is_in_pairs, Unsupported, "norms of {span} values each need the CPU back end");
        // A thread of `transform` takes quads, and one of `map` pairs.
        let (name, own) = if quantizes || op.rotation.is_some() { ("transform", 4) } else { ("map", 2) };

        let mut inputs = Inputs::default();
        let formula = inputs.print(&op.formula, output.repeat);
        let norm_parameters = norm.map(|norm| NormParameters {
            element: inputs.read(&norm.input, output.repeat, "i"),
            group: norm.group,
            epsilon: Literal(norm.epsilon),
        });
        let parameters = MapParameters {
            values: self.layouts(&inputs),
            formula,
            norm: norm_parameters,
            rotation: op.rotation.as_ref().map(|rotation| RotationParameters { inverse: rotation.inverse }),
            output: self.layout(output),
            extent: extent(output),
            span,
            threads: (span.next_power_of_two() / own).clamp(32, 256),
            teams: norm.map_or(1, |norm| (span / norm.group).max(1)),
            picks,
        };
        let groups = move |step: &Step| step.rows(output) * output.width.div_ceil(span);
        let launch = Launch::new(self.wgsl(name, &parameters), groups)
            .bind("output", self.memory(output))
            .bind("norm_weight", norm.map(|norm| Memory::Floats(norm.weight.clone())))
            .bind("signs", op.rotation.as_ref().map(|rotation| Memory::Floats(rotation.signs.clone())));
        Ok(self.bind_inputs(launch, &inputs))
    }

    pub(super) fn dot(&self, op: &Dot) -> Launch {
        let output = op.output;
        let mut inputs = Inputs::default();
        let parameters = DotParameters {
            left: inputs.read(&op.left.into(), 1, "i"),
            right: inputs.read(&op.right.into(), 1, "i"),
            values: self.layouts(&inputs),
            output: self.layout(output),
            extent: extent(output),
            part: op.left.width / output.width,
        };
        let launch = Launch::new(self.wgsl("dot", &parameters), move |step| step.rows(output) * output.width);
        self.bind_inputs(launch.bind("output", self.memory(output)), &inputs)
    }

    pub(super) fn route(&self, op: &Route) -> Launch {
        let parameters =
            RouteParameters { logits: self.layout(op.logits), used: op.experts.width, normalized: op.normalized };
        Launch::new(self.wgsl("route", &parameters), |step| step.columns.len())
            .bind("logits", self.memory(op.logits))
            .bind("experts", self.memory(op.experts))
            .bind("weights", self.memory(op.weights))
    }
}
