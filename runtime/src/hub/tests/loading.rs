//! Real models through the public API: what is refused, and how early.

use std::num::NonZero;

use super::*;
use crate::{Backend, Error, Model, ModelBuilder, Wait, hub::settings::TEST_SETTINGS, tests::fixtures};

const WEIGHTS: &str = "model.safetensors";
/// Padding makes the weights far longer than anything that a reader of headers takes.
const PADDING_BYTES: usize = 2 << 20;
const MAX_HEADER_BYTES: usize = 1 << 20;

fn miniature(path: &str) -> Vec<u8> {
    let mut bytes = fs::read(fixtures().join("models").join(path)).unwrap();
    if mock::is_lfs(path) {
        bytes.resize(bytes.len() + PADDING_BYTES, 0);
    }
    bytes
}

/// `bytes` with each `old` replaced by `new`, which is as long.
fn replaced(mut bytes: Vec<u8>, old: &[u8], new: &[u8]) -> Vec<u8> {
    let header_bytes = bytes.len().min(64 << 10);
    let starts: Vec<_> = (0..header_bytes).filter(|&start| bytes[start..].starts_with(old)).collect();
    assert!(!starts.is_empty());
    for start in starts {
        bytes[start..][..old.len()].copy_from_slice(new);
    }
    bytes
}

/// The miniature's GGUF file, whose first matrix of queries claims the type Q4_0_4_4.
fn gguf_of_unknown_type() -> Vec<u8> {
    const NAME: &[u8] = b"blk.0.attn_q.weight";
    const RANK_AND_SHAPE_BYTES: usize = 4 + 2 * 8;
    let mut bytes = miniature("qwen3/model.gguf");
    let entry = bytes.windows(NAME.len()).position(|window| window == NAME).unwrap();
    bytes[entry + NAME.len() + RANK_AND_SHAPE_BYTES] = 31;
    bytes
}

impl Fixture {
    fn with_folder() -> Self {
        let fixture = Self::new(&[]);
        for file in names_in(&fixtures().join("models/qwen3/hf")) {
            fixture.hub.push(&file, miniature(&format!("qwen3/hf/{file}")));
        }
        fixture
    }

    fn with_gguf(bytes: Vec<u8>) -> Self {
        let fixture = Self::new(&[]);
        fixture.hub.push(GGUF, bytes);
        fixture
    }

    fn builder(&self, name: &str) -> ModelBuilder {
        TEST_SETTINGS.set(Some(self.settings.clone()));
        Model::builder(name).backend(Backend::Cpu).threads(NonZero::<usize>::MIN).context(32)
    }

    fn load(&self) -> Result<Model> {
        self.builder(REPO).load().wait()
    }

    fn main(&self) -> String {
        fs::read_to_string(self.folder().join("refs/main")).unwrap()
    }

    #[track_caller]
    fn assert_read_only_headers(&self) {
        for request in self.hub.requests().iter().filter(|request| mock::is_lfs(&request.path)) {
            assert!(request.end.is_some_and(|end| end <= MAX_HEADER_BYTES), "{}", request.path);
        }
        assert!(names_in(self.home.path()).is_empty());
    }

    #[track_caller]
    fn assert_refused_early(&self, words: &str) {
        let error = self.load().unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
        let inspected: Error = self.builder(REPO).inspect().wait().and_then(|model| model.memory).unwrap_err();
        assert!(inspected.kind() == error.kind() && inspected.to_string().contains(words), "{inspected}");
        self.assert_read_only_headers();
    }
}

#[test]
fn a_folder_that_cannot_load_is_refused_before_its_weights() {
    for (file, old, new, words) in [
        ("config.json", "\"qwen3\"", "\"stone\"", "architecture stone"),
        ("config.json", "\"silu\"", "\"tanh\"", "tanh"),
        ("tokenizer.json", "\"Split\"", "\"Slice\"", "Slice"),
        (WEIGHTS, "layers.1.mlp.up_proj", "layers.1.mlp.xx_proj", "up_proj.weight is missing"),
        (WEIGHTS, "\"BF16\"", "\"UI16\"", "unsupported type UI16"),
    ] {
        let fixture = Fixture::with_folder();
        fixture.hub.push(file, replaced(miniature(&format!("qwen3/hf/{file}")), old.as_bytes(), new.as_bytes()));
        fixture.assert_refused_early(words);
    }
    let fixture = Fixture::with_folder();
    fixture.hub.remove("tokenizer.json");
    fixture.assert_refused_early("no tokenizer.json");
}

