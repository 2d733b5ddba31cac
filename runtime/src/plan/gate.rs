//! How two projections of one input combine. A matmul can do any of these as it stores its sums.

use super::{Expr, Function, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Gate {
    /// `gate × up`
    Bilinear,
    /// `function(gate) × up`
    Activated(Function),
    /// `g σ(slope × g) × (u + 1)`, where `g` is the gate up to `limit`, and `u` is up within `±limit`.
    Clamped { slope: f32, limit: f32 },
}

impl Gate {
    pub fn of(self, gate: Value, up: Value) -> Expr {
        match self {
            Self::Bilinear => gate * up,
            Self::Activated(function) => function.of(gate) * up,
            Self::Clamped { slope, limit } => {
                let gate = Expr::from(gate).clamp(f32::NEG_INFINITY, limit);
                let up = Expr::from(up).clamp(-limit, limit);
                Function::Silu.of(gate * slope) * ((up + 1.0) * slope.recip())
            }
        }
    }

    /// The kind of gate that `formula` is, with the values of its gate and up.
    pub(super) fn recognize(formula: &Expr) -> Option<(Self, [Value; 2])> {
        let Expr::Mul(activated, _) = formula else { return None };
        let [gate, up] = formula.views()[..] else { return None };
        let factors = [gate.whole()?, up.whole()?];
        let candidate = Self::suggested_by(activated)?;
        (candidate.of(factors[0], factors[1]) == *formula).then_some((candidate, factors))
    }

    /// The only gate whose formula could have this first factor.
    fn suggested_by(activated: &Expr) -> Option<Self> {
        let Expr::Apply(function, argument) = activated else { return Some(Self::Bilinear) };
        let Expr::Mul(clamped, slope) = &**argument else { return Some(Self::Activated(*function)) };
        let Expr::Clamp { high: limit, .. } = **clamped else { return None };
        let Expr::Constant(slope) = **slope else { return None };
        Some(Self::Clamped { slope, limit })
    }
}
