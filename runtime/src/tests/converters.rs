//! A model gives the same logits whichever converter wrote its GGUF file.
//!
//! Unless a test says otherwise, it has what Ollama's converters write differently from llama.cpp's.

use half::{bf16, f16};

use super::{
    gguf_editor::{Gguf, Tensor},
    *,
};

/// The logits of a fixture's GGUF file after `edit`. Like a blob, the file is named by a hash and has no extension.
fn logits_after(name: &str, edit: impl FnOnce(&mut Gguf)) -> Vec<Vec<f32>> {
    let mut file = Gguf::read(&fixture(name).join("model.gguf"));
    edit(&mut file);
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("sha256-5eed");
    file.write(&path);
    logits(&mut sequence(&load(builder(path, Backend::Cpu))), &case(name).tokens, 64)
}

#[track_caller]
fn assert_changes_nothing(name: &str, edit: impl FnOnce(&mut Gguf)) {
    assert!(logits_after(name, edit) == logits_after(name, |_| {}), "{name}");
}

fn add_vision_tower(file: &mut Gguf) {
    file.set("*.vision.block_count", 1u32);
    for name in ["v.blk.0.attn_q.weight", "v.patch_embed.bias", "mm.input_projection.weight"] {
        file.tensors.insert(name.into(), Tensor::zeros(8));
    }
}

#[test]
fn gemma3_has_other_names_for_rope_and_one_token_too_many() {
    assert_changes_nothing("gemma3", |file| {
        file.remove("*.attention.layer_norm_rms_epsilon");
        file.rename("*.rope.freq_base", "*.rope.global.freq_base");
        file.rename("*.rope.freq_base_swa", "*.rope.local.freq_base");
        file.set("*.attention.sliding_window_pattern", [true, true, true, true, true, false, true]);
        file.push("tokenizer.ggml.tokens", "<image_soft_token>");
        file.push("tokenizer.ggml.token_type", 3);
        add_vision_tower(file);
    });
}

#[test]
fn gemma3_with_the_long_context_implies_its_rope_scaling() {
    let stated = logits_after("gemma3", |file| file.set("*.rope.scaling.factor", 8.0));
    let implied = logits_after("gemma3", |file| {
        file.set("*.context_length", 131_072u32);
        file.rename("*.rope.freq_base", "*.rope.global.freq_base");
        file.remove("*.rope.scaling.type");
        file.remove("*.rope.scaling.factor");
        file.remove("*.attention.layer_norm_rms_epsilon");
        add_vision_tower(file);
    });
    assert!(implied == stated);
}

#[test]
fn gemma4_has_its_towers_inside() {
    assert_changes_nothing("gemma4", |file| {
        file.set("*.feed_forward_length", [20, 20, 20, 40, 40]);
        file.rename("*.rope.freq_base_swa", "*.rope.local.freq_base");
        file.rename_tensors("layer_output_scale.weight", "layer_scalar");
        file.tensors.insert("a.blk.0.ln1.weight".into(), Tensor::zeros(8));
        add_vision_tower(file);
    });
}

#[test]
fn gemma4_has_the_gate_and_up_of_its_experts_apart() {
    assert_changes_nothing("gemma4-moe", |file| {
        file.remove("*.expert_feed_forward_length");
        file.rename_tensors("ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale");
        for (name, both) in file.take_tensors("ffn_gate_up_exps") {
            let [width, rows, experts] = both.shape[..] else { panic!("{name} is no stack") };
            let halves: Vec<_> = both.bytes.chunks(both.bytes.len() / experts as usize / 2).collect();
            for (index, part) in ["gate", "up"].into_iter().enumerate() {
                let bytes = halves[index..].iter().step_by(2).copied().flatten().copied().collect();
                let half = Tensor { shape: vec![width, rows / 2, experts], kind: both.kind, bytes };
                file.tensors.insert(name.replace("gate_up", part), half);
            }
        }
    });
}

fn as_gptoss(file: &mut Gguf) {
    file.rename_architecture("gptoss");
    file.remove("*.expert_feed_forward_length");
    for key in ["type", "yarn_beta_fast", "yarn_beta_slow", "yarn_truncate"] {
        file.remove(&format!("*.rope.scaling.{key}"));
    }
    file.rename_tensors("attn_output", "attn_out");
    file.rename_tensors("attn_sinks.weight", "attn_sinks");
    file.rename_tensors("post_attention_norm", "ffn_norm");
    for (name, bias) in file.take_tensors("_exps.bias") {
        let values: Vec<f32> = bytemuck::pod_collect_to_vec(&bias.bytes);
        let bytes = values.into_iter().flat_map(|value| bf16::from_f32(value).to_le_bytes()).collect();
        file.tensors.insert(name, Tensor { kind: Tensor::BF16, bytes, ..bias });
    }
}

