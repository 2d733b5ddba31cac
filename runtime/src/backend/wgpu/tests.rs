//! What only a GPU can get wrong. Each case is reached by asking the device for less.

use std::sync::{
    Arc,
    atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use pollster::block_on;
use wgpu::Limits;

use super::{Context, Request, WgpuDevice, adapter::Opened, open};
use crate::{
    Backend, ErrorKind, GenerateOptions, Model, Result, Wait,
    backend::{
        Column, Device, Piece, Runner, Sampler, Step,
        gpu::{profile::Dialect, variants::Choices},
        tests::{
            bench::{greedy, run},
            devices::Target,
            shards::{SMALL_BINDING, check_split_tensors},
            variants::{arithmetic, other_ranks},
        },
    },
    plan::{LOGITS, PAGE},
    scheduler::{Request as Prompt, Scheduler},
    tests::{builder, generate, is_available, load, logits, sequence_on, skip},
    weights::{Format, PartRows, Random, Stack},
};

/// Faults that a test gives a device.
#[derive(Default)]
pub(in crate::backend) struct Plants {
    /// Lets a test on any adapter take the Metal back end's path.
    pub empty_msl: bool,
    /// Text of the WGSL, and what replaces it.
    pub edit: Option<[&'static str; 2]>,
    /// The bytes that its buffers may take.
    pub memory: Option<u64>,
    /// Unless it is 0, the driver tells no budget, and refuses a buffer that would take ours past so many bytes.
    pub untold_memory: AtomicU64,
    /// Counts down with each submission, and drops the one that takes it from 1 to 0.
    pub submissions_until_drop: AtomicUsize,
}

impl Plants {
    /// What is left of the planted memory.
    pub fn free_bytes(&self, device: &wgpu::Device) -> Option<u64> {
        Some(self.memory?.saturating_sub(used_bytes(device)))
    }

    pub fn refuses(&self, device: &wgpu::Device, bytes: u64) -> bool {
        let memory = self.untold_memory.load(Relaxed);
        memory > 0 && used_bytes(device) + bytes > memory
    }

    pub fn edited(&self, source: String) -> String {
        self.edit.iter().fold(source, |source, [old, new]| source.replace(old, new))
    }

    pub fn drops_this_submission(&self) -> bool {
        self.submissions_until_drop.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)) == Ok(1)
    }
}

/// Only some drivers list their buffers, and wgpu's own do not count.
fn used_bytes(device: &wgpu::Device) -> u64 {
    let buffers = device.generate_allocator_report().into_iter().flat_map(|report| report.allocations);
    let ours = buffers.filter(|buffer| !buffer.name.contains("wgpu") && !buffer.name.starts_with("Unlabeled"));
    ours.map(|buffer| buffer.size).sum()
}

fn request(limits: Option<Limits>) -> Request {
    Request { hardware_only: false, metal: false, matrices: true, subgroups: true, packed_dot: true, limits }
}

fn open_ranked(request: Request, rank: usize, stacks: &[Stack]) -> Result<Arc<WgpuDevice>> {
    let context = Context::new(block_on(request.open())?);
    let choices = Choices::ranked(&context.profile, rank);
    block_on(WgpuDevice::allocate(context.into(), stacks, choices))
}

pub(in crate::backend) fn open_planted(plants: Plants, stacks: &[Stack]) -> Result<Arc<WgpuDevice>> {
    let mut context = Context::new(block_on(request(None).open())?);
    context.profile.dialect = plants.empty_msl.then_some(Dialect::Metal);
    context.plants = plants;
    block_on(WgpuDevice::with_defaults(context, stacks))
}

/// A machine whose only GPU is the wgpu adapter, with `memory` bytes.
pub(crate) fn open_small(backend: Backend, memory: u64, stacks: &[Stack]) -> Result<Arc<dyn Device>> {
    crate::error::ensure!(backend == Backend::Wgpu, Unavailable, "the test has no {backend}");
    Ok(open_planted(Plants { memory: Some(memory), ..Plants::default() }, stacks)?)
}

fn can_run(request: &Request) -> bool {
    is_available(if request.metal { Backend::Metal } else { Backend::Wgpu })
}

