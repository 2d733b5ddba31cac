//! What only a GPU can get wrong. Each case is reached by asking the device for less.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use pollster::block_on;
use tokmill_shaders::Features;
use wgpu::Limits;

use super::{Choice, Context, Gpu, Request, adapter::Opened, open};
use crate::{
    Backend, ErrorKind, GenerateOptions, Model, Wait,
    backend::{
        Sampler, Step,
        gpu::launch::Dialect,
        tests::{
            bench::{greedy, run},
            devices::{Arithmetic, Target},
            shards::{SMALL_BINDING, check_split_tensors},
        },
    },
    plan::Wanted,
    session::{Batch, Request as Prompt},
    tests::{builder, generate, is_available, load, logits, sequence_on},
};

const ALL: Features = Features { f16: true, subgroups: true, packed_dot: true };

fn request(features: Features, limits: Option<Limits>) -> Request {
    Request { hardware_only: false, metal: false, features, limits }
}

/// None, if the machine has no GPU.
fn targets(name: &str, request: Request) -> Vec<Target> {
    let arithmetic = Arithmetic { int8_inputs: false, f16_gemm: request.features.f16, nearest_f16: true };
    let backend = if request.metal { Backend::Metal } else { Backend::Wgpu };
    let open = Box::new(move |stacks: &_| Ok(block_on(open(request.clone(), stacks))? as _));
    Vec::from_iter(is_available(backend).then(|| Target { name: name.into(), arithmetic, open }))
}

pub(crate) fn wgpu() -> Vec<Target> {
    targets("wgpu", request(ALL, None))
}

#[cfg(target_vendor = "apple")]
pub(crate) fn metal() -> Vec<Target> {
    targets("metal", Request { metal: true, ..request(ALL, None) })
}

/// Only what every WebGPU device has.
pub(crate) fn wgpu_bare() -> Vec<Target> {
    targets("bare wgpu", request(Features { f16: false, subgroups: false, packed_dot: false }, Some(Limits::default())))
}

fn model(path: &str, request: Request) -> (Arc<Gpu>, Batch) {
    sequence_on(path, |stacks| block_on(open(request, stacks)))
}

#[test]
fn tensors_over_the_binding_limit_are_split() {
    let limits = Limits { max_storage_buffer_binding_size: SMALL_BINDING, ..Limits::default() };
    targets("a small GPU", request(ALL, Some(limits))).iter().for_each(check_split_tensors);
}

#[test]
fn a_grid_over_the_limit_is_folded() {
    if !is_available(Backend::Wgpu) {
        return;
    }
    let folded = Limits { max_compute_workgroups_per_dimension: 43, ..Limits::default() };
    let tokens: Vec<u32> = (0..47).map(|index| index * 31 % 300).collect();
    for path in ["bonsai2/ptq1_0.gguf", "qwen38-flash-next/hf"] {
        let [straight, folded] = [None, Some(folded.clone())].map(|limits| {
            let mut sequence = model(path, request(ALL, limits)).1;
            (logits(&mut sequence, &tokens, 44), generate(&mut sequence, &tokens, 3, Sampler::GREEDY))
        });
        assert!(straight == folded, "{path}");
    }
}

#[test]
fn a_decode_step_creates_nothing() {
    if !is_available(Backend::Wgpu) {
        return;
    }
    let (gpu, mut sequence) = model("qwen35/model.gguf", request(ALL, None));
    generate(&mut sequence, &[1], 1, Sampler::GREEDY);
    let created = gpu.context.created.load(Relaxed);
    // Past the first split of attention.
    assert_eq!(
        generate(&mut sequence, &[2], 140, Sampler { temperature: 1.0, top_p: 0.9, ..Sampler::GREEDY }).len(),
        140
    );
    assert_eq!(gpu.context.created.load(Relaxed), created);
}

#[test]
fn a_lost_device_is_an_error() {
    if !is_available(Backend::Wgpu) {
        return;
    }
    let (gpu, mut sequence) = model("qwen3/model.gguf", request(ALL, None));
    sequence.begin(0, Prompt::greedy(vec![1], 50));
    block_on(sequence.advance()).unwrap();
    gpu.context.device.destroy();
    let error = (0..5).find_map(|_| block_on(sequence.advance()).err()).unwrap();
    assert_eq!(error.kind(), ErrorKind::Device, "{error}");
    sequence.begin(0, Prompt::greedy(vec![1], 50));
    assert!(block_on(sequence.advance()).is_err());
}

