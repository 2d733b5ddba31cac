//! Checks that come before a download or a decoding, and a vision tower without its language model.

use std::sync::Arc;

use crate::{
    ModelBuilder, Result, Task,
    api::Need,
    image::{self, Size, Vision},
};

/// Fails as a load for `task` would, but reads only the headers and the tokenizer.
pub async fn check_encoder(builder: ModelBuilder, task: Task) -> Result<()> {
    builder.try_encoder(&builder.files(Need::Headers).await?, task).await?.backend.map(drop)
}

/// Fails as [`load_vision`] would, but reads only the headers.
pub async fn check_vision(builder: ModelBuilder) -> Result<()> {
    builder.check_tower().await
}

/// Loads only the model's vision tower.
pub async fn load_vision(builder: ModelBuilder) -> Result<Arc<dyn Vision>> {
    builder.load_tower().await
}

/// Fails if an image's file may not have so many bytes.
pub fn check_image_bytes(bytes: usize) -> Result<()> {
    image::check_file_bytes(bytes)
}

/// Fails if an image may not have so many pixels.
pub fn check_image_size(width: u32, height: u32) -> Result<()> {
    image::check_size(Size::new(width, height))
}
