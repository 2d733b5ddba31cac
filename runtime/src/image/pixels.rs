//! An image as a model sees it: upright and opaque, with 8 bits of red, green and blue.

use std::fmt;

pub(crate) const CHANNELS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Size {
    pub width: usize,
    pub height: usize,
}

impl Size {
    pub fn new(width: u32, height: u32) -> Self {
        Self { width: width as usize, height: height as usize }
    }

    #[cfg(feature = "encoders")]
    pub fn square(side: usize) -> Self {
        Self { width: side, height: side }
    }

    pub fn area(self) -> usize {
        self.width.saturating_mul(self.height)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} × {}", self.width, self.height)
    }
}

#[cfg(feature = "encoders")]
#[derive(Clone)]
pub(crate) struct Pixels {
    pub size: Size,
    /// Row by row from the top, with each pixel's channels together.
    pub bytes: Vec<u8>,
}

#[cfg(feature = "encoders")]
impl Pixels {
    pub fn of(image: &super::Image) -> crate::Result<Self> {
        Ok(Self { size: Size::new(image.width(), image.height()), bytes: image.to_rgb()? })
    }

    pub(super) fn rows(&self) -> std::slice::ChunksExact<'_, u8> {
        self.bytes.chunks_exact(self.size.width * CHANNELS)
    }

    /// The rows of one square in a grid of squares of `side` pixels.
    pub(super) fn square(&self, side: usize, row: usize, column: usize) -> impl Iterator<Item = &[u8]> {
        let row_bytes = side * CHANNELS;
        self.rows().skip(row * side).take(side).map(move |pixels| &pixels[column * row_bytes..][..row_bytes])
    }
}

/// Lays pixels of red, green, blue and alpha over white, in place.
pub(super) fn over_white(mut bytes: Vec<u8>) -> Vec<u8> {
    const FULL: u32 = u8::MAX as u32;
    let pixels = bytes.len() / (CHANNELS + 1);
    for pixel in 0..pixels {
        let from = pixel * (CHANNELS + 1);
        let alpha = u32::from(bytes[from + CHANNELS]);
        for channel in 0..CHANNELS {
            let mixed = u32::from(bytes[from + channel]) * alpha + FULL * (FULL - alpha);
            bytes[pixel * CHANNELS + channel] = ((mixed + FULL / 2) / FULL) as u8;
        }
    }
    bytes.truncate(pixels * CHANNELS);
    bytes.shrink_to_fit();
    bytes
}
