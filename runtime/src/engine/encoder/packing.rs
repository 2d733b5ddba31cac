//! Packs sequences into a step, and shares its outputs out among them.

use crate::{
    Result,
    backend::{Column, NamedRows, OutputColumn, Sampler, SliceSize, Step},
    error::{bail, ensure},
    plan::{Extent, Graph, Op, Position, Type},
};

/// One sequence for an encoder: a text, or the patches of a picture.
#[derive(Clone, Debug, Default)]
pub(crate) struct Encoding {
    pub length: usize,
    /// It is empty for a graph that embeds no tokens.
    pub tokens: Vec<u32>,
    /// If it is empty, they count from 0.
    pub positions: Vec<Position>,
    /// A row for each column, of each of the graph's inputs.
    pub inputs: NamedRows,
    /// Whether a column sees only those up to itself. Otherwise it sees all.
    pub is_causal: bool,
    /// The one column that [`Graph::pick`] keeps.
    pub picked: Option<usize>,
}

impl Encoding {
    pub fn of_tokens(tokens: Vec<u32>) -> Self {
        Self { length: tokens.len(), tokens, ..Self::default() }
    }

    pub(super) fn check(&self, graph: &Graph) -> Result<()> {
        let length = self.length;
        let most = graph.context;
        ensure!((1..=most).contains(&length), InvalidInput, "the encoder takes 1 to {most} tokens, not {length}");
        let mut is_whole = self.picked.is_none_or(|column| column < length);
        is_whole &= self.positions.is_empty() || self.positions.len() == length;
        for input in &graph.inputs {
            is_whole &= self.inputs.floats(input.name).len() == length * input.value.width;
        }
        for node in &graph.nodes {
            let Op::Embed(op) = &node.op else { continue };
            is_whole &= self.tokens.len() == length;
            let vocabulary = op.rows.first().rows;
            if let Some(token) = self.tokens.iter().find(|&&token| token as usize >= vocabulary) {
                bail!(InvalidInput, "token {token} is outside the vocabulary of {vocabulary}");
            }
        }
        ensure!(is_whole, Device, "a sequence does not suit its encoder; this is a bug in tokmill");
        Ok(())
    }
}

/// A step that is being filled. Each sequence has a slot of its own, so its bits do not depend on the others.
#[derive(Default)]
pub(super) struct Pack {
    pub step: Step,
    pub members: Vec<Member>,
}

/// The rows that a sequence has in a step.
#[derive(Clone, Copy)]
pub(super) struct Member {
    columns: usize,
    outputs: usize,
}

impl Pack {
    /// An empty one has room for any sequence.
    pub fn has_room_for(&self, sequence: &Encoding, size: SliceSize) -> bool {
        let fits = self.members.len() < size.sequences && self.step.columns.len() + sequence.length <= size.columns;
        fits || self.members.is_empty()
    }

    pub fn add(&mut self, sequence: Encoding) {
        let Encoding { length, tokens, positions, inputs, is_causal, picked } = sequence;
        let start = self.step.columns.len();
        for index in 0..length {
            let mut column = Column::causal(tokens.get(index).copied(), self.members.len(), index);
            if let Some(&position) = positions.get(index) {
                column.rope_position = position;
            }
            if !is_causal {
                column.visible.end = length;
            }
            self.step.columns.push(column);
        }
        let output = picked.map(|column| OutputColumn { column: start + column, sampler: Sampler::GREEDY });
        self.step.outputs.extend(output);
        self.step.inputs.extend(inputs);
        self.members.push(Member { columns: length, outputs: usize::from(picked.is_some()) });
    }
}

/// The rows of the `wanted` outputs that each member of a step has.
pub(super) fn share_out(graph: &Graph, wanted: &[&str], members: &[Member], outputs: &NamedRows) -> Vec<NamedRows> {
    let mut shares = vec![NamedRows::default(); members.len()];
    for output in graph.outputs.iter().filter(|output| wanted.contains(&output.name)) {
        let mut rest = outputs.floats(output.name);
        for (member, share) in members.iter().zip(&mut shares) {
            let rows = if output.value.extent == Extent::Columns { member.columns } else { member.outputs };
            let own = rest.split_off(..rows * output.value.repeat * output.value.width);
            share.floats_mut(output.name).extend_from_slice(own.unwrap_or_default());
        }
    }
    shares
}

/// The fault lies in what the model makes of one sequence, so the device is still sound.
pub(super) fn check_finite(graph: &Graph, rows: &NamedRows) -> Result<()> {
    for output in graph.outputs.iter().filter(|output| graph.type_of(output.value) != Type::U32) {
        // A fold has no early exit, and so is vectorised.
        let is_finite = rows.floats(output.name).iter().fold(true, |all, element| all & element.is_finite());
        ensure!(
            is_finite,
            InvalidModel,
            "the encoder gave values that are not finite; its weights may be damaged, \
             or an activation has passed the range of f16"
        );
    }
    Ok(())
}
