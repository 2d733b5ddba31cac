//! What an op sees of a running step: its values, read and written as f32 whatever their type.

use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;

use super::{
    math,
    memory::Shared,
    simd::{LANES, Simd},
};
use crate::{
    backend::Step,
    plan::{Place, Plan, Type, Value, View},
    weights::UNIT,
};

#[derive(Clone, Copy)]
pub(super) struct Frame<'a, S> {
    pub simd: S,
    pub plan: &'a Plan,
    pub step: &'a Step,
    pub arena: Shared<'a>,
}

/// The first power of two past the range of f16. Every conversion makes an infinity of it.
const PAST_F16: f32 = 65536.0;

impl<'a, S: Simd> Frame<'a, S> {
    /// The bytes of a row of one of the op's inputs.
    #[inline(always)]
    fn bytes(&self, place: Place, row: usize) -> &'a [u8] {
        // SAFETY: ops write only their outputs, and a verified plan keeps those apart from the inputs.
        unsafe { self.arena.read(place.offset + row * place.row_bytes(), place.row_bytes()) }
    }

    pub fn words(&self, value: Value, row: usize) -> &'a [u32] {
        &cast_slice(self.bytes(self.plan.place(value), row))[..value.width]
    }

    /// A row of an input, with zeros up to a whole number of units.
    pub fn row(&self, value: Value, row: usize) -> Vec<f32> {
        let mut values = vec![0.0; value.stride()];
        self.read(value, row, 0, &mut values[..value.width]);
        values
    }

    /// A view of an input, for a reader with `repeat` rows a column.
    pub fn view(&self, view: &View, row: usize, repeat: usize) -> Vec<f32> {
        let (mut values, stride) = (vec![0.0; view.width()], view.value.stride());
        let (run, step) = view.axes[view.axes.len() - 1];
        for (index, values) in values.chunks_exact_mut(run).enumerate() {
            let at = row * view.pitch(repeat) + view.locate(index * run);
            self.read(view.value, at / stride, at % stride, &mut values[..if step == 0 { 1 } else { run }]);
            if step == 0 {
                values.fill(values[0]);
            }
        }
        values
    }

    /// Elements of a row of an input, from `start`. An int8 row is read whole.
    pub fn read(&self, value: Value, row: usize, start: usize, into: &mut [f32]) {
        let (simd, place) = (self.simd, self.plan.place(value));
        let bytes = self.bytes(place, row);
        simd.vectorized(
            #[inline(always)]
            || match place.kind {
                Type::F32 | Type::U32 => into.copy_from_slice(&cast_slice(bytes)[start..][..into.len()]),
                Type::F16 | Type::EscapingF16 => {
                    let (halves, rest) = bytes[2 * start..][..2 * into.len()].as_chunks::<32>();
                    let (vectors, last) = into.as_chunks_mut::<LANES>();
                    for (vector, halves) in vectors.iter_mut().zip(halves) {
                        *vector = simd.store(simd.load_f16(halves));
                    }
                    last.iter_mut().zip(cast_slice::<_, f16>(rest)).for_each(|(value, half)| *value = half.to_f32());
                    if place.kind == Type::EscapingF16 {
                        let floats = &cast_slice(&bytes[2 * value.stride()..])[start..];
                        escaped(&bytes[2 * start..][..2 * into.len()]).for_each(|index| into[index] = floats[index]);
                    }
                }
                Type::Q8 => {
                    let (pieces, scales) = bytes.split_at(bytes.len() / 10 * 8);
                    let (pieces, scales) = (pieces.as_chunks::<LANES>().0, cast_slice::<_, f32>(scales));
                    for (index, vector) in into.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
                        let codes = simd.to_floats(simd.widen_i8(&pieces[q8_piece(index, pieces.len())]));
                        *vector = simd.store(simd.mul(codes, simd.splat(scales[index / 2])));
                    }
                }
            },
        );
    }

    /// Stores elements of a row of an output, from `start`. An int8 row is written whole.
    ///
    /// # Safety
    /// `place` is an output of the running op, and no other task writes these elements.
    #[inline(always)]
    pub unsafe fn write(&self, place: Place, row: usize, start: usize, values: &[f32]) {
        let simd = self.simd;
        let row_start = place.offset + row * place.row_bytes();
        let (offset, length) = match place.kind {
            Type::F16 | Type::EscapingF16 => (row_start + 2 * start, 2 * values.len()),
            Type::F32 | Type::U32 => (row_start + 4 * start, 4 * values.len()),
            Type::Q8 => (row_start, place.row_bytes()),
        };
        // SAFETY: the plan keeps outputs apart from every live value, and the caller keeps tasks apart.
        let bytes = unsafe { self.arena.write(offset, length) };
        simd.vectorized(
            #[inline(always)]
            || match place.kind {
                Type::F32 | Type::U32 => bytes.copy_from_slice(cast_slice(values)),
                Type::F16 => store_f16(simd, values, bytes),
                Type::EscapingF16 => {
                    store_f16(simd, values, bytes);
                    // SAFETY: as above, for the same elements of the row of f32.
                    let floats =
                        unsafe { self.arena.write(row_start + 2 * place.value.stride() + 4 * start, 2 * length) };
                    escaped(bytes).for_each(|index| cast_slice_mut(floats)[index] = values[index]);
                }
                Type::Q8 => {
                    let (pieces, rest) = bytes.split_at_mut(length / 10 * 8);
                    let (pieces, (scales, sums)) = (pieces.as_chunks_mut::<LANES>().0, rest.split_at_mut(length / 10));
                    for (index, unit) in values.as_chunks::<UNIT>().0.iter().enumerate() {
                        let (codes, scale) = math::quantize(unit);
                        for (half, codes) in cast_slice(&codes).as_chunks().0.iter().enumerate() {
                            pieces[q8_piece(2 * index + half, pieces.len())] = *codes;
                        }
                        cast_slice_mut(scales)[index] = scale;
                        cast_slice_mut(sums)[index] = math::sum_codes(&codes);
                    }
                }
            },
        );
    }
}

/// Where the `index`th 16 codes of an int8 row lie among its `count` pieces. The scales follow, and then the sums.
#[inline(always)]
fn q8_piece(index: usize, count: usize) -> usize {
    index % 8 * (count / 8) + index / 8
}

/// The indices of those halves that are infinities or NaNs. There seldom are any, so one quick pass looks first.
#[inline(always)]
fn escaped(halves: &[u8]) -> impl Iterator<Item = usize> {
    let halves: &[f16] = cast_slice(halves);
    let has_any = halves.iter().fold(false, |found, half| found | !half.is_finite());
    (0..if has_any { halves.len() } else { 0 }).filter(|&index| !halves[index].is_finite())
}

/// What is out of range becomes an infinity, and so ends as an error and never as a clipped value.
#[inline(always)]
pub(super) fn store_f16<S: Simd>(simd: S, values: &[f32], bytes: &mut [u8]) {
    let ((vectors, last), (halves, rest)) = (values.as_chunks::<LANES>(), bytes.as_chunks_mut::<32>());
    for (vector, halves) in vectors.iter().zip(halves) {
        let mut bounded = *vector;
        for value in &mut bounded {
            *value = value.clamp(-PAST_F16, PAST_F16);
        }
        *halves = simd.store_f16(simd.load(&bounded));
    }
    for (value, half) in last.iter().zip(rest.as_chunks_mut().0) {
        *half = f16::from_f32(value.clamp(-PAST_F16, PAST_F16)).to_le_bytes();
    }
}
