//! Models that are split between a GPU and the CPU.
//!
//! Where the cut is the point, a second CPU device stands in for the GPU. That is fast, and its bits are known.

use std::sync::Arc;

use super::{families::FAMILIES, *};
use crate::{
    Draft, Optimization,
    api::Need,
    engine::{Engine, Placer, upload},
    plan::TOKENS,
    unstable::Dispatch,
};

/// With [`FAMILIES`], these have every kind of layer.
const OTHER_MODELS: [&str; 6] = [
    "llama/model.gguf",
    "gemma3/model.gguf",
    "qwen3-moe/model.gguf",
    "qwen35-moe/model.gguf",
    "bonsai2/ptq1_0.gguf",
    "qwen38-flash-next/hf",
];
/// It favours the tokens that have occurred, so a reply depends on the whole history.
const REPETITIVE: Sampler = Sampler { repetition_penalty: 0.3, temperature: 0.8, seed: 3, ..Sampler::GREEDY };

fn every_model() -> impl Iterator<Item = String> {
    FAMILIES.iter().map(|name| format!("{name}/model.gguf")).chain(OTHER_MODELS.map(String::from))
}

fn prompt(length: u32) -> Vec<u32> {
    (0..length).map(|index| 5 + index * 7 % 53).collect()
}

/// Two CPU devices share the model as the builder's options say.
pub(super) fn on_two_cpus(builder: ModelBuilder) -> Model {
    block_on(async {
        let mut network = builder.network(&builder.files(Need::Weights).await?, Reading::ToRun).await?;
        let options = &builder.options;
        let stacks = &network.optimize(&options.disabled);
        let placer = Placer { backend: Backend::Cpu, network: &network, stacks, options };
        let device = placer.place(|device| async { Ok(device) }).await?;
        assert!(device.as_split().is_some());
        upload(&*device, stacks, 1, &|_, _| Ok(())).await?;
        let mut model = builder.clone().load().await?;
        model.engine = Arc::new(Engine::new(&network, device, options).await?);
        Ok::<_, crate::Error>(model)
    })
    .unwrap()
}

/// The logits of a prompt, in wide steps and in narrow ones, and a reply to a prompt of several steps.
fn behaviour(model: &Model) -> (Vec<Vec<f32>>, Vec<u32>) {
    let mut sequence = sequence(model);
    let mut rows = logits(&mut sequence, &prompt(12), 7);
    sequence.runner.poison();
    rows.extend(logits(&mut sequence, &prompt(4), 1));
    (rows, generate(&mut sequence, &prompt(150), 6, REPETITIVE))
}

/// The largest distance between two rows, relative to the second's length.
fn worst_error(rows: &[Vec<f32>], expected: &[Vec<f32>]) -> f32 {
    assert_eq!(rows.len(), expected.len());
    let errors = rows.iter().zip(expected).map(|(row, expected)| super::logits::relative_error(row, expected));
    errors.max_by(f32::total_cmp).unwrap()
}

fn decode_plan(model: &Model) -> Vec<Dispatch> {
    let runner = &mut sequence(model).runner;
    block_on(runner.program(runner.shape(1, 1, &[TOKENS]))).unwrap().dispatches.clone()
}

/// Each copy between the sides, with what it carries.
fn copies(plan: &[Dispatch]) -> Vec<String> {
    let copies = plan.iter().filter(|dispatch| dispatch.kernel.starts_with("copy"));
    copies.map(|copy| format!("{} {}", copy.kernel, copy.outputs().join(" "))).collect()
}

#[test]
fn a_cut_between_any_two_layers_changes_no_bit() {
    for path in every_model() {
        let builder = builder(&path, Backend::Cpu);
        let expected = behaviour(&load(builder.clone()));
        for on_gpu in 1..=builder.inspect().wait().unwrap().layers {
            assert!(behaviour(&on_two_cpus(builder.clone().gpu_layers(on_gpu))) == expected, "{path}, {on_gpu}");
        }
    }
}

/// The experts' input is stored, where a whole model norms it inside the matmul, and their sum is added in another order.
#[test]
fn moving_the_experts_changes_only_the_rounding() {
    let mut tried = 0;
    for path in every_model() {
        let builder = builder(&path, Backend::Cpu).disable(Optimization::F16);
        if builder.inspect().wait().unwrap().experts == 0 {
            continue;
        }
        // Beside two for each layer, the embedding and the logits may cross.
        let layers = builder.inspect().wait().unwrap().layers;
        let crossings = copies(&decode_plan(&on_two_cpus(builder.clone().cpu_experts(true))));
        assert!(crossings.len() <= 2 * layers + 2, "{path}: {crossings:#?}");

        let (expected_rows, expected_reply) = behaviour(&load(builder.clone()));
        for builder in [builder.clone(), builder.clone().gpu_layers(2), builder.disable(Optimization::SwiGlu)] {
            let (rows, reply) = behaviour(&on_two_cpus(builder.cpu_experts(true)));
            let error = worst_error(&rows, &expected_rows);
            assert!(error < 0.001 && reply == expected_reply, "{path}: {error}");
        }
        tried += 1;
    }
    assert!(tried >= 10, "{tried}");
}

