//! Finds a model's tower: in its own files, in a projector that the caller names, or in one that lies beside it.

use std::{path::Path, sync::Arc};

use super::{ModelBuilder, Origin, VisionOptions, tower::LoadedTower};
use crate::{
    Cancel, Error, ErrorKind, Progress, Result, Stage,
    api::origin::{Access, Check, Need, Search},
    checkpoint::Files,
    engine::{Options, Report},
    error::{ensure, error},
    families::towers::{Host, TowerBlueprint},
    image::Vision,
    repository::{FetchScope, projectors_for},
    source::Location,
};

/// A tower that is not yet loaded, with the settings of its model.
pub(super) struct FoundTower {
    place: Place,
    pub options: Options,
    max_image_tokens: Option<usize>,
    progress: Arc<dyn Fn(Progress) + Send + Sync>,
}

enum Place {
    /// Its headers have been read, and its files are open.
    AtHand(Box<TowerBlueprint>),
    /// It is the first of these projectors that suits the host. They may have to be downloaded.
    Among(Vec<Origin>, Host),
}

impl VisionOptions {
    pub(super) fn check(&self) -> Result<()> {
        ensure!(self.max_image_tokens != Some(0), InvalidInput, "an image must be allowed at least 1 token");
        Ok(())
    }
}

#[cfg(target_family = "wasm")]
impl ModelBuilder {
    /// Loads the model's tower, and nothing else of it.
    pub(crate) async fn load_tower(self) -> Result<Arc<dyn Vision>> {
        self.find_tower().await?.load(&self.access.cancels).await
    }

    /// Fails if the headers show that [`Self::load_tower`] would.
    pub(crate) async fn check_tower(self) -> Result<()> {
        self.find_tower().await.map(drop)
    }

    async fn find_tower(&self) -> Result<FoundTower> {
        self.vision.check()?;
        FoundTower::new(
            self,
            &open(&self.origin, &|_| Box::pin(async { Ok(()) }), &Access::default(), &|_| Ok(())).await?,
        )
        .await
    }
}

impl FoundTower {
    /// Nothing is downloaded.
    pub async fn new(builder: &ModelBuilder, model: &Files) -> Result<Self> {
        let host = Host::of(model).map_err(takes_no_images)?;
        let place = match &builder.vision.projector {
            Some(origin) if origin.is_remote() && !builder.access.is_cached_only => {
                Place::Among(vec![origin.clone()], host)
            }
            Some(origin) => Place::at_hand(read(origin, &host, &builder.access, &|_| Ok(())).await?),
            None => Place::of_own_tower(builder, model, host).await.map_err(takes_no_images)?,
        };
        Ok(Self {
            place,
            options: builder.options.clone(),
            max_image_tokens: builder.vision.max_image_tokens,
            progress: builder.progress.clone(),
        })
    }

    pub async fn load(&mut self, cancels: &[Cancel]) -> Result<Arc<dyn Vision>> {
        let report = |progress| {
            (self.progress)(progress);
            ensure!(!cancels.iter().any(Cancel::is_cancelled), Cancelled, "the load was cancelled");
            Ok(())
        };
        let mut downloaded;
        let blueprint = match &mut self.place {
            Place::AtHand(blueprint) => blueprint,
            Place::Among(origins, host) => {
                let access = Access { cancels: cancels.to_vec(), is_cached_only: false };
                downloaded = first_that_suits(origins, host, &access, &report).await?.1;
                &mut downloaded
            }
        };
        let limit = &mut blueprint.tower.processor.max_tokens;
        *limit = self.max_image_tokens.map_or(*limit, |asked| asked.min(*limit));
        Ok(Arc::new(LoadedTower::load(blueprint, &self.options, &report).await?))
    }
}

/// Fetches what the first image would. A model whose own tower is of no use still takes text.
#[cfg(not(target_family = "wasm"))]
pub(in crate::api) async fn download_projector(builder: &ModelBuilder, model: &Files) -> Result<()> {
    let is_asked_for = builder.vision.projector.is_some();
    let fetched = match FoundTower::new(builder, model).await.map(|tower| tower.place) {
        Ok(Place::Among(origins, host)) => {
            first_that_suits(&origins, &host, &builder.access, &|progress| builder.report(progress)).await.map(drop)
        }
        found => found.map(drop),
    };
    match fetched {
        Err(cause) if is_about_content(&cause) && !is_asked_for => Ok(()),
        outcome => outcome,
    }
}

