//! Vision towers against transformers, and the search for a model's projector.

use std::{
    fs,
    num::NonZero,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{fixtures, gguf_editor::Gguf, load, on_each_backend, read_npy};
use crate::{Backend, ErrorKind, Image, Model, ModelBuilder, ModelFiles, Quantization, Wait, image::LayoutPiece};

/// These are relative to the size of the reference's rows.
const TOLERANCE: f32 = 0.004;
const Q8_0_TOLERANCE: f32 = 0.03;
const PROJECTOR: &str = "mmproj-f16.gguf";

fn fixture(path: &str) -> PathBuf {
    fixtures().join("vision").join(path)
}

fn builder(path: impl AsRef<Path>) -> ModelBuilder {
    Model::builder(fixture("").join(path)).backend(Backend::Cpu).threads(NonZero::<usize>::MIN).context(256)
}

/// The tokens in each span of an image of this size.
fn spans(model: &Model, width: u32, height: u32) -> Vec<usize> {
    let tokens = |piece| if let LayoutPiece::Span { rows, columns } = piece { Some(rows * columns) } else { None };
    model.vision().unwrap().layout(width, height).unwrap().into_iter().filter_map(tokens).collect()
}

/// The largest error of any row of the case's two images.
fn error_of(model: &Model, case: &str) -> f32 {
    let vision = model.vision().unwrap();
    let mut actual = Vec::new();
    for file in ["0.png", "1.png"] {
        let image = Image::open(fixture(case).join(file)).unwrap();
        for span in 0..spans(model, image.width(), image.height()).len() {
            actual.extend(vision.encode(&image, span).wait().unwrap());
        }
    }
    let expected = read_npy(&fixture(case).join("rows.npy"));
    assert_eq!(actual.len(), expected.len(), "{case}");

    let error = |(actual, expected): (&[f32], &[f32])| {
        let missed: f32 = actual.iter().zip(expected).map(|(actual, expected)| (actual - expected).powi(2)).sum();
        (missed / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
    };
    actual
        .chunks(vision.row_width())
        .zip(expected.chunks(vision.row_width()))
        .map(error)
        .max_by(f32::total_cmp)
        .unwrap()
}

#[track_caller]
fn assert_matches(builder: ModelBuilder, case: &str, tolerance: f32) {
    let name = format!("{builder:?}");
    let error = error_of(&load(builder), case);
    assert!(error < tolerance, "{name} is off by {error}");
}

/// A folder with copies of fixtures, each under a new name.
fn folder_of(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, original) in files {
        fs::copy(fixture(original), folder.path().join(name)).unwrap();
    }
    folder
}

/// A copy of a case's safetensors folder, with `changes` merged into the settings of its image processor.
fn with_processor(case: &str, changes: Value) -> TempDir {
    let copy = TempDir::new().unwrap();
    for entry in fs::read_dir(fixture(case).join("hf")).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
    }
    let mut paths =
        ["processor_config.json", "preprocessor_config.json"].map(|name| copy.path().join(name)).into_iter();
    let holds_settings = |path: &PathBuf| fs::read_to_string(path).is_ok_and(|text| text.contains("image_mean"));
    let path = paths.find(holds_settings).unwrap();
    let mut json: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let place = if json["image_processor"].is_object() { "/image_processor" } else { "" };
    json.pointer_mut(place).unwrap().as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    fs::write(path, json.to_string()).unwrap();
    copy
}

#[track_caller]
fn assert_takes_no_images(builder: ModelBuilder, words: &str) {
    let model = load(builder);
    assert!(!model.takes_images());
    let error = model.load_vision().wait().unwrap_err();
    assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(words), "{error}");
}

/// This tower has DeepStack, RoPE, and values that pass the range of f16.
fn the_tower_of_qwen3_vl_matches_transformers(backend: Backend) {
    assert_matches(builder("qwen3-vl/model.gguf").backend(backend).without_self_check(), "qwen3-vl", TOLERANCE);
}

