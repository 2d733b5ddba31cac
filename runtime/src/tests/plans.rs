//! What the passes make of real architectures.

use super::{families::FAMILIES, *};
use crate::{
    Optimization,
    unstable::{Dispatch, Probe},
};

/// The dispatches of each layer.
fn layers(builder: &ModelBuilder, tokens: usize) -> Vec<Vec<Dispatch>> {
    let plan = block_on(async { Probe::without_weights(builder).await?.plan(tokens).await }).unwrap();
    plan.chunk_by(|a, b| a.layer == b.layer).filter(|layer| layer[0].layer.is_some()).map(<[_]>::to_vec).collect()
}

/// The one dispatch that reads all of `names`, or `None` if the layer lacks the first.
fn together<'a>(layer: &'a [Dispatch], names: &[&str]) -> Option<&'a Dispatch> {
    let reads = |dispatch: &Dispatch, name: &str| {
        dispatch.weights.iter().any(|weight| weight.ends_with(&format!(".{name}.weight")))
    };
    let dispatch = layer.iter().find(|dispatch| reads(dispatch, names[0]))?;
    assert!(names.iter().all(|name| reads(dispatch, name)), "{names:?} are not all in {dispatch:?}");
    Some(dispatch)
}

fn decoding_is_fused_in_every_layer(backend: Backend) {
    let quantised = builder("qwen3/model.gguf", backend).quantize(crate::Quantization::Q4_0);
    let paths =
        [("llama/model.gguf", 6), ("qwen3/model.gguf", 6), ("gemma3/model.gguf", 8), ("bonsai2/ptq1_0.gguf", 12)];
    let models = paths.map(|(path, most)| (path, builder(path, backend), most));
    for (path, builder, most) in models.into_iter().chain([("qwen3 in Q4_0", quantised, 6)]) {
        for layer in [1, 4].into_iter().flat_map(|tokens| layers(&builder, tokens)) {
            // Q, K and V share one quantisation, gate and up another, and down has the third.
            let quantisations = layer.iter().filter(|dispatch| dispatch.kernel == "quantize").count();
            assert!(layer.len() - quantisations <= most && quantisations <= 3, "{path}: {layer:#?}");
            together(&layer, &["attn_q", "attn_k", "attn_v"])
                .or_else(|| together(&layer, &["attn_qkv", "attn_gate"]))
                .unwrap();
            let outputs = together(&layer, &["ffn_gate", "ffn_up"]).unwrap().outputs();
            assert!(matches!(&outputs[..], [product] if product.starts_with("f16")), "{path}: {outputs:?}");
        }
    }
}

fn merging_finds_the_groups_of_flash_next(backend: Backend) {
    for layer in layers(&builder("qwen38-flash-next/hf", backend), 1) {
        let recurrent = together(&layer, &["in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b"]);
        recurrent.xor(together(&layer, &["q_proj", "k_proj", "v_proj", "index_qk_proj"])).unwrap();
        together(&layer, &["mlp.gate", "shared_expert_gate", "shared_expert.gate_proj", "shared_expert.up_proj"])
            .unwrap();
    }
}

/// A real card may find a WGSL kernel faster, so this asks only where the defaults hold.
fn hand_written_kernels_take_the_heavy_work(backend: Backend) {
    if matches!(backend, Backend::Cuda | Backend::Metal) && std::env::var_os("EMULATOR_BUILDS").is_none() {
        return skip("the device chooses by timing");
    }
    let heavy: &[_] = match backend {
        Backend::Cuda | Backend::Metal => &["matvec", "matvec_swiglu", "gemm", "gemm_swiglu", "attention"],
        _ => &[],
    };
    let builder = builder("bonsai2/ptq1_0.gguf", backend);
    let dispatches: Vec<_> = [1, 32].into_iter().flat_map(|tokens| layers(&builder, tokens)).flatten().collect();
    assert!(heavy.iter().all(|name| dispatches.iter().any(|dispatch| dispatch.kernel == *name)));
    for dispatch in &dispatches {
        // These two are f32, which tensor cores would round. Decode attention is the launch with no output.
        let is_f32 = dispatch.kernel == "gemm" && dispatch.weights[0].contains("ssm_alpha");
        let is_expected = heavy.contains(&&*dispatch.kernel) && !is_f32 && !dispatch.outputs().is_empty();
        assert_eq!(dispatch.hand_written, is_expected, "{dispatch:?}");
    }
}

