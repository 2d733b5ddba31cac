//! Where a device is meant to lose precision. The oracle rounds there too, which leaves f32's error to tolerate.

use super::{
    approx::{Approx, exact},
    devices::Arithmetic,
};
use crate::plan::{Expr, Extent, Graph, KvCache, Map, Matmul, Op, Plan, Type, Value};

/// Only the types of values come from the plan, never what is computed.
pub(super) struct Rounding<'a> {
    pub arithmetic: Arithmetic,
    pub graph: &'a Graph,
    pub plan: &'a Plan,
}

impl Rounding<'_> {
    /// `None` if fusion left the value in registers.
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
                op.input == value && is_formula && self.takes_int8(op) && !self.plan.shape.preferences.uniform
            }
            _ => false,
        })
    }

    fn takes_int8(&self, op: &Matmul) -> bool {
        self.plan.shape.takes_int8(op.format(), op.extent())
    }

    pub fn store(&self, value: Value, row: Vec<Approx>) -> Vec<Approx> {
        match self.stored_as(value) {
            Some(Type::F16 | Type::EscapingF16) if self.may_be_bypassed(value) => {
                row.into_iter().map(|x| self.perhaps_f16(x)).collect()
            }
            Some(Type::F16) => row.into_iter().map(|x| self.f16(x)).collect(),
            Some(Type::EscapingF16) => row.into_iter().map(|x| self.escaping_f16(x)).collect(),
            Some(Type::Q8) => by_unit(&row, |unit| int8(unit, |scale| scale)),
            _ => row,
        }
    }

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
        if rounds { by_unit(row, |unit| int8(unit, |scale| scale)) } else { row.to_vec() }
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

    /// A weight of the softmax as it meets a value. It was rounded against an earlier peak, so in any binade.
    pub fn attention_weight(&self, weight: Approx) -> Approx {
        if self.has_f16_attention() { self.perhaps_f16(weight).blurred(f16_step(weight) / 2.0) } else { weight }
    }

    /// It has no largest value, so a test fails if a large one is stored as f16.
    fn f16(&self, x: Approx) -> Approx {
        if self.arithmetic.nearest_f16 { x.rounded(f16_step(x)) } else { self.perhaps_f16(x) }
    }

    fn escaping_f16(&self, x: Approx) -> Approx {
        const TOO_LARGE: f64 = 65520.0;
        match x.value.abs() - TOO_LARGE {
            past if past > x.tolerance() => x,
            past if past < -x.tolerance() => self.f16(x),
            _ => self.perhaps_f16(x),
        }
    }

    fn perhaps_f16(&self, x: Approx) -> Approx {
        x.blurred(f16_step(x) / f64::sqrt(if self.arithmetic.nearest_f16 { 12.0 } else { 3.0 }))
    }
}

fn f16_step(x: Approx) -> f64 {
    (x.value.abs().log2().floor().max(-14.0) - 10.0).exp2()
}

fn by_unit(row: &[Approx], round: impl Fn(&[Approx]) -> Vec<Approx>) -> Vec<Approx> {
    row.chunks(32).flat_map(round).collect()
}

/// The first of the largest magnitude.
fn extreme(unit: &[Approx]) -> Approx {
    unit.iter().fold(unit[0], |most, &x| if x.value.abs() > most.value.abs() { x } else { most })
}

fn levels(unit: &[Approx], scale: Approx) -> impl Iterator<Item = Approx> {
    let inverse = if scale.value == 0.0 { exact(0) } else { scale.through(f64::recip) };
    unit.iter().map(move |&x| (x * inverse).rounded(1.0))
}

fn int8(unit: &[Approx], store_scale: impl Fn(Approx) -> Approx) -> Vec<Approx> {
    let scale = extreme(unit) * exact(1.0 / 127.0);
    let stored = store_scale(scale);
    levels(unit, scale).map(|level| level * stored).collect()
}

fn int4(unit: &[Approx], store_scale: impl Fn(Approx) -> Approx) -> Vec<Approx> {
    let extreme = extreme(unit);
    let scale = extreme * exact(-0.125);
    // If the opposite value is as large, a device may give it level −8 instead.
    let contested = unit.iter().any(|x| (x.value + extreme.value).abs() <= x.tolerance() + extreme.tolerance());
    let (stored, doubt) = (store_scale(scale), if contested { 0.5 } else { 0.0 });
    levels(unit, scale).map(|level| Approx { value: level.value.min(7.0), ..level }.blurred(doubt) * stored).collect()
}
