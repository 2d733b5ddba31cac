//! Reads a request's body, within its limits.

use std::time::Duration;

use axum::{
    body::Body,
    extract::Request,
    http::{HeaderMap, StatusCode, header},
};
use futures_util::StreamExt;
use tokio::time::timeout;

use super::errors::Refusal;

const TIMEOUT: Duration = Duration::from_secs(60);

/// The most bytes in a body.
///
/// Images have an allowance of their own, since JSON of many small values takes dozens of times its size once it is
/// parsed, and an image is one string.
#[derive(Clone, Copy)]
pub struct BodyLimit {
    pub bytes: usize,
    /// Further bytes, which only `data:` URLs may take.
    pub image_bytes: usize,
}

impl BodyLimit {
    pub fn without_images(bytes: usize) -> Self {
        Self { bytes, image_bytes: 0 }
    }

    /// Checks what lies outside the images of a body that [`read`] has given. It goes through the whole of a large one.
    pub fn check_text(self, body: &[u8]) -> Result<(), Refusal> {
        if body.len() <= self.bytes {
            return Ok(());
        }
        let text_bytes = body.len() - image_bytes(body);
        if text_bytes > self.bytes {
            return Err(too_large(format!("apart from images, the body is over {} bytes", self.bytes)));
        }
        Ok(())
    }
}

pub async fn read(request: Request, limit: BodyLimit) -> Result<Vec<u8>, Refusal> {
    refuse_forms(request.headers())?;
    let late = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, None, "the request's body did not arrive in time");
    timeout(TIMEOUT, collect(request.into_body(), limit.bytes + limit.image_bytes)).await.map_err(late)?
}

/// The bytes of the `data:` URLs in a body, found without parsing it.
fn image_bytes(body: &[u8]) -> usize {
    let mut bytes = 0;
    // In `"url": "data:…"`, the quotes set apart a key, a colon and the URL.
    let mut key_and_colon: [&[u8]; 2] = [b""; 2];
    for piece in body.split(|&byte| byte == b'"') {
        if key_and_colon[0].ends_with(b"url") && piece.starts_with(b"data:") {
            bytes += piece.len();
        }
        key_and_colon = [key_and_colon[1], piece];
    }
    bytes
}

fn too_large(message: String) -> Refusal {
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, Some("request_too_large"), message)
}

/// Any web page can make a browser post a form to loopback. JSON from another origin needs a consent that is never
/// given.
fn refuse_forms(headers: &HeaderMap) -> Result<(), Refusal> {
    let is_json =
        headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
    if headers.contains_key(header::ORIGIN) && !is_json {
        return Err(Refusal::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            None,
            "a web page must send `Content-Type: application/json`",
        ));
    }
    Ok(())
}

/// A body that is too large is read to its end but not kept, since a client that is cut off never sees the refusal.
async fn collect(body: Body, max_bytes: usize) -> Result<Vec<u8>, Refusal> {
    let mut chunks = body.into_data_stream();
    let mut kept = Vec::new();
    let mut is_too_large = false;
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|cause| Refusal::new(StatusCode::BAD_REQUEST, None, cause))?;
        is_too_large |= kept.len() + chunk.len() > max_bytes;
        if is_too_large {
            kept = Vec::new();
        } else {
            kept.extend_from_slice(&chunk);
        }
    }
    if is_too_large {
        return Err(too_large(format!("the body is over {max_bytes} bytes")));
    }
    Ok(kept)
}