#[test]
fn a_gguf_file_that_cannot_load_is_refused_before_its_weights() {
    for (old, new, words) in [
        ("qwen3", "stone", "architecture stone"),
        ("gpt2", "xyz2", "xyz2"),
        ("blk.1.ffn_up", "blk.1.ffn_xx", "blk.1.ffn_up.weight is missing"),
    ] {
        let bytes = replaced(miniature("qwen3/model.gguf"), old.as_bytes(), new.as_bytes());
        Fixture::with_gguf(bytes).assert_refused_early(words);
    }
    Fixture::with_gguf(gguf_of_unknown_type()).assert_refused_early("Q4_0_4_4");
}

/// The first file of a split model: the settings of `whole` with `split.count` set to 2, and no tensors.
fn first_shard(whole: &[u8]) -> Vec<u8> {
    const KEY: &[u8] = b"split.count";
    const U16_TYPE: u32 = 2;
    let key_count = u64::from_le_bytes(whole[16..24].try_into().unwrap());
    let counts = [0, key_count + 1, KEY.len() as u64].map(u64::to_le_bytes);
    [&whole[..8], counts.as_flattened(), KEY, &U16_TYPE.to_le_bytes(), &2_u16.to_le_bytes(), &whole[24..]].concat()
}

#[test]
fn every_shard_is_judged_before_the_first_is_fetched() {
    let fixture = Fixture::new(&[]);
    fixture.hub.push("Q8_0/m-00001-of-00002.gguf", first_shard(&miniature("qwen3/model.gguf")));
    fixture.hub.push("Q8_0/m-00002-of-00002.gguf", gguf_of_unknown_type());
    fixture.assert_refused_early("m-00002-of-00002.gguf: tensor blk.0.attn_q.weight");

    fixture.hub.push("Q8_0/m-00002-of-00002.gguf", miniature("qwen3/model.gguf"));
    fixture.builder("https://huggingface.co/acme/tiny/tree/main/Q8_0").load().wait().unwrap();
}

#[test]
fn a_back_end_that_is_absent_is_refused_before_the_weights() {
    let fixture = Fixture::with_folder();
    let absent = if cfg!(target_vendor = "apple") { Backend::Cuda } else { Backend::Metal };
    assert_eq!(fixture.builder(REPO).backend(absent).load().wait().unwrap_err().kind(), ErrorKind::Unavailable);
    fixture.assert_read_only_headers();
}

#[test]
fn a_draft_head_that_does_not_fit_is_refused_before_the_model_is_fetched() {
    let fixture = Fixture::with_gguf(miniature("qwen3/model.gguf"));
    fixture.hub.push("mtp-tiny.gguf", miniature("llama/model.gguf"));
    let error = fixture.builder(REPO).draft_model(REPO).load().wait().unwrap_err();
    assert!(error.to_string().contains("mtp-tiny.gguf holds no MTP head"), "{error}");
    fixture.assert_read_only_headers();
}

#[test]
fn questions_about_a_model_share_one_reading_of_its_headers() {
    let fixture = Fixture::with_folder();
    let builder = fixture.builder(REPO);
    let memory = builder.inspect().wait().unwrap().memory.unwrap();
    let requests = fixture.hub.requests().len();
    assert_eq!(builder.dry_run().wait().unwrap().weight_bytes, memory.weights);
    assert_eq!(fixture.hub.requests().len(), requests);
    fixture.assert_read_only_headers();

    let local = fixtures().join("models/qwen3/hf");
    assert_eq!(fixture.builder(local.to_str().unwrap()).estimate().wait().unwrap(), memory);
}

