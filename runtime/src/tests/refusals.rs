//! What cannot be run right is an error that names the cause.

use serde_json::json;

use super::*;
use crate::{Draft, ErrorKind, GenerateOptions, checkpoint::Files};

fn assert_refused<T: std::fmt::Debug>(result: crate::Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?} is no {kind:?} about {cause}");
}

#[test]
fn unknown_maths_in_a_config() {
    let cases = [
        ("llama", "hidden_act", json!("relu2"), "relu2"),
        ("llama", "rope_scaling", json!({ "type": "dynamic", "rope_type": "dynamic", "factor": 2.0 }), "dynamic"),
        ("llama", "model_type", json!("mixtral"), "mixtral"),
        ("llama", "quantization_config", json!({ "quant_method": "awq" }), "awq"),
        ("gemma3", "attn_logit_softcapping", json!(50.0), "attn_logit_softcapping"),
        ("qwen3-moe", "mlp_only_layers", json!([0]), "mlp_only_layers"),
        // Its head norms would go unused.
        ("qwen3", "model_type", json!("qwen2"), "k_norm"),
    ];
    for (name, key, value, cause) in cases {
        let folder = edited(name, "config.json", json!({ key: value }));
        assert_refused(block_on(builder(folder.path(), Backend::Cpu).load()), ErrorKind::Unsupported, cause);
    }
}

#[test]
fn a_rotation_that_we_do_not_understand() {
    let files = || block_on(builder("bonsai2/ptq1_0.gguf", Backend::Cpu).files(crate::api::Need::Weights)).unwrap();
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
        let mut files = files();
        let Files::Gguf { metadata, .. } = &mut files else { unreachable!() };
        metadata.values.insert(format!("prism.hadamard.{key}"), value);
        assert_refused(block_on(builder("", Backend::Cpu).network(&files, Reading::ToRun)).map(drop), kind, key);
    }
}

#[test]
fn a_safetensors_header_that_misleads() {
    let cases = [
        ("\"BF16\"", "\"F32\" ", ErrorKind::InvalidModel, "does not match"),
        (",1,4]", ",4,1]", ErrorKind::Unsupported, "MLX"),
    ];
    for (before, after, kind, cause) in cases {
        let folder = edited("qwen35", "config.json", json!({}));
        let (path, mut file) =
            (folder.path().join("model.safetensors"), fs::read(fixture("qwen35/hf/model.safetensors")).unwrap());
        let at = file.windows(before.len()).position(|window| window == before.as_bytes()).unwrap();
        file[at..][..after.len()].copy_from_slice(after.as_bytes());
        fs::write(path, file).unwrap();
        assert_refused(block_on(builder(folder.path(), Backend::Cpu).load()), kind, cause);
    }
}

#[test]
fn drafts_that_the_model_cannot_give() {
    let load = |builder: ModelBuilder| block_on(builder.load());
    let plain = |path| builder(path, Backend::Cpu);
    assert_refused(load(plain("qwen3/hf").draft(Draft::Mtp)), ErrorKind::Unsupported, "MTP");
    assert_refused(load(plain("bonsai2/trunk.gguf").draft(Draft::Mtp)), ErrorKind::InvalidInput, "no MTP head");
    assert_refused(load(plain("bonsai2/mtp.gguf")), ErrorKind::InvalidInput, "without its model");
    assert_refused(
        load(plain("qwen35/model.gguf").draft_model(fixture("bonsai2/mtp.gguf"))),
        ErrorKind::InvalidInput,
        "not for",
    );
    assert_refused(load(plain("qwen3/hf").draft(Draft::Ngram).draft_tokens(4)), ErrorKind::InvalidInput, "1 to 3");
}

#[test]
fn prompts_and_options_out_of_range() {
    let (mut session, options) =
        (block_on(load(builder("qwen3/hf", Backend::Cpu)).session()).unwrap(), GenerateOptions::new);
    let cases = [
        ("", options(), "empty"),
        ("a", options().temperature(-1.0), "temperature"),
        ("a", options().temperature(f32::NAN), "temperature"),
        ("a", options().top_p(1.5), "top-p"),
        ("a", options().min_p(-0.1), "min-p"),
        ("a", options().repetition_penalty(0.0), "penalty"),
    ];
    for (prompt, options, cause) in cases {
        assert_refused(session.complete(prompt, &options), ErrorKind::InvalidInput, cause);
    }
}

fn logits_that_are_not_finite(backend: Backend) {
    let folder = edited("qwen3", "config.json", json!({}));
    let (path, mut file) =
        (folder.path().join("model.safetensors"), fs::read(fixture("qwen3/hf/model.safetensors")).unwrap());
    let middle = file.len() / 2;
    file[middle..][..4096].fill(0xff);
    fs::write(path, file).unwrap();
    let mut session = block_on(load(builder(folder.path(), backend)).session()).unwrap();
    assert_refused(
        block_on(session.complete("a", &GenerateOptions::new()).unwrap().text()),
        ErrorKind::Device,
        "not finite",
    );
}

on_each_backend!(logits_that_are_not_finite);
