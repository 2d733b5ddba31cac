//! What an op sees of a running step: its values, read and written as f32 whatever their type.

use bytemuck::cast_slice;

use super::{
    convert::{escaped, load_f16, load_q8, store_f16, store_q8},
    memory::Shared,
    simd::Simd,
};
use crate::{
    backend::Step,
    plan::{Extent, Place, Plan, Type, Value, View},
};

const F16_BYTES: usize = 2;
const F32_BYTES: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Frame<'a, S> {
    pub simd: S,
    pub plan: &'a Plan,
    pub step: &'a Step,
    pub arena: Shared<'a>,
    /// Whether only the step's output columns still count. The rows of the others may then hold anything.
    pub is_for_outputs_only: bool,
}

impl<'a, S: Simd> Frame<'a, S> {
    /// Whether anything depends on a row of one of the op's outputs.
    pub fn needs_row(&self, value: Value, row: usize) -> bool {
        let is_output = || self.step.outputs.iter().any(|output| output.column == row / value.repeat);
        !self.is_for_outputs_only || value.extent == Extent::Outputs || is_output()
    }

    /// The bytes of a row of one of the op's inputs.
    #[inline(always)]
    fn bytes(&self, place: Place, row: usize) -> &'a [u8] {
        // SAFETY: ops write only their outputs, and a verified plan keeps those apart from the inputs.
        unsafe { self.arena.read(place.offset + row * place.row_bytes(), place.row_bytes()) }
    }

    /// A row of an input of integers.
    pub fn words(&self, value: Value, row: usize) -> &'a [u32] {
        &cast_slice(self.bytes(self.plan.place(value), row))[..value.width]
    }

    /// A row of an input, with zeros up to a whole number of units.
    pub fn row(&self, value: Value, row: usize) -> Vec<f32> {
        let mut values = vec![0.0; value.stride()];
        self.read(value, row, 0, &mut values[..value.width]);
        values
    }

    /// One element of an input of floats.
    pub fn element(&self, value: Value, row: usize, index: usize) -> f32 {
        let mut element = [0.0];
        self.read(value, row, index, &mut element);
        element[0]
    }

    /// A view of an input, for a reader with `repeat` rows a column.
    pub fn view(&self, view: &View, row: usize, repeat: usize) -> Vec<f32> {
        let row_stride = view.value.stride();
        // Along its last axis, a view reads either consecutive elements or one element over and over.
        let (run_length, run_stride) = view.axes[view.axes.len() - 1];
        let mut values = vec![0.0; view.width()];
        for (index, run) in values.chunks_exact_mut(run_length).enumerate() {
            let at = row * view.pitch(repeat) + view.locate(index * run_length);
            if run_stride == 0 {
                run.fill(self.element(view.value, at / row_stride, at % row_stride));
            } else {
                self.read(view.value, at / row_stride, at % row_stride, run);
            }
        }
        values
    }

    /// Reads elements of a row of an input, from `start`. An int8 row is read whole.
    pub fn read(&self, value: Value, row: usize, start: usize, into: &mut [f32]) {
        let place = self.plan.place(value);
        self.simd.vectorized(
            #[inline(always)]
            || self.load(place, row, start, into),
        );
    }

    /// As [`Self::read`], for a caller that is inside [`Simd::vectorized`].
    #[inline(always)]
    pub fn load(&self, place: Place, row: usize, start: usize, into: &mut [f32]) {
        let bytes = self.bytes(place, row);
        match place.kind {
            Type::F32 | Type::U32 => into.copy_from_slice(&cast_slice(bytes)[start..][..into.len()]),
            Type::F16 | Type::EscapingF16 => {
                let halves = &bytes[F16_BYTES * start..][..F16_BYTES * into.len()];
                load_f16(self.simd, halves, into);
                if place.kind == Type::EscapingF16 {
                    let floats = &cast_slice(&bytes[escapes_offset(place.value)..])[start..];
                    for index in escaped(halves) {
                        into[index] = floats[index];
                    }
                }
            }
            Type::Q8 => load_q8(self.simd, bytes, into),
        }
    }

    /// Stores elements of a row of an output, from `start`. An int8 row is written whole.
    ///
    /// # Safety
    /// `place` is an output of the running op, and no other task writes these elements.
    pub unsafe fn write(&self, place: Place, row: usize, start: usize, values: &[f32]) {
        self.simd.vectorized(
            #[inline(always)]
            // SAFETY: the caller's promise.
            || unsafe { self.store(place, row, start, values) },
        );
    }

    /// As [`Self::write`], for a caller that is inside [`Simd::vectorized`].
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    pub unsafe fn store(&self, place: Place, row: usize, start: usize, values: &[f32]) {
        let row_start = place.offset + row * place.row_bytes();
        // SAFETY: the plan keeps outputs apart from every live value, and the caller keeps tasks apart.
        let bytes = |offset, length| unsafe { self.arena.write(row_start + offset, length) };
        match place.kind {
            Type::F32 | Type::U32 => {
                bytes(F32_BYTES * start, F32_BYTES * values.len()).copy_from_slice(cast_slice(values));
            }
            Type::F16 | Type::EscapingF16 => {
                let halves = bytes(F16_BYTES * start, F16_BYTES * values.len());
                store_f16(self.simd, values, halves);
                if place.kind == Type::EscapingF16 {
                    for index in escaped(halves) {
                        let offset = escapes_offset(place.value) + F32_BYTES * (start + index);
                        bytes(offset, F32_BYTES).copy_from_slice(&values[index].to_ne_bytes());
                    }
                }
            }
            Type::Q8 => store_q8(self.simd, values, bytes(0, place.row_bytes())),
        }
    }
}

/// Where the f32 start in a row of [`Type::EscapingF16`]: after all its f16.
#[inline(always)]
fn escapes_offset(value: Value) -> usize {
    F16_BYTES * value.stride()
}
