//! The CUDA back end as a target of the kernel tests, and on the emulator Metal's kernels too.

use std::sync::Arc;

use super::{Context, Cuda};
use crate::{
    Backend, Result,
    backend::{
        Sampler,
        gpu::{check::Choice, launch::Dialect, memory::MAX_BINDING},
        tests::{
            devices::{Arithmetic, Target},
            shards::{SMALL_BINDING, check_split_tensors},
        },
    },
    tests::{generate, is_available, sequence_on, skip},
    weights::Stack,
};

fn open(dialect: Dialect, max_binding: u64, choice: Choice, stacks: &[Stack]) -> Result<Arc<Cuda>> {
    let mut context = Context::open(false)?;
    (context.dialect, context.max_binding) = (dialect, max_binding);
    Cuda::new(context.into(), stacks, choice)
}

fn target(dialect: Dialect, max_binding: u64) -> Target {
    let arithmetic = Arithmetic { int8_inputs: false, f16_gemm: true, nearest_f16: true };
    Target {
        name: format!("{dialect:?} kernels"),
        arithmetic,
        open: Box::new(move |stacks| Ok(open(dialect, max_binding, Choice::Unchecked, stacks)? as _)),
    }
}

pub(crate) fn cuda() -> Vec<Target> {
    Vec::from_iter(is_available(Backend::Cuda).then(|| target(Dialect::Cuda, MAX_BINDING)))
}

/// The emulator compiles MSL too, so under it the Metal kernels can take the place of CUDA's.
pub(crate) fn emulated_metal() -> Vec<Target> {
    if std::env::var_os("EMULATOR_BUILDS").is_none() {
        skip("it needs scripts/emulate-cuda");
        return Vec::new();
    }
    vec![target(Dialect::Metal, MAX_BINDING)]
}

#[test]
fn emulated_metal_passes_its_self_check_and_runs_a_model() {
    if emulated_metal().is_empty() {
        return;
    }
    let [cuda, metal] = [Dialect::Cuda, Dialect::Metal].map(|dialect| {
        let (_, mut sequence) =
            sequence_on("bonsai2/ptq1_0.gguf", |stacks| open(dialect, MAX_BINDING, Choice::Checked, stacks));
        generate(&mut sequence, &crate::tests::case("bonsai2").tokens[..9], 8, Sampler::GREEDY)
    });
    assert_eq!(cuda, metal);
}

#[test]
fn tensors_over_the_binding_limit_are_split() {
    if is_available(Backend::Cuda) {
        check_split_tensors(&target(Dialect::Cuda, SMALL_BINDING));
    }
}

#[test]
fn emulated_metal_takes_split_tensors() {
    if !emulated_metal().is_empty() {
        check_split_tensors(&target(Dialect::Metal, SMALL_BINDING));
    }
}
