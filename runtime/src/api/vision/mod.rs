//! A model's vision tower, which is loaded when an image first needs it.

#[cfg(feature = "encoders")]
mod find;
#[cfg(all(feature = "encoders", not(target_family = "wasm")))]
mod lazy;
#[cfg(feature = "encoders")]
mod tower;

use std::{
    path::Path,
    sync::{Arc, OnceLock},
};

#[cfg(all(feature = "encoders", not(target_family = "wasm")))]
pub(super) use self::find::download_projector;
use super::{Model, ModelBuilder, ModelFiles, Origin};
use crate::{Backend, Cancel, Result, cancel::CancelOnDrop, image::Vision, wait::unblock};

/// What the caller has said about images.
#[derive(Clone, Default)]
pub(super) struct VisionOptions {
    projector: Option<Origin>,
    max_image_tokens: Option<usize>,
}

/// Where a model keeps its tower.
pub(super) struct VisionSlot {
    loaded: OnceLock<Arc<dyn Vision>>,
    /// A browser installs its tower itself.
    #[cfg(all(feature = "encoders", not(target_family = "wasm")))]
    lazy: lazy::LazyTower,
}

#[cfg(not(all(feature = "encoders", not(target_family = "wasm"))))]
impl VisionSlot {
    pub async fn find(_: &ModelBuilder, _: &crate::checkpoint::Files) -> Result<Self> {
        Ok(Self { loaded: OnceLock::new() })
    }

    pub fn can_load(&self) -> bool {
        false
    }

    fn load(&self, _: Backend, _: &Cancel) -> Result<Arc<dyn Vision>> {
        crate::error::bail!(InvalidInput, "this model takes no images, or tokmill lacks its `encoders` feature")
    }
}

impl VisionSlot {
    /// It blocks until the tower is loaded.
    fn get(&self, model_backend: Backend, cancel: &Cancel) -> Result<Arc<dyn Vision>> {
        self.loaded.get().cloned().map_or_else(|| self.load(model_backend, cancel), Ok)
    }
}

impl ModelBuilder {
    /// Takes the vision tower from this projector (mmproj) file, or from the one that a hub name means.
    ///
    /// By default a GGUF model takes the projector that lies beside it, in its folder or its repository.
    pub fn projector(mut self, name: impl AsRef<Path>) -> Self {
        self.vision.projector = Some(Origin::named(name.as_ref()));
        self
    }

    /// As [`Self::projector`], for a GGUF file that the caller supplies.
    pub fn projector_files(mut self, files: ModelFiles) -> Self {
        self.vision.projector = Some(Origin::Given(files.into_location()));
        self
    }

    /// Shrinks an image until it takes at most so many tokens, which saves time and loses detail. The default is the
    /// limit of the model's own processor.
    ///
    /// The few tokens that frame an image do not count. SmolVLM always takes at least one tile.
    pub fn max_image_tokens(mut self, tokens: usize) -> Self {
        self.vision.max_image_tokens = Some(tokens);
        self
    }
}

impl Model {
    /// Whether messages may hold images. Nothing is downloaded to tell.
    pub fn takes_images(&self) -> bool {
        self.vision.loaded.get().is_some() || self.vision.can_load()
    }

    /// Downloads the vision tower if need be, and brings it onto the device. It fails for a model that takes no images.
    ///
    /// Otherwise the call that starts the first reply to an image does this, and blocks meanwhile. Progress goes to the
    /// builder's [`on_progress`](ModelBuilder::on_progress). Dropping the future cancels it.
    pub async fn load_vision(&self) -> Result<()> {
        let abandoned = CancelOnDrop(Cancel::new());
        let cancel = abandoned.0.clone();
        let backend = self.backend();
        let slot = self.vision.clone();
        unblock(async move { slot.get(backend, &cancel).map(drop) }).await
    }

    pub(crate) fn vision(&self) -> Result<Arc<dyn Vision>> {
        self.vision_unless(&Cancel::new())
    }

    /// It blocks until the tower is loaded, or until that is cancelled.
    pub(super) fn vision_unless(&self, cancel: &Cancel) -> Result<Arc<dyn Vision>> {
        self.vision.get(self.backend(), cancel)
    }

    /// Gives the model a tower, unless it has one.
    #[cfg(any(test, target_family = "wasm"))]
    pub(crate) fn install_vision(&self, vision: Arc<dyn Vision>) {
        self.vision.loaded.get_or_init(|| vision);
    }
}
