//! Keeps what it takes to load a model's tower, until an image needs it.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::{ModelBuilder, VisionSlot, find::FoundTower};
use crate::{Backend, Cancel, Result, Wait, checkpoint::Files, error::error, image::Vision};

/// The error says why the model takes no images. The lock is held during a load, and holds nothing after one.
pub(super) type LazyTower = Result<Mutex<Option<FoundTower>>>;

impl VisionSlot {
    /// Fails only for what the caller has asked for. A model whose own tower is of no use still takes text.
    pub async fn find(builder: &ModelBuilder, model: &Files) -> Result<Self> {
        builder.vision.check()?;
        let lazy = match FoundTower::new(builder, model).await {
            Err(cause) if builder.vision.projector.is_some() => return Err(cause),
            found => found.map(|tower| Mutex::new(Some(tower))),
        };
        Ok(Self { loaded: OnceLock::new(), lazy })
    }

    pub fn can_load(&self) -> bool {
        self.lazy.is_ok()
    }

    /// A load that fails can be tried again.
    pub(super) fn load(&self, model_backend: Backend, cancel: &Cancel) -> Result<Arc<dyn Vision>> {
        let lazy = self.lazy.as_ref().map_err(Clone::clone)?;
        let mut found = lazy.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(tower) = &mut *found {
            // A GPU that was of no use to the model is not tried again.
            if model_backend == Backend::Cpu {
                tower.options.backend = Backend::Cpu;
            }
            let vision = tower.load(std::slice::from_ref(cancel)).wait()?;
            self.loaded.get_or_init(|| vision);
            *found = None;
        }
        self.loaded.get().cloned().ok_or_else(|| error!(Device, "the vision tower was lost in an earlier failure"))
    }
}
