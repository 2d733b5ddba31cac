//! What a server needs in order to share its memory among several models. It is exported as unstable.

use std::sync::Arc;

use super::{ModelBuilder, Need, load::check_options, vision::VisionSlot};
use crate::{
    MemoryEstimate, Result, Task,
    checkpoint::Reading,
    engine::{assured_context, free_bytes, state_bytes},
    source::Watcher,
    state::Allowance,
};

/// What a model takes once it is loaded.
#[derive(Clone, Copy, Debug)]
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

/// Measures the model as it would be loaded for `task`. It reads only headers.
pub async fn footprint(builder: &ModelBuilder, task: Task) -> Result<Footprint> {
    check_options(&builder.options)?;
    let files = builder.files(Need::Headers).await?;
    if task != Task::Generate {
        let estimate = builder.estimate_encoder(&files, task).await?;
        let context = estimate.context;
        return Ok(Footprint { fixed: estimate.total(), assured_state: 0, context, takes_images: false });
    }
    let mut network = builder.network(&files, Reading::ToMeasure).await?;
    let stacks = network.optimize(&builder.options.disabled);
    let tokens = assured_context(&network, &builder.options);
    let assured_state = state_bytes(&network, tokens);
    Ok(Footprint {
        fixed: MemoryEstimate::of(&network, &stacks, tokens)?.total().saturating_sub(assured_state),
        assured_state,
        context: network.trunk.context,
        takes_images: VisionSlot::find(builder, &files).await?.can_load(),
    })
}

/// The bytes that are free on the first device that the builder would try, if that is told.
pub async fn free_memory(builder: &ModelBuilder) -> Result<Option<u64>> {
    free_bytes(&builder.options).await
}

/// Makes the model ask before it takes more memory than its load did.
pub fn with_allowance(mut builder: ModelBuilder, allowance: Arc<dyn Allowance>) -> ModelBuilder {
    builder.options.allowance = Some(allowance);
    builder
}

/// Reports the local files of the model and of its draft head, and any projector that lies in the model's folder.
pub fn with_watcher(mut builder: ModelBuilder, watcher: Arc<dyn Watcher>) -> ModelBuilder {
    builder.options.watcher = Some(watcher);
    builder
}
