//! What a prompt needs of a vision tower.

use super::Image;
use crate::{Result, wait::BoxFuture};

/// Turns images into rows that take the place of tokens' embeddings.
pub trait Vision: Send + Sync {
    /// The control token that a chat template writes once for each image, such as `<|image_pad|>` or `<image>`.
    fn placeholder(&self) -> &str;

    /// What takes that token's place, for an image of this size.
    fn layout(&self, width: u32, height: u32) -> Result<Vec<LayoutPiece>>;

    /// The rows of one span of the image's layout, counted among the spans alone: the embeddings of all its tokens, and
    /// then the same for each DeepStack layer.
    fn encode<'a>(&'a self, image: &'a Image, span: usize) -> BoxFuture<'a, Result<Vec<f32>>>;

    /// The elements in a row.
    fn row_width(&self) -> usize;

    /// How many of the model's first layers have rows added to their output.
    fn deepstack_layers(&self) -> usize;

    /// A hash of all that decides the rows, apart from the image and the language model's own files.
    fn identity(&self) -> u128;
}

/// A part of what stands for an image in a prompt.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "encoders"), allow(dead_code, reason = "only a browser can then supply a tower"))]
pub enum LayoutPiece {
    /// It may spell control tokens.
    Text(String),
    /// A placeholder token for each cell of a grid, row by row.
    Span {
        /// The grid's height.
        rows: usize,
        /// The grid's width.
        columns: usize,
    },
}
