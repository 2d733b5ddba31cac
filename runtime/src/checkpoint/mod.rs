//! GGUF or safetensors files as one neutral description: a config and named tensors.

mod config;
mod files;
pub(crate) mod gguf;
mod gguf_config;
mod hf_config;
mod names;
mod rope;
mod rotation;
mod safetensors;
mod tensors;

pub(crate) use config::{Architecture, Config, Delta, Experts, Indexer, Mixer, Ngrams, Streams};
pub(crate) use files::Files;
pub(crate) use rope::Rope;
pub(crate) use rotation::Rotations;
pub(crate) use tensors::{Tensors, Type};

use crate::{Result, error::ensure, metadata::Metadata};

/// How much of a model's files is read before its weights are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reading {
    /// The headers, and the small tensors that a graph holds by value.
    ToRun,
    /// The headers. Zeros stand for the small tensors, so the graphs have the right sizes but must not run.
    ToMeasure,
}

pub(crate) struct Checkpoint {
    pub config: Config,
    pub tensors: Tensors,
    pub rotations: Option<Rotations>,
}

impl Checkpoint {
    pub async fn read(files: &Files, reading: Reading) -> Result<Self> {
        let (mut config, rotations) = match files {
            Files::Gguf { metadata, .. } => (gguf_config::read(metadata)?, Rotations::read(metadata)?),
            Files::Safetensors { config, .. } => (hf_config::read(config)?, None),
        };
        let mut tensors = Tensors::read(files, &config, reading).await?;
        // As in transformers. Fine-tunes often untie the two and leave the setting.
        if config.tied == Some(true) && tensors.has_own_output(reading).await? {
            config.tied = Some(false);
        }
        Ok(Self { config, tensors, rotations })
    }

    pub fn has_mtp_head(&self) -> bool {
        self.tensors.has(&format!("blk.{}.nextn.eh_proj.weight", self.config.mixers.len()))
    }

    /// Takes in an MTP head that is stored apart from the model.
    pub fn add_mtp_head(&mut self, head: Self) -> Result<()> {
        ensure!(head.has_mtp_head(), InvalidInput, "{} holds no MTP head", head.tensors.origin);
        let (ours, theirs) = (&self.config, head.config);
        let shape = |config: &Config| (config.architecture, config.mixers.len(), config.width, config.head_width);
        let fits = shape(ours) == shape(&theirs) && self.tensors.is_gguf();
        ensure!(fits, InvalidInput, "the MTP head in {} is not for this model", head.tensors.origin);
        let block = format!("blk.{}.", ours.mixers.len());

        Rotations::adopt(&mut self.rotations, head.rotations, &block)?;
        self.tensors.adopt(head.tensors, &block);
        Ok(())
    }
}