on_each_backend!(the_tower_of_qwen3_vl_matches_transformers);

#[test]
fn every_tower_matches_transformers_in_both_formats() {
    for case in ["qwen35", "qwen3-vl", "smolvlm"] {
        for model in ["hf", "model.gguf"] {
            assert_matches(builder(format!("{case}/{model}")), case, TOLERANCE);
        }
    }
}

#[test]
fn a_quantised_tower_stays_near_and_has_another_identity() {
    let stored = load(builder("qwen35/model.gguf").projector(fixture("qwen35/mmproj-q8_0.gguf")));
    assert!(error_of(&stored, "qwen35") < Q8_0_TOLERANCE);
    assert_matches(builder("qwen35/hf").quantize(Quantization::Q4_0), "qwen35", Q8_0_TOLERANCE);

    let identity = |builder| load(builder).vision().unwrap().identity();
    let usual = identity(builder("qwen35/model.gguf"));
    assert_eq!(usual, identity(builder("qwen35/model.gguf").projector(fixture("qwen35").join(PROJECTOR))));
    assert_ne!(usual, stored.vision().unwrap().identity());
    assert_ne!(usual, identity(builder("qwen35/model.gguf").max_image_tokens(9)));
}

#[test]
fn an_early_projector_has_its_mlp_names_exchanged() {
    let folder = folder_of(&[("model.gguf", "smolvlm/model.gguf")]);
    let mut projector = Gguf::read(&fixture("smolvlm").join(PROJECTOR));
    for (name, new_name) in [("ffn_up", "spare"), ("ffn_down", "ffn_up"), ("spare", "ffn_down")] {
        projector.rename_tensors(name, new_name);
    }
    projector.write(&folder.path().join(PROJECTOR));
    assert_matches(builder(folder.path()), "smolvlm", TOLERANCE);
}

#[test]
fn the_processors_settings_and_the_callers_limit_decide_the_spans() {
    let spans_with = |case, changes| spans(&load(builder(with_processor(case, changes).path())), 240, 240);
    assert_eq!(spans_with("qwen3-vl", json!({})), [64]);
    assert_eq!(spans_with("qwen3-vl", json!({ "max_pixels": 36 * 36 })), [9]);
    assert_eq!(spans_with("qwen3-vl", json!({ "size": { "min_pixels": 360 * 360, "max_pixels": 1 << 20 } })), [900]);
    assert_eq!(spans_with("smolvlm", json!({})), [4; 10]);
    assert_eq!(spans_with("smolvlm", json!({ "do_image_splitting": false })), [4]);
    assert_eq!(spans(&load(builder("smolvlm/hf").max_image_tokens(39)), 240, 240), [4; 5]);
    assert_eq!(spans(&load(builder("qwen3-vl/model.gguf").max_image_tokens(30)), 240, 240), [25]);
}

#[test]
fn each_model_in_a_folder_finds_its_own_projector() {
    let folder = folder_of(&[
        ("Lamp-3B-Q8_0.gguf", "qwen35/model.gguf"),
        ("Reef-3B-Q8_0.gguf", "qwen3-vl/model.gguf"),
        ("Gull-Q8_0.gguf", "smolvlm/model.gguf"),
        ("Fog-3B-Q8_0.gguf", "qwen35/model.gguf"),
        ("mmproj-Lamp-3B-f32.gguf", "qwen35/mmproj-f16.gguf"),
        // Only their headers tell whose these are.
        ("mmproj-F16.gguf", "smolvlm/mmproj-f16.gguf"),
        ("mmproj-BF16.gguf", "qwen3-vl/mmproj-f16.gguf"),
    ]);
    for (file, case) in [("Lamp-3B", "qwen35"), ("Reef-3B", "qwen3-vl"), ("Gull", "smolvlm")] {
        assert_matches(builder(folder.path().join(format!("{file}-Q8_0.gguf"))), case, TOLERANCE);
    }
    assert_takes_no_images(builder(folder.path().join("Fog-3B-Q8_0.gguf")), "not for this model");
}

