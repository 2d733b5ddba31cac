//! How values and weights are described to a kernel's template.

use serde::{Serialize, Serializer};

use super::{
    Lowering,
    codebook::{CodingParameters, TERNARY_ZERO},
};
use crate::{
    plan::{Extent, Function, Gate, Op, Type, Value},
    weights::{Codes, Float, GroupScales, Levels, Planes, Stack, UNIT, codebook::Book},
};

/// A float that is printed as a WGSL literal with exactly this value.
#[derive(Clone, Copy)]
pub(super) struct Literal(pub f32);

impl std::fmt::Display for Literal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{:e}f", f64::from(self.0))
    }
}

impl Serialize for Literal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct ValueLayout {
    #[serde(rename = "type")]
    name: &'static str,
    /// The number that `parts/output.wgsl` and `simt/values.h` give its type.
    pub kind: u32,
    escapes: bool,
    width: usize,
    pub stride: usize,
    /// The elements from one row to the next, with the room for escapes.
    pub pitch: usize,
    repeat: usize,
    /// For int8: the units that a lane of its readers takes at a time.
    pub lane_units: usize,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct WeightLayout {
    /// The names of [`Codes`], with a float type for dense ones and the kind of entry for a codebook.
    pub codes: &'static str,
    /// Which of the `parts/codes_*.wgsl` reads them.
    packing: &'static str,
    pub is_dense: bool,
    pub zero: i32,
    pub low_bits: usize,
    pub high_bits: usize,
    /// The weights that a lane loads at a time.
    pub chunk: usize,
    /// The weights that share an f16 scale.
    pub block: usize,
    /// The weights that share every scale.
    pub group: usize,
    pub groups: GroupScales,
    pub has_offset: bool,
    /// The weights of a row, with its padding, and their bytes.
    pub stride: usize,
    pub row: Planes,
    pub lookup: [u32; 4],
    pub coding: Option<CodingParameters>,
}

/// Dense weights have no scales, so a lane takes only as many as fill one load.
const DENSE_CHUNK: usize = 8;

impl WeightLayout {
    pub fn of(stack: &Stack) -> Self {
        let layout = stack.format().layout();
        let (codes, packing, zero) = match layout.codes {
            Codes::Dense(Float::F32) => ("F32", "", 0),
            Codes::Dense(Float::F16) => ("F16", "", 0),
            Codes::Dense(Float::Bf16) => ("Bf16", "", 0),
            Codes::Integer { zero, .. } => ("Integer", "fields", zero),
            Codes::Byte => ("Byte", "bytes", 0),
            Codes::Lookup(Levels::Iq4) => ("Lookup", "fields", 0),
            Codes::Lookup(Levels::Fp4) => ("Fp4", "fields", 0),
            Codes::Codebook(coding) if coding.book == Book::Iq1 => ("Ternary", "codebook", TERNARY_ZERO),
            Codes::Codebook(_) => ("Magnitudes", "codebook", 0),
            Codes::Sign => ("Sign", "fields", 1),
            Codes::Base3 => ("Base3", "base3", 1),
        };
        Self {
            codes,
            packing,
            is_dense: stack.format().is_float(),
            zero,
            low_bits: layout.low_bits(),
            high_bits: layout.high_bits(),
            chunk: chunk_of(stack),
            block: layout.block,
            group: layout.group(),
            groups: layout.groups,
            has_offset: layout.offset,
            stride: stack.width().next_multiple_of(UNIT),
            row: layout.row_planes(stack.width()),
            lookup: match layout.codes {
                Codes::Lookup(levels) => bytemuck::cast(levels.table()),
                _ => [0; 4],
            },
            coding: layout.coding().map(CodingParameters::of),
        }
    }
}

fn chunk_of(stack: &Stack) -> usize {
    let layout = stack.format().layout();
    match layout.codes {
        Codes::Dense(_) => DENSE_CHUNK,
        Codes::Base3 => layout.block,
        _ => UNIT,
    }
}

impl Lowering<'_> {
    pub(super) fn layout(&self, value: Value) -> ValueLayout {
        let stored = self.plan.graph.type_of(value);
        let escapes = stored == Type::EscapingF16;
        ValueLayout {
            name: stored.name(),
            kind: match stored {
                Type::F16 => 1,
                Type::F32 | Type::U32 => 2,
                Type::EscapingF16 => 3,
                Type::Q8 => 4,
            },
            escapes,
            width: value.width,
            stride: value.stride(),
            // A row of f32 takes the room of two of f16.
            pitch: if escapes { 3 * value.stride() } else { value.stride() },
            repeat: value.repeat,
            lane_units: if stored == Type::Q8 { self.lane_units(value) } else { 0 },
        }
    }

    fn lane_units(&self, value: Value) -> usize {
        let units_of_reader = |op: &Op| match op {
            Op::Matmul(op) if op.input == value => Some(chunk_of(&self.stacks[op.stack]) / UNIT),
            _ => None,
        };
        self.plan.graph.nodes.iter().filter_map(|node| units_of_reader(&node.op)).min().unwrap_or(1)
    }
}

/// The field of the step that counts a value's rows.
pub(super) fn extent(value: Value) -> &'static str {
    if value.extent == Extent::Columns { "columns" } else { "outputs" }
}

/// A gate as `parts/epilogue.wgsl` reads it. A bilinear one has none of these.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct GateParameters {
    function: Option<Function>,
    slope: Option<Literal>,
    limit: Option<Literal>,
}

impl From<Gate> for GateParameters {
    fn from(gate: Gate) -> Self {
        match gate {
            Gate::Bilinear => Self::default(),
            Gate::Activated(function) => Self { function: Some(function), ..Self::default() },
            Gate::Clamped { slope, limit } => {
                Self { function: None, slope: Some(Literal(slope)), limit: Some(Literal(limit)) }
            }
        }
    }
}