#[test]
fn gpt_oss_has_another_architecture_and_other_tensor_names() {
    assert_changes_nothing("gpt-oss-mxfp4", as_gptoss);
}

/// Joins tensors along their rows. Each gives `run` rows in turn, or all of its rows.
fn join_rows(file: &mut Gguf, parts: &[&str], joined: &str, run: Option<usize>) {
    for (name, first) in file.take_tensors(parts[0]) {
        let others = parts[1..].iter().map(|part| file.tensors.remove(&name.replace(parts[0], part)).unwrap());
        let tensors: Vec<_> = std::iter::once(first.clone()).chain(others).collect();
        let row_axis = usize::from(name.ends_with(".weight"));
        let rows = first.shape[row_axis..].iter().product::<u64>() as usize;
        let row_bytes = first.bytes.len() / rows;

        let mut bytes = Vec::new();
        for turn in 0..run.map_or(1, |run| rows / run) {
            for tensor in &tensors {
                let length = run.map_or(tensor.bytes.len(), |run| run * row_bytes);
                bytes.extend(&tensor.bytes[turn * length..][..length]);
            }
        }
        let mut shape = first.shape;
        shape[row_axis] = tensors.iter().map(|tensor| tensor.shape[row_axis]).sum();
        file.tensors.insert(name.replace(parts[0], joined), Tensor { shape, kind: first.kind, bytes });
    }
}

/// The first blobs have the tensors of OpenAI's own checkpoint, under a type number that ggml no longer uses.
#[test]
fn gpt_oss_has_joined_projections_and_its_own_mxfp4() {
    const OLLAMA_MXFP4: u32 = 4;
    assert_changes_nothing("gpt-oss-mxfp4", |file| {
        as_gptoss(file);
        join_rows(file, &["attn_q.", "attn_k.", "attn_v."], "attn_qkv.", None);
        join_rows(file, &["ffn_gate_exps", "ffn_up_exps"], "ffn_gate_up_exps", Some(1));
        for tensor in file.tensors.values_mut().filter(|tensor| tensor.kind == Tensor::MXFP4) {
            tensor.kind = OLLAMA_MXFP4;
            // ggml has the first 16 codes in the low nibbles, whereas here neighbours share a byte.
            for [_scale, packed @ ..] in tensor.bytes.as_chunks_mut::<17>().0 {
                let codes = [packed.map(|byte| byte & 15), packed.map(|byte| byte >> 4)].concat();
                *packed = std::array::from_fn(|at| codes[2 * at] | codes[2 * at + 1] << 4);
            }
        }
    });
}

#[test]
fn qwen3_leaves_out_the_width_of_its_experts() {
    assert_changes_nothing("qwen3-moe", |file| {
        file.remove("*.expert_feed_forward_length");
        file.set("*.norm_top_k_prob", true);
    });
}

#[test]
fn qwen3_vl_leaves_out_its_rope_sections() {
    for name in ["qwen3-vl", "qwen3-vl-moe"] {
        assert_changes_nothing(name, |file| {
            file.remove("*.rope.dimension_sections");
            file.remove("*.n_deepstack_layers");
            file.set("*.rope.mrope_section", [4, 2, 2]);
            add_vision_tower(file);
        });
    }
}

#[test]
fn qwen35_lists_its_heads_by_layer() {
    let as_stored = |file: &mut Gguf| {
        file.set("*.ssm.v_head_reordered", true);
        file.set("*.rope.mrope_interleaved", true);
        file.rename_tensors("ssm_dt.bias", "ssm_dt");
        file.tensors.insert("mtp.norm.weight".into(), Tensor::zeros(40));
        add_vision_tower(file);
    };
    assert_changes_nothing("qwen35", |file| {
        file.set("*.attention.head_count_kv", [0u32, 0, 0, 1]);
        file.set("*.rope.dimension_sections", [4, 3, 3]);
        as_stored(file);
    });
    assert_changes_nothing("qwen35-moe", |file| {
        file.set("*.attention.head_count_kv", [0u32, 1, 0]);
        file.set("*.rope.dimension_sections", [2, 2, 1]);
        file.set("*.feed_forward_length", 0u32);
        as_stored(file);
    });
}

