//! Seeded damage to each kind of header. `fuzz/` searches further.

use std::sync::Arc;

use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use serde_json::json;

use super::*;
use crate::{
    ErrorKind, GenerateOptions,
    api::Origin,
    source::{Folder, Location, Source},
    wait::BoxFuture,
};

const GGUF_FILES: &[&str] = &[
    "llama/model.gguf",
    "bonsai2/ptq1_0.gguf",
    "qwen38-flash-next/model.gguf",
    "gemma4-moe/model.gguf",
    "gpt-oss-mxfp4/model.gguf",
    "granite-hybrid/model.gguf",
    "lfm2-moe/model.gguf",
    "phi4-mini/model.gguf",
];
/// About the length of the longest header among those files.
const GGUF_HEADER_BYTES: usize = 14_000;
const FOLDERS: &[&str] = &[
    "llama",
    "gemma3",
    "qwen2-window",
    "qwen35-moe",
    "qwen38-flash-next",
    "gemma4",
    "gpt-oss-mxfp4",
    "granite-hybrid",
    "lfm2-moe",
    "ministral3-fp8",
    "phi4-mini",
    "qwen3-vl-moe",
];
/// Bytes that mostly keep a safetensors header valid JSON when they replace a digit.
const DIGIT_REPLACEMENTS: &[u8] = b"0123456789,-]F\xff";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, ..ProptestConfig::default() })]

    /// A damaged header may still describe a model. If it does, that model runs, or gives logits that are not finite.
    #[test]
    fn a_damaged_header_never_panics(
        path in select(GGUF_FILES),
        edits in prop::collection::vec((0..GGUF_HEADER_BYTES, odd_byte()), 1..4),
    ) {
        let mut file = fs::read(fixture(path)).unwrap();
        for (at, byte) in edits {
            file[at] = byte;
        }
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("model.gguf"), file).unwrap();
        assert_no_bug(folder.path());
    }

    #[test]
    fn a_damaged_safetensors_header_never_panics(
        name in select(FOLDERS),
        edits in prop::collection::vec((any::<Index>(), select(DIGIT_REPLACEMENTS)), 1..3),
    ) {
        let folder = edited(name, "config.json", json!({}));
        let path = folder.path().join("model.safetensors");
        let mut file = fs::read(&path).unwrap();
        let places = numbers_in_header(&file);
        for (at, byte) in edits {
            file[*at.get(&places)] = byte;
        }
        fs::write(path, file).unwrap();
        assert_no_bug(folder.path());
    }

    #[test]
    fn a_damaged_config_never_panics(
        name in select(FOLDERS),
        edits in prop::collection::vec((any::<Index>(), odd_value()), 1..3),
    ) {
        let folder = edited(name, "config.json", json!({}));
        let path = folder.path().join("config.json");
        let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        for (at, value) in edits {
            let mut leaves = leaves(&mut config);
            let chosen = at.index(leaves.len());
            *leaves[chosen] = value;
        }
        fs::write(path, config.to_string()).unwrap();
        assert_no_bug(folder.path());
    }
}

/// A folder of one file, which panics at any read outside it, even of no bytes.
#[derive(Clone)]
struct Strict(Vec<u8>);

impl Source for Strict {
    fn name(&self) -> &str {
        "model.gguf"
    }

    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn read<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> BoxFuture<'a, crate::Result<()>> {
        into.copy_from_slice(&self.0[offset as usize..][..into.len()]);
        Box::pin(async { Ok(()) })
    }
}

impl Folder for Strict {
    fn name(&self) -> &str {
        "the folder"
    }

    fn list(&self) -> crate::Result<Vec<String>> {
        Ok(vec!["model.gguf".into()])
    }

    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, crate::Result<Option<Arc<dyn Source>>>> {
        Box::pin(async move { Ok((file == "model.gguf").then(|| Arc::new(self.clone()) as _)) })
    }
}

#[test]
fn a_cut_file_is_refused_without_a_read_past_its_end() {
    let file = fs::read(fixture("gemma3/model.gguf")).unwrap();
    for tenths in 1..10 {
        let folder = Arc::new(Strict(file[..file.len() * tenths / 10].to_vec()));
        let error =
            block_on(ModelBuilder::new(Origin::Given(Location { folder, file: None })).backend(Backend::Cpu).load());
        let error = error.unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidModel && error.to_string().contains("truncated"), "{error}");
    }
}

/// Where a safetensors file has its header's length and digits. Most other changes only break the JSON.
fn numbers_in_header(file: &[u8]) -> Vec<usize> {
    const LENGTH_BYTES: usize = 8;
    let header_length = u64::from_le_bytes(file[..LENGTH_BYTES].try_into().unwrap()) as usize;
    (0..LENGTH_BYTES + header_length).filter(|&at| at < LENGTH_BYTES || file[at].is_ascii_digit()).collect()
}

fn odd_byte() -> impl Strategy<Value = u8> {
    prop_oneof![Just(0), Just(1), Just(255), any::<u8>()]
}

fn odd_value() -> impl Strategy<Value = Value> {
    let odd = json!([0, 1, 2, 3, 33, -1, 0.5, 1e38, 4_294_967_295_u64, u64::MAX, null, true, "", [], [0], {}]);
    select(odd.as_array().unwrap().clone())
}

fn leaves(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Object(members) => members.values_mut().flat_map(leaves).collect(),
        Value::Array(items) => items.iter_mut().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}

/// Loads and runs the model. It may be refused, but not with the error that reports a bug of ours.
fn assert_no_bug(model: &Path) {
    let outcome = block_on(async {
        let mut session = builder(model, Backend::Cpu).load().await?.session().await?;
        session.complete("the lamp", &GenerateOptions::new().max_tokens(2))?.text().await
    });
    assert!(!outcome.as_ref().is_err_and(|error| error.to_string().contains("bug")), "{outcome:?}");
}
