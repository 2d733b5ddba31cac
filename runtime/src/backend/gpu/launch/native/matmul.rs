//! The hand-written mat-vec and GEMM.

use std::ops::Range;

use tokmill_shaders::{HandWritten, Variant};

use super::{
    super::{
        Lowering,
        matmul::{EXPERT_TILE_COLUMNS, TILE_COLUMNS, gemm_groups, most_tiles},
    },
    Native, Subject, THREADS, macros, type_code,
};
use crate::{
    plan::{Extent, Function, Matmul, Type},
    weights::{Codes, Float, Format, Groups, LOOKUP, Layout, UNIT},
};

const MAX_PARTS: usize = 8;
/// The ways in which a mat-vec's threads can share four rows, as lanes and teams, from the most threads down.
const TEAMS: [(usize, usize); 6] = [(32, 2), (8, 5), (32, 1), (8, 3), (8, 2), (8, 1)];

pub(in crate::backend) struct MatmulKind {
    pub format: Format,
    pub input: Type,
    pub norm: bool,
    pub routed: bool,
    pub wide: bool,
    /// A width that takes the same paths as the model's.
    pub width: usize,
}

impl Lowering<'_> {
    /// For the shard that holds `bands`.
    pub(in super::super) fn native_matmul(&self, op: &Matmul, bands: &Range<usize>) -> Option<Native> {
        let (stack, output, input) = (&self.stacks[op.stack], op.parts[0].output, self.plan.graph.type_of(op.input));
        let (format, routed, wide) = (stack.format(), op.experts.is_some(), !self.plan.shape.is_narrow(output.extent));
        // Tensor cores would round f32.
        if self.dialect.is_none() || wide && (input == Type::F32 || format == Format::F32) {
            return None;
        }
        let (layout, rows, per_expert) = (format.layout(), self.plan.rows(output), stack.bands_per_expert());
        let (first_band, count) = if routed { (0, per_expert) } else { (bands.start, bands.len()) };
        let (first_expert, experts) =
            if routed { (bands.start / per_expert, bands.len() / per_expert) } else { (0, 1) };
        let chunk = chunk(layout, wide);
        let ((lanes, teams), tasks) = (teams(op.input.stride() / chunk), if routed { rows } else { 1 });

        let mut arguments = vec![first_band, count, op.input.width, op.input.stride()];
        arguments.extend(layout.row_planes(stack.width()).to_array());
        arguments.extend([
            op.experts.map_or(0, |chosen| chosen.width),
            first_expert,
            experts,
            output.repeat / op.input.repeat,
        ]);
        arguments.extend([
            usize::from(op.bias.is_some()),
            op.residual.map_or(0, |residual| type_code(self.plan.graph.type_of(residual))) as usize,
            op.norm.as_ref().map_or(0, |norm| norm.epsilon.to_bits()) as usize,
        ]);
        arguments.extend([
            lanes,
            teams,
            tasks,
            usize::from(output.extent == Extent::Outputs),
            most_tiles(rows, stack.experts()),
        ]);
        let arguments = arguments.into_iter().map(|word| word as u32).chain(self.parts(op)?).collect();

        let (kernel, columns, groups, chunks) = if wide {
            let columns = if routed { EXPERT_TILE_COLUMNS } else { TILE_COLUMNS };
            (HandWritten::Gemm, columns, gemm_groups(stack, output, routed, count), 512 / chunk)
        } else {
            let groups = tasks * (8 * count).div_ceil(THREADS / (lanes * teams));
            (HandWritten::Matvec, rows / tasks, Box::new(move |_: &_| groups) as _, if lanes == 32 { 96 } else { 40 })
        };
        let mut macros = macros![COLUMNS: columns, INPUT: type_code(input), HAS_NORM: u8::from(op.norm.is_some())];
        macros.extend(layout_macros(layout, chunk));
        // Only a float matrix can have a ragged last unit.
        let width = chunks * chunk - if format.is_float() { 3 } else { 0 };
        let subject = Subject::Matmul(MatmulKind { format, input, norm: op.norm.is_some(), routed, wide, width });
        Some(Native { variant: Variant { kernel, threads: THREADS as u32, macros }, arguments, groups, subject })
    }

    /// `None` if the kernels have no room for them all, or lack an activation.
    fn parts(&self, op: &Matmul) -> Option<Vec<u32>> {
        let (mut words, mut first_band, start) = (Vec::new(), 0, self.plan.place(op.parts[0].output).offset);
        for part in &op.parts {
            let activation = [None, Some(Function::Silu), Some(Function::Gelu)]
                .iter()
                .position(|&known| known == part.activation)?;
            let place = self.plan.place(part.output);
            let kind = type_code(place.kind) as usize;
            words.extend(
                [first_band, activation, kind, part.output.stride(), (place.offset - start) / 4]
                    .map(|word| word as u32),
            );
            first_band += part.rows.bands();
        }
        words.extend(std::iter::repeat_n(u32::MAX, 5 * MAX_PARTS.checked_sub(op.parts.len())?));
        Some(words)
    }
}

/// The most threads for which three quarters of a group have work. It depends on nothing but the row.
fn teams(chunks: usize) -> (usize, usize) {
    let is_busy = |&(lanes, teams): &(usize, usize)| {
        let sharing = lanes * teams;
        4 * chunks * (THREADS / sharing) >= 3 * chunks.div_ceil(sharing) * THREADS
    };
    TEAMS.into_iter().find(is_busy).unwrap_or((8, 1))
}

/// The weights in 16 bytes of the low plane, but at least 8. A thread of a GEMM takes less, where it can.
fn chunk(layout: Layout, wide: bool) -> usize {
    (128 / layout.bits().0).clamp(8, if wide && layout.codes != Codes::Base3 { UNIT } else { 128 })
}

fn layout_macros(layout: Layout, chunk: usize) -> Vec<(&'static str, String)> {
    let (codes, zero) = match layout.codes {
        Codes::Dense(Float::F32) => ("DENSE_F32", 0),
        Codes::Dense(Float::F16) => ("DENSE_F16", 0),
        Codes::Dense(Float::Bf16) => ("DENSE_BF16", 0),
        Codes::Integer { zero, .. } => ("INTEGER", zero),
        Codes::Byte => ("BYTE", 0),
        Codes::Lookup => ("LOOKUP", 0),
        Codes::Sign => ("SIGN", 1),
        Codes::Base3 => ("BASE3", 1),
    };
    let groups = match layout.groups {
        Groups::None => "NO_GROUPS".into(),
        other => format!("{other:?}").to_uppercase(),
    };
    macros![
        CODES: codes, ZERO: zero, LOW_BITS: layout.bits().0, HIGH_BITS: layout.bits().1, BLOCK: layout.block,
        CHUNK: chunk, GROUPS: groups, HAS_OFFSET: u8::from(layout.offset),
        LOOKUP_TABLE: bytemuck::cast::<_, [u32; 4]>(LOOKUP).map(|word| format!("{word}u")).join(", "),
    ]
}
