//! Where a device is meant to lose precision. The oracle rounds there too, which leaves f32's error to tolerate.

use super::{
    approx::{Approx, exact},
    devices::Arithmetic,
};
use crate::{
    plan::{Expr, Extent, Graph, KvCache, Map, Matmul, Op, Plan, Type, Value},
    weights::UNIT,
};

/// Only the types of values come from the plan, never what is computed.
pub(super) struct Rounding<'a> {
    pub arithmetic: Arithmetic,
    pub graph: &'a Graph,
    pub plan: &'a Plan,
}

impl Rounding<'_> {
    /// The type in which the plan stores a value. It is `None` if fusion left the value in registers.
    fn stored_as(&self, value: Value) -> Option<Type> {
        let written = self.plan.graph.nodes.iter().any(|node| node.op.outputs().contains(&value));
        written.then(|| self.plan.graph.type_of(value))
    }

    /// Whether a reader may evaluate the formula again, and so not see the stored value's rounding.
    fn may_be_bypassed(&self, value: Value) -> bool {
        let is_formula = self.plan.graph.nodes.iter().any(|node| matches!(&node.op, Op::Map(op) if op.output == value));
        self.graph.nodes.iter().any(|node| match &node.op {
            Op::Map(Map { formula, rotation: Some(_), .. }) => formula.whole() == Some(value),
            Op::Map(Map { formula: Expr::Norm(norm), output, .. }) if !norm.centered => {
                *output == value && self.plan.shape.fuses_norms(value.extent)
            }
            Op::Matmul(op) => {
                op.input == value && is_formula && self.takes_int8(op) && !self.plan.shape.preferences.batch_invariant
            }
            _ => false,
        })
    }

    fn takes_int8(&self, op: &Matmul) -> bool {
        self.plan.shape.takes_int8(op.format(), op.extent())
    }

    /// A row of a value as its readers see it.
    pub fn store(&self, value: Value, row: Vec<Approx>) -> Vec<Approx> {
        match self.stored_as(value) {
            Some(Type::F16 | Type::EscapingF16) if self.may_be_bypassed(value) => {
                row.into_iter().map(|x| self.perhaps_f16(x)).collect()
            }
            Some(Type::F16) => row.into_iter().map(|x| self.f16(x)).collect(),
            Some(Type::EscapingF16) => row.into_iter().map(|x| self.escaping_f16(x)).collect(),
            Some(Type::Q8) => int8_activations(&row),
            _ => row,
        }
    }

    /// A head as a cache holds it.
    pub fn cache(&self, kind: KvCache, head: &[Approx]) -> Vec<Approx> {
        match kind {
            KvCache::F16 => head.iter().map(|&x| self.f16(x)).collect(),
            KvCache::Q8_0 => by_unit(head, |unit| int8(unit, |scale| self.f16(scale))),
            KvCache::Q4_0 => by_unit(head, |unit| int4(unit, |scale| self.f16(scale))),
        }
    }

    /// A row of a matmul's input as its weights meet it.
    pub fn input(&self, op: &Matmul, row: &[Approx]) -> Vec<Approx> {
        let rounds = self.takes_int8(op) && self.stored_as(op.input) != Some(Type::Q8);
        if rounds { int8_activations(row) } else { row.to_vec() }
    }

    /// A row of its weights as they meet the input.
    pub fn weights(&self, op: &Matmul, row: Vec<f64>) -> Vec<Approx> {
        let is_f16 = matches!(self.stored_as(op.input), Some(Type::F16 | Type::EscapingF16));
        let rounds =
            is_f16 && self.arithmetic.f16_gemm.contains(op.format()) && !self.plan.shape.is_decode(op.extent());
        row.into_iter().map(|weight| if rounds { self.perhaps_f16(exact(weight)) } else { exact(weight) }).collect()
    }

    fn has_f16_attention(&self) -> bool {
        self.arithmetic.f16_attention && !self.plan.shape.is_decode(Extent::Columns)
    }

    /// A cached head as attention meets it.
    pub fn cached(&self, kind: KvCache, head: &[Approx]) -> Vec<Approx> {
        let rounds = self.has_f16_attention() && kind != KvCache::F16;
        head.iter().map(|&x| if rounds { self.perhaps_f16(x) } else { x }).collect()
    }

    /// A weight of the softmax as it meets a value. It was rounded relative to an earlier peak, so at any scale.
    pub fn attention_weight(&self, weight: Approx) -> Approx {
        if self.has_f16_attention() { self.perhaps_f16(weight).blurred(f16_step(weight) / 2.0) } else { weight }
    }

    /// Rounds to f16's precision but not to its range, so that a test fails if a large value is stored as f16.
    fn f16(&self, x: Approx) -> Approx {
        if self.arithmetic.nearest_f16 { x.rounded(f16_step(x)) } else { self.perhaps_f16(x) }
    }

    fn escaping_f16(&self, x: Approx) -> Approx {
        const FIRST_TO_OVERFLOW: f64 = 65520.0;
        let excess = x.value.abs() - FIRST_TO_OVERFLOW;
        if excess > x.tolerance() {
            x
        } else if excess < -x.tolerance() {
            self.f16(x)
        } else {
            self.perhaps_f16(x)
        }
    }

    /// A value that a device may or may not have rounded to f16.
    fn perhaps_f16(&self, x: Approx) -> Approx {
        // An error of up to half a step has a variance of step² / 12, and one of up to a whole step has step² / 3.
        let divisor: f64 = if self.arithmetic.nearest_f16 { 12.0 } else { 3.0 };
        x.blurred(f16_step(x) / divisor.sqrt())
    }
}

