//! A graph under construction, with the checkpoint that it draws on. Names are GGUF's, less layer and suffix.

use std::{
    collections::{BTreeSet, HashMap},
    f64::consts::TAU,
    sync::Arc,
};

use super::Settings;
use crate::{
    Result,
    checkpoint::{Config, Rope, Rotations, Tensors},
    error::{bail, ensure},
    plan::{Angles, Expr, Function, Graph, HIDDEN, Norm, Pairing, Rotation, Value, View},
    weights::{Matrix, Quantization, UNIT},
};

pub(super) struct Builder<'a> {
    pub config: &'a Config,
    pub tensors: &'a mut Tensors,
    pub settings: Settings,
    pub graph: Graph,
    rotations: Option<&'a Rotations>,
    /// Rotated copies, by the id of the original, so that matrices with one input share one.
    rotated: HashMap<usize, Value>,
    /// Every matrix that has been asked for.
    matrices: BTreeSet<String>,
    vocabulary: usize,
}

const EMBEDDING: &str = "token_embd.weight";
const MAX_VOCABULARY: usize = 1 << 22;

impl<'a> Builder<'a> {
    pub fn new(
        config: &'a Config,
        tensors: &'a mut Tensors,
        rotations: Option<&'a Rotations>,
        settings: Settings,
    ) -> Result<Self> {
        let vocabulary = tensors.table(EMBEDDING)?.rows;
        ensure!(vocabulary <= MAX_VOCABULARY, Unsupported, "a vocabulary of {vocabulary} tokens is too large");
        let (graph, rotated, matrices) = (Graph::new(settings.context), HashMap::new(), BTreeSet::new());
        Ok(Self { config, tensors, settings, graph, rotations, rotated, matrices, vocabulary })
    }

    /// Gives the graph so far, and starts another.
    pub fn take_graph(&mut self) -> Graph {
        self.rotated.clear();
        std::mem::replace(&mut self.graph, Graph::new(self.settings.context))
    }

    /// Checks that nothing in the checkpoint was ignored, and gives the size of the vocabulary.
    pub fn finish(self) -> Result<usize> {
        let layers = self.config.mixers.len();
        let in_head = |name: &str| name.starts_with(&format!("blk.{layers}."));
        let mut listed = self.rotations.iter().flat_map(|rotations| &rotations.names);
        if let Some(name) = listed.find(|name| !self.matrices.contains(*name) && !in_head(name)) {
            bail!(Unsupported, "prism.hadamard.weight_names lists {name}, which is no matrix of this model");
        }
        self.tensors.check_all_used(layers)?;
        Ok(self.vocabulary)
    }

    /// Passes `x` through `layer` once for each of the model's layers.
    pub fn layers(
        &mut self,
        mut x: Value,
        mut layer: impl FnMut(&mut Self, usize, Value) -> Result<Value>,
    ) -> Result<Value> {
        for index in 0..self.config.mixers.len() {
            self.graph.layer = Some(index);
            x = layer(self, index, x)?;
        }
        self.graph.layer = None;
        Ok(x)
    }

    /// The name of a tensor of the current layer.
    pub fn name(&self, name: &str) -> String {
        self.graph.layer.map_or_else(|| name.to_owned(), |layer| format!("blk.{layer}.{name}"))
    }

    pub fn has(&self, stem: &str) -> bool {
        self.tensors.has(&self.name(&format!("{stem}.weight")))
    }

    pub fn vector(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        self.tensors.vector(&self.name(name), shape)
    }

    pub fn norm_weight(&mut self, stem: &str, width: usize) -> Result<Arc<[f32]>> {
        Ok(self.vector(&format!("{stem}.weight"), &[width])?.into())
    }

    /// The RMS norm of each `group` elements of `x`, times a weight of `weights` elements.
    pub fn group_norm(&mut self, stem: &str, x: impl Into<View>, group: usize, weights: usize) -> Result<Expr> {
        let weight = self.norm_weight(stem, weights)?;
        Ok(Expr::Norm(Norm { input: x.into(), weight, group, epsilon: self.config.epsilon, centered: false }))
    }

