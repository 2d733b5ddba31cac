//! Tells how the body of a request or a response has ended.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, SizeHint};

pub enum End {
    /// All of it has been read.
    Whole,
    /// It was dropped with this part unread.
    Dropped(Body),
}

/// The same body, which calls `report` once when it ends.
pub fn on_end(body: Body, report: impl FnOnce(End) + Send + 'static) -> Body {
    if body.is_end_stream() {
        report(End::Whole);
        return body;
    }
    Body::new(Reporting { body, report: Some(Box::new(report)) })
}

struct Reporting {
    body: Body,
    report: Option<Box<dyn FnOnce(End) + Send>>,
}

impl HttpBody for Reporting {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let is_whole = frame.is_none() || self.body.is_end_stream();
        if let Some(report) = self.report.take_if(|_| is_whole) {
            report(End::Whole);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Reporting {
    fn drop(&mut self) {
        if let Some(report) = self.report.take() {
            report(End::Dropped(mem::take(&mut self.body)));
        }
    }
}
