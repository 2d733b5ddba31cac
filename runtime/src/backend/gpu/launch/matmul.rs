//! The launches that read weights: one for each shard of a stack.

use std::ops::Range;

use serde::Serialize;
use tokmill_shaders::Matrices;

use super::{
    Launch, Lowering, Memory, codebook,
    native::suits_native,
    parameters::{GateParameters, Literal, ValueLayout, WeightLayout, extent},
};
use crate::{
    backend::{
        Step,
        gpu::variants::{Arithmetic, BySize, Role, Variant},
    },
    plan::{Embed, Matmul, Type, Value},
    weights::{BAND, Stack},
};

/// The most columns that share one decoding of the weights in a mat-vec. A wider decode step has several such groups.
const MATVEC_COLUMNS: usize = 4;
/// A band's rows go to teams and threads in fours.
const ROW_QUADS_PER_BAND: usize = BAND / 4;
const MATVEC_THREADS: usize = 128;
const EMBED_THREADS: usize = 64;
const EMBED_ELEMENTS_PER_THREAD: usize = 16;
/// The fewest lanes in a mat-vec's team.
const MIN_LANES: usize = 8;
const MAX_LANES: BySize = BySize { small: 32, large: 128 };
/// Without subgroups, one thread adds up a whole team, so teams are narrower.
const MAX_LANES_WITHOUT_SUBGROUPS: BySize = BySize { small: 16, large: 64 };
/// The lanes in a team of the mat-vec that stages its input in workgroup memory.
const STAGING_LANES: BySize = BySize { small: MIN_LANES, large: 2 * MIN_LANES };
const WGSL_GEMM_ROWS: usize = 128;
const WGSL_GEMM_COLUMNS: BySize = BySize { small: 32, large: 64 };
/// The narrowest and the widest tile of one expert's columns.
const EXPERT_COLUMNS: [usize; 2] = [16, 64];

/// One shard of a matmul, as every mat-vec and GEMM is told it.
#[derive(Clone, Serialize)]
pub(super) struct Product {
    pub weights: WeightLayout,
    /// The bands of the shard, or of one expert.
    pub first_band: usize,
    pub bands: usize,
    pub parts: Vec<PartParameters>,
    /// The gates that the parts have.
    pub gates: Vec<GateParameters>,
    pub experts: Option<Experts>,
    pub input: ValueLayout,
    extent: &'static str,
    /// The norm's epsilon.
    pub norm: Option<Literal>,
    pub has_affine: bool,
    pub residual: Option<ValueLayout>,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct PartParameters {
    pub first_band: usize,
    /// It is 0 for none, or else one more than its index in [`Product::gates`].
    pub gate: usize,
    pub kind: u32,
    pub stride: usize,
    /// Its offset in words from the start of the first part.
    pub offset: usize,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Experts {
    /// The experts that a column chooses.
    pub used: usize,
    /// The output rows for each row of the input.
    pub fan_out: usize,
    /// The experts in the shard.
    pub first: usize,
    pub count: usize,
    /// The most tiles that a prompt's choices fill.
    pub tiles: usize,
}

/// How a mat-vec shares its work.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Teams {
    pub threads: usize,
    pub lanes: usize,
    pub columns: usize,
}

/// The size of a GEMM's tile.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub rows: usize,
    pub columns: usize,
}

#[derive(Serialize)]
struct MatvecParameters<'a> {
    #[serde(flatten)]
    product: &'a Product,
    #[serde(flatten)]
    teams: Teams,
}

#[derive(Serialize)]
struct GemmParameters<'a> {
    #[serde(flatten)]
    product: &'a Product,
    threads: usize,
    columns: usize,
    matrices: Option<Matrices>,
    repairs: bool,
}

#[derive(Serialize)]
struct GroupingParameters {
    used: usize,
    count: usize,
    tiles: usize,
    columns: usize,
}