    pub fn norm(&mut self, stem: &str, x: Value) -> Result<Expr> {
        self.group_norm(stem, x, x.width, x.width)
    }

    pub fn normed(&mut self, stem: &str, x: Value) -> Result<Value> {
        let norm = self.norm(stem, x)?;
        Ok(self.graph.map(norm))
    }

    /// A causal convolution with SiLU.
    pub fn conv(&mut self, stem: &str, x: Value, taps: usize, dilation: usize) -> Result<Value> {
        let by_channel = self.vector(&format!("{stem}.weight"), &[x.width, taps])?;
        let by_tap = (0..taps).flat_map(|tap| by_channel.iter().skip(tap).step_by(taps).copied());
        Ok(self.graph.conv(x, by_tap.collect(), dilation, Some(Function::Silu)))
    }

    pub fn angles(&mut self, rope: &Rope) -> Result<Angles> {
        // GGUF holds Llama 3's scaling as a divisor for each frequency.
        const DIVISORS: &str = "rope_freqs.weight";
        let mut frequencies = rope.frequencies();
        if self.tensors.has(DIVISORS) {
            let divisors = self.tensors.vector(DIVISORS, &[frequencies.len()])?;
            frequencies.iter_mut().zip(divisors).for_each(|(frequency, divisor)| *frequency /= f64::from(divisor));
        }
        let fixed_point = |radians: &f64| (radians / TAU * 2f64.powi(32)).round() as u64 as u32;
        let frequencies = frequencies.iter().map(fixed_point).collect();
        let pairing = if rope.adjacent { Pairing::Adjacent } else { Pairing::Halves };
        Ok(Angles { frequencies, gain: rope.gain as f32, pairing })
    }

    pub fn project(&mut self, stem: &str, x: Value, rows: usize) -> Result<Value> {
        self.project_experts(stem, x, rows, None)
    }

    /// Projects `x` with the matrix of each chosen expert, if `experts` is given.
    pub fn project_experts(&mut self, stem: &str, x: Value, rows: usize, experts: Option<Value>) -> Result<Value> {
        let [output] = self.project_parts(stem, x, [rows], experts)?;
        Ok(output)
    }

    /// Projections of `x` that a file stores either under their own names or as the rows of `joined`.
    pub fn project_each<const N: usize>(
        &mut self,
        joined: &str,
        parts: [(&str, usize); N],
        x: Value,
        experts: Option<Value>,
    ) -> Result<[Value; N]> {
        if self.has(joined) && !self.has(parts[0].0) && !self.has(parts[N - 1].0) {
            return self.project_parts(joined, x, parts.map(|(_, rows)| rows), experts);
        }
        let mut outputs = [x; N];
        for (output, (stem, rows)) in outputs.iter_mut().zip(parts) {
            *output = self.project_experts(stem, x, rows, experts)?;
        }
        Ok(outputs)
    }

    fn project_parts<const N: usize>(
        &mut self,
        stem: &str,
        x: Value,
        parts: [usize; N],
        experts: Option<Value>,
    ) -> Result<[Value; N]> {
        let (name, rows) = (self.name(&format!("{stem}.weight")), parts.iter().sum());
        let count = self.config.experts.filter(|_| experts.is_some()).map_or(1, |experts| experts.count);
        let whole = self.matrix(&name, count, rows, x.width)?;
        let has_bias = experts.is_none() && self.tensors.has(&self.name(&format!("{stem}.bias")));
        let bias = has_bias.then(|| self.vector(&format!("{stem}.bias"), &[rows])).transpose()?;
        let (x, mut start) = (self.in_basis_of(&name, x)?, 0);
        Ok(parts.map(|rows| {
            let shifted = whole.experts.iter().map(|(tensor, first)| (tensor.clone(), first + start)).collect();
            let bias = bias.as_ref().map(|bias| bias[start..start + rows].to_vec());
            start += rows;
            self.graph.matmul(Matrix { experts: shifted, rows, ..whole }, bias, x, experts)
        }))
    }

