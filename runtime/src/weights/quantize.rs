//! Quantises float weights as they load, to the same bytes as llama.cpp's quantiser.

use half::f16;

use super::{Format, UNIT};

/// A type to which float weights can be quantised as a model loads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Quantization {
    /// 8.5 bits a weight.
    Q8_0,
    /// 4.5 bits a weight.
    Q4_0,
}

impl Quantization {
    pub(crate) fn format(self) -> Format {
        match self {
            Self::Q8_0 => Format::Q8_0,
            Self::Q4_0 => Format::Q4_0,
        }
    }

    /// Stored blocks for a whole number of units.
    #[inline(never)] // Keeps it fast in the npm package: see the profile `web`.
    pub(crate) fn encode(self, values: &[f32]) -> Vec<u8> {
        let mut stored = Vec::with_capacity(self.format().bytes(values.len()));
        for unit in values.as_chunks::<UNIT>().0 {
            match self {
                Self::Q8_0 => push_q8_0(unit, &mut stored),
                Self::Q4_0 => push_q4_0(unit, &mut stored),
            }
        }
        stored
    }
}

fn push_q8_0(unit: &[f32; UNIT], stored: &mut Vec<u8>) {
    let scale = extreme(unit).abs() / f32::from(i8::MAX);
    let inverse = inverse_or_zero(scale);
    stored.extend(f16::from_f32(scale).to_le_bytes());
    stored.extend(unit.map(|value| (value * inverse).round() as i8 as u8));
}

fn push_q4_0(unit: &[f32; UNIT], stored: &mut Vec<u8>) {
    const ZERO_CODE: f32 = 8.0;
    const LARGEST_CODE: u8 = 15;
    // The levels run from −8 to 7. The scale takes whichever sign gives the extreme value level −8.
    let scale = extreme(unit) / -ZERO_CODE;
    let inverse = inverse_or_zero(scale);
    // The cast truncates, so adding a half rounds to the nearest code.
    let codes = unit.map(|value| ((value * inverse + (ZERO_CODE + 0.5)) as u8).min(LARGEST_CODE));
    let (low_nibbles, high_nibbles) = codes.split_at(UNIT / 2);
    stored.extend(f16::from_f32(scale).to_le_bytes());
    stored.extend(low_nibbles.iter().zip(high_nibbles).map(|(low, high)| low | (high << 4)));
}

/// The first value of the largest magnitude, with its sign.
fn extreme(unit: &[f32; UNIT]) -> f32 {
    let mut extreme = 0f32;
    for &value in unit {
        if value.abs() > extreme.abs() {
            extreme = value;
        }
    }
    extreme
}

fn inverse_or_zero(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { 1.0 / scale }
}