#[test]
fn a_device_lost_in_a_load_or_a_prompt_is_an_error_and_loading_again_works() {
    if !is_available(Backend::Wgpu) {
        return;
    }
    let lent = || {
        let Opened { device, queue, .. } = block_on(request(ALL, None).open()).unwrap();
        (device.clone(), builder("qwen3/model.gguf", Backend::Wgpu).context(600).wgpu_device(device, queue))
    };
    let (prompt, options) = ("a ".repeat(280), GenerateOptions::new().max_tokens(3));
    let answer = |model: &Model| model.session().wait()?.complete(&prompt, &options)?.text().wait();

    let (device, loading) = lent();
    assert_eq!(loading.on_progress(move |_| device.destroy()).load().wait().unwrap_err().kind(), ErrorKind::Device);

    let (device, loading) = lent();
    let model = load(loading);
    let (expected, mut session) = (answer(&model).unwrap(), model.session().wait().unwrap());
    let mut reply = session.complete(&prompt, &options).unwrap();
    assert_eq!((reply.step().wait().unwrap(), reply.usage().generated), (None, 0));
    device.destroy();
    assert_eq!((reply.text().wait().unwrap_err().kind(), reply.message().content()), (ErrorKind::Device, ""));
    assert_eq!(answer(&model).unwrap_err().kind(), ErrorKind::Device);
    assert_eq!(answer(&load(lent().1)).unwrap(), expected);
}

#[test]
fn a_context_that_does_not_fit_is_refused_before_the_upload() {
    if is_available(Backend::Wgpu) {
        let loading = builder("mixed-types/model.gguf", Backend::Wgpu).context(1 << 24);
        let needed = loading.estimate().wait().unwrap().session;
        let error = loading.on_progress(|at| panic!("{at:?}")).load().wait().unwrap_err();
        assert!(
            error.kind() == ErrorKind::OutOfMemory && error.to_string().contains(&format!("16777216 tokens {needed}")),
            "{error}"
        );
    }
}

/// With empty kernels in the place of the MSL, any adapter can validate the Metal back end's layouts and bindings.
#[test]
fn what_the_metal_kernels_bind_is_valid() {
    if !is_available(Backend::Wgpu) {
        return;
    }
    let (_, mut sequence) = sequence_on("qwen3-moe/model.gguf", |stacks| {
        let mut context = Context::new(block_on(request(ALL, None).open())?);
        (context.dialect, context.empty_msl) = (Some(Dialect::Metal), true);
        block_on(Gpu::new(context.into(), stacks, Choice::Unchecked))
    });
    for columns in [1, 9] {
        let wanted = Wanted { logits: true, ..Wanted::default() };
        let dispatches = &block_on(sequence.runner.program(columns, 1, wanted)).unwrap().1;
        assert!(dispatches.iter().any(|dispatch| dispatch.hand_written));
        let step = Step { columns: run(0, 0..columns), outputs: greedy([0]), input: Vec::new() };
        block_on(sequence.runner.run(&step, wanted)).unwrap();
    }
}

#[test]
fn an_app_lends_its_device_and_keeps_its_handlers() {
    if !is_available(Backend::Wgpu) {
        return;
    }
    let Opened { device, queue, .. } = block_on(request(ALL, Some(Limits::default())).open()).unwrap();
    let (heard, hearing) = std::sync::mpsc::channel();
    let on_error = heard.clone();
    device.on_uncaptured_error(Arc::new(move |_| on_error.send("error").unwrap()));
    device.set_device_lost_callback(move |_, _| _ = heard.send("lost"));

    let reply =
        |model: &Model| model.session().wait()?.complete("a", &GenerateOptions::new().max_tokens(8))?.text().wait();
    let [lent, own] = [
        builder("qwen3/model.gguf", Backend::Cpu).wgpu_device(device.clone(), queue),
        builder("qwen3/model.gguf", Backend::Wgpu),
    ]
    .map(load);
    // The app's own mistake is the app's alone.
    let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::MAP_WRITE;
    drop(device.create_buffer(&wgpu::BufferDescriptor { label: None, size: 4, usage, mapped_at_creation: false }));
    assert_eq!((lent.backend(), reply(&lent).unwrap()), (Backend::Wgpu, reply(&own).unwrap()));

    let mut session = lent.session().wait().unwrap();
    let mut running = session.complete("a", &GenerateOptions::new().max_tokens(50)).unwrap();
    running.next().wait().unwrap();
    device.destroy();
    assert_eq!(running.text().wait().unwrap_err().kind(), ErrorKind::Device);
    _ = device.poll(wgpu::PollType::wait_indefinitely());
    assert_eq!(Vec::from_iter(hearing.try_iter()), ["error", "lost"]);
}