fn target(name: &str, request: Request, rank: usize) -> Target {
    Target {
        name: format!("{name} of rank {rank}"),
        arithmetic: arithmetic(&open_ranked(request.clone(), rank, &[]).unwrap().choices),
        open: Box::new(move |stacks| Ok(open_ranked(request.clone(), rank, stacks)? as _)),
    }
}

/// None, if the machine has no GPU.
fn targets(name: &str, request: Request) -> Vec<Target> {
    Vec::from_iter(can_run(&request).then(|| target(name, request, 0)))
}

fn variants(name: &str, request: Request) -> Vec<Target> {
    if !can_run(&request) {
        return Vec::new();
    }
    let ranks = other_ranks(&open_ranked(request.clone(), 0, &[]).unwrap().choices);
    ranks.map(|rank| target(name, request.clone(), rank)).collect()
}

pub(crate) fn wgpu() -> Vec<Target> {
    targets("wgpu", request(None))
}

/// Without a packed dot product, the second rank has the large float kernels.
pub(crate) fn wgpu_variants() -> Vec<Target> {
    let mut variants = variants("wgpu", request(None));
    if !variants.is_empty() {
        variants.push(target(
            "wgpu without int8",
            Request { packed_dot: false, ..request(Some(Limits::default())) },
            1,
        ));
    }
    variants
}

#[cfg(target_vendor = "apple")]
pub(crate) fn metal() -> Vec<Target> {
    targets("metal", Request { metal: true, ..request(None) })
}

#[cfg(target_vendor = "apple")]
pub(crate) fn metal_variants() -> Vec<Target> {
    variants("metal", Request { metal: true, ..request(None) })
}

/// Only what every WebGPU device has.
pub(crate) fn wgpu_bare() -> Vec<Target> {
    let limits = Some(Limits::default());
    targets("bare wgpu", Request { matrices: false, subgroups: false, packed_dot: false, ..request(limits) })
}

fn model(path: &str, request: Request) -> (Arc<WgpuDevice>, Scheduler) {
    sequence_on(path, false, |stacks| block_on(open(request, stacks)))
}

fn one_stack() -> [Stack; 1] {
    [Stack { parts: vec![PartRows::Plain(Random(1).matrix(Format::F32, 64, 64))] }]
}

/// As when Metal aborts a command buffer, which wgpu does not report.
#[test]
fn a_dropped_submission_is_an_error_and_gives_no_token() {
    if !is_available(Backend::Wgpu) {
        return;
    }
    // An idle GPU gets a step in two submissions. Either may be lost, of a prompt's first piece or of a later token.
    for (prompt, dropped) in [(250, 1), (250, 2), (1, 1), (1, 6)] {
        let (gpu, mut sequence) = model("qwen3/model.gguf", request(None));
        let expected = generate(&mut sequence, &vec![7; prompt], 6, Sampler::GREEDY);
        gpu.context.plants.submissions_until_drop.store(dropped, Relaxed);
        sequence.begin(0, Prompt { most_reused: 0, ..Prompt::greedy(vec![7; prompt], 6) });
        let error = (0..6).find_map(|_| block_on(sequence.advance()).err()).unwrap();
        assert!(error.kind() == ErrorKind::Device && error.to_string().contains("dropped"), "{error}");
        let given = &sequence[0].tokens()[prompt..];
        assert!(given.len() < dropped.max(2) - 1 && expected.starts_with(given), "{given:?}");
    }
}

#[test]
fn a_dropped_upload_is_an_error() {
    if is_available(Backend::Wgpu) {
        let stacks = one_stack();
        let gpu = open_planted(Plants { submissions_until_drop: 1.into(), ..Plants::default() }, &stacks).unwrap();
        let error = block_on(gpu.upload(0, 0, &vec![0; stacks[0].bytes() as usize])).unwrap_err();
        assert!(error.to_string().contains("dropped"), "{error}");
    }
}

#[test]
fn weights_over_the_drivers_budget_are_refused_though_it_would_grant_them() {
    if is_available(Backend::Wgpu) {
        let stacks = one_stack();
        let with_free = |bytes| open_planted(Plants { memory: Some(bytes), ..Plants::default() }, &stacks).map(drop);
        with_free(16384).unwrap();
        let error = with_free(16383).unwrap_err();
        assert!(error.kind() == ErrorKind::OutOfMemory && error.to_string().contains("16383 are free"), "{error}");
    }
}

