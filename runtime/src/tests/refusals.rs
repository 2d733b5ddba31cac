//! What cannot be run right is an error that names the cause.

use serde_json::json;

use super::*;
use crate::{Draft, ErrorKind, GenerateOptions, checkpoint::Files};

#[track_caller]
pub(super) fn assert_refused<T: std::fmt::Debug>(result: crate::Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?} is no {kind:?} about {cause}");
}

/// A copy of a Hugging Face fixture, whose weights file has been through `change`.
fn with_changed_weights(name: &str, change: impl FnOnce(&mut [u8])) -> TempDir {
    let folder = edited(name, "config.json", json!({}));
    let path = folder.path().join("model.safetensors");
    let mut file = fs::read(&path).unwrap();
    change(&mut file);
    fs::write(path, file).unwrap();
    folder
}

/// Builds the graphs of a GGUF fixture with one key changed.
fn build_with_key(path: &str, key: &str, value: Value) -> crate::Result<()> {
    let builder = builder(path, Backend::Cpu);
    let mut files = block_on(builder.files(crate::api::Need::Weights)).unwrap();
    let Files::Gguf { metadata, .. } = &mut files else { panic!("{path} is no GGUF file") };
    metadata.values.insert(key.into(), value);
    block_on(builder.network(&files, Reading::ToRun)).map(drop)
}

#[test]
fn fp8_without_its_scale() {
    let folder = with_changed_weights("ministral3-fp8", |file| {
        let at = file.windows(b"weight_scale_inv".len()).position(|window| window == b"weight_scale_inv").unwrap();
        file[at] = b'h';
    });
    let loaded = block_on(builder(folder.path(), Backend::Cpu).load());
    assert_refused(loaded, ErrorKind::Unsupported, "does not have one scale");
}

#[test]
fn an_unknown_architecture_is_told_the_known_ones() {
    let from_gguf = build_with_key("llama/model.gguf", "general.architecture", json!("windlass"));
    let folder = edited("llama", "config.json", json!({ "model_type": "windlass" }));
    let from_config = block_on(builder(folder.path(), Backend::Cpu).load()).map(drop);

    for (result, own_spelling, other_spelling) in
        [(from_gguf, "qwen3moe", "qwen3_moe"), (from_config, "qwen3_moe", "qwen3moe")]
    {
        let message = result.clone().unwrap_err().to_string();
        assert!(message.contains(own_spelling) && !message.contains(other_spelling), "{message}");
        assert_refused(result, ErrorKind::Unsupported, "windlass");
    }
}

#[test]
fn unknown_maths_in_a_gguf_file() {
    let cases = [
        ("qwen3/model.gguf", "qwen3", "expert_count", json!(8)),
        ("llama/model.gguf", "llama", "logit_scale", json!(0.5)),
        ("qwen3/model.gguf", "qwen3", "attention.value_length", json!(16)),
        ("qwen35/model.gguf", "qwen35", "attention.sliding_window", json!(8)),
    ];
    for (path, architecture, key, value) in cases {
        assert_refused(build_with_key(path, &format!("{architecture}.{key}"), value), ErrorKind::Unsupported, key);
    }
}

#[test]
fn unknown_maths_in_a_config() {
    let cases = [
        ("llama", "hidden_act", json!("relu2"), "relu2"),
        ("llama", "rope_scaling", json!({ "type": "dynamic", "rope_type": "dynamic", "factor": 2.0 }), "dynamic"),
        ("llama", "model_type", json!("dbrx"), "dbrx"),
        ("llama", "quantization_config", json!({ "quant_method": "awq" }), "awq"),
        ("gemma3", "attn_logit_softcapping", json!(50.0), "attn_logit_softcapping"),
        ("qwen35-moe", "mlp_only_layers", json!([0]), "mlp_only_layers"),
        ("qwen35", "attn_output_gate", json!(false), "attn_output_gate"),
        ("qwen38-flash-next", "indexer_kv_heads", json!(2), "indexer_kv_heads"),
        // Its head norms would go unused.
        ("qwen3", "model_type", json!("qwen2"), "k_norm"),
    ];
    for (name, key, value, cause) in cases {
        let folder = edited(name, "config.json", json!({ key: value }));
        assert_refused(block_on(builder(folder.path(), Backend::Cpu).load()), ErrorKind::Unsupported, cause);
    }
}

#[test]
fn packed_weights_are_refused_before_any_shard_is_looked_for() {
    let folder = edited("llama", "config.json", json!({ "quantization_config": { "quant_method": "awq" } }));
    fs::remove_file(folder.path().join("model.safetensors")).unwrap();
    assert_refused(block_on(builder(folder.path(), Backend::Cpu).inspect()), ErrorKind::Unsupported, "awq");
}

