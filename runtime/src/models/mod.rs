//! Architectures, as graphs of coarse ops. They know nothing of devices or weight types.

mod attention;
mod builder;
mod delta;
mod feed_forward;
mod flash_next;
mod gemma3;
mod llama;
mod ngrams;
mod qwen35;

use builder::Builder;
use ngrams::NgramTable;

use crate::{
    Result,
    checkpoint::{Architecture, Checkpoint},
    error::{bail, ensure},
    plan::{KvCache, Network},
    weights::Quantization,
};

/// What the user chooses about a graph.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub context: usize,
    pub kv_cache: KvCache,
    pub quantization: Option<Quantization>,
    pub mtp: bool,
}

pub(crate) fn build(checkpoint: &mut Checkpoint, settings: Settings) -> Result<Network> {
    let has_mtp_head = checkpoint.has_mtp_head();
    let Checkpoint { config, tensors, rotations } = checkpoint;
    let origin = tensors.origin.clone();
    let head_alone = has_mtp_head && !tensors.has("blk.0.attn_norm.weight") && config.streams.is_none();
    ensure!(!head_alone, InvalidInput, "{origin} is an MTP head without its model; give it as the draft model");
    let mut builder = Builder::new(config, tensors, rotations.as_ref(), settings)?;
    match config.architecture {
        Architecture::Llama => llama::build(&mut builder)?,
        Architecture::Gemma3 => gemma3::build(&mut builder)?,
        Architecture::Qwen35 => qwen35::build(&mut builder)?,
        Architecture::FlashNext => flash_next::build(&mut builder)?,
    }
    let (trunk, mut mtp) = (builder.take_graph(), None);
    if settings.mtp {
        match config.architecture {
            Architecture::Qwen35 if has_mtp_head => qwen35::build_mtp(&mut builder)?,
            Architecture::Qwen35 => bail!(InvalidInput, "{origin} has no MTP head; give one as the draft model"),
            _ => bail!(Unsupported, "MTP drafts need a Qwen3.5 model, and this is {}; use n-gram drafts", config.name),
        }
        mtp = Some(builder.take_graph());
    }
    let vocabulary = builder.finish()?;
    Ok(Network { trunk, draft_head: mtp, vocabulary })
}
