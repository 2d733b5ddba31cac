//! What a model is for, and what is refused.

use super::*;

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
