//! The settings of a load, and the graphs that they call for.

use std::num::NonZero;

use crate::{
    Backend, Draft, KvCache, Optimization, Quantization, Result,
    checkpoint::{Checkpoint, Files, Reading},
    error::ensure,
    models::{self, Settings},
    plan::{NARROW, Network},
    scheduler::Speculation,
};

const DEFAULT_CONTEXT: usize = 4096;
const MAX_CONTEXT: usize = 1 << 24;
const MAX_THREADS: usize = 1024;

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub backend: Backend,
    pub threads: Option<NonZero<usize>>,
    pub context: Option<usize>,
    /// The contexts that a load must find room for, if more than one.
    pub slots: Option<usize>,
    pub quantization: Option<Quantization>,
    pub kv_cache: KvCache,
    pub disabled: Vec<Optimization>,
    /// Leaves the weights as zeros, for a caller that only wants to see the plan.
    pub skips_upload: bool,
    /// Takes the vendor's default kernels, unchecked and untimed.
    pub skips_tuning: bool,
    pub draft: Draft,
    pub draft_tokens: Option<usize>,
    /// The app's own device.
    #[cfg(all(feature = "wgpu", not(target_family = "wasm")))]
    pub wgpu: Option<(wgpu::Device, wgpu::Queue)>,
}

impl Options {
    pub fn speculation(&self) -> Speculation {
        Speculation::new(self.draft, self.draft_tokens.unwrap_or(2))
    }

    /// Whether a load checks a GPU's kernels, and chooses among them.
    pub fn tunes(&self) -> bool {
        !self.skips_tuning && std::env::var_os("TOKMILL_SELF_CHECK").is_none_or(|value| value != "0")
    }

    /// Builds the graphs, and so finds most of what can be wrong with a model, before any weights are read.
    pub async fn network(&self, files: &Files, mtp_head: Option<&Files>, reading: Reading) -> Result<Network> {
        let drafts = self.draft_tokens.unwrap_or(1);
        ensure!((1..NARROW).contains(&drafts), InvalidInput, "draft tokens must be from 1 to 3, not {drafts}");
        if self.draft == Draft::None && self.draft_tokens.is_some() {
            log::warn!("the number of draft tokens has no effect without a source of drafts");
        }
        let threads = self.threads.map_or(1, NonZero::get);
        ensure!(threads <= MAX_THREADS, InvalidInput, "threads must be from 1 to {MAX_THREADS}, not {threads}");
        let mut checkpoint = Checkpoint::read(files, reading).await?;
        if let Some(head) = mtp_head {
            checkpoint.add_mtp_head(Checkpoint::read(head, reading).await?)?;
        }
        let trained = checkpoint.config.context;
        let context = self.context.unwrap_or(trained.min(DEFAULT_CONTEXT));
        ensure!(
            (1..=MAX_CONTEXT).contains(&context),
            InvalidInput,
            "the context must be from 1 to {MAX_CONTEXT}, not {context}"
        );
        if context > trained {
            log::warn!("a context of {context} tokens is longer than the {trained} that the model was trained for");
        }
        let mtp = self.draft == Draft::Mtp;
        models::build(
            &mut checkpoint,
            Settings { context, kv_cache: self.kv_cache, quantization: self.quantization, mtp },
        )
    }
}
