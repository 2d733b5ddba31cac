//! The spans of a prompt: tokens whose embeddings come from elsewhere, such as from an image.
//!
//! Their rows cost far more than a step. So a sequence asks for them only when the span is the next that it has to
//! compute, and steps go on while it waits. It holds the rows of one span at a time.

use std::{ops::Range, sync::Arc, time::Duration};

use crate::{
    Result,
    backend::Step,
    error::{ensure, error},
    plan::{Graph, Op, Position},
    state::SpanKey,
    wait::{Background, BoxFuture},
};

pub(crate) type SpanRows = Arc<Vec<f32>>;

/// Computes the rows of one span.
pub(crate) trait SpanSource: Send + Sync {
    /// For each of the graph's overlays in turn, a row for each token.
    /// Dropping the future stops the work.
    fn rows(self: Arc<Self>) -> BoxFuture<'static, Result<SpanRows>>;
}

/// A grid of tokens, row after row.
pub(crate) struct Span {
    pub key: SpanKey,
    pub rows: usize,
    pub columns: usize,
    pub source: Arc<dyn SpanSource>,
}

#[derive(Default)]
pub(super) struct Spans {
    pub keys: Vec<SpanKey>,
    /// One for each key, until the sequence is over.
    grids: Vec<Grid>,
    /// Whether RoPE has axes, so that a grid's tokens have positions in two dimensions.
    has_axes: bool,
    /// The index of a grid, and its rows.
    encoded: Option<(usize, SpanRows)>,
    /// The index of a grid whose rows are being computed.
    encoding: Option<(usize, Background<SpanRows>)>,
}

struct Grid {
    tokens: Range<usize>,
    columns: usize,
    /// On RoPE's axes, the position of its first token, and that of the token after it.
    positions: Range<usize>,
    source: Arc<dyn SpanSource>,
}

impl Spans {
    /// The spans are in order, and none is empty.
    pub fn new(spans: Vec<Span>, graph: &Graph) -> Self {
        let mut all = Self { has_axes: !spans.is_empty() && has_axes(graph), ..Self::default() };
        for Span { key, rows, columns, source } in spans {
            let first = all.grids.last().map_or(key.start, |before| before.position_after(key.start));
            let tokens = key.start..key.start + rows * columns;
            all.grids.push(Grid { tokens, columns, positions: first..first + rows.max(columns), source });
            all.keys.push(key);
        }
        all
    }

    /// Enough to find a sequence in the pool, but not to compute it.
    pub fn only_keys(keys: Vec<SpanKey>) -> Self {
        Self { keys, ..Self::default() }
    }

    /// The tokens up to the end of the last span.
    pub fn end(&self) -> Option<usize> {
        Some(self.grids.last()?.tokens.end)
    }

    /// The position of the token at this cache index. A grid has one time, and text goes on from its largest position.
    pub fn position(&self, index: usize) -> Position {
        let begun = self.grids.partition_point(|grid| grid.tokens.start <= index);
        let Some(grid) = self.grids[..begun].last().filter(|_| self.has_axes) else { return Position::text(index) };
        if index >= grid.tokens.end {
            return Position::text(grid.position_after(index));
        }
        let first = grid.positions.start;
        let in_grid = index - grid.tokens.start;
        Position { time: first, row: first + in_grid / grid.columns, column: first + in_grid % grid.columns }
    }

    /// The index of the first grid that ends after so many tokens.
    fn next(&self, computed: usize) -> usize {
        self.grids.partition_point(|grid| grid.tokens.end <= computed)
    }

    fn rows_of(&self, index: usize) -> Option<&[f32]> {
        self.encoded.as_ref().filter(|(own, _)| *own == index).map(|(_, rows)| rows.as_slice())
    }

    /// Whether a span is still to come after so many tokens, and has no rows yet.
    pub fn lacks_rows(&self, computed: usize) -> bool {
        let next = self.next(computed);
        next < self.grids.len() && self.rows_of(next).is_none()
    }

    /// How far a run after `computed` tokens can go with the rows that are there.
    pub fn reach(&self, computed: usize) -> usize {
        let next = self.next(computed);
        let barrier = if self.rows_of(next).is_some() { next + 1 } else { next };
        self.grids.get(barrier).map_or(usize::MAX, |grid| grid.tokens.start.max(computed))
    }

    pub fn is_encoding(&self) -> bool {
        self.encoding.is_some()
    }

    /// Asks for the rows of the next span after so many tokens.
    pub async fn start_encoding(&mut self, computed: usize) {
        let next = self.next(computed);
        let Some(work) = self.grids.get(next).map(|grid| grid.source.clone().rows()) else { return };
        self.encoding = Some((next, Background::start(work).await));
    }

    /// Takes the rows that were asked for, if they come within `patience`.
    pub fn receive_rows(&mut self, patience: Duration, graph: &Graph) -> Result<()> {
        let Some((index, work)) = &mut self.encoding else { return Ok(()) };
        let index = *index;
        let Some(rows) = work.outcome(patience).transpose()? else { return Ok(()) };
        self.encoding = None;
        let given = rows.len();
        let values_per_token: usize = graph.overlays.iter().map(|overlay| overlay.base.width).sum();
        let wanted = self.grids[index].tokens.len() * values_per_token;
        ensure!(given == wanted, InvalidModel, "the vision tower gives {given} values where the model takes {wanted}");
        self.encoded = Some((index, rows));
        Ok(())
    }

    /// Gives the rows for a run of these tokens, whose first column in the step is `first_column`.
    pub fn add_to(&mut self, step: &mut Step, graph: &Graph, run: Range<usize>, first_column: usize) -> Result<()> {
        let next = self.next(run.start);
        let Some(grid) = self.grids.get(next).filter(|grid| grid.tokens.start < run.end) else { return Ok(()) };
        let mut rest =
            self.rows_of(next).ok_or_else(|| error!(Device, "a span has no rows; this is a bug in tokmill"))?;
        let start = grid.tokens.start.max(run.start);
        let end = grid.tokens.end.min(run.end);
        for overlay in &graph.overlays {
            let width = overlay.base.width;
            let (of_grid, later) = rest.split_at(grid.tokens.len() * width);
            let of_run = &of_grid[(start - grid.tokens.start) * width..(end - grid.tokens.start) * width];
            step.overlay(graph, overlay.input.name, first_column + start - run.start, of_run)?;
            rest = later;
        }
        if end == grid.tokens.end {
            self.encoded = None;
        }
        Ok(())
    }

    /// Lets go of the rows and of their sources, once the sequence is over.
    pub fn release(&mut self) {
        self.grids.clear();
        self.encoding = None;
        self.encoded = None;
    }
}

fn has_axes(graph: &Graph) -> bool {
    graph.nodes.iter().any(|node| matches!(&node.op, Op::Rope(rope) if rope.angles.axes.is_some()))
}

impl Grid {
    /// The position of the text at this cache index, if no other grid lies between.
    fn position_after(&self, index: usize) -> usize {
        self.positions.end + (index - self.tokens.end)
    }
}