impl Place {
    fn at_hand(blueprint: TowerBlueprint) -> Self {
        Self::AtHand(Box::new(blueprint))
    }

    async fn of_own_tower(builder: &ModelBuilder, model: &Files, host: Host) -> Result<Self> {
        let Files::Gguf { folder, file, .. } = model else {
            return TowerBlueprint::read(model, &host).await.map(Self::at_hand);
        };
        if let Some(mut origins) = on_hub(&builder.origin, &Path::new(folder.name()).join(file)) {
            if origins.is_empty() {
                return Err(no_projector());
            }
            origins.retain(|origin| !(builder.access.is_cached_only && origin.is_remote()));
            ensure!(!origins.is_empty(), NotFound, "its vision projector (mmproj) is not in the cache");
            return Ok(Self::Among(origins, host));
        }
        let listed = folder.list()?;
        let names = projectors_for(&listed.iter().map(String::as_str).collect::<Vec<_>>(), file);
        let beside = |name: &String| Origin::Given(Location { folder: folder.clone(), file: Some(name.clone()) });
        let origins: Vec<_> = names.iter().map(beside).collect();
        let found = first_that_suits(&origins, &host, &Access::default(), &|_| Ok(())).await;
        #[cfg(not(target_family = "wasm"))]
        if let Some(watcher) = &builder.options.watcher {
            for (index, name) in names.iter().enumerate() {
                let is_chosen = found.as_ref().is_ok_and(|(chosen, _)| *chosen == index);
                watcher.considered_projector(&Path::new(folder.name()).join(name), is_chosen);
            }
        }
        found.map(|(_, blueprint)| Self::at_hand(blueprint))
    }
}

/// The projectors in the revision that a model from the hub has, if that is known.
#[cfg(feature = "hub")]
fn on_hub(origin: &Origin, model: &Path) -> Option<Vec<Origin>> {
    let name = origin.name().to_str().filter(|_| origin.is_remote())?;
    Some(crate::hub::projectors_beside(name, model)?.iter().map(|name| Origin::named(name)).collect())
}

#[cfg(not(feature = "hub"))]
fn on_hub(_: &Origin, _: &Path) -> Option<Vec<Origin>> {
    None
}

/// It comes with its index. If none suits, the error is that of the likeliest.
async fn first_that_suits(
    origins: &[Origin],
    host: &Host,
    access: &Access,
    report: &Report<'_>,
) -> Result<(usize, TowerBlueprint)> {
    let mut first_failure = None;
    for (index, origin) in origins.iter().enumerate() {
        match read(origin, host, access, report).await {
            Err(cause) if is_about_content(&cause) => first_failure = first_failure.or(Some(cause)),
            outcome => return Ok((index, outcome?)),
        }
    }
    Err(first_failure.unwrap_or_else(no_projector))
}

fn is_about_content(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::InvalidModel | ErrorKind::Unsupported)
}

/// A projector is downloaded only if its header suits the host.
async fn read(origin: &Origin, host: &Host, access: &Access, report: &Report<'_>) -> Result<TowerBlueprint> {
    let check: &Check = &|files| Box::pin(async move { TowerBlueprint::read(&files, host).await.map(drop) });
    TowerBlueprint::read(&open(origin, check, access, report).await?, host).await
}

async fn open(origin: &Origin, check: &Check<'_>, access: &Access, report: &Report<'_>) -> Result<Files> {
    let search = Search { need: Need::Weights, scope: FetchScope::Projector, check, access };
    let location = origin.find(&search, &|done, total| report(Progress { stage: Stage::Download, done, total }))?;
    Files::open(location).await
}

fn no_projector() -> Error {
    error!(NotFound, "no vision projector (mmproj) for it lies beside it, and none was given")
}

fn takes_no_images(cause: Error) -> Error {
    error!(InvalidInput, "this model takes no images: {cause}")
}