    fn matrix(&mut self, name: &str, experts: usize, rows: usize, width: usize) -> Result<Matrix> {
        self.matrices.insert(name.to_owned());
        let matrix = self.tensors.matrix(name, experts, rows, width)?;
        // A router is tiny and decides much, and the vocabulary's matrices suffer most from four bits.
        let quantizable = matrix.format().is_float() && width.is_multiple_of(UNIT) && !name.contains("gate_inp");
        let quantization = self.settings.quantization.filter(|_| quantizable);
        let quantization = quantization.map(|asked| if name.starts_with("blk.") { asked } else { Quantization::Q8_0 });
        Ok(Matrix { quantization, ..matrix })
    }

    fn rotation(&self, name: &str, width: usize, inverse: bool) -> Result<Option<Rotation>> {
        let Some(rotations) = self.rotations.filter(|rotations| rotations.names.contains(name)) else {
            return Ok(None);
        };
        Ok(Some(Rotation { signs: rotations.signs(width)?, block: rotations.block, inverse }))
    }

    /// Whether the matrix reads GatedDeltaNet's value heads in Hugging Face's order, though the file is a GGUF.
    pub fn is_regrouped(&self, stem: &str) -> bool {
        let name = self.name(&format!("{stem}.weight"));
        self.rotations.is_some_and(|rotations| rotations.regrouped && rotations.names.contains(&name))
    }

    /// `x`, rotated if the matrix `name` is.
    fn in_basis_of(&mut self, name: &str, x: Value) -> Result<Value> {
        let Some(rotation) = self.rotation(name, x.width, false)? else { return Ok(x) };
        Ok(*self.rotated.entry(x.id).or_insert_with(|| self.graph.rotate(x.into(), Some(rotation))))
    }

    /// `own` if the current layer has that tensor, or else the model's `shared` one.
    fn own_or(&self, own: &str, shared: &str) -> String {
        if self.has(own) { self.name(&format!("{own}.weight")) } else { shared.to_owned() }
    }

    pub fn embed(&mut self, scale: f32) -> Result<Value> {
        let name = self.own_or("nextn.embed_tokens", EMBEDDING);
        let table = self.matrix(&name, 1, self.vocabulary, self.config.width)?;
        let x = self.graph.embed(table, scale);
        let Some(inverse) = self.rotation(&name, x.width, true)? else { return Ok(x) };
        let x = self.graph.rotate(x.into(), Some(inverse));
        Ok(self.graph.precise(x))
    }

    /// Ends the graph with the norm `stem` of the residual stream, the output matrix and sampling.
    pub fn norm_and_head(&mut self, stem: &str, x: Value) -> Result<()> {
        let hidden = self.normed(stem, x)?;
        self.graph.output(HIDDEN, hidden);
        let picked = self.graph.pick(x);
        let normed = self.normed(stem, picked)?;
        self.head(normed)
    }

    /// Ends the graph with the output matrix and sampling.
    pub fn head(&mut self, x: Value) -> Result<()> {
        const OUTPUT: &str = "output.weight";
        let tied = self.config.tied.unwrap_or(!self.tensors.has(OUTPUT));
        if let Some(rotations) = self.rotations {
            let sound = rotations.tied == (tied && rotations.names.contains(EMBEDDING));
            ensure!(sound, InvalidModel, "prism.hadamard.tied_output does not agree with the presence of {OUTPUT}");
        }
        let name = self.own_or("nextn.shared_head_head", if tied { EMBEDDING } else { OUTPUT });
        let (matrix, x) = (self.matrix(&name, 1, self.vocabulary, x.width)?, self.in_basis_of(&name, x)?);
        let bias = self.tensors.has("output.bias").then(|| self.tensors.vector("output.bias", &[self.vocabulary]));
        let mut logits = self.graph.matmul(matrix, bias.transpose()?, x, None);
        if let Some(cap) = self.config.logit_cap {
            let uncapped = self.graph.precise(logits);
            logits = self.graph.map(Function::Tanh.of(uncapped * cap.recip()) * cap);
        }
        self.graph.sample(logits);
        Ok(())
    }
}
