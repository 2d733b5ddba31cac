//! What changes from one step to the next. A prepared plan depends on none of it.

use std::{ops::Range, sync::Arc};

use bytemuck::{Pod, Zeroable};

use super::{NamedRows, Piece};
use crate::{
    Result,
    error::{ensure, error},
    plan::{Extent, Graph, Load, PAGE, Place, Position, Value},
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Step {
    pub columns: Vec<Column>,
    /// They are in the order of their columns.
    pub outputs: Vec<OutputColumn>,
    /// A row for each column, of each of the graph's inputs.
    pub inputs: NamedRows,
    /// What [`Self::overlay`] has been given. It is empty in most steps.
    pub overlays: NamedRows,
    /// One for each run, in order.
    pub slots: Vec<SlotState>,
    /// Takes the prompt kernels however few its columns are, so that a prompt's bits do not depend on where it was cut.
    pub is_prompt: bool,
    /// A prompt's plan has room for at least so many outputs. Their kernels then do not depend on their number either.
    pub planned_outputs: usize,
}

/// Where a run's sequence has its caches, and what its sampler needs. A table for a kind of page that the graph lacks is ignored.
#[derive(Clone, Debug, Default)]
pub(crate) struct SlotState {
    /// The page of each [`PAGE`] tokens, from token 0 to the end of the run at least.
    pub pages: Vec<u32>,
    /// `window_pages[0]` has the tokens from [`PAGE`] times this. No kernel depends on those before.
    pub first_window_page: usize,
    pub window_pages: Vec<u32>,
    /// Unless it is empty, the slot's tokens from 0, which are written before the step. A sequence that starts from a
    /// shared prefix needs them.
    pub history: Vec<u32>,
    /// At most [`MAX_BIASES`], each for another token.
    pub biases: Arc<[Bias]>,
}

/// The most biases that a device keeps for a slot.
pub(crate) const MAX_BIASES: usize = 1024;

/// What is added to a token's logit. `penalize.wgsl` has the same.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
pub(crate) struct Bias {
    pub token: u32,
    pub amount: f32,
}

/// A slot's pages of one kind.
#[derive(Clone, Copy)]
pub(super) struct PageTable<'a> {
    /// How many of the sequence's pages come before `pages`.
    pub first: usize,
    pub pages: &'a [u32],
}

impl SlotState {
    pub(super) fn table(&self, piece: Piece) -> PageTable<'_> {
        match piece {
            Piece::WindowPage => PageTable { first: self.first_window_page, pages: &self.window_pages },
            _ => PageTable { first: 0, pages: &self.pages },
        }
    }
}

impl<'a> PageTable<'a> {
    /// The sequence's `nth` page, if the table has it.
    pub fn nth(self, nth: usize) -> Option<u32> {
        self.pages.get(nth.checked_sub(self.first)?).copied()
    }

    /// The pages that hold `tokens`, if the table has them all.
    pub fn of(self, tokens: Range<usize>) -> Option<&'a [u32]> {
        let start = (tokens.start / PAGE).checked_sub(self.first)?;
        self.pages.get(start..tokens.end.div_ceil(PAGE).checked_sub(self.first)?)
    }
}

/// One token. A slot's columns are neighbours, with consecutive cache indices, and are called a run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Column {
    /// `None` takes the token that the step before sampled, which has not left the device.
    pub token: Option<u32>,
    pub slot: usize,
    /// Which of its slot's cache entries and history it has.
    pub cache_index: usize,
    /// The position by which RoPE turns it. In text it is the cache index, unless a picture has come before.
    pub rope_position: Position,
    /// Whether its sequence is longer than the graph's `long_rope_after`.
    pub long_rope: bool,
    /// The bank of recurrent state from which the run starts, or `None` for zeros.
    pub load: Option<usize>,
    /// The bank that receives the recurrent state after this column. It is never one that the step loads.
    pub save: Option<usize>,
    /// The cache indices that it may attend to. They include its own, and none after its run.
    pub visible: Span,
}

/// A range of cache indices.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub start: usize,
    pub end: usize,
}

impl Column {
    /// A token of plain text. It attends to every token up to itself, and has no recurrent state.
    pub fn causal(token: Option<u32>, slot: usize, position: usize) -> Self {
        Self {
            token,
            slot,
            cache_index: position,
            rope_position: Position::text(position),
            long_rope: false,
            load: None,
            save: None,
            visible: Span { start: 0, end: position + 1 },
        }
    }

    /// Its visible cache indices that are less than `window` from its own.
    pub fn attended(&self, window: Option<usize>) -> Range<usize> {
        let window = window.unwrap_or(usize::MAX);
        let start = self.visible.start.max((self.cache_index + 1).saturating_sub(window));
        start..self.visible.end.min(self.cache_index.saturating_add(window))
    }
}

/// The cache indices that the columns of a run attend to, which include their own.
pub(super) fn attended_by(run: &[Column], window: Option<usize>) -> Range<usize> {
    let start = run.iter().map(|column| column.attended(window).start).min().unwrap_or(0);
    start..run.iter().map(|column| column.attended(window).end).max().unwrap_or(0)
}

/// A column whose logits are needed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OutputColumn {
    pub column: usize,
    pub sampler: Sampler,
}

