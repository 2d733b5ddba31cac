//! The variants of each hot kernel, and which of them a device runs.

use std::{fmt, sync::Arc};

use tokmill_shaders::Features;

use super::profile::{Class, Dialect, Profile, Vendor};
use crate::{
    plan::{Attention, Graph, KvCache, Preferences},
    weights::{Format, FormatSet},
};

/// A job for which a device chooses one variant. It names no number of rows or columns, so that rounding depends on
/// neither merging nor batching.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Matvec(Format),
    Gemm(Format),
    DecodeAttention(HeadShape),
    PromptAttention(HeadShape),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HeadShape {
    pub cache: KvCache,
    pub width: usize,
    /// The query heads for each KV head.
    pub group: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Variant {
    /// Whether a CUDA or Metal kernel runs in the place of the WGSL one.
    pub hand_written: bool,
    pub arithmetic: Arithmetic,
    /// The size of a mat-vec's team, a GEMM's tile, or attention's share of the heads.
    pub size: Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arithmetic {
    /// Products in f32.
    Float,
    /// The input is quantised first.
    Int8,
    /// Products of f16 matrices, with f32 sums.
    Matrices,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Size {
    Small,
    Large,
}

/// A kernel's setting in each of its sizes.
#[derive(Clone, Copy)]
pub(crate) struct BySize {
    pub small: usize,
    pub large: usize,
}

/// What a device runs. A role that has not been settled takes its default.
#[derive(Clone, Debug)]
pub(crate) struct Choices {
    pub profile: Arc<Profile>,
    /// The profile's features, less any that failed the self-check.
    pub features: Features,
    settled: Vec<(Role, Variant)>,
    /// Which of its variants an unsettled role takes. Tests go through them all.
    rank: usize,
}

impl Role {
    pub fn decodes(self) -> bool {
        matches!(self, Self::Matvec(_) | Self::DecodeAttention(_))
    }
}

impl HeadShape {
    pub fn of(op: &Attention, graph: &Graph) -> Self {
        let cache = graph.caches[op.keys.0];
        Self { cache: cache.kind, width: cache.padded_width(), group: op.heads / cache.heads }
    }
}

impl Variant {
    /// What runs where the chosen variant cannot: it takes any floats, on any device.
    pub const PLAIN: Self = Self::wgsl(Arithmetic::Float, Size::Small);

    const fn wgsl(arithmetic: Arithmetic, size: Size) -> Self {
        Self { hand_written: false, arithmetic, size }
    }

    const fn hand_written(arithmetic: Arithmetic, size: Size) -> Self {
        Self { hand_written: true, arithmetic, size }
    }
}

impl Size {
    /// Both sizes, with this one first.
    fn both(self) -> [Self; 2] {
        if self == Self::Large { [Self::Large, Self::Small] } else { [Self::Small, Self::Large] }
    }

    fn large_if(condition: bool) -> Self {
        if condition { Self::Large } else { Self::Small }
    }

    pub fn pick(self, setting: BySize) -> usize {
        if self == Self::Small { setting.small } else { setting.large }
    }
}

impl Choices {
    pub fn defaults(profile: &Profile) -> Self {
        Self { profile: profile.clone().into(), features: profile.features, settled: Vec::new(), rank: 0 }
    }

    /// Every role takes the variant at this place in its list.
    #[cfg(test)]
    pub fn ranked(profile: &Profile, rank: usize) -> Self {
        Self { rank, ..Self::defaults(profile) }
    }

    pub fn with(mut self, role: Role, variant: Variant) -> Self {
        self.settled.retain(|&(settled, _)| settled != role);
        self.settled.push((role, variant));
        self
    }

    pub fn of(&self, role: Role) -> Variant {
        if let Some(&(_, variant)) = self.settled.iter().find(|&&(settled, _)| settled == role) {
            return variant;
        }
        let variants = self.variants(role);
        variants[self.rank % variants.len()]
    }

    pub fn preferences(&self) -> Preferences {
        let int8 =
            |role: fn(Format) -> Role| FormatSet::of(|format| self.of(role(format)).arithmetic == Arithmetic::Int8);
        Preferences { batch_invariant: false, decode_int8: int8(Role::Matvec), prompt_int8: int8(Role::Gemm) }
    }

    /// The variants that the device can run, with the default for its vendor first.
    pub fn variants(&self, role: Role) -> Vec<Variant> {
        let roomy = Size::large_if(self.profile.has_many_registers());
        match role {
            Role::Matvec(format) => self.matvecs(format),
            Role::Gemm(format) => self.gemms(format, roomy),
            Role::DecodeAttention(_) => roomy.both().map(|size| Variant::wgsl(Arithmetic::Float, size)).into(),
            Role::PromptAttention(_) => {
                let own = self.profile.dialect.map(|_| Variant::hand_written(Arithmetic::Matrices, Size::Large));
                own.into_iter().chain(roomy.both().map(|size| Variant::wgsl(Arithmetic::Float, size))).collect()
            }
        }
    }

    /// `float`, and int8 where that is possible. The likelier winner is first.
    fn arithmetics(&self, format: Format, float: Arithmetic) -> Vec<Arithmetic> {
        // Apple's GPUs spell a packed dot product out, on a pipe that is four times slower than the one for floats.
        let has_int8 = self.features.packed_dot && self.profile.vendor != Vendor::Apple && !format.is_float();
        match (has_int8, self.profile.is_known_for_int8()) {
            (false, _) => vec![float],
            (true, true) => vec![Arithmetic::Int8, float],
            (true, false) => vec![float, Arithmetic::Int8],
        }
    }

    fn matvecs(&self, format: Format) -> Vec<Variant> {
        let arithmetics = self.arithmetics(format, Arithmetic::Float);
        // A large GPU needs many loads in flight, and a small one few instructions.
        let size = Size::large_if(self.profile.class == Class::Discrete || self.profile.vendor == Vendor::Apple);
        let portable = ranked(&arithmetics, size, Variant::wgsl);
        match self.profile.dialect {
            Some(_) => [ranked(&arithmetics, size, Variant::hand_written), vec![portable[0]]].concat(),
            None => portable,
        }
    }

    fn gemms(&self, format: Format, size: Size) -> Vec<Variant> {
        let mut portable = ranked(&self.arithmetics(format, Arithmetic::Float), size, Variant::wgsl);
        // Tensor cores would round f32 weights.
        if format == Format::F32 {
            return portable;
        }
        if let Some(dialect) = self.profile.dialect {
            let size = Size::large_if(dialect == Dialect::Cuda);
            let own = ranked(&self.arithmetics(format, Arithmetic::Matrices), size, Variant::hand_written);
            return [own, vec![portable[0]]].concat();
        }
        if self.features.matrices.is_some() {
            let place = if self.profile.class == Class::Software { portable.len() } else { 0 };
            portable.insert(place, Variant::wgsl(Arithmetic::Matrices, Size::Large));
        }
        portable
    }
}

/// Each arithmetic at `size`, and then the first at the other size.
fn ranked(arithmetics: &[Arithmetic], size: Size, variant: fn(Arithmetic, Size) -> Variant) -> Vec<Variant> {
    let [size, other] = size.both();
    arithmetics.iter().map(|&arithmetic| variant(arithmetic, size)).chain([variant(arithmetics[0], other)]).collect()
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Matvec(format) => write!(formatter, "{format:?} mat-vec"),
            Self::Gemm(format) => write!(formatter, "{format:?} GEMM"),
            Self::DecodeAttention(shape) => write!(formatter, "decode attention ({shape})"),
            Self::PromptAttention(shape) => write!(formatter, "prompt attention ({shape})"),
        }
    }
}

impl fmt::Display for HeadShape {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:?}, {} x {}", self.cache, self.group, self.width)
    }
}

/// A choice is stored under this name.
impl fmt::Display for Variant {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let origin = if self.hand_written { "hand-written " } else { "" };
        let arithmetic = match self.arithmetic {
            Arithmetic::Float => "float",
            Arithmetic::Int8 => "int8",
            Arithmetic::Matrices => "f16 matrices",
        };
        let size = if self.size == Size::Small { "small" } else { "large" };
        write!(formatter, "{origin}{arithmetic}, {size}")
    }
}
