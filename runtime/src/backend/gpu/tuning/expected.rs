//! What each probe should give, by the plain formulas. They share no code with any back end's kernels.

use std::{f32::consts::TAU, sync::Arc};

use super::{
    super::variants::HeadShape,
    probe::{
        CHOSEN_EXPERTS, EXPERTS, FREQUENCY, HEAD_EPSILON, INPUT_EPSILON, KV_HEADS, ROTATED_PAIRS, ROWS, SelfCheck,
        WINDOW,
    },
};
use crate::{
    Result,
    backend::{Column, Step},
    plan::KvCache,
    sort::sort_by_key,
    weights::{Matrix, Quantization, UNIT},
};

/// The constants of a probe's graph.
pub(super) enum Formula {
    Matmul(MatmulFormula),
    Attention(AttentionFormula),
}

pub(super) struct MatmulFormula {
    pub gains: Arc<[f32]>,
    /// Each is a plain projection, a gate and an up projection. The first are dense, and any others have experts.
    pub projections: Vec<[Projection; 3]>,
}

pub(super) struct Projection {
    pub matrix: Matrix,
    pub bias: Option<Vec<f32>>,
}

pub(super) struct AttentionFormula {
    pub shape: HeadShape,
    pub query_gains: Arc<[f32]>,
    pub sinks: Arc<[f32]>,
}

/// What the caches hold for one token. Each head is padded to whole units.
struct Entry {
    column: Column,
    keys: Vec<Vec<f32>>,
    values: Vec<Vec<f32>>,
}

impl Formula {
    /// The row of each column of `step`, which comes after `earlier`.
    pub async fn evaluate(&self, earlier: Option<&Step>, step: &Step) -> Result<Vec<f32>> {
        match self {
            Self::Matmul(formula) => formula.evaluate(step).await,
            Self::Attention(formula) => Ok(formula.evaluate(earlier, step)),
        }
    }
}

impl MatmulFormula {
    async fn evaluate(&self, step: &Step) -> Result<Vec<f32>> {
        let mut weights = Vec::new();
        for projection in self.projections.as_flattened() {
            weights.push(projection.matrix.decode().await?);
        }
        let mut rows = Vec::new();
        for (_, x) in inputs(step) {
            let input = normalize(x, &self.gains, INPUT_EPSILON);
            let stream = &x[ROWS..2 * ROWS];
            let mut sums = stream.to_vec();
            for (projections, weights) in self.projections.iter().zip(weights.chunks(3)) {
                let is_dense = projections[0].matrix.experts.len() == 1;
                let experts = if is_dense { vec![0] } else { best_experts(&x[EXPERTS..2 * EXPERTS]) };
                for expert in experts {
                    for (row, sum) in sums.iter_mut().enumerate() {
                        let [plain, gate, up] = [0, 1, 2].map(|part| {
                            let bias = projections[part].bias.as_ref().map_or(0.0, |bias| bias[row]);
                            dot(&weights[part][(expert * ROWS + row) * input.len()..], &input) + bias
                        });
                        // The plain part and the gated one each get the residual.
                        let residuals = if is_dense { 2.0 * stream[row] } else { 0.0 };
                        *sum += plain + gate / (1.0 + (-gate).exp()) * up + residuals;
                    }
                }
            }
            rows.extend(sums);
        }
        Ok(rows)
    }
}

/// Ties go to the lower expert.
fn best_experts(logits: &[f32]) -> Vec<usize> {
    let mut experts: Vec<_> = (0..logits.len()).collect();
    sort_by_key(&mut experts, |&expert| logits.iter().filter(|&&other| other > logits[expert]).count());
    experts.truncate(CHOSEN_EXPERTS);
    experts
}

impl AttentionFormula {
    fn evaluate(&self, earlier: Option<&Step>, step: &Step) -> Vec<f32> {
        let HeadShape { width, group, .. } = self.shape;
        let query_heads = group * KV_HEADS;
        let mut cache = Vec::new();
        for (column, x) in earlier.into_iter().chain([step]).flat_map(inputs) {
            let mut heads = x.chunks(width).skip(query_heads).map(|head| self.as_cached(head));
            let keys = heads.by_ref().take(KV_HEADS).collect();
            cache.push(Entry { column, keys, values: heads.collect() });
        }
        let mut rows = Vec::new();
        for (column, x) in inputs(step) {
            let attended: Vec<_> = cache.iter().filter(|entry| attends(column, entry.column)).collect();
            for (head, query) in x.chunks(width).take(query_heads).enumerate() {
                let query = rotate(normalize(query, &self.query_gains, HEAD_EPSILON), column.cache_index);
                rows.extend(self.attend(head, &query, &attended));
            }
        }
        rows
    }

    /// A head, rounded as the cache rounds it. The probe's values are exact in f16.
    fn as_cached(&self, head: &[f32]) -> Vec<f32> {
        let mut padded = head.to_vec();
        padded.resize(head.len().next_multiple_of(UNIT), 0.0);
        let quantization = match self.shape.cache {
            KvCache::F16 => return padded,
            KvCache::Q8_0 => Quantization::Q8_0,
            KvCache::Q4_0 => Quantization::Q4_0,
        };
        quantization.format().decode(&quantization.encode(&padded))
    }

    /// The probe's scores are too small to overflow, so the softmax needs no peak.
    fn attend(&self, head: usize, query: &[f32], entries: &[&Entry]) -> Vec<f32> {
        let HeadShape { width, group, .. } = self.shape;
        let kv_head = head / group;
        // A sink has a score but no value, so it counts only in the total.
        let mut total = self.sinks[head].exp();
        let mut sums = vec![0.0; width];
        for entry in entries {
            let odds = (dot(query, &entry.keys[kv_head]) / (width as f32).sqrt()).exp();
            total += odds;
            for (sum, value) in sums.iter_mut().zip(&entry.values[kv_head]) {
                *sum += odds * value;
            }
        }
        sums.iter().map(|sum| sum / total).collect()
    }
}

fn attends(query: Column, key: Column) -> bool {
    let is_visible = (query.visible.start..query.visible.end).contains(&key.cache_index);
    key.slot == query.slot && is_visible && query.cache_index.abs_diff(key.cache_index) < WINDOW
}

/// RoPE, in which the first elements of a head pair up by halves.
fn rotate(mut head: Vec<f32>, position: usize) -> Vec<f32> {
    let turns = FREQUENCY as f32 / 2f32.powi(32) * position as f32;
    let (sin, cos) = (TAU * turns.fract()).sin_cos();
    let (firsts, rest) = head.split_at_mut(ROTATED_PAIRS);
    for (first, second) in firsts.iter_mut().zip(rest) {
        let turned_first = *first * cos - *second * sin;
        *second = *first * sin + *second * cos;
        *first = turned_first;
    }
    head
}

/// Each column with its row of the input.
fn inputs(step: &Step) -> impl Iterator<Item = (Column, &[f32])> {
    let input = step.inputs.floats(SelfCheck::INPUT);
    step.columns.iter().copied().zip(input.chunks(input.len() / step.columns.len()))
}

fn normalize(values: &[f32], gains: &[f32], epsilon: f32) -> Vec<f32> {
    let rms = (dot(values, values) / values.len() as f32 + epsilon).sqrt();
    values.iter().zip(gains).map(|(value, gain)| value / rms * gain).collect()
}

/// It ends with the shorter of the two.
fn dot(left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}
