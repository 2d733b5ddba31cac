//! Whether a file holds all that it says it does. The decoders are lenient, and paint what is missing grey.

/// It begins each of a JPEG's markers.
const MARKER: u8 = 0xff;
const END_OF_IMAGE: u8 = 0xd9;
/// A name and a size.
const CHUNK_HEADER_BYTES: usize = 8;

/// Looks for the end marker. Segments are skipped, since a thumbnail in one has an end marker of its own.
pub(super) fn is_whole_jpeg(mut rest: &[u8]) -> bool {
    loop {
        rest = match rest {
            [] => return false,
            [MARKER, END_OF_IMAGE, ..] => return true,
            // All other markers stand alone.
            [MARKER, 0xc0..=0xcf | 0xda..=0xfe, high, low, ..] => {
                let length = usize::from(u16::from_be_bytes([*high, *low]));
                rest.get(2 + length..).unwrap_or_default()
            }
            [_, after @ ..] => after,
        };
    }
}

/// The file is one chunk, which holds its kind and then the others.
pub(super) fn is_whole_webp(file: &[u8]) -> bool {
    let Some(mut rest) = chunk_content(file).and_then(|content| content.strip_prefix(b"WEBP")) else { return false };
    while rest.len() >= CHUNK_HEADER_BYTES {
        let Some(content) = chunk_content(rest) else { return false };
        rest = rest.get(CHUNK_HEADER_BYTES + content.len().next_multiple_of(2)..).unwrap_or_default();
    }
    true
}

fn chunk_content(chunk: &[u8]) -> Option<&[u8]> {
    let (header, rest) = chunk.split_first_chunk::<CHUNK_HEADER_BYTES>()?;
    rest.get(..u32::from_le_bytes(*header.last_chunk()?) as usize)
}
