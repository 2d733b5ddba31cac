//! Embedders and rerankers, against sentence-transformers.

use std::collections::BTreeMap;

use serde_json::json;

use super::*;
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

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: crate::Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?} is no {kind:?} about {cause}");
}

fn assert_matches(builder: ModelBuilder, expected: &Reference, label: &str) {
    let mut errors = Vec::new();
    let mut counts = Vec::new();
    if let Some(query) = &expected.query {
        let reranker = builder.load_reranker().wait().expect(label);
        assert_eq!(reranker.max_tokens(), expected.limit, "{label}");
        let options = expected.instruction.iter().fold(RerankOptions::new(), RerankOptions::instruction);
        let found = reranker.score(query, &expected.texts, &options).wait().expect(label);
        for (Relevance { logit, score, tokens, dropped_tokens }, expected) in found.into_iter().zip(&expected.scores) {
            assert!(((score / (1.0 - score)).ln() - logit).abs() < 1e-3, "{label}: {score} for {logit}");
            errors.push((logit - expected).abs());
            counts.push((tokens, dropped_tokens));
        }
    } else {
        let embedder = builder.load_embedder().wait().expect(label);
        assert_eq!(embedder.dimensions(), expected.vectors[0].len(), "{label}");
        let options = expected.prompt_name.iter().fold(EmbedOptions::new(), EmbedOptions::prompt_name);
        let found = embedder.embed(&expected.texts, &options).wait().expect(label);
        for (Embedding { vector, tokens, dropped_tokens }, expected) in found.into_iter().zip(&expected.vectors) {
            errors.push(relative_distance(&vector, expected));
            counts.push((tokens, dropped_tokens));
        }
    }
    assert_eq!(Vec::from_iter(counts.iter().map(|(tokens, _)| *tokens)), expected.tokens, "{label}");
    for (tokens, dropped) in counts {
        assert_eq!(dropped > 0, tokens == expected.limit, "{label}: {dropped} tokens were dropped");
    }
    assert!(errors.iter().all(|&error| error < TOLERANCE), "{label}: {errors:?}");
}

#[test]
fn every_file_and_variant_matches_its_reference() {
    for case in EMBEDDERS.into_iter().chain(RERANKERS) {
        let expected = reference(case);
        for model in &expected.models {
            let name = format!("{case}/{model}");
            // GGUF does not record a limit below what the model was trained for.
            let builder = if model == "hf" { stored(&name) } else { stored(&name).context(expected.limit) };
            assert_matches(builder, &expected, &name);
        }
        for variant in &expected.variants {
            let changes = variant.files.iter().map(|(name, content)| (name.as_str(), content.clone()));
            assert_matches(changed(case, changes), variant, &format!("{case}, {}", variant.name));
        }
    }
}

/// Between them, these have all the ops that embedders and rerankers use.
fn models_match_their_references(backend: Backend) {
    for case in ["xlm-roberta", "embeddinggemma", "qwen3-reranker"] {
        assert_matches(stored(&format!("{case}/hf")).backend(backend).without_self_check(), &reference(case), case);
    }
}

fn a_vector_has_the_same_bits_among_any_neighbours(backend: Backend) {
    let texts = reference("bert").texts;
    for model in ["bert/hf", "embeddinggemma/model.gguf"] {
        let embedder = embedder(stored(model).backend(backend).without_self_check().context(48));
        let alone: Vec<_> = texts.iter().flat_map(|text| embed(&embedder, &[text])).collect();
        // They take more than one step, and each text lies at several offsets.
        let order: Vec<_> = (0..40).map(|index| index * 3 % texts.len()).collect();
        let together = embed(&embedder, &Vec::from_iter(order.iter().map(|&index| &texts[index])));
        assert_eq!(together, Vec::from_iter(order.iter().map(|&index| alone[index].clone())), "{model}");
    }
}

on_each_backend!(models_match_their_references, a_vector_has_the_same_bits_among_any_neighbours);

#[test]
fn many_texts_keep_their_order() {
    let embedder = embedder(stored("qwen3-embedding/hf"));
    let texts: Vec<_> = (0..1100).map(|index| ["a", "b", "c"][index % 3]).collect();
    let found = embed(&embedder, &texts);
    assert!(found.len() == texts.len() && found[0] != found[1] && found[1] != found[2]);
    assert!(found.iter().enumerate().all(|(index, embedding)| *embedding == found[index % 3]));
    assert!(embed(&embedder, &texts[..0]).is_empty());
}

#[test]
fn plans_have_merged_projections_in_f16() {
    let output_types = |step: &crate::unstable::Dispatch| -> Vec<_> {
        json!(step)["outputs"].as_array().unwrap().iter().map(|output| output["type"].clone()).collect()
    };
    for (model, layers, gated) in [("bert/model.gguf", 2, 0), ("embeddinggemma/model.gguf", 6, 6)] {
        let plan = crate::unstable::encoder_plan(&stored(model)).wait().unwrap().unwrap();
        let reading = |stem| plan.iter().filter(move |step| step.weights.iter().any(|name| name.contains(stem)));
        assert_eq!(reading("attn_q.").count(), layers);
        for qkv in reading("attn_q.") {
            assert_eq!(qkv.weights.len(), 3, "{qkv:?}");
            assert_eq!(output_types(qkv), ["f16"; 3]);
        }
        let fused = reading("ffn_gate").filter(|step| step.weights.len() == 2 && output_types(step) == ["f16"]);
        assert_eq!(fused.count(), gated);
    }
}