#[test]
fn few_values_cross_and_the_fusions_stay() {
    let heavy = |plan: &[Dispatch]| -> Vec<_> {
        let reading = plan.iter().filter(|dispatch| !dispatch.weights.is_empty());
        reading.map(|dispatch| (dispatch.kernel.clone(), dispatch.weights.clone(), dispatch.outputs())).collect()
    };
    let crossings = |builder: ModelBuilder| {
        let split = decode_plan(&on_two_cpus(builder.clone()));
        assert_eq!(heavy(&split), heavy(&decode_plan(&load(builder))));
        copies(&split)
    };
    // The CPU embeds and samples, unless the embedding is the output matrix.
    assert_eq!(
        crossings(builder("llama/model.gguf", Backend::Cpu).gpu_layers(2)),
        ["copy_to_gpu f32[48]", "copy_to_cpu f32[301]"]
    );
    assert_eq!(
        crossings(builder("qwen2/model.gguf", Backend::Cpu).gpu_layers(2)),
        ["copy_to_cpu f32[80]", "copy_to_gpu f32[80]"]
    );
    // Experts get their input, their numbers and their weights, and give one row back.
    assert_eq!(
        crossings(builder("qwen35-moe/model.gguf", Backend::Cpu).gpu_layers(2).cpu_experts(true)),
        ["copy_to_gpu f32[40]", "copy_to_cpu f16[40] u32[2] f32[2]", "copy_to_gpu f32[40]", "copy_to_cpu f32[301]"]
    );
}

#[test]
fn a_split_model_drafts_with_its_head() {
    let builder = builder("bonsai2/ptq1_0.gguf", Backend::Cpu).draft(Draft::Mtp);
    let Recital { prompt, text } = case("bonsai2").recites.unwrap();
    let [whole, split] = [load(builder.clone()), on_two_cpus(builder.gpu_layers(2))].map(|model| {
        let mut session = model.session().wait().unwrap();
        let mut reply = session.complete(&prompt, &crate::GenerateOptions::new()).unwrap();
        assert_eq!(reply.text().wait().unwrap(), text);
        reply.usage()
    });
    assert!(split == whole && split.accepted > 0, "{split:?}");
}

#[test]
fn a_split_model_saves_and_restores_the_state_that_a_whole_one_has() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("chat.state");
    let options = crate::GenerateOptions::new().max_tokens(4).logprobs(0);
    let answer = |chat: &mut crate::Chat| {
        let mut reply = chat.send("Who passed?", &options).unwrap();
        reply.text().wait().unwrap();
        (Vec::from_iter(reply.logprobs().iter().map(|entry| entry.logprob)), reply.usage().cached)
    };
    let saved_by = |model: Model| {
        let mut chat = model.chat().wait().unwrap().with_system("You write down each ship that passes in the fog.");
        chat.prefill(&options).wait().unwrap();
        chat.save(&file).wait().unwrap();
        (fs::read(&file).unwrap(), answer(&mut chat))
    };
    for path in ["gemma3/model.gguf", "qwen35/model.gguf", "qwen38-flash-next/model.gguf"] {
        let whole = builder(path, Backend::Cpu);
        let split = || on_two_cpus(whole.clone().gpu_layers(3));
        let (bytes, expected) = saved_by(load(whole.clone()));
        assert!(saved_by(split()).0 == bytes, "{path}");

        let mut restored = split().chat().wait().unwrap();
        restored.restore(&file).wait().unwrap();
        assert_eq!(answer(&mut restored), expected, "{path}");
        let (_, cached) = expected;
        assert!(cached > 0, "{path}");
    }
}

#[test]
fn layers_are_counted_as_in_llama_cpp() {
    let builder = |backend| builder("qwen3/model.gguf", backend);
    let nothing = builder(Backend::Cuda).gpu_layers(0).dry_run().wait().unwrap();
    assert_eq!((nothing.backend.unwrap(), nothing.split), (Backend::Cpu, None));
    if !is_available(Backend::Wgpu) {
        return;
    }
    let layers = builder(Backend::Wgpu).inspect().wait().unwrap().layers;
    let on_cpu = |builder: ModelBuilder| builder.dry_run().wait().unwrap().split.map(|split| split.cpu_layers);
    for (on_gpu, expected) in [(1, Some(layers)), (layers, Some(1)), (layers + 1, None), (usize::MAX, None)] {
        assert_eq!(on_cpu(builder(Backend::Wgpu).gpu_layers(on_gpu)), expected, "{on_gpu}");
    }
    assert_eq!(on_cpu(builder(Backend::Wgpu).cpu_experts(true)), None);
}

