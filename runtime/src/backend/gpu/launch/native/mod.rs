//! The launches of hand-written kernels. Each binds the same memory as the WGSL kernel that it replaces.

mod attention;
mod matmul;

pub(super) use matmul::suits_native;

use bytemuck::Pod;
use tokmill_shaders::NativeKernel;

use super::{Code, Launch};
use crate::backend::Step;

/// `macros![NAME: value, …]` lists the macros that specialise a kernel.
macro_rules! macros {
    ($($name:ident: $value:expr),+ $(,)?) => {
        vec![$((stringify!($name), $value.to_string())),+]
    };
}

use macros;

fn launch(
    kernel: NativeKernel,
    arguments: &impl Pod,
    groups: impl Fn(&Step) -> usize + Send + Sync + 'static,
) -> Launch {
    let words = bytemuck::cast_slice(std::slice::from_ref(arguments));
    Launch { arguments: Some(words.into()), ..Launch::new(Code::Native(kernel), groups) }
}
