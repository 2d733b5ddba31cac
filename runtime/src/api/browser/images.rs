//! Images for a language model whose host decodes them, and has its vision tower in another module.

use std::sync::Arc;

use crate::{Image, Model, Result, image::Vision};

/// What the chat templates of the models whose towers tokmill runs write for an image.
const PLACEHOLDERS: [&str; 2] = ["<|image_pad|>", "<image>"];

/// Whether the model's chat template has a place for images. It says nothing of whether a projector can be found.
pub fn is_made_for_images(model: &Model) -> bool {
    let template = model.language.as_ref().and_then(|language| language.template.as_ref());
    template.is_some_and(|template| PLACEHOLDERS.iter().any(|placeholder| template.mentions(placeholder)))
}

/// Gives the model a tower, unless it has one.
pub fn install_vision(model: &Model, vision: Arc<dyn Vision>) {
    model.install_vision(vision);
}

/// An image whose pixels only the host has. Nothing reads `file` but a save, so it may otherwise be empty.
pub fn identified_image(identity: [u8; 32], width: u32, height: u32, file: Vec<u8>) -> Result<Image> {
    Image::from_parts(identity, width, height, true, file)
}

/// The hash by which prompts tell images apart.
pub fn identity_of(image: &Image) -> [u8; 32] {
    image.identity()
}
