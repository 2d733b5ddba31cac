//! Activations, and views of them.

use std::ops::Range;

use crate::weights::UNIT;

/// What a value has rows for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extent {
    /// Every column of a step.
    Columns,
    /// The columns whose logits are needed.
    Outputs,
}

/// An activation. One op writes it, and nothing changes it afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Value {
    pub id: usize,
    pub width: usize,
    /// Rows for each column: one, or one for each chosen expert.
    pub repeat: usize,
    pub extent: Extent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    /// What is out of range becomes an infinity, which ends as an error.
    F16,
    /// f16 that holds any f32's range. Each row is followed by one of f32, which is written and read only where the f16
    /// is an infinity or a NaN. So an ordinary value costs the memory traffic of f16, and none is clipped.
    EscapingF16,
    F32,
    U32,
    /// Int8 with a scale and a sum for each unit. Each back end lays a row out for its own kernels.
    Q8,
}

impl Type {
    /// An int8 row is a whole number of blocks of this many elements.
    pub const Q8_BLOCK: usize = 128;
    /// A block has a byte for each element, and an f32 scale and an i32 sum for each unit.
    const Q8_BLOCK_BYTES: usize = Self::Q8_BLOCK + 8 * Self::Q8_BLOCK / UNIT;

    pub fn row_bytes(self, width: usize) -> usize {
        match self {
            Self::F16 => 2 * width.next_multiple_of(UNIT),
            Self::EscapingF16 => 6 * width.next_multiple_of(UNIT),
            Self::F32 | Self::U32 => 4 * width.next_multiple_of(UNIT),
            Self::Q8 => Self::Q8_BLOCK_BYTES * width.div_ceil(Self::Q8_BLOCK),
        }
    }

    /// The name of the type that its ordinary elements have.
    pub fn name(self) -> &'static str {
        match self {
            Self::F16 | Self::EscapingF16 => "f16",
            Self::F32 => "f32",
            Self::U32 => "u32",
            Self::Q8 => "q8",
        }
    }
}

/// A value with its type and memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub value: Value,
    pub kind: Type,
    pub offset: usize,
    pub bytes: usize,
}

impl Place {
    pub fn range(self) -> Range<usize> {
        self.offset..self.offset + self.bytes
    }

    pub fn row_bytes(self) -> usize {
        self.kind.row_bytes(self.value.width)
    }
}

/// A strided reading of each row of a value, with no copy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct View {
    pub value: Value,
    pub offset: usize,
    /// The length and stride of each axis, outermost first. The last stride is 0 or 1.
    pub axes: Vec<(usize, usize)>,
}

impl Value {
    /// Elements from one row to the next. The padding is never read as data.
    pub fn stride(self) -> usize {
        self.width.next_multiple_of(UNIT)
    }

    pub fn view(self, offset: usize, axes: &[(usize, usize)]) -> View {
        View { value: self, offset, axes: axes.to_vec() }
    }

    /// Part `index`, of equal parts of `width`.
    pub fn part(self, index: usize, width: usize) -> View {
        self.view(index * width, &[(width, 1)])
    }

    /// What one of a column's chosen experts gave.
    pub fn choice(self, choice: usize) -> View {
        self.view(choice * self.stride(), &[(self.width, 1)])
    }

    /// The whole row, `times` times over.
    pub fn tiled(self, times: usize) -> View {
        self.view(0, &[(times, 0), (self.width, 1)])
    }

    /// Each element `times` times.
    pub fn stretched(self, times: usize) -> View {
        self.view(0, &[(self.width, 1), (times, 0)])
    }
}

impl From<Value> for View {
    fn from(value: Value) -> Self {
        value.part(0, value.width)
    }
}

impl View {
    pub fn width(&self) -> usize {
        self.axes.iter().map(|(length, _)| length).product()
    }

    /// The value, if this is all of it.
    pub fn whole(&self) -> Option<Value> {
        (*self == self.value.into()).then_some(self.value)
    }

    /// Elements from one row's start to the next, for a reader with `repeat` rows a column.
    pub fn pitch(&self, repeat: usize) -> usize {
        self.value.stride() * self.value.repeat / repeat
    }

    /// Where element `index` lies in its row.
    pub fn locate(&self, mut index: usize) -> usize {
        let mut at = self.offset;
        for (length, stride) in self.axes.iter().rev() {
            at += index % length * stride;
            index /= length;
        }
        at
    }
}