/// How a token is drawn, once its slot's biases are added: the penalty for repetition, those for presence and
/// frequency, temperature, top-k, top-p and min-p, in that order.
///
/// The draw is the argmax of score plus Gumbel noise, and the noise is a hash of seed, position and token. So a
/// token depends on neither the back end's order of work nor the drafts that were verified beside it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sampler {
    /// Zero takes the best token.
    pub temperature: f32,
    /// Zero keeps all.
    pub top_k: u32,
    pub top_p: f32,
    pub min_p: f32,
    /// It scales the logit of each token in its window.
    pub repetition_penalty: f32,
    /// How many of the latest tokens of the history that is, the prompt's too.
    pub repetition_window: usize,
    /// It is taken from the logit of each token in the reply.
    pub presence_penalty: f32,
    /// It is taken once for each time that the token is in the reply.
    pub frequency_penalty: f32,
    /// Where the reply begins in the history.
    pub reply_start: usize,
    pub seed: u64,
}

/// What a sampler gives when the logits are not all finite.
pub(crate) const NO_TOKEN: u32 = u32::MAX;

impl Step {
    /// Gives `rows` to one of the graph's overlays, for the columns from `first_column` on.
    pub fn overlay(&mut self, graph: &Graph, name: &str, first_column: usize, rows: &[f32]) -> Result<()> {
        let overlay = graph.overlay_named(name).ok_or_else(|| error!(Device, "the graph takes no rows of {name}"))?;
        let width = overlay.base.width;
        ensure!(rows.len().is_multiple_of(width), Device, "the rows of {name} are not {width} wide");
        let stored_width = overlay.input.value.width;
        let stored = self.overlays.floats_mut(overlay.input.name);
        let end = (first_column + rows.len() / width) * stored_width;
        stored.resize(stored.len().max(end), 0.0);
        let targets = stored[first_column * stored_width..].chunks_exact_mut(stored_width);
        for (target, row) in targets.zip(rows.chunks_exact(width)) {
            target[..width].copy_from_slice(row);
            target[width..].fill(1.0);
        }
        Ok(())
    }

    /// The rows of one of its plan's inputs. Those of an overlay may end before the columns do, and the rest are zeros.
    pub fn input(&self, name: &str) -> &[f32] {
        let given = self.inputs.floats(name);
        if given.is_empty() { self.overlays.floats(name) } else { given }
    }

    /// The columns of each slot.
    pub fn runs(&self) -> Vec<Range<usize>> {
        let mut runs: Vec<Range<usize>> = Vec::new();
        for run in self.columns.chunk_by(|a, b| a.slot == b.slot) {
            let start = runs.last().map_or(0, |before| before.end);
            runs.push(start..start + run.len());
        }
        runs
    }

    /// The columns of each run, with the state of its slot.
    pub fn runs_with_state(&self) -> impl Iterator<Item = (&[Column], &SlotState)> {
        self.columns.chunk_by(|a, b| a.slot == b.slot).zip(&self.slots)
    }

    /// The biases of the slot that has this column.
    pub fn biases(&self, column: usize) -> &[Bias] {
        let slot = self.columns[column].slot;
        self.runs_with_state().find(|(run, _)| run[0].slot == slot).map_or(&[], |(_, state)| &state.biases)
    }

    /// One past the furthest cache index that a column may attend to.
    pub fn depth(&self) -> usize {
        self.columns.iter().map(|column| column.visible.end).max().unwrap_or(0)
    }

    #[cfg_attr(not(any(feature = "cuda", feature = "wgpu")), allow(dead_code))]
    pub fn load(&self) -> Load {
        Load { columns: self.columns.len(), outputs: self.outputs.len(), depth: self.depth() }
    }

    /// The rows of `value` that this step fills.
    pub fn rows(&self, value: Value) -> usize {
        value.repeat * if value.extent == Extent::Columns { self.columns.len() } else { self.outputs.len() }
    }

    /// The bytes of the arena that those rows take.
    pub fn filled(&self, place: Place) -> Range<usize> {
        place.offset..place.offset + self.rows(place.value) * place.row_bytes()
    }
}

impl Default for Sampler {
    fn default() -> Self {
        Self::GREEDY
    }
}

impl Sampler {
    pub const GREEDY: Self = Self {
        temperature: 0.0,
        top_k: 0,
        top_p: 1.0,
        min_p: 0.0,
        repetition_penalty: 1.0,
        repetition_window: usize::MAX,
        presence_penalty: 0.0,
        frequency_penalty: 0.0,
        reply_start: 0,
        seed: 0,
    };

    /// A score this far below the best, after the temperature, is never drawn: the noise spans less.
    pub const HORIZON: f32 = 21.0;

    /// How far below the best a score may be, by min-p.
    pub fn reach(&self) -> f32 {
        self.min_p.ln().abs().min(Self::HORIZON)
    }

    /// Where the repetition penalty's window begins in a history of this length.
    pub fn repetition_start(&self, length: usize) -> usize {
        length.saturating_sub(self.repetition_window)
    }

    /// The key of the noise at `position`.
    pub fn stream(&self, position: usize) -> u32 {
        let folded_seed = mix(mix(self.seed as u32) ^ (self.seed >> 32) as u32);
        mix(folded_seed.wrapping_add(position as u32))
    }
}

/// A 32-bit bijection with full avalanche (Chris Wellons's `lowbias32`). `parts/sampling.wgsl` has the same.
pub(super) fn mix(mut bits: u32) -> u32 {
    bits = (bits ^ bits >> 16).wrapping_mul(0x7feb_352d);
    bits = (bits ^ bits >> 15).wrapping_mul(0x846c_a68b);
    bits ^ bits >> 16
}
