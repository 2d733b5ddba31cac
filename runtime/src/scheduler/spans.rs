//! The spans of a prompt: tokens whose embeddings come from elsewhere, such as from an image.
//!
//! Their rows cost far more than a step. So a sequence asks for them only when it is about to compute the span, and
//! holds those of one span at a time.

use std::{ops::Range, sync::Arc};

use crate::{
    Result,
    backend::Step,
    error::{ensure, error},
    plan::{Graph, Op, Position},
    state::SpanKey,
    wait::BoxFuture,
};

/// Computes the rows of one span.
pub(crate) trait SpanSource: Send + Sync {
    /// For each of the graph's overlays in turn, a row for each token.
    fn rows(&self) -> BoxFuture<'_, Result<Arc<[f32]>>>;
}

/// A grid of tokens, row after row.
pub(crate) struct Span {
    pub key: SpanKey,
    pub rows: usize,
    pub columns: usize,
    pub source: Box<dyn SpanSource>,
}

#[derive(Default)]
pub(super) struct Spans {
    pub keys: Vec<SpanKey>,
    /// One for each key, until the sequence is over.
    grids: Vec<Grid>,
    /// Whether RoPE has axes, so that a grid's tokens have positions in two dimensions.
    has_axes: bool,
    /// The index of a grid, and its rows.
    encoded: Option<(usize, Arc<[f32]>)>,
}

struct Grid {
    tokens: Range<usize>,
    columns: usize,
    /// On RoPE's axes, the position of its first token, and that of the token after it.
    positions: Range<usize>,
    source: Box<dyn SpanSource>,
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
        self.encoded.as_ref().filter(|(own, _)| *own == index).map(|(_, rows)| &**rows)
    }

    /// Whether the tokens of a run need rows that have not been computed.
    pub fn lacks_rows(&self, run: Range<usize>) -> bool {
        run.end > self.reach(run.start, false)
    }

    /// How far a run after `computed` tokens can go, with the rows that are there or with those that it may ask for.
    pub fn reach(&self, computed: usize, may_encode: bool) -> usize {
        let next = self.next(computed);
        let barrier = if may_encode || self.rows_of(next).is_some() { next + 1 } else { next };
        self.grids.get(barrier).map_or(usize::MAX, |grid| grid.tokens.start.max(computed))
    }

    /// Gets the rows of the next span after so many tokens.
    pub async fn encode_next(&mut self, computed: usize, graph: &Graph) -> Result<()> {
        let next = self.next(computed);
        let Some(grid) = self.grids.get(next) else { return Ok(()) };
        let rows = grid.source.rows().await?;
        let given = rows.len();
        let wanted = grid.tokens.len() * graph.overlays.iter().map(|overlay| overlay.base.width).sum::<usize>();
        ensure!(given == wanted, InvalidModel, "the vision tower gives {given} values where the model takes {wanted}");
        self.encoded = Some((next, rows));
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