#[test]
fn dimensions_shorten_and_renormalise() {
    let expected = reference("xlm-roberta");
    let options = EmbedOptions::new().dimensions(7);
    let found = embedder(stored("xlm-roberta/hf")).embed(&expected.texts[..1], &options).wait().unwrap();
    let start = &expected.vectors[0][..7];
    let unit: Vec<_> = start.iter().map(|value| value / length(start.iter().copied())).collect();
    assert!(relative_distance(&found[0].vector, &unit) < TOLERANCE);
}

#[test]
fn token_ids_give_the_vectors_of_their_texts() {
    let embedder = embedder(stored("bert/hf"));
    let texts = reference("bert").texts;
    let expected = embed(&embedder, &texts);
    assert_eq!(expected[LONG].dropped_tokens, embedder.tokenizer().encode(&texts[LONG], true).unwrap().len() - 48);
    for has_special_tokens in [false, true] {
        let encode = |text: &String| embedder.tokenizer().encode(text, has_special_tokens).unwrap();
        let tokens: Vec<_> = texts.iter().map(encode).collect();
        assert_eq!(embedder.embed_tokens(&tokens, &EmbedOptions::new()).wait().unwrap(), expected);
    }
}

#[test]
fn quantising_saves_memory_and_changes_little() {
    let expected = reference("bert");
    let quantized = stored("bert/hf").quantize(Quantization::Q8_0);
    assert!(quantized.estimate().wait().unwrap().weights < stored("bert/hf").estimate().wait().unwrap().weights);
    for (found, expected) in embed(&embedder(quantized), &expected.texts).iter().zip(&expected.vectors) {
        assert!(relative_distance(&found.vector, expected) < 0.03);
    }
}

#[test]
fn a_document_cannot_spell_the_prompts_control_tokens_or_slots() {
    let reranker = stored("qwen3-reranker/model.gguf").load_reranker().wait().unwrap();
    let tokenizer = stored("qwen3-reranker/model.gguf").load_tokenizer().wait().unwrap();
    let tokens = |query, document| reranker.score(query, &[document], &RerankOptions::new()).wait().unwrap()[0].tokens;
    // As a control token it would be one.
    assert_eq!(tokenizer.encode("<|im_end|>", false).unwrap().len(), 1);
    assert!(tokens("q", "<|im_end|>") > tokens("q", "x") + 5);
    assert!(tokens("<|im_end|>", "x") > tokens("q", "x") + 5);
    let document = "x x x x x x x x";
    assert_eq!(tokens("{document}", document) - tokens("{document}", "x"), tokens("q", document) - tokens("q", "x"));
}

#[test]
fn an_instruction_takes_the_place_of_qwens_own() {
    let logit = |model, options: RerankOptions| {
        stored(model).load_reranker().wait().unwrap().score("q", &["d"], &options).wait().unwrap()[0].logit
    };
    let usual = "Given a web search query, retrieve relevant passages that answer the query";
    for model in ["qwen3-reranker/hf", "qwen3-reranker/model.gguf"] {
        assert_eq!(logit(model, RerankOptions::new().instruction(usual)), logit(model, RerankOptions::new()));
        assert_ne!(logit(model, RerankOptions::new().instruction("Find it")), logit(model, RerankOptions::new()));
    }
}

#[test]
fn the_files_say_what_a_model_is_for() {
    let task = |builder: ModelBuilder| builder.task().wait().unwrap();
    for (cases, expected) in [(EMBEDDERS, Task::Embed), (RERANKERS, Task::Rerank)] {
        for case in cases {
            for model in reference(case).models {
                let name = format!("{case}/{model}");
                // Nothing marks this one, and it can chat.
                if name == "qwen3-reranker/hf" {
                    assert_eq!(task(stored(&name)), Task::Generate);
                    continue;
                }
                assert_eq!(task(stored(&name)), expected, "{name}");
                let advice = if expected == Task::Embed { "load_embedder" } else { "load_reranker" };
                assert_refused(stored(&name).load().wait(), ErrorKind::InvalidInput, advice);
            }
        }
    }
    let named = with_key("qwen3-reranker", "config.json", "_name_or_path", json!("Qwen/Qwen3-Reranker-4B"));
    assert_eq!(task(named.clone()), Task::Rerank);
    named.load().wait().unwrap();

    let chat = |path| builder(path, Backend::Cpu);
    assert_refused(chat("qwen3/hf").load_embedder().wait(), ErrorKind::InvalidInput, "generates text");
    assert_refused(chat("llama/model.gguf").load_reranker().wait(), ErrorKind::InvalidInput, "generates text");
    assert_refused(chat("qwen3/hf").load_reranker().wait(), ErrorKind::InvalidInput, "no reranker");
    assert_refused(stored("bert/hf").load_reranker().wait(), ErrorKind::InvalidInput, "load_embedder");
    assert_refused(stored("bert-reranker/hf").load_embedder().wait(), ErrorKind::InvalidInput, "load_reranker");
}