on_each_backend!(
    decoding_is_fused_in_every_layer,
    merging_finds_the_groups_of_flash_next,
    hand_written_kernels_take_the_heavy_work
);

/// The dispatches that read any of the tensors whose names have one of these `stems`.
fn readers<'a>(layer: &'a [Dispatch], stems: &[&str]) -> Vec<&'a Dispatch> {
    layer
        .iter()
        .filter(|dispatch| stems.iter().any(|stem| together(std::slice::from_ref(dispatch), &[stem]).is_some()))
        .collect()
}

fn assert_optimized(name: &str, layer: &[Dispatch]) {
    let is_f16 = |output: &String| output.starts_with("f16");
    let inputs = ["attn_q", "attn_k", "attn_v", "attn_qkv", "ssm_in", "shortconv.in_proj"];
    let [merged] = readers(layer, &inputs)[..] else { panic!("{name}: projections are apart in {layer:#?}") };
    // What feeds Mamba's recurrent state stays f32, so only its gate is f16.
    let rounded = if together(layer, &["ssm_in"]).is_some() { 1 } else { merged.outputs().len() };
    assert!(merged.outputs()[..rounded].iter().all(is_f16), "{name}: {merged:?}");

    for kind in ["", "_exps", "_shexp"] {
        let [gate, up, both, down] = ["gate", "up", "gate_up", "down"].map(|part| format!("ffn_{part}{kind}"));
        if together(layer, &[&down]).is_some() {
            let [fused] = readers(layer, &[&gate, &up, &both])[..] else { panic!("{name}: {gate} is not fused") };
            assert!(fused.kernel.ends_with("swiglu"), "{name}: {fused:?}");
            assert!(matches!(&fused.outputs()[..], [product] if is_f16(product)), "{name}: {fused:?}");
        }
    }
}

/// These passes run before a device has its say, so the CPU's plans stand for all.
#[test]
fn every_family_has_the_three_optimizations() {
    let fusions = |layer: &[Dispatch]| layer.iter().filter(|dispatch| dispatch.kernel.ends_with("swiglu")).count();
    for name in FAMILIES {
        for tokens in 1..=4 {
            let [gguf, folder] =
                ["model.gguf", "hf"].map(|file| layers(&builder(format!("{name}/{file}"), Backend::Cpu), tokens));
            assert_eq!(gguf.len(), folder.len());
            for (of_gguf, of_folder) in gguf.iter().zip(&folder) {
                assert_optimized(name, of_gguf);
                // A folder has names of its own, and may merge more, since its router is of the same type as the rest.
                assert!(of_folder.len() <= of_gguf.len(), "{name}: {of_folder:#?}");
                assert_eq!(fusions(of_folder), fusions(of_gguf), "{name}: {of_folder:#?}");
            }
        }
    }
}

#[test]
fn a_router_merges_with_the_shared_expert() {
    for layer in layers(&builder("granite-hybrid/hf", Backend::Cpu), 1) {
        together(&layer, &["router.layer", "shared_mlp.input_linear"]).unwrap();
    }
    for layer in layers(&builder("qwen2-moe/hf", Backend::Cpu), 1) {
        together(&layer, &["mlp.gate", "shared_expert_gate", "shared_expert.gate_proj", "shared_expert.up_proj"])
            .unwrap();
    }
}

#[test]
fn a_disabled_optimization_leaves_the_plan() {
    let first_layer = |name| layers(&builder("qwen3/model.gguf", Backend::Cpu).disable(name), 1).remove(0);
    assert_eq!(together(&first_layer(Optimization::Merge), &["attn_q"]).unwrap().weights.len(), 1);
    assert_eq!(together(&first_layer(Optimization::SwiGlu), &["ffn_gate", "ffn_up"]).unwrap().outputs().len(), 2);
    assert!(first_layer(Optimization::F16).iter().flat_map(Dispatch::outputs).all(|output| output.starts_with("f32")));
}

#[test]
fn a_tied_embedding_is_stored_once() {
    let builder = builder("qwen2/model.gguf", Backend::Cpu);
    let mut network =
        block_on(async { builder.network(&builder.files(crate::api::Need::Weights).await?, Reading::ToRun).await })
            .unwrap();
    let names: Vec<_> = network.optimize(&[]).iter().flat_map(|stack| stack.names()).collect();
    assert_eq!(names.iter().filter(|name| !name.starts_with("blk.")).collect::<Vec<_>>(), ["token_embd.weight"]);
}
