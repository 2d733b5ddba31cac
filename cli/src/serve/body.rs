//! Reads a request's body, within its limits.

use std::{future, ops::Deref, sync::Arc, time::Duration};

use axum::{
    body::{Body, BodyDataStream, Bytes, HttpBody},
    extract::Request,
    http::{HeaderMap, StatusCode, header},
};
use futures_util::StreamExt;
use prometheus::IntGauge;
use tokio::time::{Instant, sleep_until, timeout};
use tokmill_protocols::model_name;

use super::{
    body_memory::{BodyMemory, Reservation},
    errors::Refusal,
    queue::Queue,
};

/// This much of each body takes none of the shared memory, so a small request never waits for it.
const UNCOUNTED_BYTES: usize = 32 << 10;
/// An upload is too slow if the next stretch of this many bytes does not come in time.
const STRETCH_BYTES: usize = 256 << 10;
/// The time for a stretch while other uploads wait for the memory that this one holds.
const CROWDED_TIMEOUT: Duration = Duration::from_secs(1);
/// A body of unknown length reserves so many times what has come, whenever it outgrows what it has.
const GROWTH_FACTOR: usize = 2;

/// The most bytes in a body.
///
/// Images have an allowance of their own, since JSON of many small values takes dozens of times its size once it is
/// parsed, and an image is one string.
#[derive(Clone, Copy)]
pub struct BodyLimit {
    pub bytes: usize,
    /// Further bytes, which only images may take.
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

/// What all uploads share. Each request has it as an extension.
pub struct Uploads {
    memory: BodyMemory,
    /// The time for a stretch, and for the wait for memory.
    timeout: Duration,
    /// Its thread goes through large bodies for their `model`, which would hold up all connections.
    naming: Queue,
}

/// A whole body. It counts against the shared memory until it is dropped.
pub struct Received {
    bytes: Vec<u8>,
    _reservation: Reservation,
    pub model: Option<String>,
}

impl Deref for Received {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

pub async fn read(request: Request, limit: BodyLimit) -> Result<Received, Refusal> {
    refuse_forms(request.headers())?;
    let (parts, body) = request.into_parts();
    let uploads = parts.extensions.get::<Arc<Uploads>>();
    let uploads = uploads.ok_or_else(|| Refusal::internal("the request came through no connection"))?;
    let mut received = uploads.collect(body, limit.bytes + limit.image_bytes).await?;
    let is_small = received.len() <= UNCOUNTED_BYTES;
    let find_name = move || {
        received.model = model_name(&received)?;
        Ok(received)
    };
    if is_small { find_name() } else { uploads.naming.run(find_name).await }
}

impl Uploads {
    pub fn new(bytes: usize, timeout: Duration, gauge: IntGauge) -> Arc<Self> {
        Arc::new(Self { memory: BodyMemory::new(bytes, gauge), timeout, naming: Queue::new(0, 1) })
    }

    async fn collect(&self, body: Body, max_bytes: usize) -> Result<Received, Refusal> {
        let over_limit = || too_large(format!("the body is over {max_bytes} bytes"));
        let declared = body.size_hint().exact().map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
        if declared.is_some_and(|bytes| bytes > max_bytes) {
            return Err(over_limit());
        }

        let mut chunks = body.into_data_stream();
        let mut bytes = Vec::new();
        let mut reservation = self.memory.reservation();
        let mut room = UNCOUNTED_BYTES;
        let mut stretch = Stretch::after(0);
        while let Some(chunk) = self.next_chunk(&mut chunks, &stretch, room > UNCOUNTED_BYTES).await? {
            let length = bytes.len() + chunk.len();
            if length > max_bytes {
                return Err(over_limit());
            }
            if length > room {
                room = declared.unwrap_or(length.saturating_mul(GROWTH_FACTOR)).clamp(length, max_bytes);
                self.grow(&mut reservation, room).await?;
                // This spares the copies of a growing vector. If it fails, the vector grows.
                _ = bytes.try_reserve_exact(room - bytes.len());
                stretch = Stretch::after(length);
            } else if length >= stretch.end {
                stretch = Stretch::after(length);
            }
            bytes.extend_from_slice(&chunk);
        }
        bytes.shrink_to_fit();
        reservation.shrink_to(bytes.len());
        Ok(Received { bytes, _reservation: reservation, model: None })
    }

