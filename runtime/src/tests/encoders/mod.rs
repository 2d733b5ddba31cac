//! Miniature embedders and rerankers.

mod loading;
mod results;

use std::collections::BTreeMap;

use serde_json::json;

use super::{refusals::assert_refused, *};
use crate::{
    Cancel, EmbedOptions, Embedder, Embedding, ErrorKind, ModelFiles, Quantization, Relevance, RerankOptions, Task,
    checkpoint::Files,
};

const EMBEDDERS: [&str; 4] = ["bert", "xlm-roberta", "qwen3-embedding", "embeddinggemma"];
const RERANKERS: [&str; 4] = ["bert-reranker", "xlm-roberta-reranker", "qwen3-reranker", "qwen3-classifier"];
/// For the distance between two vectors as a share of their length, and for the difference between two raw scores.
const TOLERANCE: f32 = 0.005;
/// In each case, this text is over the limit.
const LONG: usize = 2;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    name: String,
    models: Vec<String>,
    /// What replaces some files of the folder `hf`. Null removes one.
    files: BTreeMap<String, Value>,
    limit: usize,
    texts: Vec<String>,
    prompt_name: Option<String>,
    query: Option<String>,
    instruction: Option<String>,
    tokens: Vec<usize>,
    vectors: Vec<Vec<f32>>,
    scores: Vec<f32>,
    variants: Vec<Reference>,
}

fn path(name: &str) -> PathBuf {
    fixtures().join("encoders").join(name)
}

fn reference(case: &str) -> Reference {
    serde_json::from_slice(&fs::read(path(case).join("case.json")).unwrap()).unwrap()
}

fn on(backend: Backend, builder: ModelBuilder) -> ModelBuilder {
    builder.backend(backend).threads(NonZero::new(2).unwrap())
}

fn stored(name: &str) -> ModelBuilder {
    on(Backend::Cpu, Model::builder(path(name)))
}

/// The folder of a case in memory, with some files replaced.
fn changed<'a>(case: &str, changes: impl IntoIterator<Item = (&'a str, Value)>) -> ModelBuilder {
    fn add(files: &mut BTreeMap<String, Vec<u8>>, folder: &Path, prefix: &str) {
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let name = format!("{prefix}{}", entry.file_name().display());
            if entry.path().is_dir() {
                add(files, &entry.path(), &format!("{name}/"));
            } else {
                files.insert(name, fs::read(entry.path()).unwrap());
            }
        }
    }
    let mut files = BTreeMap::new();
    add(&mut files, &path(case).join("hf"), "");
    for (name, content) in changes {
        match content {
            Value::Null => files.remove(name),
            Value::String(text) => files.insert(name.into(), text.into()),
            json => files.insert(name.into(), json.to_string().into()),
        };
    }
    let files = files.into_iter().fold(ModelFiles::new(case), |files, (name, bytes)| files.with_bytes(name, bytes));
    on(Backend::Cpu, ModelBuilder::from_files(files))
}

fn with_key(case: &str, file: &str, key: &str, value: Value) -> ModelBuilder {
    let mut json: Value = serde_json::from_slice(&fs::read(path(case).join("hf").join(file)).unwrap()).unwrap();
    json[key] = value;
    changed(case, [(file, json)])
}

fn embedder(builder: ModelBuilder) -> Embedder {
    builder.load_embedder().wait().unwrap()
}

fn embed(embedder: &Embedder, texts: &[impl AsRef<str>]) -> Vec<Embedding> {
    embedder.embed(texts, &EmbedOptions::new()).wait().unwrap()
}

fn length(vector: impl IntoIterator<Item = f32>) -> f32 {
    vector.into_iter().map(|value| value * value).sum::<f32>().sqrt()
}

fn relative_distance(found: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(found.len(), expected.len());
    length(found.iter().zip(expected).map(|(found, expected)| found - expected)) / length(expected.iter().copied())
}