#[derive(Serialize)]
struct EmbedParameters {
    weights: WeightLayout,
    first_band: usize,
    bands: usize,
    output: ValueLayout,
    scale: Literal,
    context: usize,
}

/// How a prompt's choices of experts are sorted into tiles.
#[derive(Clone, Copy)]
struct Grouping {
    experts: usize,
    columns: usize,
}

impl Grouping {
    /// A tile has room for an expert's mean load, so that most experts are decoded once and few columns are idle.
    fn of(stack: &Stack, rows: usize) -> Self {
        let [least, most] = EXPERT_COLUMNS;
        let load = rows.div_ceil(stack.experts());
        Self { experts: stack.experts(), columns: load.next_power_of_two().clamp(least, most) }
    }

    /// However `rows` choices fall among the experts, they fill no more tiles than this.
    fn most_tiles(self, rows: usize) -> usize {
        rows / self.columns + self.experts.min(rows)
    }
}

impl Lowering<'_> {
    pub(super) fn embed(&self, op: &Embed) -> Vec<Launch> {
        let groups_per_column = (op.output.stride() / EMBED_ELEMENTS_PER_THREAD).div_ceil(EMBED_THREADS);
        let launch = |(shard, bands): (usize, &Range<usize>)| {
            let parameters = EmbedParameters {
                weights: WeightLayout::of(&self.stacks[op.stack]),
                first_band: bands.start,
                bands: bands.len(),
                output: self.layout(op.output),
                scale: Literal(op.scale),
                context: self.plan.graph.context,
            };
            let launch =
                Launch::new(self.wgsl("embed", &parameters), move |step| step.columns.len() * groups_per_column);
            self.bind_weights(launch, op.stack, shard)
                .bind("output", self.memory(op.output))
                .bind("history", Memory::History)
        };
        self.shards[op.stack].iter().enumerate().map(launch).collect()
    }

    pub(super) fn matmul(&mut self, op: &Matmul) -> Vec<Launch> {
        let is_decode = self.plan.shape.is_decode(op.extent());
        let mut launches = Vec::new();
        // Gate, up and down share one sorting of their experts.
        if !is_decode
            && let Some(experts) = op.experts
            && self.grouped != op.experts
        {
            self.grouped = op.experts;
            launches.push(self.group_experts(op, experts));
        }
        for (shard, bands) in self.shards[op.stack].iter().enumerate() {
            let product = self.product(op, bands);
            let own = if is_decode { vec![self.matvec(op, &product)] } else { self.gemm(op, &product) };
            launches.extend(own.into_iter().map(|launch| self.bind_matmul(launch, op, shard)));
        }
        launches
    }

    fn bind_weights(&self, launch: Launch, stack: usize, shard: usize) -> Launch {
        let coding = self.stacks[stack].format().layout().coding();
        launch
            .bind("weights", Memory::Weights { stack, shard })
            .bind("weight_words", Memory::Weights { stack, shard })
            .bind("codebook", coding.map(|coding| codebook::memory(coding.book)))
    }

    fn bind_matmul(&self, launch: Launch, op: &Matmul, shard: usize) -> Launch {
        let first = self.plan.place(op.parts[0].output);
        let last = self.plan.place(op.parts[op.parts.len() - 1].output);
        self.bind_weights(launch, op.stack, shard)
            .bind("input", self.memory(op.input))
            .bind("output", Memory::Arena(first.offset..last.range().end))
            .bind("norm_weight", op.norm.as_ref().map(|norm| Memory::Floats(norm.weight.clone())))
            .bind("affine", op.affine.clone().map(Memory::Floats))
            .bind("residual", op.residual.map(|residual| self.memory(residual)))
            .bind("experts", op.experts.map(|experts| self.memory(experts)))
            .bind("tiles", op.experts.map(|_| self.expert_tiles(op)))
    }

    /// What kernels are told of the shard that holds `bands`.
    fn product(&self, op: &Matmul, bands: &Range<usize>) -> Product {
        let stack = &self.stacks[op.stack];
        let output = op.parts[0].output;
        let mut gates: Vec<_> = op.parts.iter().filter_map(|part| part.gate).collect();
        gates.dedup();
        let mut parts = Vec::new();
        let mut first_band = 0;
        for part in &op.parts {
            let gate = gates.iter().position(|&known| Some(known) == part.gate);
            parts.push(PartParameters {
                first_band,
                gate: gate.map_or(0, |index| index + 1),
                kind: self.layout(part.output).kind,
                stride: part.output.stride(),
                offset: (self.plan.place(part.output).offset - self.plan.place(output).offset) / size_of::<u32>(),
            });
            first_band += part.rows.bands();
        }
        // A shard of experts holds whole ones.
        let per_expert = stack.bands_per_expert();
        let is_decode = self.plan.shape.is_decode(op.extent());
        let experts = op.experts.map(|experts| Experts {
            used: experts.width,
            fan_out: output.repeat / op.input.repeat,
            first: bands.start / per_expert,
            count: bands.len() / per_expert,
            tiles: if is_decode { 0 } else { self.grouping(op).most_tiles(self.plan.rows(output)) },
        });
        let bands = if experts.is_some() { 0..per_expert } else { bands.clone() };
        Product {
            weights: WeightLayout::of(stack),
            first_band: bands.start,
            bands: bands.len(),
            parts,
            gates: gates.into_iter().map(GateParameters::from).collect(),
            experts,
            input: self.layout(op.input),
            extent: extent(output),
            norm: op.norm.as_ref().map(|norm| Literal(norm.epsilon)),
            has_affine: op.affine.is_some(),
            residual: op.residual.map(|residual| self.layout(residual)),
        }
    }

    fn matvec(&self, op: &Matmul, product: &Product) -> Launch {
        let mut variant = self.choices.of(Role::Matvec(op.format()));
        variant.hand_written &= suits_native(op);
        let output = op.parts[0].output;
        let columns = if op.experts.is_some() { 1 } else { self.plan.rows(output).min(MATVEC_COLUMNS) };
        let name = match variant.arithmetic {
            _ if product.weights.is_dense => "matvec_dense",
            Arithmetic::Int8 => "matvec_int8",
            Arithmetic::Float | Arithmetic::Matrices => "matvec_float",
        };
        let stages_input = !product.weights.is_dense && variant.arithmetic != Arithmetic::Int8;
        let teams = if stages_input {
            self.staging_teams(variant, columns)
        } else {
            self.direct_teams(product, variant, columns)
        };
        let per_batch = product.bands * ROW_QUADS_PER_BAND / (teams.threads / teams.lanes);
        let groups = move |step: &Step| per_batch * step.rows(output).div_ceil(columns);
        let launch = if variant.hand_written {
            self.native_matvec(op, product, teams, groups)
        } else {
            Launch::new(self.wgsl(name, &MatvecParameters { product, teams }), groups)
        };
        launch.heavy("matvec", variant)
    }

    /// The widest team that leaves few lanes idle in its last round.
    fn direct_teams(&self, product: &Product, variant: Variant, columns: usize) -> Teams {
        let chunks = product.weights.stride / product.weights.chunk;
        let keeps_three_quarters_busy = |lanes: usize| 4 * chunks >= 3 * chunks.next_multiple_of(lanes);
        let widest = if self.features().has_subgroups() { MAX_LANES } else { MAX_LANES_WITHOUT_SUBGROUPS };
        let mut lanes = variant.size.pick(widest);
        while lanes > MIN_LANES && !keeps_three_quarters_busy(lanes) {
            lanes /= 2;
        }
        Teams { threads: MATVEC_THREADS.min(ROW_QUADS_PER_BAND * lanes), lanes, columns }
    }

    /// A whole band shares each staged input. Without subgroups, the sums leave less workgroup memory for that.
    fn staging_teams(&self, variant: Variant, columns: usize) -> Teams {
        let lanes = if self.features().has_subgroups() { variant.size.pick(STAGING_LANES) } else { MIN_LANES };
        Teams { threads: ROW_QUADS_PER_BAND * lanes, lanes, columns }
    }

    fn gemm(&self, op: &Matmul, product: &Product) -> Vec<Launch> {
        let mut variant = self.choices.of(Role::Gemm(op.format()));
        let input = self.plan.graph.type_of(op.input);
        variant.hand_written &= suits_native(op);
        // Tensor cores would round an f32 input.
        let has_matrices = input != Type::F32 && (variant.hand_written || self.features().matrices.is_some());
        if variant.arithmetic == Arithmetic::Matrices && !has_matrices {
            variant = Variant::PLAIN;
        }
        let launch = if variant.hand_written {
            self.native_gemm(op, product, variant)
        } else {
            self.wgsl_gemm(op, product, variant, false)
        };
        let mut launches = vec![launch.heavy("gemm", variant)];
        if variant.arithmetic == Arithmetic::Matrices && input == Type::EscapingF16 {
            launches.push(self.wgsl_gemm(op, product, Variant::PLAIN, true).labelled("gemm_repair").preparatory());
        }
        launches
    }

    /// A thread has 8 rows by 8 columns of a large tile, and by 4 of a small one.
    fn wgsl_gemm(&self, op: &Matmul, product: &Product, variant: Variant, repairs: bool) -> Launch {
        let tile = self.tile(op, Tile { rows: WGSL_GEMM_ROWS, columns: variant.size.pick(WGSL_GEMM_COLUMNS) });
        let name = match variant.arithmetic {
            Arithmetic::Float => "gemm_float",
            Arithmetic::Int8 => "gemm_int8",
            Arithmetic::Matrices => "gemm_matrices",
        };
        let matrices = self.features().matrices;
        let parameters = GemmParameters { product, threads: tile.rows, columns: tile.columns, matrices, repairs };
        Launch::new(self.wgsl(name, &parameters), self.tiles_in_step(op, product, tile))
    }

    /// The tile that is `wanted`, but for experts with as many columns as their load calls for.
    pub(super) fn tile(&self, op: &Matmul, wanted: Tile) -> Tile {
        if op.experts.is_some() { Tile { columns: self.grouping(op).columns, ..wanted } } else { wanted }
    }

    pub(super) fn tiles_in_step(&self, op: &Matmul, product: &Product, tile: Tile) -> impl Fn(&Step) -> usize + use<> {
        let output = op.parts[0].output;
        let grouping = op.experts.map(|_| self.grouping(op));
        let row_tiles = (product.bands * BAND).div_ceil(tile.rows);
        move |step| {
            let rows = step.rows(output);
            row_tiles * grouping.map_or(rows.div_ceil(tile.columns), |grouping| grouping.most_tiles(rows))
        }
    }

    fn grouping(&self, op: &Matmul) -> Grouping {
        Grouping::of(&self.stacks[op.stack], self.plan.rows(op.parts[0].output))
    }

    fn expert_tiles(&self, op: &Matmul) -> Memory {
        let grouping = self.grouping(op);
        let tiles = grouping.most_tiles(self.plan.rows(op.parts[0].output));
        // A tile has a word for its expert, and one for each of its columns.
        Memory::Scratch { name: "tiles", bytes: size_of::<u32>() * (1 + grouping.columns) * tiles }
    }

    fn group_experts(&self, op: &Matmul, experts: Value) -> Launch {
        let grouping = self.grouping(op);
        let parameters = GroupingParameters {
            used: experts.width,
            count: grouping.experts,
            tiles: grouping.most_tiles(self.plan.rows(op.parts[0].output)),
            columns: grouping.columns,
        };
        Launch::new(self.wgsl("group_experts", &parameters), |_| 1)
            .bind("experts", self.memory(experts))
            .bind("tiles", self.expert_tiles(op))
            .labelled("group_experts")
            .preparatory()
    }
}
