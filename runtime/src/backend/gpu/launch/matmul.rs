//! The launches that read weights: one for each shard of a stack.

use std::{ops::Range, sync::Arc};

use serde_json::{Value as Json, json};

use super::{Groups, Launch, Lowering, Memory, extent, float};
use crate::{
    plan::{Embed, Matmul, Value},
    weights::{Codes, LOOKUP, Stack, UNIT},
};

/// Columns in a tile of the GEMM, and in one of an expert's.
pub(super) const TILE_COLUMNS: usize = 64;
pub(super) const EXPERT_TILE_COLUMNS: usize = 16;

impl Lowering<'_> {
    pub(super) fn embed(&self, op: &Embed) -> Vec<Launch> {
        let parts = (op.output.stride() / 8).div_ceil(64);
        let launch = |(shard, bands): (usize, &Range<usize>)| {
            let parameters = json!({
                "layout": layout(&self.stacks[op.stack]), "first_band": bands.start, "bands": bands.len(),
                "output": self.describe(op.output), "scale": float(op.scale), "context": self.plan.graph.context,
            });
            let launch = Launch::new("embed", parameters, move |step| step.columns.len() * parts);
            with_weights(launch, op.stack, shard)
                .bind("output", self.memory(op.output))
                .bind("history", Memory::History)
        };
        self.shards[op.stack].iter().enumerate().map(launch).collect()
    }

    pub(super) fn matmul(&mut self, op: &Matmul) -> Vec<Launch> {
        let (stack, output) = (&self.stacks[op.stack], op.parts[0].output);
        let (narrow, mut launches) = (self.plan.shape.is_narrow(output.extent), Vec::new());
        let tiles = op.experts.filter(|_| !narrow).map(|experts| {
            let count = most_tiles(self.plan.rows(output), stack.experts());
            let tiles = Memory::Scratch { name: "tiles", bytes: 4 * (1 + EXPERT_TILE_COLUMNS) * count };
            if self.grouped.replace(experts) != Some(experts) {
                let parameters = json!({ "used": experts.width, "count": stack.experts(), "tiles": count });
                let launch = Launch::new("group_experts", parameters, |_| 1).preparatory();
                launches.push(launch.bind("experts", self.memory(experts)).bind("tiles", tiles.clone()));
            }
            tiles
        });
        let span = self.plan.place(output).offset..self.plan.place(op.parts[op.parts.len() - 1].output).range().end;
        for (shard, bands) in self.shards[op.stack].iter().enumerate() {
            let (parameters, native) = (self.parameters(op, bands), self.native_matmul(op, bands));
            let bands = if op.experts.is_some() { stack.bands_per_expert() } else { bands.len() };
            let launch = if narrow {
                self.matvec(op, parameters, bands)
            } else {
                Launch::new("gemm", parameters, gemm_groups(stack, output, op.experts.is_some(), bands))
            };
            let launch = with_weights(launch.or_native(native), op.stack, shard)
                .bind("input", self.memory(op.input))
                .bind("output", Memory::Arena(span.clone()))
                .bind("norm_weight", op.norm.as_ref().map(|norm| Memory::Floats(norm.weight.clone())))
                .bind("bias", op.bias.clone().map(Memory::Floats))
                .bind("residual", op.residual.map(|residual| self.memory(residual)))
                .bind("experts", op.experts.map(|experts| self.memory(experts)))
                .bind("tiles", tiles.clone());
            launches.push(launch);
        }
        launches
    }

    /// What mat-vec and GEMM have in common, for the shard that holds `bands`.
    fn parameters(&self, op: &Matmul, bands: &Range<usize>) -> Json {
        let (stack, output, mut first_band, mut parts) = (&self.stacks[op.stack], op.parts[0].output, 0, Vec::new());
        for part in &op.parts {
            let place = self.plan.place(part.output);
            parts.push(json!({
                "first_band": first_band, "bands": part.rows.bands(), "activation": part.activation, "type": place.kind,
                "stride": part.output.stride(), "offset": (place.offset - self.plan.place(output).offset) / 4,
            }));
            first_band += part.rows.bands();
        }
        // A shard of experts holds whole ones.
        let per_expert = stack.bands_per_expert();
        let experts = op.experts.map(|experts| {
            let tiles = most_tiles(self.plan.rows(output), stack.experts());
            json!({ "used": experts.width, "first": bands.start / per_expert, "count": bands.len() / per_expert, "tiles": tiles })
        });
        let bands = if experts.is_some() { 0..per_expert } else { bands.clone() };
        json!({
            "layout": layout(stack), "first_band": bands.start, "bands": bands.len(), "parts": parts, "experts": experts,
            "input": self.describe(op.input), "extent": extent(output), "bias": op.bias.is_some(),
            "norm": op.norm.as_ref().map(|norm| float(norm.epsilon)),
            "residual": op.residual.map(|residual| self.plan.graph.type_of(residual)),
        })
    }

    fn matvec(&self, op: &Matmul, mut parameters: Json, bands: usize) -> Launch {
        let (stack, rows) = (&self.stacks[op.stack], self.plan.rows(op.parts[0].output));
        let chunks = stack.width().next_multiple_of(UNIT) / chunk(stack);
        // The widest team that leaves few lanes idle in its last round.
        let lanes =
            [64, 32, 16].into_iter().find(|&lanes| 4 * chunks >= 3 * chunks.next_multiple_of(lanes)).unwrap_or(16);
        // A base-3 chunk takes seven registers, so eight rows of them would spill.
        let pairs = if stack.format().layout().codes == Codes::Base3 { 1 } else { 2 };
        let (columns, tasks) = if op.experts.is_some() { (1, rows) } else { (rows, 1) };
        let short_norm = op.norm.as_ref().and_then(|norm| as_bf16(&norm.weight));
        parameters["short_norm"] = short_norm.is_some().into();
        for (name, value) in [("lanes", lanes), ("pairs", pairs), ("columns", columns), ("tasks", tasks)] {
            parameters[name] = value.into();
        }
        Launch::new("matvec", parameters, move |_| tasks * bands * (8 / pairs) / (64 / lanes))
            .bind("short_norm_weight", short_norm.map(Memory::Words))
    }
}

