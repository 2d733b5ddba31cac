//! Connects the images of a prompt to the vision tower, and keeps what the tower computed last.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use super::Model;
use crate::{
    Cancel, Image, Message, Result,
    error::ensure,
    image::Vision,
    scheduler::{Span, SpanRows, SpanSource},
    state::SpanKey,
    text::ImageSpan,
    wait::BoxFuture,
};

/// The most that a model keeps of the rows of recent spans, unless the newest alone has more.
const MAX_KEPT_BYTES: usize = 128 << 20;

/// The rows of recent spans by their identities, the latest use last.
///
/// The pool spares the tower only if all before an image is the same too. These serve when that has changed, as it does
/// when old turns are dropped.
#[derive(Default)]
pub(super) struct RecentSpans(Mutex<VecDeque<Encoded>>);

struct Encoded {
    identity: Arc<[u8]>,
    rows: SpanRows,
}

struct TowerSpan {
    vision: Arc<dyn Vision>,
    recent: Arc<RecentSpans>,
    image: Image,
    index: usize,
    identity: Arc<[u8]>,
}

impl Model {
    /// The vision tower, if the messages need it.
    pub(super) fn vision_for(&self, messages: &[Message], cancel: &Cancel) -> Result<Option<Arc<dyn Vision>>> {
        if !has_images(messages) {
            return Ok(None);
        }
        let vision = self.vision_unless(cancel)?;
        let width = vision.row_width();
        let rows = 1 + vision.deepstack_layers();
        let overlays = &self.engine.trunk.overlays;
        ensure!(
            overlays.len() == rows && overlays.iter().all(|overlay| overlay.base.width == width),
            InvalidModel,
            "the vision tower is for another model: this one does not take {rows} × {width} values for a token"
        );
        Ok(Some(vision))
    }

    /// Nothing is encoded until the scheduler asks for it.
    pub(super) fn spans_of(&self, images: Vec<ImageSpan>) -> Result<Vec<Span>> {
        let mut spans = Vec::new();
        for ImageSpan { image, index, start, rows, columns } in images {
            let vision = self.vision()?;
            let place = [index, rows, columns].map(|number| (number as u64).to_le_bytes());
            let identity: Arc<[u8]> =
                [&image.identity()[..], place.as_flattened(), &vision.identity().to_le_bytes()].concat().into();
            let key = SpanKey { start, identity: identity.clone() };
            let source = TowerSpan { vision, recent: self.recent_spans.clone(), image, index, identity };
            spans.push(Span { key, rows, columns, source: Arc::new(source) });
        }
        Ok(spans)
    }
}

pub(super) fn has_images(messages: &[Message]) -> bool {
    messages.iter().flat_map(Message::images).next().is_some()
}

impl SpanSource for TowerSpan {
    fn rows(self: Arc<Self>) -> BoxFuture<'static, Result<SpanRows>> {
        Box::pin(async move {
            let rows = match self.recent.take(&self.identity) {
                Some(rows) => rows,
                None => Arc::new(self.vision.encode(&self.image, self.index).await?),
            };
            self.recent.keep(Encoded { identity: self.identity.clone(), rows: Arc::clone(&rows) });
            Ok(rows)
        })
    }
}

impl RecentSpans {
    fn take(&self, identity: &[u8]) -> Option<SpanRows> {
        let mut spans = self.lock();
        let index = spans.iter().position(|span| *span.identity == *identity)?;
        spans.remove(index).map(|span| span.rows)
    }

    /// The new span stays whatever its size, since the largest cost most to encode again.
    fn keep(&self, new: Encoded) {
        let bytes_of = |span: &Encoded| size_of_val(span.rows.as_slice());
        let room = MAX_KEPT_BYTES.saturating_sub(bytes_of(&new));
        let mut spans = self.lock();
        let mut bytes: usize = spans.iter().map(bytes_of).sum();
        while bytes > room
            && let Some(oldest) = spans.pop_front()
        {
            bytes -= bytes_of(&oldest);
        }
        spans.push_back(new);
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<Encoded>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_span_stays_however_large_it_is() {
        let recent = RecentSpans::default();
        recent.keep(Encoded { identity: [0].into(), rows: Arc::new(vec![0.0]) });
        recent.keep(Encoded { identity: [1].into(), rows: Arc::new(vec![0.0; MAX_KEPT_BYTES / size_of::<f32>() + 1]) });
        assert!(recent.take(&[0]).is_none());
        assert!(recent.take(&[1]).is_some());
    }
}
