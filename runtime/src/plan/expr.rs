//! Formulas over the elements of a row. One kernel evaluates any of them.

use std::{
    ops::{Add, Mul},
    sync::Arc,
};

use serde::Serialize;

use super::{Value, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Function {
    Silu,
    /// GELU by its tanh approximation.
    GeluTanh,
    /// GELU as it is defined: `x Φ(x)`, with the normal distribution `Φ`.
    GeluErf,
    Sigmoid,
    Tanh,
    /// `sign(x) √max(|x|, 1e-6)`
    SignedRoot,
}

/// Normalises each `group` consecutive elements, and multiplies them by a weight.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Norm {
    pub input: View,
    /// As long as the input, or as a group if all share it.
    pub weight: Arc<[f32]>,
    pub group: usize,
    pub epsilon: f32,
    /// Whether a group's mean is subtracted first. That makes it LayerNorm, whose bias is an added [`Expr::Vector`].
    /// Otherwise it is RMSNorm.
    pub centered: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Expr {
    Read(View),
    /// A formula has at most one norm.
    Norm(Norm),
    /// The elements of the first view, and then those of the second.
    Join(View, View),
    Constant(f32),
    /// A constant for each element. It repeats if it is shorter than the row.
    Vector(Arc<[f32]>),
    Add(Box<Expr>, Box<Expr>),
    Mul(Box<Expr>, Box<Expr>),
    Apply(Function, Box<Expr>),
    /// The bounds may be infinite. A NaN stays a NaN.
    Clamp {
        argument: Box<Expr>,
        low: f32,
        high: f32,
    },
}

impl Function {
    pub fn of(self, argument: impl Into<Expr>) -> Expr {
        Expr::Apply(self, Box::new(argument.into()))
    }
}

impl Expr {
    pub fn clamp(self, low: f32, high: f32) -> Self {
        Self::Clamp { argument: Box::new(self), low, high }
    }

    /// A factor of 1 leaves the formula as it is, so that passes still recognise it.
    pub fn scaled(self, factor: f32) -> Self {
        if factor == 1.0 { self } else { self * factor }
    }

    fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Add(left, right) | Self::Mul(left, right) => [left.leaves(), right.leaves()].concat(),
            Self::Apply(_, argument) | Self::Clamp { argument, .. } => argument.leaves(),
            Self::Read(_) | Self::Norm(_) | Self::Join(..) | Self::Constant(_) | Self::Vector(_) => vec![self],
        }
    }

    pub fn views(&self) -> Vec<&View> {
        let mut views = Vec::new();
        for leaf in self.leaves() {
            match leaf {
                Self::Read(view) | Self::Norm(Norm { input: view, .. }) => views.push(view),
                Self::Join(first, second) => views.extend([first, second]),
                _ => {}
            }
        }
        views
    }

    pub fn for_each_view(&mut self, change: &impl Fn(&mut View)) {
        match self {
            Self::Read(view) | Self::Norm(Norm { input: view, .. }) => change(view),
            Self::Join(first, second) => {
                change(first);
                change(second);
            }
            Self::Constant(_) | Self::Vector(_) => {}
            Self::Add(left, right) | Self::Mul(left, right) => {
                left.for_each_view(change);
                right.for_each_view(change);
            }
            Self::Apply(_, argument) | Self::Clamp { argument, .. } => argument.for_each_view(change),
        }
    }

    /// The most buffers that a kernel binds to read it, beside a norm's weight. All its vectors share one.
    pub fn reads(&self) -> usize {
        let has_vectors = self.leaves().iter().any(|leaf| matches!(leaf, Self::Vector(_)));
        self.views().len() + usize::from(has_vectors)
    }

    /// It is zero for a formula that reads no value.
    pub fn width(&self) -> usize {
        let width = |leaf: &Self| leaf.views().iter().map(|view| view.width()).sum();
        self.leaves().into_iter().map(width).max().unwrap_or(0)
    }

    pub fn norm(&self) -> Option<&Norm> {
        self.leaves().into_iter().find_map(|leaf| if let Self::Norm(norm) = leaf { Some(norm) } else { None })
    }

    /// The value, if the formula is nothing but that.
    pub fn whole(&self) -> Option<Value> {
        if let Self::Read(view) = self { view.whole() } else { None }
    }

    /// The sum of at least one term.
    pub fn sum(terms: impl Iterator<Item = Self>) -> Self {
        terms.reduce(Add::add).unwrap_or(Self::Constant(0.0))
    }
}

impl<T: Into<View>> From<T> for Expr {
    fn from(view: T) -> Self {
        Self::Read(view.into())
    }
}

impl From<f32> for Expr {
    fn from(constant: f32) -> Self {
        Self::Constant(constant)
    }
}

macro_rules! arithmetic {
    ($($operand:ty),+) => {$(
        impl<T: Into<Expr>> Add<T> for $operand {
            type Output = Expr;

            fn add(self, other: T) -> Expr {
                Expr::Add(Box::new(self.into()), Box::new(other.into()))
            }
        }

        impl<T: Into<Expr>> Mul<T> for $operand {
            type Output = Expr;

            fn mul(self, other: T) -> Expr {
                Expr::Mul(Box::new(self.into()), Box::new(other.into()))
            }
        }
    )+};
}

arithmetic!(Expr, View, Value);
