//! Logits against those of `transformers`, and the promises about their bits.

use serde_json::json;

use super::*;
use crate::{KvCache, Optimization, Quantization};

/// Limits on the relative error of the median row and of the worst one. A wrong answer is off by about 1.4.
#[derive(Clone, Copy)]
struct Tolerance {
    median: f32,
    worst: f32,
}

/// With f32 activations, only the KV cache rounds.
const CACHE: Tolerance = Tolerance { median: 0.0005, worst: 0.002 };
/// Rounding just the inputs of its matrices to f16 moves the worst row of `llama` by 0.0005 in transformers.
const FLOAT: Tolerance = Tolerance { median: 0.0025, worst: 0.005 };
/// The same moves `qwen35` by 0.005: a GatedDeltaNet head norms its output, even where that is near zero.
const RECURRENT: Tolerance = Tolerance { median: 0.005, worst: 0.02 };
/// With int8 activations, llama.cpp's rows of `mixed-types` are off by 0.031 and 0.046.
const INT8: Tolerance = Tolerance { median: 0.031, worst: 0.05 };
/// Only the experts take int8, and they add a small part of the residual stream.
const INT8_EXPERTS: Tolerance = Tolerance { median: 0.01, worst: 0.02 };
/// GatedDeltaNet with int8 activations. The worst row is the first token's, whose heads give the sign of q · k
/// however small it is.
const RECURRENT_INT8: Tolerance = Tolerance { median: 0.031, worst: 0.3 };

/// The logits that `transformers` gave for a case, row after row.
fn reference_logits(name: &str) -> Vec<f32> {
    read_npy(&fixture(name).join("logits.npy"))
}

pub(super) fn relative_error(row: &[f32], expected: &[f32]) -> f32 {
    let squared_distance: f32 = row.iter().zip(expected).map(|(ours, theirs)| (ours - theirs).powi(2)).sum();
    let squared_length: f32 = expected.iter().map(|theirs| theirs * theirs).sum();
    (squared_distance / squared_length).sqrt()
}

/// The relative error of each row, from the least.
fn errors(name: &str, builder: ModelBuilder, chunk: usize) -> Vec<f32> {
    let rows = logits(&mut sequence(&load(builder)), &case(name).tokens, chunk);
    let vocabulary = rows[0].len();
    let reference = reference_logits(name);
    assert_eq!(reference.len(), rows.len() * vocabulary);

    let pairs = rows.iter().zip(reference.chunks(vocabulary));
    let mut errors: Vec<_> = pairs.map(|(row, expected)| relative_error(row, expected)).collect();
    errors.sort_by(f32::total_cmp);
    errors
}

fn median(sorted: &[f32]) -> f32 {
    sorted[sorted.len() / 2]
}

fn assert_within(name: &str, builder: ModelBuilder, chunk: usize, tolerance: Tolerance) {
    let errors = errors(name, builder.clone(), chunk);
    let worst = errors[errors.len() - 1];
    assert!(median(&errors) < tolerance.median && worst < tolerance.worst, "{builder:?}, by {chunk}: {errors:?}");
}

fn matches_the_reference(name: &str, tolerance: Tolerance, backend: Backend) {
    let Case { models, tokens, .. } = case(name);
    // The files of a case differ only in what the loader does, so the last is enough for a slow software GPU.
    let files = if backend == Backend::Cpu { &models[..] } else { &models[models.len() - 1..] };
    for file in files {
        for chunk in [tokens.len().div_ceil(2), 1] {
            assert_within(name, builder(format!("{name}/{file}"), backend), chunk, tolerance);
        }
    }
}

fn f32_activations_leave_only_the_caches_rounding(backend: Backend) {
    for (name, chunk) in [("qwen35", 1), ("qwen35-moe", 64)] {
        assert_within(name, builder(format!("{name}/model.gguf"), backend).disable(Optimization::F16), chunk, CACHE);
    }
}

/// Makes a test for each back end from the name of a fixture, with `_` for `-`.
macro_rules! references {
    ($($test:ident: $tolerance:expr),+ $(,)?) => {$(
        fn $test(backend: Backend) {
            matches_the_reference(&stringify!($test).replace('_', "-"), $tolerance, backend);
        }
        on_each_backend!($test);
    )+};
}

