//! What a program needs in order to share its memory among several models, and to load them again later.

use std::sync::Arc;

use super::{ModelBuilder, Need, load::check_options, vision::VisionSlot};
use crate::{
    MemoryEstimate, Result, Task,
    checkpoint::Reading,
    engine::{assured_context, free_bytes, state_bytes},
    source::Watcher,
    state::Allowance,
};

/// What a model takes when it has just been loaded, from [`ModelBuilder::footprint`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Footprint {
    /// The bytes of its weights and its activations.
    pub fixed: u64,
    /// The bytes of one sequence's state, at the context that a load makes sure of.
    pub assured_state: u64,
    /// The most tokens in a sequence, if the memory holds them.
    pub context: usize,
    /// Whether it has a vision tower.
    pub takes_images: bool,
}

impl ModelBuilder {
    /// Measures the model as it would be loaded for `task`. It reads only headers.
    ///
    /// Unlike [`Self::estimate`], it counts the least that the model needs, and not a full context.
    pub async fn footprint(&self, task: Task) -> Result<Footprint> {
        self.clone().run_unblocked(|builder| async move { builder.measure_footprint(task).await }).await
    }

    async fn measure_footprint(&self, task: Task) -> Result<Footprint> {
        check_options(&self.options)?;
        let files = self.files(Need::Headers).await?;
        if task != Task::Generate {
            let estimate = self.estimate_encoder(&files, task).await?;
            let context = estimate.context;
            return Ok(Footprint { fixed: estimate.total(), assured_state: 0, context, takes_images: false });
        }
        let mut network = self.network(&files, Reading::ToMeasure).await?;
        let stacks = network.optimize(&self.options.disabled);
        let tokens = assured_context(&network, &self.options);
        let assured_state = state_bytes(&network, tokens);
        Ok(Footprint {
            fixed: MemoryEstimate::of(&network, &stacks, tokens, self.options.asked_backend())?
                .total()
                .saturating_sub(assured_state),
            assured_state,
            context: network.trunk.context,
            takes_images: VisionSlot::find(self, &files).await?.can_load(),
        })
    }

    /// The bytes that are free on the first device that a load would try, if that device tells. It opens no files.
    pub async fn free_memory(&self) -> Result<Option<u64>> {
        self.clone().run_unblocked(|builder| async move { free_bytes(&builder.options).await }).await
    }

    /// Makes the model ask `allowance` before it takes more memory than its load did.
    pub fn allowance(mut self, allowance: Arc<dyn Allowance>) -> Self {
        self.options.allowance = Some(allowance);
        self
    }

    /// Tells `watcher` of the local files of the model and of its draft head, and of any projector in its folder.
    pub fn watcher(mut self, watcher: Arc<dyn Watcher>) -> Self {
        self.options.watcher = Some(watcher);
        self
    }
}
