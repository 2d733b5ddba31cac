//! Rejects a plan in which a dispatch overwrites a value that is still needed.
//!
//! It shares no logic with placement. It replays the plan, tracking which values are intact in the arena.

use super::{Place, Plan, Value};
use crate::{Result, error::ensure};

pub(super) fn verify(plan: &Plan) -> Result<()> {
    let mut intact: Vec<Place> = plan.graph.input_values().map(|input| plan.place(input)).collect();
    let inside = intact.iter().all(|input| input.range().end <= plan.arena_bytes);
    ensure!(inside, Device, "faulty plan: the host writes outside the arena");
    ensure!(are_in_order(&intact), Device, "faulty plan: the inputs overlap or are out of order");
    let check = |intact: &[Place], value: Value, reader: &str| {
        let found = intact.iter().any(|place| place.value == value);
        ensure!(found, Device, "faulty plan: {reader} reads value {}, which is overwritten or unwritten", value.id);
        Ok(())
    };
    for node in &plan.graph.nodes {
        let name = node.op.name();
        let outputs: Vec<_> = node.op.outputs().into_iter().map(|output| plan.place(output)).collect();
        ensure!(are_in_order(&outputs), Device, "faulty plan: the outputs of {name} overlap or are out of order");
        // A dispatch may write anywhere in the binding that spans its outputs.
        if let Some((first, last)) = outputs.first().zip(outputs.last()) {
            ensure!(last.range().end <= plan.arena_bytes, Device, "faulty plan: {name} writes outside the arena");
            intact.retain(|place| place.range().end <= first.offset || last.range().end <= place.offset);
        }
        // Inputs are checked after the write, because one workgroup writes while another still reads.
        node.op.inputs().into_iter().try_for_each(|input| check(&intact, input, name))?;
        intact.extend(outputs);
    }
    plan.graph.output_values().try_for_each(|output| check(&intact, output, "the host"))
}

fn are_in_order(places: &[Place]) -> bool {
    places.windows(2).all(|pair| pair[0].range().end <= pair[1].offset)
}
