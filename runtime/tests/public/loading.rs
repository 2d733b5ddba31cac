//! Loading from bytes and readers, and what can be learnt about a model before it loads.

use std::{
    error::Error as _,
    fs, future, io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
};

use serde_json::Value;
use tokmill::{KvCache, ModelFiles, Progress, RangeReader, Stage};

use super::*;

const TOKENS: [u32; 5] = [5, 17, 40, 41, 17];

fn bytes(path: &str) -> Vec<u8> {
    fs::read(fixture(path)).unwrap()
}

fn config() -> Value {
    serde_json::from_slice(&bytes("qwen3/hf/config.json")).unwrap()
}

#[track_caller]
fn assert_same_model(given: ModelBuilder, path: &str) {
    assert!(all_logits(&load(on_cpu(given)), &TOKENS) == all_logits(&load(builder(path)), &TOKENS), "{path}");
}

/// A reader that is never ready at its first poll, and that counts the bytes that it gives.
struct SlowReader {
    bytes: Vec<u8>,
    given: Arc<AtomicUsize>,
}

impl RangeReader for SlowReader {
    fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    async fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut has_yielded = false;
        future::poll_fn(|context| {
            if has_yielded {
                return Poll::Ready(());
            }
            has_yielded = true;
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
        buffer.copy_from_slice(&self.bytes[offset as usize..][..buffer.len()]);
        self.given.fetch_add(buffer.len(), Relaxed);
        Ok(())
    }
}

struct FailingReader(fn() -> io::Error);

impl RangeReader for FailingReader {
    fn size(&self) -> u64 {
        1000
    }

