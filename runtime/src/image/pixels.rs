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
pub(crate) struct Pixels {
    pub size: Size,
    /// Row by row from the top, with each pixel's channels together.
    pub bytes: Vec<u8>,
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
