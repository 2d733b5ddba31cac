//! Logits against those of `transformers`, and the promises about their bits.

use super::*;
use crate::{KvCache, Optimization, Quantization};

/// Limits on the relative error of the median row and of the worst one. A wrong answer is off by about 1.4.
type Tolerance = [f32; 2];

/// With f32 activations, only the KV cache rounds.
const CACHE: Tolerance = [0.0005, 0.002];
/// Rounding just the inputs of its matrices to f16 moves the worst row of `llama` by 0.0005 in transformers.
const FLOAT: Tolerance = [0.0025, 0.005];
/// The same moves `qwen35` by 0.005: a GatedDeltaNet head norms its output, even where that is near zero.
const RECURRENT: Tolerance = [0.005, 0.02];
/// With int8 activations, llama.cpp's rows of `mixed-types` are off by 0.031 and 0.046.
const INT8: Tolerance = [0.031, 0.05];
/// Both at once. The worst is the first token, whose heads give the sign of q · k however small it is.
const RECURRENT_INT8: Tolerance = [0.031, 0.3];

/// The relative error of each row, from the least.
fn errors(name: &str, builder: ModelBuilder, chunk: usize) -> Vec<f32> {
    let (rows, file) = (
        logits(&mut sequence(&load(builder)), &case(name).tokens, chunk),
        fs::read(fixture(name).join("logits.npy")).unwrap(),
    );
    let expected: Vec<f32> = bytemuck::pod_collect_to_vec(&file[10 + usize::from(file[8])..]);
    assert_eq!(expected.len(), rows.len() * rows[0].len());
    let error = |(row, expected): (&Vec<f32>, &[f32])| {
        let distance: f32 = row.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
        (distance / expected.iter().map(|b| b * b).sum::<f32>()).sqrt()
    };
    let mut errors: Vec<_> = rows.iter().zip(expected.chunks(rows[0].len())).map(error).collect();
    errors.sort_by(f32::total_cmp);
    errors
}

fn assert_within(name: &str, builder: ModelBuilder, chunk: usize, [median, worst]: Tolerance) {
    let errors = errors(name, builder.clone(), chunk);
    assert!(
        errors[errors.len() / 2] < median && errors[errors.len() - 1] < worst,
        "{builder:?}, by {chunk}: {errors:?}"
    );
}

fn matches_the_reference(name: &str, tolerance: Tolerance, backend: Backend) {
    let Case { models, tokens, .. } = case(name);
    // The files of a case differ in what the loader does, so one serves a software GPU.
    for file in models.iter().rev().take(if backend == Backend::Cpu { models.len() } else { 1 }) {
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

macro_rules! references {
    ($($test:ident: $tolerance:expr),+ $(,)?) => {$(
        fn $test(backend: Backend) {
            matches_the_reference(&stringify!($test).replace('_', "-"), $tolerance, backend);
        }
        on_each_backend!($test);
    )+};
}

references! {
    llama: FLOAT, mistral: FLOAT, qwen2: FLOAT, qwen2_window: FLOAT, qwen3: FLOAT, qwen3_moe: FLOAT,
    gemma3: FLOAT, gemma3_softcap: FLOAT, qwen35: RECURRENT, qwen35_moe: RECURRENT, qwen38_flash_next: FLOAT,
    mixed_types: INT8, bonsai2: RECURRENT_INT8,
}

fn bits_depend_on_neither_columns_nor_merging(backend: Backend) {
    for path in ["llama/model.gguf", "bonsai2/ptq1_0.gguf", "qwen38-flash-next/hf"] {
        let (tokens, mut merged) = (&case("llama").tokens[..24], sequence(&load(builder(path, backend))));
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
        let (tokens, mut sequence) = (case("llama").tokens, sequence(&load(builder(path, backend))));
        for (length, chunk) in [(tokens.len(), tokens.len()), (3, 3)] {
            let clean = logits(&mut sequence, &tokens[..length], chunk);
            sequence.runner.poison();
            assert!(logits(&mut sequence, &tokens[..length], chunk) == clean, "{path}, {chunk} at a time");
        }
    }
}

fn swiglu_can_be_switched_off(backend: Backend) {
    for name in ["llama", "qwen3-moe"] {
        assert_within(name, builder(format!("{name}/model.gguf"), backend).disable(Optimization::SwiGlu), 41, FLOAT);
    }
}

/// `up` times 2¹⁷ and `down` times 2⁻¹⁷ is the same function, though its product is far past 65504.
fn the_swiglu_product_is_not_clipped(backend: Backend) {
    let folder = edited("qwen3", "config.json", serde_json::json!({}));
    let path = folder.path().join("model.safetensors");
    let mut file = fs::read(&path).unwrap();
    let start = 8 + u64::from_le_bytes(file[..8].try_into().unwrap()) as usize;
    let header: Value = serde_json::from_slice(&file[8..start]).unwrap();
    for (name, factor) in [("up", 131_072.0), ("down", 1.0 / 131_072.0)] {
        let tensor = &header[format!("model.layers.0.mlp.{name}_proj.weight")];
        assert_eq!(tensor["dtype"], "BF16");
        let [from, to] = [0, 1].map(|end| start + tensor["data_offsets"][end].as_u64().unwrap() as usize);
        for weight in file[from..to].as_chunks_mut().0 {
            *weight = half::bf16::from_f32(half::bf16::from_le_bytes(*weight).to_f32() * factor).to_le_bytes();
        }
    }
    fs::write(path, file).unwrap();
    for chunk in [1, 41] {
        assert_within("qwen3", builder(folder.path(), backend), chunk, FLOAT);
    }
}

/// Each median error lies where the bits put it: above the next finer type's, and far below a wrong answer's.
fn quantizing_costs_what_its_bits_do(backend: Backend) {
    let (plain, median) = (|| builder("qwen3/hf", backend), |errors: Vec<f32>| errors[errors.len() / 2]);
    let weights = [Quantization::Q8_0, Quantization::Q4_0].map(|kind| plain().quantize(kind));
    for builders in [weights, [KvCache::Q8_0, KvCache::Q4_0].map(|kind| plain().kv_cache(kind))] {
        let [fine, coarse] = builders.map(|builder| median(errors("qwen3", builder, 64)));
        assert!((0.005..0.05).contains(&fine) && (0.05..0.4).contains(&coarse), "{fine}, {coarse}");
    }
}

#[test]
fn a_stored_output_matrix_is_used_though_the_config_says_tied() {
    let folder = edited("mistral", "config.json", serde_json::json!({ "tie_word_embeddings": true }));
    assert_within("mistral", builder(folder.path(), Backend::Cpu), 64, FLOAT);
}

fn generation_follows_the_logits(backend: Backend) {
    for path in ["qwen3/model.gguf", "qwen35/model.gguf", "qwen38-flash-next/hf"] {
        let (mut sequence, prompt) = (sequence(&load(builder(path, backend))), [7]);
        let generated = generate(&mut sequence, &prompt, 20, Sampler::GREEDY);
        let rows = logits(&mut sequence, &[&prompt, &generated[..19]].concat(), 1);
        let best = |row: &Vec<f32>| (0..row.len()).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap() as u32;
        assert_eq!(generated, rows.iter().map(best).collect::<Vec<_>>(), "{path}");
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
