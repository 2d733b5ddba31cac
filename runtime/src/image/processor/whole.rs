//! Qwen's way: one view of the whole image, of nearly its own size and shape.

use super::{Processor, Size};
use crate::{Result, error::ensure};

/// The most times that one side may be as long as the other.
const MAX_ASPECT_RATIO: usize = 200;

/// An image whose area lies outside these bounds is scaled to meet them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Whole {
    pub min_pixels: usize,
    pub max_pixels: usize,
}

impl Whole {
    /// The size that transformers' `smart_resize` gives, unless that has too many tokens.
    pub(super) fn size_for(&self, processor: &Processor, image: Size) -> Result<Size> {
        let Size { width, height } = image;
        ensure!(
            width.max(height) <= width.min(height) * MAX_ASPECT_RATIO,
            InvalidInput,
            "an image of {image} pixels is too narrow: this model takes shapes of up to {MAX_ASPECT_RATIO} to 1"
        );
        let side = processor.token_side();
        let max_pixels = self.max_pixels.min(processor.max_tokens.saturating_mul(side * side));
        let min_pixels = self.min_pixels.min(max_pixels);
        let area = image.area() as f64;
        let in_tokens = |scale: &dyn Fn(f64) -> f64, round: fn(f64) -> f64| {
            [width, height].map(|pixels| round(scale(pixels as f64) / side as f64) as usize)
        };

        let mut tokens = in_tokens(&|pixels| pixels, f64::round_ties_even);
        let rounded_area = tokens[0] * tokens[1] * side * side;
        if rounded_area > max_pixels {
            let shrinking = (area / max_pixels as f64).sqrt();
            tokens = in_tokens(&|pixels| pixels / shrinking, f64::floor);
        } else if rounded_area < min_pixels {
            let growth = (min_pixels as f64 / area).sqrt();
            tokens = in_tokens(&|pixels| pixels * growth, f64::ceil);
        }

        // Rounding a side up can pass the limit.
        let [mut across, mut down] = tokens.map(|count| count.max(1));
        while across * down > processor.max_tokens {
            let longer = if across > down { &mut across } else { &mut down };
            *longer -= 1;
        }
        Ok(Size { width: across * side, height: down * side })
    }
}
