//! Whole miniature models, on each back end.

mod chat;
mod logits;
mod plans;
mod refusals;
mod speculation;

use std::{
    fs,
    io::Write,
    num::NonZero,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use pollster::block_on;
use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    Backend, Model, ModelBuilder,
    backend::Sampler,
    session::{Request, Sequence},
};

/// Whether wgpu has an adapter. If not, the test says that it is skipped, or fails if a GPU was promised.
pub(crate) fn has_gpu() -> bool {
    static GPU: LazyLock<crate::Result<String>> = LazyLock::new(|| block_on(crate::devices()).remove(0).device);
    let Err(why) = &*GPU else { return true };
    assert!(std::env::var_os("TOKMILL_REQUIRE_GPU").is_none(), "wgpu is unavailable: {why}");
    // Past the harness, which hides what a passing test prints.
    writeln!(std::io::stderr(), "SKIPPED {}: {why}", std::thread::current().name().unwrap_or("a test")).unwrap();
    false
}

/// Makes of each `fn body(Backend)` the tests `body::cpu` and `body::wgpu`.
macro_rules! on_each_backend {
    ($($body:ident),+ $(,)?) => {$(
        mod $body {
            #[test]
            fn cpu() {
                super::$body($crate::Backend::Cpu);
            }

            #[test]
            fn wgpu() {
                if $crate::tests::has_gpu() {
                    super::$body($crate::Backend::Wgpu);
                }
            }
        }
    )+};
}

use on_each_backend;

#[derive(Deserialize)]
struct Case {
    models: Vec<String>,
    tokens: Vec<u32>,
    recites: Option<Recital>,
}

#[derive(Deserialize)]
struct Recital {
    prompt: String,
    text: String,
}

fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/models").join(path)
}

fn case(name: &str) -> Case {
    serde_json::from_slice(&fs::read(fixture(name).join("case.json")).unwrap()).unwrap()
}

pub(crate) fn builder(path: impl AsRef<Path>, backend: Backend) -> ModelBuilder {
    Model::builder(fixture("").join(path)).backend(backend).threads(NonZero::new(2).unwrap()).context(256)
}

pub(crate) fn load(builder: ModelBuilder) -> Model {
    block_on(builder.load()).unwrap()
}

/// A copy of a Hugging Face fixture, with `changes` merged into one of its JSON files.
fn edited(name: &str, file: &str, changes: Value) -> TempDir {
    let copy = TempDir::new().unwrap();
    for entry in fs::read_dir(fixture(name).join("hf")).unwrap().map(Result::unwrap) {
        fs::write(copy.path().join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap();
    }
    let path = copy.path().join(file);
    let mut json: Value = serde_json::from_slice(&fs::read(&path).unwrap_or(b"{}".into())).unwrap();
    json.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    fs::write(path, json.to_string()).unwrap();
    copy
}

pub(crate) fn sequence(model: &Model) -> Sequence {
    block_on(Sequence::new(model.engine.clone(), model.engine.speculation)).unwrap()
}

pub(crate) fn logits(sequence: &mut Sequence, tokens: &[u32], chunk: usize) -> Vec<Vec<f32>> {
    let mut rows = Vec::new();
    block_on(sequence.logits(tokens, chunk, |row| rows.push(row.to_vec()))).unwrap();
    rows
}

/// The `count` tokens after `prompt`, end tokens or not.
pub(crate) fn generate(sequence: &mut Sequence, prompt: &[u32], count: usize, sampler: Sampler) -> Vec<u32> {
    let request = Request { prompt: prompt.to_vec(), stable: prompt.len() - 1, max_tokens: count, sampler };
    block_on(sequence.begin(&request)).unwrap();
    while !sequence.is_full() {
        block_on(sequence.advance()).unwrap();
    }
    sequence.tokens()[prompt.len()..].to_vec()
}
