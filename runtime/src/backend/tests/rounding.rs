//! Where a device is meant to lose precision. The oracle rounds there too, which leaves f32's error to tolerate.

use super::{
    approx::{Approx, exact},
    devices::Arithmetic,
};
use crate::plan::{Expr, Graph, KvCache, Map, Op, Plan, Type, Value};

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
        self.graph.nodes.iter().any(|node| match &node.op {
            Op::Map(Map { formula, rotation: Some(_), .. }) => formula.whole() == Some(value),
            Op::Map(Map { formula: Expr::Norm(_), output, .. }) => {
                *output == value && self.plan.shape.fuses_norms(value.extent)
            }
            _ => false,
        })
    }

    pub fn store(&self, value: Value, row: Vec<Approx>) -> Vec<Approx> {
        match self.stored_as(value) {
            Some(Type::F16) if self.may_be_bypassed(value) => row.into_iter().map(|x| self.perhaps_f16(x)).collect(),
            Some(Type::F16) => row.into_iter().map(|x| self.f16(x)).collect(),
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

    /// A row of `input` as a quantised matrix meets it.
    pub fn for_quantised(&self, input: Value, row: &[Approx]) -> Vec<Approx> {
        let rounds = self.arithmetic.int8_inputs && self.stored_as(input) != Some(Type::Q8);
        if rounds { by_unit(row, |unit| int8(unit, |scale| scale)) } else { row.to_vec() }
    }

    /// A row of weights as it meets `input`.
    pub fn weights(&self, input: Value, row: Vec<f64>) -> Vec<Approx> {
        let wide = !self.plan.shape.is_narrow(input.extent);
        let rounds = self.arithmetic.f16_gemm && wide && self.stored_as(input) == Some(Type::F16);
        row.into_iter().map(|weight| if rounds { self.perhaps_f16(exact(weight)) } else { exact(weight) }).collect()
    }

    /// It has no largest value, so a test fails if a large one is stored as f16.
    fn f16(&self, x: Approx) -> Approx {
        if self.arithmetic.nearest_f16 { x.rounded(f16_step(x)) } else { self.perhaps_f16(x) }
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
