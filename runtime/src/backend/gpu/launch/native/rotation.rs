//! The hand-written rotation with int8 quantisation.

use tokmill_shaders::{HandWritten, Variant};

use super::{
    super::{Dialect, Lowering},
    Native, Subject, macros, type_code,
};
use crate::plan::{Extent, Map, Type, Value};

const MAX_INPUTS: usize = 5;
/// A warp's worth, at four elements a thread.
const MIN_SPAN: usize = 128;

impl Lowering<'_> {
    /// `formula` and `norm_input` are the twin's expressions, which are C as well, and read `inputs`.
    pub(in super::super) fn native_rotation(
        &self,
        op: &Map,
        formula: &str,
        norm_input: Option<&str>,
        inputs: &[Value],
    ) -> Option<Native> {
        let (graph, output, norm) = (&self.plan.graph, op.output, op.formula.norm());
        let block = op.rotation.as_ref().filter(|rotation| !rotation.inverse)?.block;
        let span = block.max(MIN_SPAN);
        let nests = norm.is_none_or(|norm| norm.group.is_multiple_of(span) || span.is_multiple_of(norm.group));
        let fits = graph.type_of(output) == Type::Q8 && output.repeat == 1 && inputs.len() <= MAX_INPUTS;
        if self.dialect != Some(Dialect::Cuda) || !fits || !nests || !output.width.is_multiple_of(span) {
            return None;
        }
        let inputs: Vec<_> = inputs.iter().map(|&value| (value, graph.type_of(value))).collect();
        let input = |index: usize| inputs.get(index).map_or(0, |&(_, kind)| type_code(kind));
        let macros = macros![
            BLOCK: block, FORMULA: formula,
            NORM_INPUT: norm_input.unwrap_or("0"), NORM_GROUP: norm.map_or(0, |norm| norm.group),
            INPUT0: input(0), INPUT1: input(1), INPUT2: input(2), INPUT3: input(3), INPUT4: input(4),
        ];
        let epsilon = norm.map_or(0, |norm| norm.epsilon.to_bits());
        Some(Native {
            variant: Variant { kernel: HandWritten::Rotate, threads: span as u32 / 4, macros },
            arguments: [output.width as u32, u32::from(output.extent == Extent::Outputs), epsilon].into(),
            groups: Box::new(move |step| step.rows(output) * output.width / span),
            subject: Subject::Rotation(op.clone(), inputs),
        })
    }
}
