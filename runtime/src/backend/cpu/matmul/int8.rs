//! Quantised weights times int8 activations.
//!
//! Integer sums are exact and each column scales its own, so a column's bits do not depend on the kernel.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::{
    super::{
        math,
        simd::{Magnitude, Quad, Simd},
    },
    Kernels, Sums,
    decode::{Sink, decode, magnitude, zero},
    of_wide_columns,
};
use crate::weights::{Codes, Format, UNIT};

/// A unit of one column.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
struct Quantized<Q> {
    quads: [Q; UNIT / 4],
    scale: f32,
    /// For each group. With offsets, minus the sum of its values, as f32. Without, minus `zero` times the sum of
    /// its codes: the dot product starts there, so the weights' codes can stay unsigned.
    corrections: [u32; 2],
}

// SAFETY: the fields are plain data. Eight quads take a multiple of 4 bytes and none is aligned to more, so there is
// no padding.
unsafe impl<Q: Quad> Pod for Quantized<Q> {}

/// A unit of a tile, decoded once for the many columns of a prompt.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Unpacked {
    codes: [[u8; 64]; 8],
    scales: [[Sums; 2]; 2],
}

pub(super) fn kernels<S: Simd, const FORMAT: usize>() -> Kernels<S> {
    Kernels {
        unit_words: size_of::<Quantized<S::Quad>>() / 4,
        prepare: prepare::<S, FORMAT>,
        narrow: [narrow::<S, FORMAT, 1>, narrow::<S, FORMAT, 2>, narrow::<S, FORMAT, 3>, narrow::<S, FORMAT, 4>],
        unpack: Some(unpack::<S, FORMAT>),
        wide: of_wide_columns!(wide),
        row: row::<S, FORMAT>,
    }
}

fn prepare<S: Simd, const FORMAT: usize>(simd: S, values: &[f32], into: &mut [u32], column: usize, columns: usize) {
    let (layout, into) = (const { Format::ALL[FORMAT].layout() }, cast_slice_mut::<_, Quantized<S::Quad>>(into));
    simd.vectorized(
        #[inline(always)]
        || {
            for (values, into) in values.as_chunks::<UNIT>().0.iter().zip(into.chunks_exact_mut(columns)) {
                let ((codes, scale), mut corrections) = (math::quantize(values), [0; 2]);
                for group in 0..UNIT / layout.group() {
                    let sum = -math::sum_codes(&codes[group * layout.group()..][..layout.group()]);
                    corrections[group] =
                        if layout.offset { (scale * sum as f32).to_bits() } else { (zero::<S>(layout) * sum) as u32 };
                }
                let quads = std::array::from_fn(|quad| Quad::new(codes.as_chunks().0[quad], magnitude(layout)));
                into[column] = Quantized { quads, scale, corrections };
            }
        },
    );
}

/// The products of a tile with `C` columns.
struct Products<'a, S: Simd, const FORMAT: usize, const C: usize> {
    simd: S,
    x: &'a [[Quantized<S::Quad>; C]],
    dots: [S::Words; C],
    /// See [`Self::IMPLICIT_TRITS`].
    tripled_dots: [S::Words; C],
    sums: [S::Floats; C],
}

impl<'a, S: Simd, const FORMAT: usize, const C: usize> Products<'a, S, FORMAT, C> {
    /// Base-3 digits are never extracted. Since `256 × digit = 3 × byte − tripled`, two dot products on whole bytes
    /// give the same integer, in less time for one or two columns.
    const IMPLICIT_TRITS: bool =
        S::UNSIGNED_BYTES && C <= 2 && matches!(Format::ALL[FORMAT].layout().codes, Codes::Base3);

    #[inline(always)]
    fn new(simd: S, x: &'a [u32]) -> Self {
        let dots = [simd.splat_word(0); C];
        Self { simd, x: cast_slice(x).as_chunks().0, dots, tripled_dots: dots, sums: [simd.splat(0.0); C] }
    }

    #[inline(always)]
    fn start(x: &Quantized<S::Quad>, group: usize) -> i32 {
        if const { Format::ALL[FORMAT].layout().offset } { 0 } else { x.corrections[group] as i32 }
    }

    #[inline(always)]
    fn finish(self, into: &mut [Sums]) {
        for column in 0..C {
            into[column] = self.simd.store(self.sums[column]);
        }
    }
}

