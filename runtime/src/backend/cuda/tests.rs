//! The CUDA back end as a target of the kernel tests.

use super::{Context, Cuda};
use crate::{
    Backend,
    backend::{
        gpu::{check::Choice, launch::Dialect},
        tests::devices::{Arithmetic, Target},
    },
    tests::{is_available, skip},
};

fn target(name: &str, dialect: Dialect) -> Target {
    let open = move |stacks: &_| {
        let mut context = Context::open(false)?;
        context.dialect = dialect;
        Ok(Cuda::new(context.into(), stacks, Choice::Unchecked)? as _)
    };
    let arithmetic = Arithmetic { int8_inputs: false, f16_gemm: true, nearest_f16: true };
    Target { name: name.into(), arithmetic, open: Box::new(open) }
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
