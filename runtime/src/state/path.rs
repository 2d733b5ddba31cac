//! What the state of a prefix depends on: its tokens, and what stands in the place of some of them.

use std::{ops::Range, sync::Arc};

#[derive(Clone, Copy)]
pub(crate) struct Path<'a> {
    pub tokens: &'a [u32],
    /// They are in order. Those that start after the tokens do not count.
    pub spans: &'a [SpanKey],
    /// Whether its keys are rotated for a long sequence. The two kinds share nothing.
    pub long_rope: bool,
}

/// Names a span: tokens that are all alike, and whose embeddings come from elsewhere, such as from an image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SpanKey {
    /// The tokens before it.
    pub start: usize,
    /// Equal only for spans with the same shape and the same embeddings. It is always compared whole.
    pub identity: Arc<[u8]>,
}

/// Some neighbouring tokens of a path.
#[derive(Clone, Copy)]
pub(super) struct Stretch<'a> {
    /// The tokens before it.
    pub start: usize,
    pub tokens: &'a [u32],
    /// The spans that start in it. What the others depend on has been compared where they started.
    pub spans: &'a [SpanKey],
}

impl<'a> Path<'a> {
    /// The tokens at the start of both that give the same state.
    pub fn shared_length(self, other: Self) -> usize {
        if self.long_rope == other.long_rope { self.whole().shared_length(other.whole()) } else { 0 }
    }

    pub(super) fn whole(self) -> Stretch<'a> {
        self.stretch(0..self.tokens.len())
    }

    /// It is cut at the end of the path.
    pub(super) fn stretch(self, tokens: Range<usize>) -> Stretch<'a> {
        let start = tokens.start;
        let end = tokens.end.min(self.tokens.len());
        let spans_before = |tokens: usize| self.spans.partition_point(|span| span.start < tokens);
        Stretch { start, tokens: &self.tokens[start..end], spans: &self.spans[spans_before(start)..spans_before(end)] }
    }
}

impl Stretch<'_> {
    /// The two start at the same place.
    pub fn shared_length(self, other: Self) -> usize {
        let same_tokens = common_start(self.tokens, other.tokens);
        let same_spans = common_start(self.spans, other.spans);
        let up_to_span = |of: Self| of.spans.get(same_spans).map_or(usize::MAX, |span| span.start - of.start);
        same_tokens.min(up_to_span(self)).min(up_to_span(other))
    }
}

fn common_start<T: PartialEq>(left: &[T], right: &[T]) -> usize {
    left.iter().zip(right).take_while(|(left, right)| left == right).count()
}
