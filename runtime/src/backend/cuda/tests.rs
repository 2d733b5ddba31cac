//! The CUDA back end as a target of the kernel tests, and on the emulator Metal's kernels too.

use std::sync::Arc;

use tokmill_cuda::{Buffer, Call, Card, Compiler, Graph, Kernel, Source, Stream};
use tokmill_shaders::Features;

use super::{Context, Cuda};
use crate::{
    Backend, Result,
    backend::{
        Sampler,
        gpu::{
            memory::MAX_BINDING,
            profile::{Dialect, Vendor},
            variants::Choices,
        },
        tests::{
            devices::Target,
            shards::{SMALL_BINDING, check_split_tensors},
            variants::{arithmetic, other_ranks},
        },
    },
    tests::{generate, is_available, sequence_on, skip},
    weights::Stack,
};

/// The emulator compiles MSL too, so under it the Metal kernels can take the place of CUDA's.
fn open(dialect: Dialect, max_binding: u64, rank: usize, stacks: &[Stack]) -> Result<Arc<Cuda>> {
    let mut context = Context::open(false)?;
    context.max_binding = max_binding;
    if dialect == Dialect::Metal {
        let profile = &mut context.profile;
        profile.identity += " as Metal";
        profile.dialect = Some(dialect);
        profile.vendor = Vendor::Apple;
        profile.features = Features { packed_dot: false, ..profile.features };
    }
    let choices = Choices::ranked(&context.profile, rank);
    Cuda::allocate(context.into(), stacks, choices)
}

fn can_run(dialect: Dialect) -> bool {
    if dialect == Dialect::Metal && std::env::var_os("EMULATOR_BUILDS").is_none() {
        skip("it needs scripts/emulate-cuda");
        return false;
    }
    is_available(Backend::Cuda)
}

fn target(dialect: Dialect, max_binding: u64, rank: usize) -> Target {
    Target {
        name: format!("{dialect:?} kernels of rank {rank}"),
        arithmetic: arithmetic(&open(dialect, max_binding, rank, &[]).unwrap().choices),
        open: Box::new(move |stacks| Ok(open(dialect, max_binding, rank, stacks)? as _)),
    }
}

fn defaults(dialect: Dialect) -> Vec<Target> {
    Vec::from_iter(can_run(dialect).then(|| target(dialect, MAX_BINDING, 0)))
}

fn variants(dialect: Dialect) -> Vec<Target> {
    if !can_run(dialect) {
        return Vec::new();
    }
    let ranks = other_ranks(&open(dialect, MAX_BINDING, 0, &[]).unwrap().choices);
    ranks.map(|rank| target(dialect, MAX_BINDING, rank)).collect()
}

pub(crate) fn cuda() -> Vec<Target> {
    defaults(Dialect::Cuda)
}

pub(crate) fn cuda_variants() -> Vec<Target> {
    variants(Dialect::Cuda)
}

pub(crate) fn emulated_metal() -> Vec<Target> {
    defaults(Dialect::Metal)
}

pub(crate) fn emulated_metal_variants() -> Vec<Target> {
    variants(Dialect::Metal)
}

#[test]
fn emulated_metal_passes_its_self_check_and_runs_a_model() {
    if can_run(Dialect::Metal) {
        let [cuda, metal] = [Dialect::Cuda, Dialect::Metal].map(|dialect| {
            let (_, mut sequence) =
                sequence_on("bonsai2/ptq1_0.gguf", true, |stacks| open(dialect, MAX_BINDING, 0, stacks));
            generate(&mut sequence, &crate::tests::case("bonsai2").tokens[..9], 8, Sampler::GREEDY)
        });
        assert_eq!(cuda, metal);
    }
}

#[test]
fn tensors_over_the_binding_limit_are_split() {
    if can_run(Dialect::Cuda) {
        check_split_tensors(&target(Dialect::Cuda, SMALL_BINDING, 0));
    }
}

#[test]
fn emulated_metal_takes_split_tensors() {
    if can_run(Dialect::Metal) {
        check_split_tensors(&target(Dialect::Metal, SMALL_BINDING, 0));
    }
}

#[test]
fn a_graph_keeps_its_kernel_and_its_buffers() {
    const INCREMENT: &str = "
        @group(0) @binding(0) var<storage, read_write> counter: array<u32>;
        @group(0) @binding(1) var<storage, read_write> amount: array<u32>;
        @compute @workgroup_size(1) fn main() { counter[0] += amount[0]; }";
    if !can_run(Dialect::Cuda) {
        return;
    }
    let card = Card::open().unwrap();
    let counter = Arc::new(Buffer::new(&card, 4).unwrap());
    // Nothing but the graph is left of the kernel, the call and the second buffer.
    let graph = {
        let source = Source::printed("increment", INCREMENT).unwrap();
        let image = Compiler::find(&card, None).unwrap().compile(&source).unwrap();
        let amount = Arc::new(Buffer::new(&card, 4).unwrap());
        amount.write(0, &21u32.to_le_bytes()).unwrap();
        // SAFETY: the compiler has just made the image.
        let kernel = unsafe { Kernel::load(&card, &source, &image) }.unwrap();
        // SAFETY: the kernel takes these two buffers.
        let call = unsafe { Call::new(kernel.into(), None, vec![Some((counter.clone(), 0)), Some((amount, 0))]) };
        Graph::new(&card, [(&call.unwrap(), 1)].into_iter()).unwrap()
    };
    let stream = Stream::new(&card).unwrap();
    stream.replay(&graph).unwrap();
    stream.replay(&graph).unwrap();
    assert_eq!(stream.read(&counter, &[0..2, 2..4]).unwrap(), 42u32.to_le_bytes());
}