#[test]
fn tensors_over_the_binding_limit_are_split() {
    let limits = Limits { max_storage_buffer_binding_size: SMALL_BINDING, ..Limits::default() };
    targets("a small GPU", request(Some(limits))).iter().for_each(check_split_tensors);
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
            let mut sequence = model(path, request(limits)).1;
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
    let (gpu, mut sequence) = model("qwen35/model.gguf", request(None));
    let sampler = Sampler { temperature: 1.0, top_p: 0.9, ..Sampler::GREEDY };
    // It goes past the first split of attention, and into its third page.
    sequence.begin(0, Prompt { sampler, ..Prompt::greedy(vec![2], 140) });
    // The first step prepares the programs, and takes the banks of the steps in flight.
    block_on(sequence.advance()).unwrap();
    let created = gpu.context.created.load(Relaxed);
    while !sequence[0].is_over() {
        block_on(sequence.advance()).unwrap();
    }
    assert_eq!(sequence[0].tokens().len(), 141);
    assert_eq!(gpu.context.created.load(Relaxed), created);
}

#[test]
fn growth_frees_the_old_buffers_though_an_idle_program_is_bound_to_them() {
    if !is_available(Backend::Wgpu) {
        return;
    }
    const PAGES: usize = 500;
    let (gpu, sequence) = model("qwen3/model.gguf", request(None));
    let allocated = || gpu.context.device.generate_allocator_report().map(|report| report.total_allocated_bytes);
    let graph = sequence.runner.graph.clone();
    let store = gpu.clone().allocate_state(&graph).wait().unwrap();
    store.grow(Piece::Page, PAGES).wait().unwrap();
    let mut idle = Runner::new(&*gpu, graph.clone(), store.clone(), 1).wait().unwrap();
    idle.program(idle.shape(1, 0, &[])).wait().unwrap();

    let Some(before) = allocated() else { return skip("this driver does not report its allocations") };
    store.grow(Piece::Page, 2 * PAGES).wait().unwrap();
    let added = PAGES as u64 * gpu.rooms(&[&graph])[0].piece_bytes[Piece::Page];
    let grown = allocated().unwrap() - before;
    assert!(grown.abs_diff(added) < added / 10, "{grown} bytes for {added}");
}

#[test]
fn a_lost_device_is_an_error() {
    if !is_available(Backend::Wgpu) {
        return;
    }
    let (gpu, mut sequence) = model("qwen3/model.gguf", request(None));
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
        let Opened { device, queue, .. } = block_on(request(None).open()).unwrap();
        (device.clone(), builder("qwen3/model.gguf", Backend::Wgpu).context(600).wgpu_device(device, queue))
    };
    let prompt = "a ".repeat(280);
    let options = GenerateOptions::new().max_tokens(3);
    let answer = |model: &Model| model.session().wait()?.complete(&prompt, &options)?.text().wait();

    let (device, loading) = lent();
    assert_eq!(loading.on_progress(move |_| device.destroy()).load().wait().unwrap_err().kind(), ErrorKind::Device);

    let (device, loading) = lent();
    let model = load(loading);
    let expected = answer(&model).unwrap();
    let mut session = model.session().wait().unwrap();
    let mut reply = session.complete(&"b ".repeat(280), &options).unwrap();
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
    let plants = Plants { empty_msl: true, ..Plants::default() };
    let (gpu, sequence) = sequence_on("qwen3-moe/model.gguf", false, |stacks| open_planted(plants, stacks));
    let mut runner =
        Runner::with_own_state(&(gpu as Arc<dyn Device>), sequence.runner.graph.clone(), 1, 0).wait().unwrap();
    for columns in [1, 9] {
        let wanted = &[LOGITS];
        let shape = runner.shape(columns, 1, wanted);
        let dispatches = &block_on(runner.program(shape)).unwrap().dispatches;
        assert!(dispatches.iter().any(|dispatch| dispatch.hand_written));
        let step = Step { columns: run(0, 0..columns), outputs: greedy([0]), ..Step::default() };
        block_on(runner.run(&step, wanted)).unwrap();
    }
}

