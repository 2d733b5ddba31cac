//! Resampling with antialiasing, which gives the same bytes as torchvision does for 8-bit images.

use std::f64::consts::PI;

use super::{CHANNELS, Pixels, Size};

/// The most bits after the point in a weight.
const MAX_PRECISION: u32 = 22;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Filter {
    Lanczos,
    Bilinear,
    Bicubic,
}

impl Filter {
    /// How far it reaches to each side, in pixels of the smaller image.
    fn radius(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn weight_at(self, distance: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
        let x = distance.abs();
        match self {
            _ if x >= self.radius() => 0.0,
            Self::Bilinear => 1.0 - x,
            // This is the Catmull-Rom spline.
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic => ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0,
            Self::Lanczos => sinc(x) * sinc(x / self.radius()),
        }
    }
}

/// How each new pixel along one axis follows from the old ones.
struct Resampling {
    taps: Vec<Taps<i16>>,
    /// The bits after the point in each weight.
    precision: u32,
}

/// The weights of a run of old pixels.
struct Taps<Weight> {
    first: usize,
    weights: Vec<Weight>,
}

impl Resampling {
    fn new(filter: Filter, from: usize, to: usize) -> Self {
        let exact: Vec<_> = (0..to).map(|index| exact_taps(filter, from, to, index)).collect();
        let largest = exact.iter().flat_map(|taps| &taps.weights).copied().fold(0.0, f64::max);
        let fixed = |weight: f64, precision: u32| (weight * f64::from(1 << precision)).round();
        let precision = (0..=MAX_PRECISION).rfind(|&bits| fixed(largest, bits) <= i16::MAX.into()).unwrap_or(0);
        let round = |Taps { first, weights }: Taps<f64>| Taps {
            first,
            weights: weights.into_iter().map(|weight| fixed(weight, precision) as i16).collect(),
        };
        Self { taps: exact.into_iter().map(round).collect(), precision }
    }

    /// A sum starts here, so that dropping its fraction rounds it.
    fn half(&self) -> i32 {
        (1 << self.precision) / 2
    }

    fn byte_of(&self, sum: i32) -> u8 {
        (sum >> self.precision).clamp(0, u8::MAX.into()) as u8
    }
}

fn exact_taps(filter: Filter, from: usize, to: usize, index: usize) -> Taps<f64> {
    let scale = from as f64 / to as f64;
    // Shrinking widens the filter, so that every old pixel counts.
    let stretch = scale.max(1.0);
    let reach = filter.radius() * stretch;
    let centre = scale * (index as f64 + 0.5);
    let first = (centre - reach + 0.5) as usize;
    let end = from.min((centre + reach + 0.5) as usize);
    let weight_of = |old: usize| filter.weight_at((old as f64 - centre + 0.5) * stretch.recip());
    let weights: Vec<_> = (first..end).map(weight_of).collect();
    let total: f64 = weights.iter().sum();
    Taps { first, weights: weights.into_iter().map(|weight| weight / total).collect() }
}

impl Pixels {
    /// The width changes first, and the pixels are rounded to bytes in between.
    pub fn resized(mut self, size: Size, filter: Filter) -> Self {
        if self.size.width != size.width {
            self = self.with_width(size.width, filter);
        }
        if self.size.height != size.height {
            self = self.with_height(size.height, filter);
        }
        self
    }

    fn with_width(&self, width: usize, filter: Filter) -> Self {
        let resampling = Resampling::new(filter, self.size.width, width);
        let size = Size { width, ..self.size };
        let mut bytes = Vec::with_capacity(size.area() * CHANNELS);
        for row in self.rows() {
            let (pixels, _) = row.as_chunks::<CHANNELS>();
            for Taps { first, weights } in &resampling.taps {
                let mut sums = [resampling.half(); CHANNELS];
                for (pixel, &weight) in pixels[*first..].iter().zip(weights) {
                    add_weighted(&mut sums, pixel, weight);
                }
                bytes.extend(sums.map(|sum| resampling.byte_of(sum)));
            }
        }
        Self { size, bytes }
    }

    fn with_height(&self, height: usize, filter: Filter) -> Self {
        let resampling = Resampling::new(filter, self.size.height, height);
        let size = Size { height, ..self.size };
        let mut bytes = Vec::with_capacity(size.area() * CHANNELS);
        let mut sums = vec![0; size.width * CHANNELS];
        for Taps { first, weights } in &resampling.taps {
            sums.fill(resampling.half());
            for (row, &weight) in self.rows().skip(*first).zip(weights) {
                add_weighted(&mut sums, row, weight);
            }
            bytes.extend(sums.iter().map(|&sum| resampling.byte_of(sum)));
        }
        Self { size, bytes }
    }
}

#[inline]
fn add_weighted(sums: &mut [i32], bytes: &[u8], weight: i16) {
    for (sum, &byte) in sums.iter_mut().zip(bytes) {
        *sum += i32::from(byte) * i32::from(weight);
    }
}