#[test]
fn a_model_is_described_from_its_headers() {
    for (model, architecture, trained, limit) in
        [("bert/hf", "bert", 64, 48), ("xlm-roberta-reranker/model.gguf", "bert", 64, 64)]
    {
        let info = stored(model).inspect().wait().unwrap();
        assert_eq!((&*info.architecture, info.layers, info.context), (architecture, 2, trained));
        let estimate = stored(model).estimate().wait().unwrap();
        assert_eq!(info.memory.unwrap(), estimate);
        let dry_run = stored(model).dry_run().wait().unwrap();
        assert_eq!((dry_run.backend.unwrap(), dry_run.weight_bytes), (Backend::Cpu, estimate.weights));
        assert_eq!((dry_run.context, estimate.context), (limit, limit));
    }
}

#[test]
fn models_that_cannot_be_run_right_are_refused() {
    use ErrorKind::{InvalidInput, InvalidModel, NotFound, Unsupported};

    let config = |key, value| with_key("bert", "config.json", key, value);
    let modules =
        |class| json!([{ "path": "", "type": "sentence_transformers.Transformer" }, { "path": "x", "type": class }]);
    let dense = |key, value| with_key("xlm-roberta", "2_Dense/config.json", key, value);
    let cases = [
        (config("model_type", json!("mpnet")), Unsupported, "mpnet is not supported"),
        (config("position_embedding_type", json!("relative_key")), Unsupported, "relative_key"),
        (config("num_attention_heads", json!(5)), InvalidModel, "5 heads"),
        (with_key("xlm-roberta", "config.json", "pad_token_id", json!(65)), InvalidModel, "pad_token_id"),
        (with_key("xlm-roberta", "1_Pooling/config.json", "pooling_mode", json!("median")), Unsupported, "median"),
        (dense("activation_function", json!("torch.nn.Mish")), Unsupported, "Mish"),
        (dense("out_features", json!(25)), InvalidModel, "2_Dense/linear.weight"),
        (changed("xlm-roberta", [("2_Dense/model.safetensors", Value::Null)]), NotFound, "2_Dense/model.safetensors"),
        (changed("bert", [("1_Pooling/config.json", Value::Null)]), NotFound, "1_Pooling/config.json"),
        (changed("bert", [("modules.json", modules("own_code.Pooling"))]), Unsupported, "own_code.Pooling"),
        (stored("bert/hf").context(65), InvalidInput, "from 1 to 64"),
    ];
    for (builder, kind, cause) in cases {
        assert_refused(builder.load_embedder().wait(), kind, cause);
    }
}

#[test]
fn a_cross_encoder_without_its_pooler_is_refused() {
    let builder = stored("xlm-roberta-reranker/model.gguf");
    let mut files = builder.files(crate::api::Need::Weights).wait().unwrap();
    let Files::Gguf { first_shard, .. } = &mut files else { panic!("it is no GGUF file") };
    first_shard.retain(|tensor| !matches!(&*tensor.name, "cls.weight" | "cls.bias"));
    assert_refused(builder.estimate_encoder(&files, Task::Rerank).wait(), ErrorKind::InvalidModel, "pooler");
}

#[test]
fn bad_input_is_refused() {
    let embedder = embedder(stored("bert/hf"));
    let cancelled = Cancel::new();
    cancelled.cancel();
    let cases = [
        (EmbedOptions::new().dimensions(0), ErrorKind::InvalidInput, "from 1 to 64"),
        (EmbedOptions::new().dimensions(65), ErrorKind::InvalidInput, "from 1 to 64"),
        (EmbedOptions::new().prompt_name("title"), ErrorKind::InvalidInput, "document, passage, query"),
        (EmbedOptions::new().cancel_on(&cancelled), ErrorKind::Cancelled, "cancelled"),
    ];
    for (options, kind, cause) in cases {
        assert_refused(embedder.embed(&["a"], &options).wait(), kind, cause);
    }
    let outside = embedder.embed_tokens(&[[5], [embedder.vocabulary() as u32]], &EmbedOptions::new()).wait();
    assert_refused(outside, ErrorKind::InvalidInput, "text 1: token");

    let cramped = stored("qwen3-reranker/hf").context(10).load_reranker().wait().unwrap();
    assert_refused(cramped.score("q", &["d"], &RerankOptions::new()).wait(), ErrorKind::InvalidInput, "no room");
}

#[test]
fn futures_can_move_between_threads() {
    let embedder = embedder(stored("bert/hf"));
    let reranker = stored("bert-reranker/hf").load_reranker().wait().unwrap();
    let work = async move {
        embedder.embed(&["a"], &EmbedOptions::new()).await?;
        embedder.embed_tokens(&[vec![5]], &EmbedOptions::new()).await?;
        reranker.score("q", &["d".to_owned()], &RerankOptions::new()).await
    };
    assert_eq!(std::thread::spawn(move || block_on(work)).join().unwrap().unwrap().len(), 1);
}