references! {
    bonsai2: RECURRENT_INT8,
    gemma3: FLOAT,
    gemma3_softcap: FLOAT,
    gemma4: FLOAT,
    gpt_oss_mxfp4: INT8_EXPERTS,
    granite_hybrid: FLOAT,
    lfm2_moe: FLOAT,
    llama: FLOAT,
    mistral: FLOAT,
    mixed_types: INT8,
    qwen2: FLOAT,
    qwen2_window: FLOAT,
    qwen3: FLOAT,
    qwen3_moe: FLOAT,
    qwen35: RECURRENT,
    qwen35_moe: RECURRENT,
    qwen38_flash_next: FLOAT,
    smollm3: FLOAT,
    smollm3_window: FLOAT,
}

/// The same, for fixtures that need no kernel beyond those above. A software GPU takes long to compile each model.
macro_rules! references_on_the_cpu {
    ($($test:ident),+ $(,)?) => {$(
        #[test]
        fn $test() {
            matches_the_reference(&stringify!($test).replace('_', "-"), FLOAT, Backend::Cpu);
        }
    )+};
}

references_on_the_cpu! {
    gemma4_moe,
    gpt_oss,
    granite,
    granite_moe,
    lfm2,
    ministral3,
    ministral3_fp8,
    mixtral,
    phi3,
    phi4_mini,
    qwen2_moe,
    qwen2_moe_dense,
    qwen3_vl,
    qwen3_vl_moe,
}

fn bits_depend_on_neither_columns_nor_merging(backend: Backend) {
    for path in ["llama/model.gguf", "bonsai2/ptq1_0.gguf", "qwen38-flash-next/hf"] {
        let tokens = &case("llama").tokens[..24];
        let mut merged = sequence(&load(builder(path, backend)));
        let single = logits(&mut merged, tokens, 1);
        for chunk in 2..=4 {
            assert!(logits(&mut merged, tokens, chunk) == single, "{path}, {chunk} at a time");
        }
        let mut apart = sequence(&load(builder(path, backend).disable(Optimization::Merge)));
        assert!(logits(&mut apart, tokens, 1) == single, "{path}, not merged");
    }
}

fn poisoned_and_reused_buffers_change_nothing(backend: Backend) {
    for path in ["llama/model.gguf", "gemma3/model.gguf", "bonsai2/ptq1_0.gguf", "qwen38-flash-next/hf"] {
        let tokens = case("llama").tokens;
        let mut sequence = sequence(&load(builder(path, backend)));
        for chunk in [tokens.len(), 3] {
            let clean = logits(&mut sequence, &tokens[..chunk], chunk);
            sequence.runner.poison();
            assert!(logits(&mut sequence, &tokens[..chunk], chunk) == clean, "{path}, {chunk} at a time");
        }
    }
}

fn swiglu_can_be_switched_off(backend: Backend) {
    for name in ["llama", "qwen3-moe"] {
        assert_within(name, builder(format!("{name}/model.gguf"), backend).disable(Optimization::SwiGlu), 41, FLOAT);
    }
}

/// Multiplies a BF16 tensor of a safetensors file by `factor`.
fn scale_tensor(path: &Path, name: &str, factor: f32) {
    let mut file = fs::read(path).unwrap();
    let (header_length, rest) = file.split_first_chunk_mut().unwrap();
    let (header, data) = rest.split_at_mut(u64::from_le_bytes(*header_length) as usize);
    let header: Value = serde_json::from_slice(header).unwrap();
    assert_eq!(header[name]["dtype"], "BF16");

    let [start, end] = <[usize; 2]>::deserialize(&header[name]["data_offsets"]).unwrap();
    for weight in data[start..end].as_chunks_mut().0 {
        let scaled = half::bf16::from_le_bytes(*weight).to_f32() * factor;
        *weight = half::bf16::from_f32(scaled).to_le_bytes();
    }
    fs::write(path, file).unwrap();
}

/// `up` times 2¹⁷ and `down` times 2⁻¹⁷ is the same function, though its product is far past 65504.
fn the_swiglu_product_is_not_clipped(backend: Backend) {
    const FACTOR: f32 = 131_072.0;
    let folder = edited("qwen3", "config.json", json!({}));
    let weights = folder.path().join("model.safetensors");
    scale_tensor(&weights, "model.layers.0.mlp.up_proj.weight", FACTOR);
    scale_tensor(&weights, "model.layers.0.mlp.down_proj.weight", 1.0 / FACTOR);
    for chunk in [1, 41] {
        assert_within("qwen3", builder(folder.path(), backend), chunk, FLOAT);
    }
}

