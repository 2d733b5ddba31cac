//! The CUDA back end as a target of the kernel tests, and on the emulator Metal's kernels too.

use std::sync::Arc;

use super::{Context, Cuda};
use crate::{
    Backend, Result,
    backend::{
        Sampler,
        gpu::{check::Choice, launch::Dialect},
        tests::devices::{Arithmetic, Target},
    },
    tests::{generate, is_available, sequence_on, skip},
    weights::Stack,
};

fn open(dialect: Dialect, choice: Choice, stacks: &[Stack]) -> Result<Arc<Cuda>> {
    let mut context = Context::open(false)?;
    context.dialect = dialect;
    Cuda::new(context.into(), stacks, choice)
}

fn target(name: &str, dialect: Dialect) -> Target {
    let arithmetic = Arithmetic { int8_inputs: false, f16_gemm: true, nearest_f16: true };
    Target {
        name: name.into(),
        arithmetic,
        open: Box::new(move |stacks| Ok(open(dialect, Choice::Unchecked, stacks)? as _)),
    }
}

pub(crate) fn cuda() -> Vec<Target> {
    Vec::from_iter(is_available(Backend::Cuda).then(|| target("cuda", Dialect::Cuda)))
}

/// The emulator compiles MSL too, so under it the Metal kernels can take the place of CUDA's.
pub(crate) fn emulated_metal() -> Vec<Target> {
    if std::env::var_os("EMULATOR_BUILDS").is_none() {
        skip("it needs scripts/emulate-cuda");
        return Vec::new();
    }
    vec![target("emulated metal", Dialect::Metal)]
}

#[test]
fn emulated_metal_passes_its_self_check_and_runs_a_model() {
    if emulated_metal().is_empty() {
        return;
    }
    let [cuda, metal] = [Dialect::Cuda, Dialect::Metal].map(|dialect| {
        let (_, mut sequence) = sequence_on("bonsai2/ptq1_0.gguf", |stacks| open(dialect, Choice::Checked, stacks));
        generate(&mut sequence, &crate::tests::case("bonsai2").tokens[..9], 8, Sampler::GREEDY)
    });
    assert_eq!(cuda, metal);
}