/// Its first layers are on the CPU, and the others alternate between the sides.
fn a_gpu_and_the_cpu_share_a_model(backend: Backend) {
    if backend == Backend::Cpu {
        return assert_eq!(load(builder("qwen3-moe/model.gguf", backend).gpu_layers(2)).split(), None);
    }
    let path = "qwen35-moe/model.gguf";
    let model = load(builder(path, backend).gpu_layers(3).cpu_experts(true));
    assert_eq!(model.backend(), backend);
    assert!(model.device().contains("layers and all experts on the CPU"), "{}", model.device());

    let mut split = sequence(&model);
    let mut whole = sequence(&load(builder(path, Backend::Cpu)));
    let tokens = prompt(12);
    let single = logits(&mut split, &tokens, 1);
    split.runner.poison();
    assert!(logits(&mut split, &tokens, 4) == single);
    let expected = logits(&mut whole, &tokens, 1);
    for rows in [single, logits(&mut split, &tokens, tokens.len())] {
        assert!(worst_error(&rows, &expected) < 0.02, "{}", worst_error(&rows, &expected));
    }

    // Together these are a decode step of more columns than one sequence ever has.
    const SLOTS: usize = 5;
    let mut batch = Scheduler::new(model.engine.clone(), model.engine.speculation, SLOTS).wait().unwrap();
    for (slot, &first) in tokens[..SLOTS].iter().enumerate() {
        batch.begin(slot, Request { sampler: REPETITIVE, ..Request::greedy(vec![first], 5) });
    }
    while (0..SLOTS).any(|slot| !batch[slot].is_over()) {
        batch.advance().wait().unwrap();
    }
    for (slot, &first) in tokens[..SLOTS].iter().enumerate() {
        assert_eq!(batch[slot].tokens()[1..], generate(&mut split, &[first], 5, REPETITIVE), "{slot}");
    }
}

on_each_backend!(a_gpu_and_the_cpu_share_a_model);

#[cfg(feature = "wgpu")]
#[test]
fn auto_moves_the_experts_and_then_the_layers_as_memory_shrinks() {
    if !is_available(Backend::Wgpu) {
        return;
    }
    let with_memory = |backend, bytes| {
        let mut builder = builder("qwen3-moe/model.gguf", backend).without_self_check();
        builder.options.wgpu_memory = Some(bytes);
        builder
    };
    // Each split that comes up, as its layers and its layers of experts on the CPU, with the most memory that gave it.
    let mut splits = Vec::new();
    let mut bytes = 3 * builder("qwen3-moe/model.gguf", Backend::Cpu).estimate().wait().unwrap().total() / 2;
    assert_eq!(with_memory(Backend::Auto, bytes).dry_run().wait().unwrap().split, None);
    while splits.last().is_none_or(|&((cpu_layers, _), _)| cpu_layers < 2) {
        bytes -= bytes / 12;
        let found = with_memory(Backend::Auto, bytes).dry_run().wait().unwrap();
        assert_eq!(found.backend.unwrap(), Backend::Wgpu);
        splits.extend(found.split.map(|split| ((split.cpu_layers, split.cpu_expert_layers), bytes)));
    }
    // The embedding is too small to be met at each of these sizes.
    splits.retain(|&(on_cpu, _)| on_cpu != (0, 0));
    splits.dedup_by_key(|&mut (on_cpu, _)| on_cpu);
    assert_eq!(Vec::from_iter(splits.iter().map(|&(on_cpu, _)| on_cpu)), [(0, 1), (0, 2), (1, 2), (2, 2)]);

    let (_, bytes) = splits[0];
    let model = load(with_memory(Backend::Auto, bytes));
    assert!(model.device().contains("on the CPU"), "{}", model.device());
    // What is asked for by name or by number is not changed.
    assert_eq!(with_memory(Backend::Wgpu, bytes).load().wait().unwrap_err().kind(), crate::ErrorKind::OutOfMemory);
    for builder in [with_memory(Backend::Auto, bytes).gpu_layers(3), with_memory(Backend::Auto, 1000)] {
        assert_eq!(builder.dry_run().wait().unwrap().backend.unwrap(), Backend::Cpu);
    }

    let whole = load(builder("qwen3-moe/model.gguf", Backend::Cpu));
    let [rows, expected] = [model, whole].map(|model| logits(&mut sequence(&model), &prompt(6), 1));
    assert!(worst_error(&rows, &expected) < 0.005, "{}", worst_error(&rows, &expected));
}