#[test]
fn a_rope_pattern_that_is_no_list() {
    let built = build_with_key("smollm3/model.gguf", "smollm3.attention.rope_pattern", json!(1));
    assert_refused(built, ErrorKind::InvalidModel, "rope_pattern");
}

#[test]
fn a_rotation_that_we_do_not_understand() {
    let cases = [
        ("version", json!(3), ErrorKind::Unsupported),
        ("version", Value::Null, ErrorKind::InvalidModel),
        ("transform", json!("dct"), ErrorKind::Unsupported),
        ("axis", json!("output"), ErrorKind::Unsupported),
        ("sign_mode", json!("seeded"), ErrorKind::Unsupported),
        ("permutation", json!([1, 0]), ErrorKind::Unsupported),
        ("block_size", json!(96), ErrorKind::InvalidModel),
        ("tied_output", json!(false), ErrorKind::InvalidModel),
        ("sign_values", json!([1, -1]), ErrorKind::InvalidModel),
        ("weight_names", json!(["blk.0.attn_norm.weight"]), ErrorKind::Unsupported),
        ("inverse_weight_names", json!(["output.weight"]), ErrorKind::Unsupported),
    ];
    for (key, value, kind) in cases {
        assert_refused(build_with_key("bonsai2/ptq1_0.gguf", &format!("prism.hadamard.{key}"), value), kind, key);
    }
}

#[test]
fn a_safetensors_header_that_misleads() {
    let cases = [
        ("\"BF16\"", "\"F32\" ", ErrorKind::InvalidModel, "does not match"),
        (",1,4]", ",4,1]", ErrorKind::Unsupported, "MLX"),
    ];
    for (before, after, kind, cause) in cases {
        let folder = with_changed_weights("qwen35", |file| {
            let at = file.windows(before.len()).position(|window| window == before.as_bytes()).unwrap();
            file[at..][..after.len()].copy_from_slice(after.as_bytes());
        });
        assert_refused(block_on(builder(folder.path(), Backend::Cpu).load()), kind, cause);
    }
}

#[test]
fn drafts_that_the_model_cannot_give() {
    let plain = |path| builder(path, Backend::Cpu);
    let cases = [
        (plain("qwen3/hf").draft(Draft::Mtp), ErrorKind::Unsupported, "MTP"),
        (plain("bonsai2/trunk.gguf").draft(Draft::Mtp), ErrorKind::InvalidInput, "no MTP head"),
        (plain("bonsai2/mtp.gguf"), ErrorKind::InvalidInput, "without its model"),
        (plain("qwen35/model.gguf").draft_model(fixture("bonsai2/mtp.gguf")), ErrorKind::InvalidInput, "not for"),
        (plain("qwen3/hf").draft(Draft::Ngram).draft_tokens(4), ErrorKind::InvalidInput, "1 to 3"),
    ];
    for (builder, kind, cause) in cases {
        assert_refused(block_on(builder.load()), kind, cause);
    }
}

#[test]
fn prompts_and_options_out_of_range() {
    let mut session = block_on(load(builder("qwen3/hf", Backend::Cpu)).session()).unwrap();
    let options = GenerateOptions::new;
    let cases = [
        ("", options(), "empty"),
        ("a", options().temperature(-1.0), "temperature"),
        ("a", options().temperature(f32::NAN), "temperature"),
        ("a", options().top_p(1.5), "top-p"),
        ("a", options().min_p(-0.1), "min-p"),
        ("a", options().repetition_penalty(0.0), "penalty"),
        ("a", options().presence_penalty(101.0), "presence penalty"),
        ("a", options().frequency_penalty(f32::NAN), "frequency penalty"),
        ("a", options().logit_bias(5, f32::NAN), "logit bias of token 5"),
        ("a", options().logit_bias(u32::MAX, 1.0), "outside the vocabulary"),
        ("a", options().logprobs(1).prompt_logprobs(21), "0 to 20"),
    ];
    for (prompt, options, cause) in cases {
        assert_refused(session.complete(prompt, &options), ErrorKind::InvalidInput, cause);
    }
}

fn logits_that_are_not_finite(backend: Backend) {
    let folder = with_changed_weights("qwen3", |file| {
        // A float whose bits are all set is a NaN.
        let middle = file.len() / 2;
        file[middle..][..4096].fill(0xff);
    });
    let mut session = block_on(load(builder(folder.path(), backend)).session()).unwrap();
    let text = block_on(session.complete("a", &GenerateOptions::new()).unwrap().text());
    assert_refused(text, ErrorKind::Device, "not finite");
}

on_each_backend!(logits_that_are_not_finite);