#[test]
fn mistral3_has_other_names_for_yarn() {
    assert_changes_nothing("ministral3", |file| {
        file.rename("*.rope.scaling.yarn_beta_fast", "*.rope.scaling.beta_fast");
        file.rename("*.rope.scaling.yarn_beta_slow", "*.rope.scaling.beta_slow");
        file.rename("*.rope.scaling.yarn_log_multiplier", "*.rope.scaling.mscale_all_dim");
        file.set("*.rope.scaling.mscale", 1.0);
        file.rename("*.attention.temperature_scale", "*.rope.scaling_beta");
        add_vision_tower(file);
    });
}

#[test]
fn mistral3_without_yarn_has_empty_settings_for_it() {
    let without_yarn = |file: &mut Gguf| {
        file.remove("*.attention.temperature_scale");
        for key in ["type", "factor", "original_context_length", "yarn_log_multiplier"] {
            file.remove(&format!("*.rope.scaling.{key}"));
        }
    };
    let empty = logits_after("ministral3", |file| {
        without_yarn(file);
        file.set("*.rope.scaling.type", "");
        for key in ["factor", "yarn_beta_fast", "yarn_beta_slow"] {
            file.set(&format!("*.rope.scaling.{key}"), 0.0);
        }
    });
    assert!(empty == logits_after("ministral3", without_yarn));
}

#[test]
fn lfm2_states_its_width_before_adjustment() {
    assert_changes_nothing("lfm2", |file| {
        file.set("*.feed_forward_length", 64u32);
        file.rename_tensors("token_embd_norm", "output_norm");
    });
}

#[test]
fn phi3_without_scaling_has_empty_factors() {
    let without_scaling = |file: &mut Gguf| {
        file.remove("*.rope.scaling.attn_factor");
        file.take_tensors("rope_factors")
    };
    let empty = logits_after("phi3", |file| {
        for (name, _) in without_scaling(file) {
            file.tensors.insert(name, Tensor::zeros(0));
        }
    });
    assert!(empty == logits_after("phi3", |file| _ = without_scaling(file)));
}

/// llama.cpp's first files of Mixtral.
#[test]
fn mixtral_has_a_tensor_for_each_expert() {
    assert_changes_nothing("mixtral", |file| {
        for (name, stack) in file.take_tensors("_exps.weight") {
            let experts = stack.bytes.chunks(stack.bytes.len() / stack.shape[2] as usize);
            for (index, bytes) in experts.enumerate() {
                let expert = Tensor { shape: stack.shape[..2].into(), kind: stack.kind, bytes: bytes.into() };
                file.tensors.insert(name.replace("_exps", &format!(".{index}")), expert);
            }
        }
    });
}

/// llama.cpp's files of NVFP4 have a scale beside each matrix, and one for each expert. Powers of two change no bit.
#[test]
fn a_matrix_has_a_scale_beside_it() {
    for name in ["gpt-oss", "granite-hybrid", "lfm2-moe", "phi3", "qwen2-moe", "qwen35"] {
        assert_changes_nothing(name, |file| {
            let matrices =
                file.tensors.iter_mut().filter(|(name, tensor)| tensor.kind == Tensor::F16 && !name.contains("embd"));
            let mut added = Vec::new();
            for (index, (name, tensor)) in matrices.enumerate() {
                let experts = tensor.shape.get(2).map_or(1, |&count| count as usize);
                let factors: Vec<_> = (0..experts).map(|expert| (2 << ((index + expert) % 3)) as f32).collect();
                let weights = tensor.bytes.as_chunks_mut().0;
                let per_expert = weights.len() / experts;
                for (at, weight) in weights.iter_mut().enumerate() {
                    *weight =
                        f16::from_f32(f16::from_le_bytes(*weight).to_f32() * factors[at / per_expert]).to_le_bytes();
                }
                let bytes = factors.iter().flat_map(|factor| factor.recip().to_le_bytes()).collect();
                added.push((name.replace(".weight", ".scale"), Tensor { bytes, ..Tensor::zeros(experts) }));
                added.push((name.replace(".weight", ".input_scale"), Tensor::zeros(experts)));
            }
            file.tensors.extend(added);
        });
    }
}
