//! The two graphs of a tower.

use super::{Kind, PATCH_MATRIX, SECOND_PATCH_MATRIX, Tower};
use crate::{
    Result,
    blocks::{Builder, UngatedMlp},
    plan::{Function, Graph, Value},
};

/// The input that has each patch's pixels.
pub(crate) const PATCHES: &str = "patches";
/// The input that has each patch's learnt position.
pub(crate) const POSITIONS: &str = "positions";
/// What comes of the last layer.
pub(crate) const FEATURES: &str = "features";
/// What comes of each DeepStack layer.
pub(crate) const DEEPSTACK: [&str; 8] = ["deep0", "deep1", "deep2", "deep3", "deep4", "deep5", "deep6", "deep7"];

pub(super) const SMOLVLM_OUTPUT: &str = "mm.model.fc";
pub(super) const QWEN_MERGER: [&str; 2] = ["mm.0", "mm.2"];

/// The stems of the norm and the two matrices that project the output of `layer`.
pub(super) fn deepstack_stems(layer: usize) -> [String; 3] {
    ["norm", "fc1", "fc2"].map(|part| format!("v.deepstack.{layer}.{part}"))
}

impl Tower {
    pub(super) fn transformer(&self, mut model: Builder) -> Result<Graph> {
        let x = self.embed(&mut model)?;
        let x = model.layers(0..self.layers, x, |model, layer, x| {
            let normed = self.norm.apply(model, "ln1", x)?;
            let update = self.attention.apply(model, normed)?;
            let x = model.graph.residual(x + update);

            let normed = self.norm.apply(model, "ln2", x)?;
            let update = self.mlp.apply(model, normed)?;
            let x = model.graph.residual(x + update);
            if let Some((_, name)) = self.deepstack.iter().zip(DEEPSTACK).find(|(deep, _)| **deep == layer) {
                model.graph.output(name, x);
            }
            Ok(x)
        })?;
        let features = self.norm.apply(&mut model, "v.post_ln", x)?;
        model.graph.output(FEATURES, features);
        Ok(model.graph)
    }

    fn embed(&self, model: &mut Builder) -> Result<Value> {
        let patches = model.graph.input(PATCHES, self.patch_width());
        let mut x = model.graph.input(POSITIONS, self.width);
        let has_second = model.has(SECOND_PATCH_MATRIX);
        for stem in [PATCH_MATRIX].into_iter().chain(has_second.then_some(SECOND_PATCH_MATRIX)) {
            let projected = model.project(stem, patches, self.width)?;
            x = model.graph.residual(x + projected);
        }
        Ok(x)
    }

    pub(super) fn projector(&self, mut model: Builder) -> Result<Graph> {
        let width = self.width * self.processor.merge.pow(2);
        let merger = UngatedMlp { width, activation: Function::GeluErf };

        let features = model.graph.input(FEATURES, width);
        let rows = match self.kind {
            Kind::Qwen => merger.apply_with(&mut model, QWEN_MERGER, features, self.row_width)?,
            Kind::SmolVlm => model.project(SMOLVLM_OUTPUT, features, self.row_width)?,
        };
        model.graph.output(FEATURES, rows);

        for (&layer, name) in self.deepstack.iter().zip(DEEPSTACK) {
            let [norm, up, down] = deepstack_stems(layer);
            let features = model.graph.input(name, width);
            let normed = self.norm.apply(&mut model, &norm, features)?;
            let rows = merger.apply_with(&mut model, [&up, &down], normed, self.row_width)?;
            model.graph.output(name, rows);
        }
        Ok(model.graph)
    }
}
