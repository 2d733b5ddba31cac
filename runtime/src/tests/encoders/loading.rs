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
    assert_eq!(task(with_key("bert-reranker", "config.json", "architectures", Value::Null)), Task::Rerank);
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
        (
            with_key("bert", "sentence_bert_config.json", "transformer_task", json!("fill-mask")),
            Unsupported,
            "fill-mask",
        ),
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
    let vocabulary = 125;
    let outside = embedder.embed_tokens(&[[5], [vocabulary]], &EmbedOptions::new()).wait();
    assert_refused(outside, ErrorKind::InvalidInput, "at index 1: token");

    let reranker = stored("qwen3-reranker/hf").load_reranker().wait().unwrap();
    let crowded_out = reranker.score(&"x ".repeat(200), &["d"], &RerankOptions::new()).wait();
    assert_refused(crowded_out, ErrorKind::InvalidInput, "no room");
}

#[test]
fn an_early_conversion_of_qwen3_embedding_gets_its_end_token() {
    const KEY: &[u8] = b"add_eos_token";
    let mut file = fs::read(path("qwen3-embedding/model.gguf")).unwrap();
    let at = file.windows(KEY.len()).position(|window| window == KEY).unwrap();
    file[at] = b'x';
    let early = embedder(on(Backend::Cpu, ModelBuilder::from_bytes(file)).context(100));
    assert!(early.tokenizer().encode("", true).unwrap().is_empty());
    let texts = reference("qwen3-embedding").texts;
    assert_eq!(embed(&early, &texts), embed(&embedder(stored("qwen3-embedding/model.gguf").context(100)), &texts));
}

#[test]
fn a_result_that_is_not_finite_names_its_text() {
    let builder = stored("bert/model.gguf");
    let tensors = builder.files(crate::api::Need::Weights).wait().unwrap().tensors().wait().unwrap();
    let embedding = tensors.iter().find(|tensor| tensor.name == "token_embd.weight").unwrap();
    let mut file = fs::read(path("bert/model.gguf")).unwrap();
    // A float whose bits are all set is a NaN. This one is in the row of token 0.
    file[embedding.offset as usize..][..4].fill(0xff);
    let embedder = embedder(on(Backend::Cpu, ModelBuilder::from_bytes(file)));
    let failure = embedder.embed_tokens(&[[7], [0], [8]], &EmbedOptions::new()).wait();
    assert_refused(failure, ErrorKind::InvalidModel, "at index 1: the encoder gave values that are not finite");
    embedder.embed_tokens(&[[7]], &EmbedOptions::new()).wait().unwrap();
}
