//! Seeded damage to each kind of header. `fuzz/` searches further.

use std::sync::Arc;

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::{
    ErrorKind, GenerateOptions,
    api::Origin,
    source::{Folder, Location, Source},
    wait::BoxFuture,
};

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 400, ..ProptestConfig::default() })]

    /// A damaged header may still describe a model. If it does, that model runs, or gives logits that are not finite.
    #[test]
    fn a_damaged_header_never_panics(
        path in prop::sample::select(&["llama/model.gguf", "bonsai2/ptq1_0.gguf", "qwen38-flash-next/model.gguf"][..]),
        edits in prop::collection::vec((0..14_000usize, prop_oneof![Just(0), Just(1), Just(255), any::<u8>()]), 1..4),
    ) {
        let (folder, mut file) = (TempDir::new().unwrap(), fs::read(fixture(path)).unwrap());
        edits.into_iter().for_each(|(at, byte)| file[at] = byte);
        fs::write(folder.path().join("model.gguf"), file).unwrap();
        assert_no_bug(folder.path());
    }

    #[test]
    fn a_damaged_safetensors_header_never_panics(
        name in prop::sample::select(&FOLDERS[..]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&b"0123456789,-]F\xff"[..])), 1..3),
    ) {
        let folder = edited(name, "config.json", json!({}));
        let mut file = fs::read(folder.path().join("model.safetensors")).unwrap();
        // Most other changes only break the JSON.
        let header = 8 + u64::from_le_bytes(file[..8].try_into().unwrap()) as usize;
        let places: Vec<_> = (0..header).filter(|&at| at < 8 || file[at].is_ascii_digit()).collect();
        edits.into_iter().for_each(|(at, byte)| file[*at.get(&places)] = byte);
        fs::write(folder.path().join("model.safetensors"), file).unwrap();
        assert_no_bug(folder.path());
    }

    #[test]
    fn a_damaged_config_never_panics(
        name in prop::sample::select(&FOLDERS[..]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), odd_value()), 1..3),
    ) {
        let folder = edited(name, "config.json", json!({}));
        let mut config: Value = serde_json::from_slice(&fs::read(folder.path().join("config.json")).unwrap()).unwrap();
        for (at, value) in edits {
            let mut members = leaves(&mut config);
            *members.swap_remove(at.index(members.len())) = value;
        }
        fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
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

const FOLDERS: [&str; 5] = ["llama", "gemma3", "qwen2-window", "qwen35-moe", "qwen38-flash-next"];

fn odd_value() -> impl Strategy<Value = Value> {
    let odd = json!([0, 1, 2, 3, 33, -1, 0.5, 1e38, 4_294_967_295_u64, u64::MAX, null, true, "", [], [0], {}]);
    prop::sample::select(odd.as_array().unwrap().clone())
}

fn leaves(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Object(members) => members.values_mut().flat_map(leaves).collect(),
        Value::Array(items) => items.iter_mut().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}

fn assert_no_bug(model: &Path) {
    let outcome = block_on(async {
        let mut session = builder(model, Backend::Cpu).load().await?.session().await?;
        session.complete("the lamp", &GenerateOptions::new().max_tokens(2))?.text().await
    });
    assert!(!outcome.as_ref().is_err_and(|error| error.to_string().contains("bug")), "{outcome:?}");
}
