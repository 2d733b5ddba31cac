//! Quantising float weights as they load, to the same bytes as llama.cpp's quantiser.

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
    pub(crate) fn encode(self, values: &[f32]) -> Vec<u8> {
        let mut stored = Vec::with_capacity(self.format().bytes(values.len()));
        for unit in values.as_chunks::<UNIT>().0 {
            let extreme = unit.iter().fold(0f32, |extreme, &x| if x.abs() > extreme.abs() { x } else { extreme });
            let scale = match self {
                Self::Q8_0 => extreme.abs() / 127.0,
                // The extreme takes level −8, which has no positive twin.
                Self::Q4_0 => extreme / -8.0,
            };
            let inverse = if scale == 0.0 { 0.0 } else { 1.0 / scale };
            stored.extend(f16::from_f32(scale).to_le_bytes());
            match self {
                Self::Q8_0 => stored.extend(unit.map(|x| (x * inverse).round() as i8 as u8)),
                Self::Q4_0 => {
                    let codes = unit.map(|x| ((x * inverse + 8.5) as u8).min(15));
                    stored.extend((0..16).map(|index| codes[index] | codes[index + 16] << 4));
                }
            }
        }
        stored
    }
}
