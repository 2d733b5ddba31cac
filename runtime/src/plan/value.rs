//! Activations, and views of them.

use std::ops::Range;

use serde::Serialize;

use crate::weights::UNIT;

/// What a value has rows for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extent {
    Columns,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Type {
    F16,
    F32,
    U32,
    /// Int8 with a scale for each unit. A row of `n` blocks of 128 is ten planes of `n` times 16 bytes: plane
    /// `t < 8` has bytes `16t..16t + 16` of every block, plane 8 its four f32 scales, plane 9 its four i32 sums.
    /// GPU lanes that take neighbouring blocks then load neighbouring bytes.
    Q8,
}

impl Type {
    pub const Q8_BLOCK: usize = 128;

    pub fn row_bytes(self, width: usize) -> usize {
        match self {
            Self::F16 => 2 * width.next_multiple_of(UNIT),
            Self::F32 | Self::U32 => 4 * width.next_multiple_of(UNIT),
            Self::Q8 => 160 * width.div_ceil(Self::Q8_BLOCK),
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
        self.axes.iter().rev().fold(self.offset, |at, (length, stride)| {
            let step = index % length;
            index /= length;
            at + step * stride
        })
    }
}