    async fn grow(&self, reservation: &mut Reservation, bytes: usize) -> Result<(), Refusal> {
        if timeout(self.timeout, reservation.grow_to(bytes)).await == Ok(true) {
            return Ok(());
        }
        let message = "the server has no memory for another large request; try again soon";
        Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, Some("server_busy"), message))
    }

    async fn next_chunk(
        &self,
        chunks: &mut BodyDataStream,
        stretch: &Stretch,
        holds_memory: bool,
    ) -> Result<Option<Bytes>, Refusal> {
        let crowded_out = async {
            if !holds_memory {
                return future::pending().await;
            }
            sleep_until(stretch.began + CROWDED_TIMEOUT).await;
            self.memory.is_wanted().await;
        };
        let late = |message| Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, Some("request_timeout"), message));
        tokio::select! {
            biased;
            chunk = chunks.next() => chunk.transpose().map_err(|cause| {
                Refusal::new(StatusCode::BAD_REQUEST, Some("broken_body"), cause)
            }),
            () = sleep_until(stretch.began + self.timeout) => late("the request's body did not arrive in time"),
            () = crowded_out => late("the request's body came too slowly while others were waiting"),
        }
    }
}

/// The part of a body that has to come next.
struct Stretch {
    began: Instant,
    /// The length that the body has after it.
    end: usize,
}

impl Stretch {
    fn after(length: usize) -> Self {
        Self { began: Instant::now(), end: length + STRETCH_BYTES }
    }
}

/// The bytes of the images in a body, found without parsing it.
fn image_bytes(body: &[u8]) -> usize {
    let mut bytes = 0;
    // In `"url": "data:…"`, the quotes set apart a key, a colon and the URL.
    let mut key_and_colon: [&[u8]; 2] = [b""; 2];
    for piece in body.split(|&byte| byte == b'"') {
        let [key, colon] = key_and_colon;
        // Anthropic's images are bare base64, under the key `data`.
        let is_image = (key.ends_with(b"url") && piece.starts_with(b"data:")) || key == b"data";
        if is_image && colon.trim_ascii() == b":" {
            bytes += piece.len();
        }
        key_and_colon = [key_and_colon[1], piece];
    }
    bytes
}

fn too_large(message: String) -> Refusal {
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, Some("request_too_large"), message)
}

/// Any web page can make a browser post a form to loopback. JSON from another origin needs the consent of
/// `--allow-origin`.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_strings_of_images_count_as_images_in_either_dialect() {
        assert_eq!(image_bytes(br#"{"image_url": {"url": "data:123"}, "image_url":"data:4"}"#), 8 + 6);
        assert_eq!(image_bytes(br#"{"source": {"type": "base64", "data" : "1234"}}"#), 4);
        assert_eq!(image_bytes(br#"{"text": "data:1", "stop": ["data", "1234"], "data": [1, 2, "3"]}"#), 0);
    }

    #[tokio::test]
    async fn a_whole_body_keeps_its_memory_and_only_a_large_one_waits_for_it() {
        const LARGE: usize = 2 * UNCOUNTED_BYTES;
        let uploads = Uploads::new(LARGE, Duration::from_millis(10), IntGauge::new("bytes", "bytes").unwrap());
        let upload = |bytes| uploads.collect(vec![7; bytes].into(), LARGE);
        let held = upload(LARGE).await.unwrap();
        assert_eq!(upload(LARGE).await.err().unwrap().code(), Some("server_busy"));
        assert_eq!(*upload(UNCOUNTED_BYTES).await.unwrap(), [7; UNCOUNTED_BYTES]);
        drop(held);
        assert_eq!(upload(LARGE).await.unwrap().len(), LARGE);
    }

    #[tokio::test]
    async fn a_body_in_chunks_fits_beside_another_though_its_limit_would_not() {
        const MEMORY: usize = 16 * UNCOUNTED_BYTES;
        let uploads = Uploads::new(MEMORY, Duration::from_secs(1), IntGauge::new("bytes", "bytes").unwrap());
        let _held = uploads.collect(vec![7; MEMORY / 4].into(), MEMORY).await.unwrap();
        let chunks = futures_util::stream::iter([7; 5]).map(|byte| std::io::Result::Ok(vec![byte; UNCOUNTED_BYTES]));
        assert_eq!(*uploads.collect(Body::from_stream(chunks), MEMORY).await.unwrap(), [7; 5 * UNCOUNTED_BYTES]);
    }
}
