//! The hand-written mat-vec and GEMM.

use bytemuck::{Pod, Zeroable};
use tokmill_shaders::{HandWritten, NativeKernel};

use super::{
    super::{
        Launch, Lowering, Memory,
        matmul::{Product, Teams, Tile},
    },
    launch, macros,
};
use crate::{
    backend::{
        Step,
        gpu::{
            profile::Dialect,
            variants::{BySize, Variant},
        },
    },
    plan::{Extent, Function, Gate, Matmul, Op},
    weights::{BAND, UNIT},
};

const MAX_PARTS: usize = 8;
/// Splitting K pays only while each split keeps this many weights of a row.
const MIN_SPLIT_WIDTH: usize = 256;
const MAX_SPLITS: usize = 8;
const GEMM_TILE_ROWS: BySize = BySize { small: 64, large: 128 };
const METAL_TILE_COLUMNS: usize = 64;
const GEMM_THREADS_PER_ROW: u32 = 2;

/// It must match the struct of this name in `simt/matmul.h`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Arguments {
    first_band: u32,
    bands: u32,
    width: u32,
    stride: u32,
    planes: [u32; 4],
    used: u32,
    fan_out: u32,
    first_expert: u32,
    experts: u32,
    tiles: u32,
    by_outputs: u32,
    has_affine: u32,
    residual_kind: u32,
    epsilon: f32,
    gate_slope: f32,
    gate_limit: f32,
    parts: [PartArguments; MAX_PARTS],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PartArguments {
    first_band: u32,
    gate: u32,
    kind: u32,
    offset: u32,
    stride: u32,
}

/// Whether the hand-written kernels have room for the parts of `op`, and know their gates.
pub(in super::super) fn suits_native(op: &Matmul) -> bool {
    // The arguments have room for the settings of one clamped gate, which is the first part's.
    let is_known = |gate: Gate| match gate {
        Gate::Clamped { .. } => op.parts[0].gate == Some(gate),
        _ => gate_number(gate).is_some(),
    };
    op.parts.len() <= MAX_PARTS && op.parts.iter().filter_map(|part| part.gate).all(is_known)
}

/// What `simt/matmul.h` calls a gate.
fn gate_number(gate: Gate) -> Option<u32> {
    match gate {
        Gate::Activated(Function::Silu) => Some(1),
        Gate::Activated(Function::GeluTanh) => Some(2),
        Gate::Bilinear => Some(3),
        Gate::Clamped { .. } => Some(4),
        Gate::Activated(_) => None,
    }
}

impl Product {
    fn arguments(&self, op: &Matmul) -> Arguments {
        let mut parts = [PartArguments { first_band: u32::MAX, ..PartArguments::zeroed() }; MAX_PARTS];
        for ((into, part), own) in parts.iter_mut().zip(&self.parts).zip(&op.parts) {
            *into = PartArguments {
                first_band: part.first_band as u32,
                gate: own.gate.and_then(gate_number).unwrap_or(0),
                kind: part.kind,
                offset: part.offset as u32,
                stride: part.stride as u32,
            };
        }
        let mut arguments = Arguments {
            first_band: self.first_band as u32,
            bands: self.bands as u32,
            width: op.input.width as u32,
            stride: self.input.stride as u32,
            planes: self.weights.row.to_array().map(|bytes| bytes as u32),
            by_outputs: (op.extent() == Extent::Outputs).into(),
            has_affine: self.has_affine.into(),
            residual_kind: self.residual.map_or(0, |residual| residual.kind),
            epsilon: self.norm.map_or(0.0, |epsilon| epsilon.0),
            parts,
            ..Arguments::zeroed()
        };
        if let Some(Gate::Clamped { slope, limit }) = op.parts[0].gate {
            arguments.gate_slope = slope;
            arguments.gate_limit = limit;
        }
        if let Some(experts) = self.experts {
            arguments.used = experts.used as u32;
            arguments.fan_out = experts.fan_out as u32;
            arguments.first_expert = experts.first as u32;
            arguments.experts = experts.count as u32;
            arguments.tiles = experts.tiles as u32;
        }
        arguments
    }

