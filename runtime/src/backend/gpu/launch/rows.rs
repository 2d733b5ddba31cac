//! The launches that work on each row by itself.

use serde::Serialize;

use super::{
    Launch, Lowering, Memory,
    formula::Inputs,
    parameters::{Literal, ValueLayout, extent},
};
use crate::{
    Result,
    backend::Step,
    error::ensure,
    plan::{Dot, Map, Pick, QUANTIZED_SPAN, Route, Scoring, Type},
};

/// The elements of a workgroup, where nothing else decides that.
const PLAIN_SPAN: usize = 512;
const MIN_THREADS: usize = 32;
/// WebGPU promises no larger workgroup.
const MAX_THREADS: usize = 256;

/// What `parts/formula.wgsl` reads, for `map` and `transform`.
#[derive(Serialize)]
struct MapParameters {
    values: Vec<ValueLayout>,
    formula: String,
    has_vectors: bool,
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
    centered: bool,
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
    /// It is set only for sigmoid scores.
    sigmoid_epsilon: Option<Literal>,
}

impl Lowering<'_> {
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
        let transforms = quantizes || op.rotation.is_some();
        let name = if transforms { "transform" } else { "map" };
        let elements_per_thread = if transforms { 4 } else { 2 };

        let mut inputs = Inputs::default();
        let formula = inputs.print(&op.formula, output.repeat);
        let norm_parameters = norm.map(|norm| NormParameters {
            element: inputs.read(&norm.input, output.repeat, "i"),
            group: norm.group,
            epsilon: Literal(norm.epsilon),
            centered: norm.centered,
        });
        let parameters = MapParameters {
            values: self.layouts(&inputs),
            formula,
            has_vectors: inputs.has_vectors(),
            norm: norm_parameters,
            rotation: op.rotation.as_ref().map(|rotation| RotationParameters { inverse: rotation.inverse }),
            output: self.layout(output),
            extent: extent(output),
            span,
            threads: (span.next_power_of_two() / elements_per_thread).clamp(MIN_THREADS, MAX_THREADS),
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
        let bias = match &op.scoring {
            Scoring::Softmax => None,
            Scoring::Sigmoid { bias } => Some(Memory::Floats(bias.clone())),
        };
        let parameters = RouteParameters {
            logits: self.layout(op.logits),
            used: op.experts.width,
            normalized: op.normalized,
            sigmoid_epsilon: bias.is_some().then_some(Literal(Scoring::SIGMOID_EPSILON)),
        };
        Launch::new(self.wgsl("route", &parameters), |step| step.columns.len())
            .bind("logits", self.memory(op.logits))
            .bind("bias", bias)
            .bind("experts", self.memory(op.experts))
            .bind("weights", self.memory(op.weights))
    }
}