impl<S: Simd, const FORMAT: usize, const C: usize> Sink<S> for Products<'_, S, FORMAT, C> {
    #[inline(always)]
    fn begin(&mut self, unit: usize, group: usize) {
        let (x, magnitude) = (&self.x[unit], const { magnitude(Format::ALL[FORMAT].layout()) });
        for column in 0..C {
            // Three times 128 times the start, less 128 times the start, is the 256 times that the digits come with.
            let start = Self::start(&x[column], group) * if Self::IMPLICIT_TRITS { 128 } else { 1 };
            self.dots[column] = self.simd.begin_dot(start, magnitude);
            self.tripled_dots[column] = self.dots[column];
        }
    }

    #[inline(always)]
    fn quad(&mut self, unit: usize, quad: usize, codes: S::Words) {
        let (x, magnitude) = (&self.x[unit], const { magnitude(Format::ALL[FORMAT].layout()) });
        for column in 0..C {
            self.dots[column] = self.simd.dot(self.dots[column], codes, &x[column].quads[quad], magnitude);
        }
    }

    #[inline(always)]
    fn trits(&mut self, simd: S, unit: usize, quad: usize, bytes: S::Words, place: usize) {
        if !Self::IMPLICIT_TRITS {
            return self.quad(unit, quad, simd.trits(bytes, place));
        }
        let (bytes, tripled) = (simd.triple(bytes, place), simd.triple(bytes, place + 1));
        for column in 0..C {
            let x = &self.x[unit][column].quads[quad];
            self.dots[column] = simd.dot(self.dots[column], bytes, x, Magnitude::Byte);
            self.tripled_dots[column] = simd.dot(self.tripled_dots[column], tripled, x, Magnitude::Byte);
        }
    }

    #[inline(always)]
    fn end(&mut self, unit: usize, group: usize, scale: S::Floats, offset: S::Floats) {
        let (simd, x, magnitude) = (self.simd, &self.x[unit], const { magnitude(Format::ALL[FORMAT].layout()) });
        for column in 0..C {
            let (x, sum) = (&x[column], &mut self.sums[column]);
            let mut dot = simd.to_floats(simd.end_dot(self.dots[column], Self::start(x, group), magnitude));
            if Self::IMPLICIT_TRITS {
                // Exact, since every sum is under 2²⁴.
                let tripled = simd.mul(simd.to_floats(self.tripled_dots[column]), simd.splat(-1.0 / 256.0));
                dot = simd.fma(dot, simd.splat(3.0 / 256.0), tripled);
            }
            *sum = simd.fma(dot, simd.mul(scale, simd.splat(x.scale)), *sum);
            if const { Format::ALL[FORMAT].layout().offset } {
                *sum = simd.fma(offset, simd.splat(f32::from_bits(x.corrections[group])), *sum);
            }
        }
    }
}

fn narrow<S: Simd, const FORMAT: usize, const C: usize>(simd: S, tile: &[u8], x: &[u32], into: &mut [Sums]) {
    simd.vectorized(
        #[inline(always)]
        || {
            let mut products = Products::<S, FORMAT, C>::new(simd, x);
            decode::<S, FORMAT>(simd, tile, &mut products);
            products.finish(into);
        },
    );
}

fn wide<S: Simd, const FORMAT: usize, const C: usize>(simd: S, unpacked: &[u8], x: &[u32], into: &mut [Sums]) {
    let quads = const { Format::ALL[FORMAT].layout().group() / 4 };
    simd.vectorized(
        #[inline(always)]
        || {
            let mut products = Products::<S, FORMAT, C>::new(simd, x);
            let trips = simd.trips(quads);
            for (unit, Unpacked { codes, scales }) in cast_slice(unpacked).iter().enumerate() {
                for group in 0..8 / quads {
                    products.begin(unit, group);
                    for quad in group * quads..group * quads + trips {
                        products.quad(unit, quad, simd.load_words(&codes[quad]));
                    }
                    products.end(unit, group, simd.load(&scales[group][0]), simd.load(&scales[group][1]));
                }
            }
            products.finish(into);
        },
    );
}

impl<S: Simd> Sink<S> for (S, &mut [Unpacked]) {
    #[inline(always)]
    fn begin(&mut self, _: usize, _: usize) {}

    #[inline(always)]
    fn quad(&mut self, unit: usize, quad: usize, codes: S::Words) {
        self.1[unit].codes[quad] = self.0.store_words(codes);
    }

    #[inline(always)]
    fn end(&mut self, unit: usize, group: usize, scale: S::Floats, offset: S::Floats) {
        self.1[unit].scales[group] = [self.0.store(scale), self.0.store(offset)];
    }
}

fn unpack<S: Simd, const FORMAT: usize>(simd: S, tile: &[u8], into: &mut [Unpacked]) {
    simd.vectorized(
        #[inline(always)]
        || decode::<S, FORMAT>(simd, tile, &mut (simd, into)),
    );
}

fn row<S: Simd, const FORMAT: usize>(simd: S, tile: &[u8], lane: usize, into: &mut [f32]) {
    let (layout, mut units) = (Format::ALL[FORMAT].layout(), vec![Unpacked::zeroed(); into.len() / UNIT]);
    unpack::<S, FORMAT>(simd, tile, &mut units);
    for (index, weight) in into.iter_mut().enumerate() {
        let (unit, index) = (&units[index / UNIT], index % UNIT);
        let (code, [scale, offset]) =
            (unit.codes[index / 4][4 * lane + index % 4], &unit.scales[index / layout.group()]);
        let code = if S::UNSIGNED_BYTES { i32::from(code) } else { i32::from(code as i8) };
        *weight = scale[lane] * (code - zero::<S>(layout)) as f32 - if layout.offset { offset[lane] } else { 0.0 };
    }
}
