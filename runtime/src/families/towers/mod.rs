//! The vision towers, with one module for each kind. Like a family, it owns its keys and tensor names in both formats.
//!
//! All are the same transformer over patches, followed by a projector that makes one token of a square of them.

mod graphs;
mod host;
mod keys;
mod positions;
mod qwen;
mod smolvlm;

pub(crate) use graphs::{DEEPSTACK, FEATURES, PATCHES, POSITIONS};
pub(crate) use host::Host;
pub(crate) use positions::PositionTable;

use positions::Interpolation;

use crate::{
    Result,
    blocks::{Attention, Builder, LayerNorm, Settings, UngatedMlp},
    checkpoint::{Files, Fingerprint, Tensors, hash},
    error::{bail, ensure, error},
    image::{CHANNELS, processor::Processor},
    metadata::Metadata,
    plan::{Graph, KvCache},
    weights::Quantization,
};

/// The most patches in one view.
const MAX_PATCHES: usize = 1 << 16;
const PATCH_MATRIX: &str = "v.patch_embd";
/// GGUF stores the weights of a second frame under the name of the first and `.1`.
const SECOND_PATCH_MATRIX: &str = "v.patch_embd_1";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// Qwen3-VL and Qwen3.5.
    Qwen,
    /// SmolVLM and Idefics3.
    SmolVlm,
}

/// A tower's settings, whichever format they came from.
#[derive(Clone)]
pub(crate) struct Tower {
    pub processor: Processor,
    /// How many frames of a video a patch has. A still image fills them all.
    pub frames: usize,
    /// The width of the language model.
    pub row_width: usize,
    /// The layers whose outputs are projected too, in order.
    pub deepstack: Vec<usize>,
    pub width: usize,
    kind: Kind,
    layers: usize,
    norm: LayerNorm,
    attention: Attention,
    mlp: UngatedMlp,
    /// The side of the square of learnt positions.
    table_side: usize,
    interpolation: Interpolation,
}

/// A tower whose headers have been read and understood, and found to suit a language model.
pub(crate) struct TowerBlueprint {
    pub tower: Tower,
    tensors: Tensors,
    /// That of a projector file. A tower in the model's own files counts in the model's.
    fingerprint: Option<Fingerprint>,
}

pub(crate) struct TowerGraphs {
    /// From [`PATCHES`] and [`POSITIONS`] to [`FEATURES`] and [`DEEPSTACK`], with a column for each patch.
    pub transformer: Graph,
    /// From those features to rows of the same names, with a column for each token.
    pub projector: Graph,
    pub positions: PositionTable,
}

impl Tower {
    pub fn placeholder(&self) -> &'static str {
        self.kind.placeholder()
    }

    pub fn patch_width(&self) -> usize {
        CHANNELS * self.frames * self.processor.patch.pow(2)
    }
}

impl Kind {
    fn placeholder(self) -> &'static str {
        match self {
            Self::Qwen => "<|image_pad|>",
            Self::SmolVlm => "<image>",
        }
    }
}

impl TowerBlueprint {
    /// `files` are a projector, or else the model's own.
    pub async fn read(files: &Files, host: &Host) -> Result<Self> {
        let mut tensors = Tensors::read_headers(files).await?;
        let (tower, fingerprint) = match files {
            Files::Gguf { metadata, .. } => {
                (read_projector(metadata, &mut tensors)?, Some(Fingerprint::new(files).await?))
            }
            Files::Safetensors { folder, config, .. } => {
                let processor = keys::read_processor_keys(&**folder).await?;
                let read = match host.kind {
                    Kind::Qwen => qwen::from_config,
                    Kind::SmolVlm => smolvlm::from_config,
                };
                (read(config, processor, &mut tensors)?, None)
            }
        };
        host.check(&tower).map_err(|cause| cause.within(&tensors.origin))?;
        let mut blueprint = Self { tower, tensors, fingerprint };
        blueprint.check()?;
        Ok(blueprint)
    }

    /// Finds most of what can be wrong with a tower, before any weights are read.
    fn check(&mut self) -> Result<()> {
        let Tower { width, attention, norm, .. } = self.tower;
        let origin = self.tensors.origin.clone();
        let heads = attention.heads;
        ensure!(width.is_multiple_of(heads), InvalidModel, "{origin}: {heads} heads cannot share a width of {width}");
        norm.check().map_err(|cause| cause.within(&origin))?;
        self.flatten_patch_matrices();
        self.build_graphs(None)?;
        if let Some((name, _)) = self.tensors.unused().find(|(_, layer)| layer.is_some()) {
            bail!(Unsupported, "{origin}: tensor {name} belongs to a feature that is not supported");
        }
        // The language model's tensors would keep all its files open.
        self.tensors.forget_unused();
        Ok(())
    }

    /// A convolution whose stride is its size is a matrix over whole patches.
    fn flatten_patch_matrices(&mut self) {
        for stem in [PATCH_MATRIX, SECOND_PATCH_MATRIX] {
            let name = format!("{stem}.weight");
            let Some(mut stored) = self.tensors.take(&name) else { continue };
            if let (Some(&rows @ 1..), Some(count)) = (stored.shape.first(), stored.count()) {
                stored.shape = vec![rows, count / rows];
            }
            self.tensors.put(&name, stored);
        }
    }

    /// Reads the small tensors, and builds graphs that can run.
    pub async fn build(&mut self, quantization: Option<Quantization>) -> Result<TowerGraphs> {
        self.tensors.read_requested().await?;
        // A tower is small, and suffers much from four bits.
        self.build_graphs(quantization.map(|_| Quantization::Q8_0))
    }

    fn build_graphs(&mut self, quantization: Option<Quantization>) -> Result<TowerGraphs> {
        let settings = Settings {
            context: MAX_PATCHES,
            is_context_chosen: false,
            keeps_state: false,
            kv_cache: KvCache::F16,
            quantization,
        };
        Ok(TowerGraphs {
            transformer: self.tower.transformer(Builder::new(&mut self.tensors, settings))?,
            projector: self.tower.projector(Builder::new(&mut self.tensors, settings))?,
            positions: PositionTable::read(&self.tower, &mut self.tensors)?,
        })
    }

    /// A hash of what decides an image's rows, apart from the model's own files.
    pub async fn identity(&self) -> Result<u128> {
        let weights = match &self.fingerprint {
            Some(fingerprint) => fingerprint.value().await?,
            None => 0,
        };
        let settings: Vec<u8> = self.tower.processor.settings().into_iter().flat_map(u64::to_le_bytes).collect();
        Ok(hash(&[&weights.to_le_bytes(), &settings]))
    }
}

fn read_projector(metadata: &Metadata, tensors: &mut Tensors) -> Result<Tower> {
    let origin = &metadata.origin;
    let is_projector = metadata.get("general.architecture")? == Some("clip");
    ensure!(is_projector, InvalidInput, "{origin} is not a vision projector (mmproj)");
    let keys = metadata.under("clip.");
    // A file that also has an audio encoder names each kind apart.
    let kind = keys.get("vision.projector_type")?.or(keys.get("projector_type")?);
    match kind.ok_or_else(|| error!(InvalidModel, "{origin}: clip.projector_type is missing"))? {
        "qwen3vl_merger" => qwen::from_gguf(&keys, tensors),
        "idefics3" => smolvlm::from_gguf(&keys, tensors),
        other => bail!(Unsupported, "{origin}: projectors of type {other} are not supported"),
    }
}