#[test]
fn what_the_check_has_read_is_not_fetched_again() {
    let fixture = Fixture::with_folder();
    fixture.load().unwrap();
    for file in names_in(&fixtures().join("models/qwen3/hf")) {
        let size = miniature(&format!("qwen3/hf/{file}")).len();
        let requests = fixture.hub.requests().into_iter().filter(|request| request.path.ends_with(&format!("/{file}")));
        assert_eq!(requests.map(|request| request.end.unwrap_or(size) - request.offset).sum::<usize>(), size, "{file}");
    }
}

#[test]
fn a_new_revision_replaces_the_cached_one_only_if_it_loads() {
    let mut fixture = Fixture::with_folder();
    fixture.load().unwrap();
    let good = fixture.hub.commit();

    let config = miniature("qwen3/hf/config.json");
    fixture.hub.push("config.json", replaced(config.clone(), b"\"qwen3\"", b"\"stone\""));
    fixture.load().unwrap();
    fixture.builder(REPO).load_tokenizer().wait().unwrap();
    fixture.load().unwrap();
    assert_eq!(fixture.main(), good);
    fixture.settings.offline = true;
    fixture.load().unwrap();

    fixture.settings.offline = false;
    fixture.hub.push("config.json", config);
    fixture.load().unwrap();
    assert_eq!(fixture.main(), fixture.hub.commit());
}

#[test]
fn a_revision_that_is_fetched_for_its_tokenizer_is_still_checked() {
    let fixture = Fixture::with_gguf(miniature("qwen3/model.gguf"));
    fixture.load().unwrap();
    let good = fixture.hub.commit();
    fixture.hub.push(GGUF, gguf_of_unknown_type());
    fixture.builder(REPO).load_tokenizer().wait().unwrap();
    fixture.load().unwrap();
    assert_eq!(fixture.main(), good);
}

#[test]
fn a_commit_that_was_asked_for_by_its_hash_does_not_stand_in_for_main() {
    let fixture = Fixture::with_gguf(miniature("qwen3/model.gguf"));
    fixture.builder(&format!("{REPO}@{}", fixture.hub.commit())).load().wait().unwrap();
    fixture.hub.push(GGUF, gguf_of_unknown_type());
    assert_eq!(fixture.load().unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn a_mirrors_address_is_a_name_and_any_other_url_is_explained() {
    let fixture = Fixture::with_gguf(miniature("qwen3/model.gguf"));
    let url = &fixture.hub.url;
    fixture.builder(&format!("{url}/{REPO}/resolve/main/{GGUF}?download=true")).load().wait().unwrap();
    let error = fixture.builder(&format!("{url}/datasets/{REPO}")).load().wait().unwrap_err();
    assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains("is not a hub name"), "{error}");
}

#[cfg(feature = "encoders")]
#[test]
fn an_embedder_comes_with_its_subfolders_and_then_loads_offline() {
    let folder = fixtures().join("encoders/embeddinggemma/hf");
    let mut fixture = Fixture::new(&["onnx/model.onnx", "2_Dense/pytorch_model.bin"]);
    for name in names_in(&folder) {
        let inner = if folder.join(&name).is_dir() { names_in(&folder.join(&name)) } else { Vec::new() };
        let paths =
            if inner.is_empty() { vec![name] } else { inner.iter().map(|file| format!("{name}/{file}")).collect() };
        for path in paths {
            fixture.hub.push(&path, fs::read(folder.join(&path)).unwrap());
        }
    }
    let embed = |builder: ModelBuilder| {
        builder.load_embedder().wait().unwrap().embed(&["a"], &crate::EmbedOptions::new()).wait().unwrap()
    };
    let expected = embed(fixture.builder(folder.to_str().unwrap()));

    assert_eq!(fixture.builder(REPO).task().wait().unwrap(), crate::Task::Embed);
    assert_eq!(fixture.load().unwrap_err().kind(), ErrorKind::InvalidInput);
    fixture.assert_read_only_headers();
    assert_eq!(embed(fixture.builder(REPO)), expected);
    let is_other_copy = |request: &Request| request.path.ends_with(".bin") || request.path.ends_with(".onnx");
    assert!(!fixture.hub.requests().iter().any(is_other_copy));
    fixture.settings.offline = true;
    assert_eq!(embed(fixture.builder(REPO)), expected);
}