#[test]
fn an_app_lends_its_device_and_keeps_its_handlers() {
    if !is_available(Backend::Wgpu) {
        return;
    }
    let Opened { device, queue, .. } = block_on(request(Some(Limits::default())).open()).unwrap();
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

#[test]
fn a_refused_growth_leaves_the_memory_as_it_was() {
    if !is_available(Backend::Wgpu) {
        return;
    }
    // It takes two rounds to double this. The room is enough for the first, and not for the second.
    const STORE_BYTES: u64 = 48 << 20;
    const ROOM: u64 = 68 << 20;
    let (gpu, sequence) = model("qwen3/model.gguf", request(None));
    let graph = &sequence.runner.graph;
    let pages = (STORE_BYTES / gpu.rooms(&[graph])[0].piece_bytes[Piece::Page]) as usize;
    let store = gpu.clone().allocate_state(graph).wait().unwrap();
    store.grow(Piece::Page, pages).wait().unwrap();
    let before = used_bytes(&gpu.context.device);
    if before == 0 {
        return skip("this driver does not report its allocations");
    }

    gpu.context.plants.untold_memory.store(before + ROOM, Relaxed);
    store.grow(Piece::Page, 2 * pages).wait().unwrap_err();
    assert_eq!(used_bytes(&gpu.context.device), before);
    store.grow(Piece::Page, pages + pages / 2).wait().unwrap();
}

#[test]
fn scratch_outlasts_a_growth_and_a_lack_of_it_fails_only_one_step() {
    if !is_available(Backend::Wgpu) {
        return;
    }
    const DEEP: usize = 5000;
    let (gpu, sequence) = model("qwen38-flash-next/hf", request(None));
    let mut graph = (*sequence.runner.graph).clone();
    graph.context = 2 * DEEP;
    let mut runner = Runner::with_own_state(&(gpu.clone() as _), graph.into(), 1, 1).wait().unwrap();
    let store = runner.store.clone();
    let mut decode = |position: usize| {
        let columns = vec![Column { load: Some(0), ..Column::causal(Some(1), 0, position) }];
        let mut step = Step { columns, outputs: greedy([0]), ..Step::default() };
        for input in &runner.graph.inputs {
            step.inputs.floats_mut(input.name).resize(input.value.width, 0.0);
        }
        runner.run(&step, &[LOGITS]).wait().map(drop)
    };
    decode(1).unwrap();
    for piece in Piece::PAGES {
        store.grow(piece, DEEP.div_ceil(PAGE)).wait().unwrap();
    }

    let memory = &gpu.context.plants.untold_memory;
    memory.store(1, Relaxed);
    decode(2).unwrap();
    decode(DEEP).unwrap_err();
    decode(3).unwrap();
    memory.store(0, Relaxed);
    decode(DEEP).unwrap();
}

#[test]
fn a_dropped_copy_of_a_page_or_a_dropped_growth_is_an_error() {
    if !is_available(Backend::Wgpu) {
        return;
    }
    let store_that_drops_its_next_submission = || {
        let (gpu, sequence) = model("qwen3/model.gguf", request(None));
        let runner = Runner::with_own_state(&(gpu.clone() as _), sequence.runner.graph.clone(), 1, 0).wait().unwrap();
        runner.store.grow(Piece::Page, 2).wait().unwrap();
        gpu.context.plants.submissions_until_drop.store(1, Relaxed);
        runner
    };
    let error = store_that_drops_its_next_submission().store.grow(Piece::Page, 3).wait().unwrap_err();
    assert!(error.to_string().contains("dropped"), "{error}");

    let mut runner = store_that_drops_its_next_submission();
    runner.store.copy(Piece::Page, 1, 0).unwrap();
    // A copy that runs must not hide the one that did not.
    runner.store.copy(Piece::Page, 0, 1).unwrap();
    let step = Step { columns: run(0, 0..1), outputs: greedy([0]), ..Step::default() };
    let error = runner.run(&step, &[LOGITS]).wait().map(drop).unwrap_err();
    assert!(error.to_string().contains("dropped"), "{error}");
}
