//! From a model's files to its graphs, by way of its family.

use super::{
    registry::{Recognized, recognize},
    shared::{Architecture, Outline},
};
use crate::{
    Result,
    blocks::{Builder, Settings, vocabulary},
    checkpoint::{Files, Reading, Tensors, layer_prefix},
    error::{bail, ensure},
    plan::{Graph, Network},
};

/// How the stored names of tensors outside the layers begin, if ignoring one would change a model's results. Other
/// tensors, such as those of a vision tower, may go unused.
const ESSENTIAL_PREFIXES: [&str; 10] = [
    "rope_",
    "token_embd",
    "output",
    "cls.",
    "dense_",
    "per_layer_",
    "model.embed_tokens",
    "model.norm",
    "lm_head",
    "score.",
];
/// Older checkpoints store RoPE's frequencies, which follow from the settings.
const REDUNDANT_SUFFIX: &str = "inv_freq";
/// Every MTP head has this matrix, in the layer after the model's last.
const MTP_MATRIX: &str = "nextn.eh_proj.weight";

/// A model whose headers have been read and understood. It can be described, or built into graphs.
pub(crate) struct Blueprint {
    name: &'static str,
    architecture: Box<dyn Architecture>,
    outline: Outline,
    tensors: Tensors,
}

/// What `inspect` shows of a model.
pub(crate) struct Description {
    /// The name of the architecture in the file's format.
    pub architecture: &'static str,
    pub outline: Outline,
    pub vocabulary: usize,
    pub has_mtp_head: bool,
    pub is_rotated: bool,
}

impl Blueprint {
    /// `mtp_head` has the files of a head that is stored apart from the model.
    pub async fn read(files: &Files, mtp_head: Option<&Files>) -> Result<Self> {
        let mut model = Self::read_one(files).await?;
        if let Some(head_files) = mtp_head {
            let head = Self::read_one(head_files).await?;
            let origin = &head.tensors.origin;
            ensure!(head.has_mtp_head(), InvalidInput, "{origin} holds no MTP head");
            let are_gguf = matches!((files, head_files), (Files::Gguf { .. }, Files::Gguf { .. }));
            let fits = are_gguf && model.has_shape_of(&head);
            ensure!(fits, InvalidInput, "the MTP head in {origin} is not for this model");
            model.tensors.adopt_layer(head.tensors, model.outline.layers)?;
        }
        Ok(model)
    }

    async fn read_one(files: &Files) -> Result<Self> {
        let Recognized { name, architecture, tensors } = recognize(files).await?;
        Ok(Self { name, outline: architecture.outline(), architecture, tensors })
    }

    fn has_shape_of(&self, other: &Self) -> bool {
        self.name == other.name
            && self.outline.layers == other.outline.layers
            && self.outline.width == other.outline.width
            && self.outline.head_width == other.outline.head_width
    }

    fn has_mtp_head(&self) -> bool {
        self.tensors.has(&(layer_prefix(self.outline.layers) + MTP_MATRIX))
    }

    /// The longest context that the model was trained for.
    pub fn trained_context(&self) -> usize {
        self.outline.context
    }

    pub fn describe(mut self) -> Result<Description> {
        Ok(Description {
            architecture: self.name,
            outline: self.outline,
            vocabulary: vocabulary::size(&mut self.tensors)?,
            has_mtp_head: self.has_mtp_head(),
            is_rotated: self.tensors.rotations.is_some(),
        })
    }

    /// Builds the graphs, and so finds most of what can be wrong with a model, before any weights are read.
    pub async fn build(mut self, settings: Settings, with_mtp_head: bool, reading: Reading) -> Result<Network> {
        let origin = &self.tensors.origin;
        let is_head_alone = self.has_mtp_head() && !self.tensors.has_layer(0);
        ensure!(!is_head_alone, InvalidInput, "{origin} is an MTP head without its model; give it as the draft model");

        // The first build shows which small tensors the graphs hold by value, and the second has their values.
        let measured = self.build_network(settings, with_mtp_head)?;
        self.refuse_ignored_rotations()?;
        self.refuse_ignored_tensors()?;
        if reading == Reading::ToMeasure {
            return Ok(measured);
        }
        drop(measured);
        self.tensors.read_requested().await?;
        self.build_network(settings, with_mtp_head)
    }

    fn build_network(&mut self, settings: Settings, with_mtp_head: bool) -> Result<Network> {
        let mut model = Builder::new(&mut self.tensors, settings);
        self.architecture.build(&mut model)?;
        let trunk = model.graph;
        let draft_head = if with_mtp_head { Some(self.build_mtp_head(settings)?) } else { None };
        Ok(Network { trunk, draft_head, vocabulary: vocabulary::size(&mut self.tensors)? })
    }

    fn build_mtp_head(&mut self, settings: Settings) -> Result<Graph> {
        let Some(head) = self.architecture.mtp_head() else {
            bail!(Unsupported, "MTP drafts are not supported for {}; use n-gram drafts", self.name)
        };
        let origin = &self.tensors.origin;
        ensure!(self.has_mtp_head(), InvalidInput, "{origin} has no MTP head; give one as the draft model");
        let mut model = Builder::new(&mut self.tensors, settings);
        model.graph.layer = Some(self.outline.layers);
        head.build(&mut model)?;
        Ok(model.graph)
    }

    fn refuse_ignored_rotations(&self) -> Result<()> {
        let Some(rotations) = &self.tensors.rotations else { return Ok(()) };
        rotations.check_tying(vocabulary::OUTPUT, self.tensors.has(vocabulary::OUTPUT))?;
        let mtp_head = layer_prefix(self.outline.layers);
        rotations.check_all_applied(&mtp_head)
    }

    /// Refuses a tensor in or around the layers that the graph did not ask for, since it would change the maths.
    fn refuse_ignored_tensors(&self) -> Result<()> {
        for (name, layer) in self.tensors.unused() {
            let is_essential = match layer {
                Some(layer) => layer < self.outline.layers,
                None => ESSENTIAL_PREFIXES.iter().any(|prefix| name.starts_with(prefix)),
            };
            if is_essential && !name.ends_with(REDUNDANT_SUFFIX) {
                bail!(Unsupported, "{}: tensor {name} belongs to a feature that is not supported", self.tensors.origin);
            }
        }
        Ok(())
    }
}