/// A mat-vec loads as many bytes of a norm's weights as of its own. Most were trained in BF16, and lose nothing in it.
fn as_bf16(weights: &[f32]) -> Option<Arc<[u32]>> {
    let word = |octet: &[f32], index: usize| octet[index].to_bits() >> 16 | octet[index + 4].to_bits();
    let is_exact = weights.len().is_multiple_of(8) && weights.iter().all(|weight| weight.to_bits() as u16 == 0);
    is_exact.then(|| weights.chunks(8).flat_map(|octet| (0..4).map(move |index| word(octet, index))).collect())
}

pub(super) fn gemm_groups(stack: &Stack, output: Value, routed: bool, bands: usize) -> Groups {
    let experts = stack.experts();
    Box::new(move |step| {
        bands.div_ceil(2)
            * if routed { most_tiles(step.rows(output), experts) } else { step.rows(output).div_ceil(TILE_COLUMNS) }
    })
}

/// However `rows` choices fall among the experts, they fill no more tiles than this.
pub(super) fn most_tiles(rows: usize, experts: usize) -> usize {
    rows / EXPERT_TILE_COLUMNS + experts.min(rows)
}

fn with_weights(launch: Launch, stack: usize, shard: usize) -> Launch {
    let names = ["low_plane", "planes", "weights"];
    names.into_iter().fold(launch, |launch, name| launch.bind(name, Memory::Weights { stack, shard }))
}

/// The weights that one lane loads at a time: 16 bytes of codes, but from 8 weights to a unit, or a base-3 block.
fn chunk(stack: &Stack) -> usize {
    let layout = stack.format().layout();
    if layout.codes == Codes::Base3 { layout.block } else { (128 / layout.bits().0).clamp(8, UNIT) }
}

fn layout(stack: &Stack) -> Json {
    let layout = stack.format().layout();
    let (codes, zero) = match layout.codes {
        Codes::Dense(float) => (json!(float), 0),
        Codes::Integer { zero, .. } => (json!("Integer"), zero),
        Codes::Byte => (json!("Byte"), 0),
        Codes::Lookup => (json!("Lookup"), 0),
        Codes::Sign => (json!("Sign"), 1),
        Codes::Base3 => (json!("Base3"), 1),
    };
    json!({
        "codes": codes, "zero": zero, "low_bits": layout.bits().0, "high_bits": layout.bits().1, "block": layout.block,
        "groups": layout.groups, "offset": layout.offset, "row": layout.row_planes(stack.width()),
        "chunk": chunk(stack), "chunks": stack.width().next_multiple_of(UNIT) / chunk(stack),
        "lookup": bytemuck::cast::<_, [u32; 4]>(LOOKUP),
    })
}