    async fn read_at(&self, _: u64, _: &mut [u8]) -> io::Result<()> {
        Err(self.0())
    }
}

#[test]
fn bytes_load_as_the_file_does() {
    // The second model goes on reading its n-gram table while it runs.
    for path in [GGUF, "qwen38-flash-next/model.gguf"] {
        assert_same_model(ModelBuilder::from_bytes(bytes(path)), path);
    }
}

#[test]
fn a_folder_loads_through_async_readers_and_inspecting_it_reads_few_bytes() {
    let given = Arc::new(AtomicUsize::new(0));
    let mut files = ModelFiles::new("the folder");
    for entry in fs::read_dir(fixture(FOLDER)).unwrap().map(Result::unwrap) {
        let reader = SlowReader { bytes: fs::read(entry.path()).unwrap(), given: given.clone() };
        files = files.with_reader(entry.file_name().into_string().unwrap(), reader);
    }
    let builder = ModelBuilder::from_files(files);
    builder.inspect().wait().unwrap();
    assert!(given.load(Relaxed) < bytes("qwen3/hf/model.safetensors").len() / 10);

    assert!(load(on_cpu(builder.clone())).has_chat_template());
    assert_same_model(builder, FOLDER);
}

/// The first file of a split model: the settings of `whole` with `split.count` set to 2, and no tensors.
fn first_shard(whole: &[u8]) -> Vec<u8> {
    const U16_TYPE: u32 = 2;
    const KEY: &str = "split.count";
    let (magic_and_version, rest) = whole.split_at(8);
    let (counts, settings) = rest.split_at(16);
    let setting_count = u64::from_le_bytes(counts[8..].try_into().unwrap());

    let mut shard = magic_and_version.to_vec();
    shard.extend(0u64.to_le_bytes());
    shard.extend((setting_count + 1).to_le_bytes());
    shard.extend((KEY.len() as u64).to_le_bytes());
    shard.extend(KEY.bytes());
    shard.extend(U16_TYPE.to_le_bytes());
    shard.extend(2u16.to_le_bytes());
    shard.extend(settings);
    shard
}

#[test]
fn a_split_gguf_loads_from_its_files_and_a_missing_one_is_named() {
    let first = ModelFiles::new("the download").with_bytes("m-00001-of-00002.gguf", first_shard(&bytes(GGUF)));
    assert_error(&first.check_complete().wait().unwrap_err(), ErrorKind::NotFound, "m-00002-of-00002.gguf");

    let both = first.with_bytes("m-00002-of-00002.gguf", bytes(GGUF));
    both.check_complete().wait().unwrap();
    assert_same_model(ModelBuilder::from_files(both), GGUF);
}

#[test]
fn a_draft_head_can_be_given_as_a_file_of_any_name() {
    let head = ModelFiles::new("the head").with_bytes("blob", bytes("bonsai2/mtp.gguf"));
    let model = load(on_cpu(ModelBuilder::from_bytes(bytes("bonsai2/trunk.gguf"))).draft_model_files(head));
    let mut session = model.session().wait().unwrap();
    let mut reply = session.complete("The keeper climbs", &up_to(30)).unwrap();
    assert!(reply.text().wait().unwrap().starts_with(" the tower at dusk"));
    assert!(reply.usage().accepted > 0);
}

#[test]
fn bytes_that_are_cut_short_or_absent_are_refused() {
    let mut cut = bytes(GGUF);
    cut.truncate(cut.len() - 1000);
    let files = ModelFiles::new("cut").with_bytes("model.gguf", cut);
    assert_error(&files.check_complete().wait().unwrap_err(), ErrorKind::InvalidModel, "truncated");

    let refusal = |builder| on_cpu(builder).load().wait().unwrap_err();
    assert_error(&refusal(ModelBuilder::from_files(files)), ErrorKind::InvalidModel, "truncated");
    assert_error(&refusal(ModelBuilder::from_bytes(b"")), ErrorKind::InvalidModel, "empty");
    assert_error(&refusal(ModelBuilder::from_files(ModelFiles::new("nothing"))), ErrorKind::NotFound, "nothing");
}

#[test]
fn a_readers_error_reaches_the_caller() {
    let failure = |make| {
        let files = ModelFiles::new("remote").with_reader("far.gguf", FailingReader(make));
        ModelBuilder::from_files(files).load().wait().unwrap_err()
    };
    let plain = failure(|| io::Error::new(io::ErrorKind::TimedOut, "too slow"));
    assert_error(&plain, ErrorKind::Io, "far.gguf: too slow");
    assert_eq!(plain.source().unwrap().downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::TimedOut);

    let own = failure(|| io::Error::other(Error::new(ErrorKind::Download, "the link has expired")));
    assert_eq!(own.kind(), ErrorKind::Download);
    assert_eq!(own.to_string(), "the link has expired");
}

#[test]
fn inspecting_tells_what_the_config_and_the_headers_say() {
    let config = config();
    for (path, format) in [(GGUF, "GGUF"), (FOLDER, "safetensors")] {
        let info = builder(path).inspect().wait().unwrap();
        assert_eq!(info.format, format);
        assert_eq!(info.architecture, "qwen3");
        assert_eq!(info.layers, config["num_hidden_layers"]);
        assert_eq!(info.width, config["hidden_size"]);
        assert_eq!(info.kv_heads, config["num_key_value_heads"]);
        assert_eq!(info.vocabulary, config["vocab_size"]);
        let values: u64 = info.tensors.iter().map(|tensor| tensor.shape.iter().product::<u64>()).sum();
        assert_eq!(info.parameters, values);
    }
}

/// The bytes of f16 keys and values that one token of context takes.
fn cache_bytes_per_token() -> u64 {
    let config = config();
    let setting = |key: &str| config[key].as_u64().unwrap();
    let padded_width = setting("head_dim").next_multiple_of(32);
    2 * 2 * setting("num_hidden_layers") * setting("num_key_value_heads") * padded_width
}

#[test]
fn the_estimate_is_what_is_uploaded_and_what_a_cache_holds() {
    let (report, reports) = mpsc::channel();
    let model = builder(FOLDER).on_progress(move |progress| report.send(progress).unwrap());
    let estimate = |model: ModelBuilder| model.estimate().wait().unwrap();
    let short = estimate(model.clone());
    let long = estimate(model.clone().context(CONTEXT + 1000));
    assert!(reports.try_recv().is_err());
    assert_eq!(short.context, CONTEXT);
    assert_eq!(long.total() - short.total(), 1000 * cache_bytes_per_token());
    assert!(estimate(model.clone().kv_cache(KvCache::Q8_0)).session < short.session);

    load(model);
    let Progress { stage, total, .. } = reports.recv().unwrap();
    assert_eq!(stage, Stage::Upload);
    assert_eq!(total, short.weights);
}

#[test]
fn ternary_weights_count_for_more_on_the_cpu() {
    let model = builder("bonsai2/ptq1_0.gguf");
    let on = |backend| model.clone().backend(backend).estimate().wait().unwrap().weights;
    assert_eq!(on(Backend::Cpu), model.dry_run().wait().unwrap().weight_bytes);
    assert_eq!(on(Backend::Auto), on(Backend::Cpu));
    let on_a_gpu = on(Backend::Wgpu);
    assert!((on_a_gpu + 1..=on_a_gpu * 34 / 28).contains(&on(Backend::Cpu)));
}

#[test]
fn a_dry_run_names_the_back_end_and_the_memory() {
    let found = builder(FOLDER).dry_run().wait().unwrap();
    assert_eq!(found.backend.unwrap(), Backend::Cpu);
    assert_eq!(found.context, CONTEXT);
    assert_eq!(found.weight_bytes, builder(FOLDER).estimate().wait().unwrap().weights);
    assert_eq!(found.state_bytes, CONTEXT as u64 * cache_bytes_per_token());

    let absent = if cfg!(target_vendor = "apple") { Backend::Cuda } else { Backend::Metal };
    let found = builder(FOLDER).backend(absent).dry_run().wait().unwrap();
    assert_eq!(found.backend.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[test]
fn the_default_context_is_the_trained_one_as_far_as_the_budget_holds_it() {
    const TRAINED: usize = 1 << 20;
    let folder = tempfile::tempdir().unwrap();
    for file in ["model.safetensors", "tokenizer.json"] {
        fs::copy(fixture(FOLDER).join(file), folder.path().join(file)).unwrap();
    }
    let mut config: Value = serde_json::from_slice(&fs::read(fixture(FOLDER).join("config.json")).unwrap()).unwrap();
    config["max_position_embeddings"] = TRAINED.into();
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    let model = Model::builder(folder.path()).backend(Backend::Cpu);
    assert_eq!(model.estimate().wait().unwrap().context, TRAINED);

    let budget = 10_000 * cache_bytes_per_token();
    let model = model.cache_memory(budget);
    let context = load(model.clone()).context();
    assert!((9800..=10_000).contains(&context), "{context}");
    assert!((context..=10_000).contains(&model.estimate().wait().unwrap().context));
    let found = model.dry_run().wait().unwrap();
    assert_eq!(found.context, context);
    assert!(found.state_bytes <= budget);

    assert_eq!(model.clone().context(20_000).load().wait().unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(model.cache_memory(0).load().wait().unwrap_err().kind(), ErrorKind::InvalidInput);
}
