//! A model's vision projector, which is fetched when it is first needed.

use std::num::NonZero;

use super::*;
use crate::{Backend, Model, ModelBuilder, Wait, hub::settings::TEST_SETTINGS, tests::fixtures};

const PROJECTOR: &str = "mmproj-tiny-F16.gguf";

fn miniature(path: &str) -> Vec<u8> {
    fs::read(fixtures().join("vision").join(path)).unwrap()
}

impl Fixture {
    /// As publishers do, it has the model in a folder of its type.
    fn with_projector(original: &str) -> Self {
        let fixture = Self::new(&[]);
        fixture.hub.push("Q8_0/tiny-Q8_0.gguf", miniature("smolvlm/model.gguf"));
        fixture.hub.push(PROJECTOR, miniature(original));
        fixture
    }

    fn vision_builder(&self, name: impl AsRef<Path>, offline: bool) -> ModelBuilder {
        TEST_SETTINGS.set(Some(HubSettings { offline, ..self.settings.clone() }));
        Model::builder(name).backend(Backend::Cpu).threads(NonZero::<usize>::MIN).context(32)
    }

    fn requests_for_projector(&self) -> Vec<String> {
        self.hub.requests().into_iter().map(|request| request.path).filter(|path| path.contains("mmproj")).collect()
    }

    fn has_projector(&self, commit: &str) -> bool {
        self.folder().join("snapshots").join(commit).join(PROJECTOR).exists()
    }
}

#[test]
fn a_projector_is_fetched_on_first_use_from_the_models_own_commit() {
    let fixture = Fixture::with_projector("smolvlm/mmproj-f16.gguf");
    let commit = fixture.hub.commit();
    let model = fixture.vision_builder(REPO, false).load().wait().unwrap();
    assert!(model.takes_images());
    assert!(fixture.requests_for_projector().is_empty());

    fixture.hub.push(PROJECTOR, "a later upload");
    model.load_vision().wait().unwrap();
    assert!(fixture.has_projector(&commit));
    assert_eq!(fs::read_to_string(fixture.folder().join("refs/main")).unwrap(), commit);

    let requests = fixture.hub.requests().len();
    model.load_vision().wait().unwrap();
    fixture.vision_builder(REPO, true).load().wait().unwrap().load_vision().wait().unwrap();
    assert_eq!(fixture.hub.requests().len(), requests);
}

#[test]
fn a_cached_model_gets_its_projector_once_the_hub_can_be_reached() {
    let fixture = Fixture::with_projector("smolvlm/mmproj-f16.gguf");
    fixture.fetch().unwrap();
    let model = fixture.vision_builder(REPO, true).load().wait().unwrap();
    assert!(model.takes_images());
    let error = model.load_vision().wait().unwrap_err();
    assert!(error.to_string().contains(&format!("the cache lacks {PROJECTOR}")), "{error}");

    TEST_SETTINGS.set(Some(fixture.settings.clone()));
    model.load_vision().wait().unwrap();
    assert!(fixture.has_projector(&fixture.hub.commit()));
}

#[test]
fn a_projector_that_does_not_fit_is_not_downloaded() {
    let fixture = Fixture::with_projector("qwen35/mmproj-f16.gguf");
    let model = fixture.vision_builder(REPO, false).load().wait().unwrap();
    let error = model.load_vision().wait().unwrap_err();
    assert!(error.to_string().contains("not for this model"), "{error}");
    assert!(!fixture.has_projector(&fixture.hub.commit()));
}

#[test]
fn a_hub_name_may_give_the_projector_of_a_local_model() {
    let fixture = Fixture::with_projector("smolvlm/mmproj-f16.gguf");
    let local = fixture.home.path().join("local/model.gguf");
    write(&local, miniature("smolvlm/model.gguf"));
    let model = fixture.vision_builder(local, false).projector(REPO).load().wait().unwrap();
    assert!(fixture.hub.requests().is_empty());
    model.load_vision().wait().unwrap();
    assert!(fixture.has_projector(&fixture.hub.commit()));
}

#[test]
fn a_snapshot_from_before_images_still_serves_offline() {
    let fixture = Fixture::new(&["config.json", "model.safetensors", "preprocessor_config.json"]);
    fs::remove_file(fixture.fetch().unwrap().join("preprocessor_config.json")).unwrap();
    fixture.fetch_offline(REPO).unwrap();
    assert!(fixture.fetch().unwrap().join("preprocessor_config.json").exists());
}

#[test]
fn a_download_fetches_all_that_a_load_from_the_cache_needs() {
    let fixture = Fixture::with_projector("smolvlm/mmproj-f16.gguf");
    let load = || fixture.vision_builder(REPO, false).cached_only().load().wait();
    assert_eq!(load().unwrap_err().kind(), ErrorKind::NotFound);
    assert!(fixture.hub.requests().is_empty());

    fixture.fetch().unwrap();
    let requests = fixture.hub.requests().len();
    let refusal = load().unwrap().load_vision().wait().unwrap_err();
    assert!(refusal.to_string().contains("not in the cache"), "{refusal}");
    assert_eq!(fixture.hub.requests().len(), requests);

    // No device has room for this context, which does not matter to a download.
    fixture.vision_builder(REPO, false).cache_memory(1).download().wait().unwrap();
    let requests = fixture.hub.requests().len();
    load().unwrap().load_vision().wait().unwrap();
    assert_eq!(fixture.hub.requests().len(), requests);
}

#[test]
fn a_download_takes_an_embedder_and_refuses_what_is_no_model() {
    let fixture = Fixture::new(&[GGUF]);
    assert_eq!(fixture.vision_builder(REPO, false).download().wait().unwrap_err().kind(), ErrorKind::InvalidModel);
    assert!(!fixture.folder().exists());
    fixture.hub.push(GGUF, fs::read(fixtures().join("encoders/qwen3-embedding/model.gguf")).unwrap());
    fixture.vision_builder(REPO, false).download().wait().unwrap();
    fixture.vision_builder(REPO, false).cached_only().load_embedder().wait().unwrap();
}