#[test]
fn a_projector_may_be_in_memory() {
    let bytes = |name: &str| fs::read(fixture("smolvlm").join(name)).unwrap();
    let projector = ModelFiles::new("given").with_bytes(PROJECTOR, bytes(PROJECTOR));
    let apart = ModelBuilder::from_bytes(bytes("model.gguf")).projector_files(projector.clone());
    let together = ModelBuilder::from_files(projector.with_bytes("model.gguf", bytes("model.gguf")));
    for builder in [apart, together] {
        assert_matches(builder.backend(Backend::Cpu), "smolvlm", TOLERANCE);
    }
}

#[test]
fn a_model_without_a_usable_tower_still_loads_and_says_why() {
    assert_takes_no_images(builder("../models/llama/model.gguf"), "images are supported for");
    assert_takes_no_images(builder(folder_of(&[("model.gguf", "qwen35/model.gguf")]).path()), "no vision projector");
    assert_takes_no_images(builder(with_processor("smolvlm", json!({ "resample": 0 })).path()), "resample = 0");
    assert_takes_no_images(builder(with_processor("smolvlm", json!({ "image_std": 0 })).path()), "out of range");
}

#[test]
fn a_given_projector_that_does_not_fit_fails_the_load() {
    let folder = TempDir::new().unwrap();
    let whole = fs::read(fixture("qwen35").join(PROJECTOR)).unwrap();
    let cut = folder.path().join(PROJECTOR);
    fs::write(&cut, &whole[..whole.len() - 100]).unwrap();
    for (model, projector, words) in [
        ("qwen35/model.gguf", fixture("smolvlm").join(PROJECTOR), "another family"),
        ("qwen35/model.gguf", fixture("qwen3-vl").join(PROJECTOR), "2 DeepStack layers, and the model has 0"),
        ("qwen35/model.gguf", fixture("qwen35/model.gguf"), "is not a vision projector"),
        ("qwen35/model.gguf", cut, "truncated"),
        ("qwen35/model.gguf", folder.path().join("absent.gguf"), "absent.gguf"),
        ("../models/llama/model.gguf", fixture("smolvlm").join(PROJECTOR), "takes no images"),
    ] {
        let error = builder(model).projector(projector).load().wait().unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[cfg(feature = "wgpu")]
#[test]
fn an_image_that_does_not_fit_the_gpu_goes_to_the_cpu_or_is_refused() {
    // It holds the model and one slice of an image, but not the four slices of the large one.
    const GPU_BYTES: u64 = 12 << 20;
    if !super::is_available(Backend::Wgpu) {
        return;
    }
    let folder = with_processor("qwen35", json!({ "size": { "shortest_edge": 1024, "longest_edge": 1 << 20 } }));
    let tower_on = |backend| {
        let mut builder = builder(folder.path()).backend(backend).without_self_check();
        builder.options.wgpu_memory = Some(GPU_BYTES);
        load(builder).vision().unwrap()
    };
    let pixels = |width, height| Vec::from_iter((0..4 * width * height).map(|index| (index % 251) as u8));
    let small = Image::from_rgba(64, 64, pixels(64, 64)).unwrap();
    let large = Image::from_rgba(1024, 512, pixels(1024, 512)).unwrap();

    let on_cpu = tower_on(Backend::Cpu);
    let automatic = tower_on(Backend::Auto);
    // A GPU rounds differently, so equal bits show where an image was encoded.
    let has_cpu_bits = |image| automatic.encode(image, 0).wait().unwrap() == on_cpu.encode(image, 0).wait().unwrap();
    assert!(has_cpu_bits(&large));
    assert!(!has_cpu_bits(&small));

    let error = tower_on(Backend::Wgpu).encode(&large, 0).wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert!(error.to_string().contains("max_image_tokens"), "{error}");
}