    fn macros(&self) -> Vec<(&'static str, String)> {
        let weights = self.weights;
        let mut macros = macros![
            CODES: format!("CODES_{}", weights.codes.to_uppercase()),
            GROUPS: format!("GROUPS_{:?}", weights.groups).to_uppercase(),
            ZERO: weights.zero, LOW_BITS: weights.low_bits, HIGH_BITS: weights.high_bits,
            BLOCK: weights.block, GROUP: weights.group, HAS_OFFSET: u8::from(weights.has_offset),
            UNIT_GROUP_BYTES: weights.row.groups * UNIT / weights.stride,
            BLOCK_SCALE_BYTES: weights.row.scales * weights.block / weights.stride,
            LOOKUP_TABLE: weights.lookup.map(|word| format!("{word}u")).join(", "),
            INPUT: self.input.kind, LANE_UNITS: self.input.lane_units.max(1),
            IS_ROUTED: u8::from(self.experts.is_some()),
        ];
        if let Some(coding) = weights.coding {
            macros.extend(macros![
                SIGNS: format!("SIGNS_{:?}", coding.signs).to_uppercase(), QUADS_PER_SIGN: coding.quads_per_sign,
                UNIT_HIGH_BYTES: coding.unit.high,
                INDEX_HIGH_BITS: coding.high_bits, SCALE_BITS: coding.scale_bits, STEP: coding.step,
                SCALES_AT: coding.scales_at, SIGNS_AT: coding.signs_at,
            ]);
        }
        macros
    }
}

impl Lowering<'_> {
    pub(in super::super) fn native_matvec(
        &self,
        op: &Matmul,
        product: &Product,
        teams: Teams,
        groups: impl Fn(&Step) -> usize + Send + Sync + 'static,
    ) -> Launch {
        let own = macros![COLUMNS: teams.columns, LANES: teams.lanes, HAS_NORM: u8::from(op.norm.is_some())];
        let macros = [own, product.macros()].concat();
        let kernel = NativeKernel { kernel: HandWritten::Matvec, threads: teams.threads as u32, macros };
        launch(kernel, &product.arguments(op), groups)
    }

    pub(in super::super) fn native_gemm(&self, op: &Matmul, product: &Product, variant: Variant) -> Launch {
        let is_cuda = self.choices.profile.dialect == Some(Dialect::Cuda);
        let rows = variant.size.pick(GEMM_TILE_ROWS);
        let tile = self.tile(op, Tile { rows, columns: if is_cuda { rows } else { METAL_TILE_COLUMNS } });
        let macros = [macros![COLUMNS: tile.columns], product.macros()].concat();
        let kernel =
            NativeKernel { kernel: HandWritten::Gemm, threads: GEMM_THREADS_PER_ROW * tile.rows as u32, macros };
        let tiles = self.tiles_in_step(op, product, tile);
        if !is_cuda || op.experts.is_some() {
            return launch(kernel, &product.arguments(op), tiles);
        }
        // The kernel learns the number of splits from its grid.
        let splits = self.splits_of(op, tile);
        let most_groups = self.choices.profile.saturating_groups;
        launch(kernel, &product.arguments(op), move |step| tiles(step) * splits)
            .bind(
                "split_sums",
                Memory::Scratch {
                    name: "split sums",
                    bytes: size_of::<f32>() * most_groups * tile.rows * tile.columns,
                },
            )
            .bind("arrivals", Memory::Scratch { name: "arrivals", bytes: size_of::<u32>() * most_groups })
    }

    /// Into how many parts K is split, so that the grid fills the card. It counts the rows of every matrix that merging
    /// would join, and the columns of a full step. So the sums are the same merged or not, and however a prompt is cut.
    fn splits_of(&self, op: &Matmul, tile: Tile) -> usize {
        let bands_of = |other: &Op| match other {
            Op::Matmul(other) if other.input == op.input && other.format() == op.format() => {
                self.stacks[other.stack].bands_per_expert()
            }
            _ => 0,
        };
        let bands: usize = self.plan.graph.nodes.iter().map(|node| bands_of(&node.op)).sum();
        let row_tiles = (bands * BAND).div_ceil(tile.rows);
        let most = (op.input.stride() / MIN_SPLIT_WIDTH).clamp(1, MAX_SPLITS);
        let wanted = self.choices.profile.saturating_groups;
        let tiles = row_tiles * self.plan.rows(op.parts[0].output).div_ceil(tile.columns);
        (wanted / tiles.max(1)).clamp(1, most)
    }
}