/// The distance between the two f16 around a value.
fn f16_step(x: Approx) -> f64 {
    const SMALLEST_EXPONENT: f64 = -14.0;
    const FRACTION_BITS: f64 = 10.0;
    let exponent = x.value.abs().log2().floor().max(SMALLEST_EXPONENT);
    (exponent - FRACTION_BITS).exp2()
}

fn by_unit(row: &[Approx], round: impl Fn(&[Approx]) -> Vec<Approx>) -> Vec<Approx> {
    row.chunks(UNIT).flat_map(round).collect()
}

/// The first value of the largest magnitude.
fn extreme(unit: &[Approx]) -> Approx {
    unit.iter().fold(unit[0], |most, &x| if x.value.abs() > most.value.abs() { x } else { most })
}

/// The nearest whole multiples of `scale`.
fn levels(unit: &[Approx], scale: Approx) -> impl Iterator<Item = Approx> {
    let inverse = if scale.value == 0.0 { exact(0) } else { scale.through(f64::recip) };
    unit.iter().map(move |&x| (x * inverse).rounded(1.0))
}

/// A row as int8, whose scales are kept in f32.
fn int8_activations(row: &[Approx]) -> Vec<Approx> {
    by_unit(row, |unit| int8(unit, |scale| scale))
}

fn int8(unit: &[Approx], store_scale: impl Fn(Approx) -> Approx) -> Vec<Approx> {
    let scale = extreme(unit) * exact(1.0 / f64::from(i8::MAX));
    let stored_scale = store_scale(scale);
    levels(unit, scale).map(|level| level * stored_scale).collect()
}

/// A unit as Q4_0 rounds it.
fn int4(unit: &[Approx], store_scale: impl Fn(Approx) -> Approx) -> Vec<Approx> {
    const LOWEST_LEVEL: f64 = -8.0;
    const HIGHEST_LEVEL: f64 = 7.0;
    let extreme = extreme(unit);
    let scale = extreme * exact(1.0 / LOWEST_LEVEL);
    let stored_scale = store_scale(scale);
    // If the opposite value is as large, a device may give that one the lowest level instead.
    let is_contested = unit.iter().any(|x| (x.value + extreme.value).abs() <= x.tolerance() + extreme.tolerance());
    let doubt = if is_contested { 0.5 } else { 0.0 };
    let clipped = |level: Approx| Approx { value: level.value.min(HIGHEST_LEVEL), ..level };
    levels(unit, scale).map(|level| clipped(level).blurred(doubt) * stored_scale).collect()
}