/// Each median error lies where the bits put it: above the next finer type's, and far below a wrong answer's.
fn quantizing_costs_what_its_bits_do(backend: Backend) {
    let plain = || builder("qwen3/hf", backend);
    let quantized_weights = [Quantization::Q8_0, Quantization::Q4_0].map(|kind| plain().quantize(kind));
    let quantized_caches = [KvCache::Q8_0, KvCache::Q4_0].map(|kind| plain().kv_cache(kind));
    for builders in [quantized_weights, quantized_caches] {
        let [fine, coarse] = builders.map(|builder| median(&errors("qwen3", builder, 64)));
        assert!((0.005..0.05).contains(&fine) && (0.05..0.4).contains(&coarse), "{fine}, {coarse}");
    }
}

#[test]
fn a_stored_output_matrix_is_used_though_the_config_says_tied() {
    let folder = edited("mistral", "config.json", json!({ "tie_word_embeddings": true }));
    assert_within("mistral", builder(folder.path(), Backend::Cpu), 64, FLOAT);
}

#[test]
fn smollm3_derives_the_lists_that_its_config_leaves_out() {
    let from_interval = json!({ "no_rope_layers": null, "layer_types": null });
    let folder = edited("smollm3", "config.json", from_interval);
    assert_within("smollm3", builder(folder.path(), Backend::Cpu), 64, FLOAT);

    let folder = edited("smollm3-window", "config.json", json!({ "layer_types": null }));
    assert_within("smollm3-window", builder(folder.path(), Backend::Cpu), 64, FLOAT);
}

#[test]
fn smollm3_follows_the_rope_pattern_of_a_gguf_file_or_else_the_default() {
    let folder = TempDir::new().unwrap();
    let with_replaced = |before: &[u8], after: &[u8]| {
        let mut file = fs::read(fixture("smollm3/model.gguf")).unwrap();
        let at = file.windows(before.len()).position(|window| window == before).unwrap();
        file[at..][..after.len()].copy_from_slice(after);
        fs::write(folder.path().join("model.gguf"), file).unwrap();
        builder(folder.path(), Backend::Cpu)
    };
    let without_pattern = with_replaced(b"rope_pattern", b"unknown_name");
    assert_within("smollm3", without_pattern, 64, FLOAT);

    let with_rope_everywhere = with_replaced(&[1, 1, 1, 0, 1], &[1; 5]);
    assert!(median(&errors("smollm3", with_rope_everywhere, 64)) > 10.0 * FLOAT.median);
}

/// The two forms of GELU differ by less than the tolerance, so the logits must be close without being the same.
#[test]
fn a_config_can_ask_for_the_exact_gelu() {
    let folder = edited("gemma3", "config.json", json!({ "hidden_activation": "gelu" }));
    let exact = builder(folder.path(), Backend::Cpu);
    let approximate = builder("gemma3/hf", Backend::Cpu);
    assert_within("gemma3", exact.clone(), 64, FLOAT);
    assert_ne!(errors("gemma3", exact, 64), errors("gemma3", approximate, 64));
}

fn argmax(row: &[f32]) -> u32 {
    (0..row.len()).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap() as u32
}

fn generation_follows_the_logits(backend: Backend) {
    const PROMPT: &[u32] = &[7];
    const COUNT: usize = 20;
    for path in ["qwen3/model.gguf", "qwen35/model.gguf", "qwen38-flash-next/hf"] {
        let mut sequence = sequence(&load(builder(path, backend)));
        let generated = generate(&mut sequence, PROMPT, COUNT, Sampler::GREEDY);
        let rows = logits(&mut sequence, &[PROMPT, &generated[..COUNT - 1]].concat(), 1);
        let best: Vec<_> = rows.iter().map(|row| argmax(row)).collect();
        assert_eq!(generated, best, "{path}");
    }
}

on_each_backend!(
    bits_depend_on_neither_columns_nor_merging,
    poisoned_and_reused_buffers_change_nothing,
    f32_activations_leave_only_the_caches_rounding,
    swiglu_can_be_switched_off,
    the_swiglu_product_is_not_clipped,
    quantizing_costs_what_its_bits_do,
    generation_follows_the_logits,
);

#[test]
fn a_setting_that_is_null_or_overridden_changes_nothing() {
    let cases = [
        ("qwen35-moe", serde_json::json!({ "norm_topk_prob": null })),
        ("qwen2", serde_json::json!({ "max_window_layers": -1 })),
        ("gemma3", serde_json::json!({ "sliding_window_pattern": 0 })),
    ];
    for (name, changes) in cases {
        let logits_of =
            |folder: &Path| logits(&mut sequence(&load(builder(folder, Backend::Cpu))), &case(name).tokens, 32);
        let changed = edited(name, "config.json", changes);
        assert!(logits_of(changed.path()) == logits_of(&fixture(name).join("hf")), "{name}");
    }
}
