//! Whole miniature models, on each back end.

mod batching;
mod chat;
mod converters;
mod damage;
#[cfg(feature = "encoders")]
mod encoders;
mod families;
#[cfg(feature = "grammar")]
mod formats;
mod gguf_editor;
#[cfg(all(feature = "encoders", not(target_family = "wasm")))]
mod hosting;
#[cfg(feature = "image")]
mod images;
mod layers;
mod logits;
mod long_rope;
mod penalties;
mod plans;
mod pressure;
mod refusals;
#[cfg(not(target_family = "wasm"))]
mod saving;
mod scoring;
mod sharing;
mod spans;
mod speculation;
#[cfg(not(target_family = "wasm"))]
mod split;
#[cfg(feature = "grammar")]
mod tools;
#[cfg(feature = "image")]
mod towers;

use std::{
    fmt::Display,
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
    Backend, DeviceInfo, Model, ModelBuilder, Wait,
    backend::Sampler,
    checkpoint::Reading,
    scheduler::{Request, Scheduler},
};

/// Says that this test does nothing. It writes past the harness, which hides what a passing test prints.
pub(crate) fn skip(why: impl Display) {
    writeln!(std::io::stderr(), "SKIPPED {}: {why}", std::thread::current().name().unwrap_or("a test")).unwrap();
}

/// Whether this machine has the back end. If not, the test says that it is skipped, or fails if `TOKMILL_REQUIRE` lists
/// the back end.
pub(crate) fn is_available(backend: Backend) -> bool {
    static DEVICES: LazyLock<Vec<DeviceInfo>> = LazyLock::new(|| block_on(crate::devices()));
    let Err(why) = &DEVICES.iter().find(|info| info.backend == backend).unwrap().device else { return true };
    let required = std::env::var("TOKMILL_REQUIRE").unwrap_or_default();
    assert!(!required.contains(&backend.to_string()), "{backend} is unavailable: {why}");
    skip(why);
    false
}

/// Makes of each `fn body(Backend)` a test for each back end, such as `body::cpu`.
macro_rules! on_each_backend {
    ($($body:ident),+ $(,)?) => {$(
        mod $body {
            $crate::tests::on_each_backend!($body if all(): cpu Cpu, wgpu Wgpu, cuda Cuda);
            $crate::tests::on_each_backend!($body if target_vendor = "apple": metal Metal);
        }
    )+};
    ($body:ident if $condition:meta: $($name:ident $backend:ident),+) => {$(
        #[test]
        #[cfg($condition)]
        fn $name() {
            if $crate::tests::is_available($crate::Backend::$backend) {
                super::$body($crate::Backend::$backend);
            }
        }
    )+};
}

pub(crate) use on_each_backend;

#[derive(Deserialize)]
pub(crate) struct Case {
    models: Vec<String>,
    pub tokens: Vec<u32>,
    recites: Option<Recital>,
}

#[derive(Deserialize)]
struct Recital {
    prompt: String,
    text: String,
}

/// `TOKMILL_FIXTURES` lets the tests run away from the checkout.
pub(crate) fn fixtures() -> PathBuf {
    let checkout = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures");
    std::env::var_os("TOKMILL_FIXTURES").map_or_else(checkout, PathBuf::from)
}

fn fixture(path: &str) -> PathBuf {
    fixtures().join("models").join(path)
}

pub(crate) fn case(name: &str) -> Case {
    serde_json::from_slice(&fs::read(fixture(name).join("case.json")).unwrap()).unwrap()
}

fn read_npy(path: &Path) -> Vec<f32> {
    // An npy file has 8 bytes of magic and version, and then the length of the rest of its header in 2 bytes.
    let file = fs::read(path).unwrap();
    let header_length = u16::from_le_bytes([file[8], file[9]]);
    bytemuck::pod_collect_to_vec(&file[10 + usize::from(header_length)..])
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

pub(crate) fn sequence(model: &Model) -> Scheduler {
    block_on(Scheduler::new(model.engine.clone(), model.engine.speculation, 1)).unwrap()
}

/// A model on a device that the test opens in its own way, and that checks its kernels if it `tunes`.
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub(crate) fn sequence_on<D: crate::backend::Device + 'static>(
    path: &str,
    tunes: bool,
    open: impl FnOnce(&[crate::weights::Stack]) -> crate::Result<std::sync::Arc<D>>,
) -> (std::sync::Arc<D>, Scheduler) {
    use crate::{
        backend::{Device, Effort, Tune, tune},
        engine::{Engine, Options, upload},
    };

    let builder = builder(path, Backend::Auto);
    let mut network =
        block_on(async { builder.network(&builder.files(crate::api::Need::Weights).await?, Reading::ToRun).await })
            .unwrap();
    let stacks = network.optimize(&[]);
    let device = open(&stacks).unwrap();
    let mut used: std::sync::Arc<dyn Device> = device.clone();
    if tunes {
        let request = Tune { graphs: vec![&network.trunk], effort: Effort::Load, rival_threads: None };
        used = block_on(tune(used, &request)).unwrap().0;
    }
    block_on(upload(&*used, &stacks, 1, &|_, _| Ok(()))).unwrap();
    let engine = std::sync::Arc::new(block_on(Engine::new(&network, used, &Options::default())).unwrap());
    (device, block_on(Scheduler::new(engine.clone(), engine.speculation, 1)).unwrap())
}

pub(crate) fn logits(sequence: &mut Scheduler, tokens: &[u32], chunk: usize) -> Vec<Vec<f32>> {
    let mut rows = Vec::new();
    sequence.begin_logits(tokens.to_vec());
    while rows.len() < tokens.len() {
        let logits = block_on(sequence.next_logits(chunk)).unwrap();
        rows.extend(logits.chunks_exact(sequence.vocabulary()).map(<[f32]>::to_vec));
    }
    rows
}

/// The `count` tokens after `prompt`, end tokens or not.
pub(crate) fn generate(sequence: &mut Scheduler, prompt: &[u32], count: usize, sampler: Sampler) -> Vec<u32> {
    sequence.begin(0, Request { stable: prompt.len() - 1, sampler, ..Request::greedy(prompt.to_vec(), count) });
    while !sequence[0].is_over() {
        block_on(sequence.advance()).unwrap();
    }
    assert!(sequence[0].failure.is_none(), "{:?}", sequence[0].failure);
    sequence[0].tokens()[prompt.len()..].to_vec()
}
