//! Fetches a model ahead of its use, or keeps a load from fetching.

use super::{ModelBuilder, Need, origin::Check};
use crate::{
    Result,
    checkpoint::{Files, Reading},
};

impl ModelBuilder {
    /// Takes a hub name's files from the cache, and makes no request. What is not there is
    /// [not found](crate::ErrorKind::NotFound).
    ///
    /// This holds for a draft model and a vision projector too.
    pub fn cached_only(mut self) -> Self {
        self.access.is_cached_only = true;
        self
    }

    /// Brings a model from the hub into the cache, with its draft model and its vision projector, and loads nothing.
    ///
    /// Nothing is downloaded of a model that tokmill cannot run, but it need not fit this machine's memory.
    pub async fn download(&self) -> Result<()> {
        let fetch = |builder: Self| async move {
            let check: &Check = &|files| Box::pin(async { builder.check_any_task(files).await });
            let files = builder.model_files(Need::Weights, check).await?;
            builder.draft_head_files(&files, Reading::ToRun).await?;
            #[cfg(all(feature = "encoders", not(target_family = "wasm")))]
            super::vision::download_projector(&builder, &files).await?;
            Ok(())
        };
        self.clone().run_unblocked(fetch).await
    }

    async fn check_any_task(&self, files: Files) -> Result<()> {
        #[cfg(feature = "encoders")]
        if let Some(task) = crate::Task::of_encoder(&files).await? {
            return self.estimate_encoder(&files, task).await.map(drop);
        }
        self.check_files(&files).await.map(drop)
    }
}
