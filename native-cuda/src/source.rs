//! Kernels as CUDA C.

use tokmill_shaders::{Features, NativeKernel, with_includes};

use crate::{Error, Result, print};

/// Pairs each name with the text of that file.
macro_rules! files {
    ($($name:literal),+) => {
        [$(($name, include_str!(concat!("../kernels/", $name)))),+]
    };
}

const FILES: &[(&str, &str)] =
    &files!("attention.cu", "gemm.cu", "halves.cuh", "matvec.cu", "mma.cuh", "prelude.cuh", "wgsl.cuh");

/// What WGSL may use if it is to be printed.
pub const FEATURES: Features = Features { subgroup_lanes: 32, packed_dot: true, matrices: None };

/// One kernel, in a text that needs no header.
#[derive(Clone, Debug)]
pub struct Source {
    /// The text.
    pub text: String,
    /// The name of its `__global__` function.
    pub entry: String,
    /// The number of threads in a block.
    pub threads: u32,
}

impl Source {
    /// The source of a hand-written kernel, which takes its struct of arguments and then a pointer for each binding.
    pub fn hand_written(kernel: &NativeKernel) -> Self {
        Self { text: kernel.source("cu", FILES), entry: kernel.kernel.name().into(), threads: kernel.threads }
    }

    /// Translates the entry point of `wgsl`. The kernel takes a pointer for each binding, in order.
    pub fn printed(name: &str, wgsl: &str) -> Result<Self> {
        let entry = format!("wgsl_{name}");
        let print::Printed { text, threads } = print::print(wgsl, &entry)
            .map_err(|cause| Error::Kernel(format!("the kernel {name} cannot be printed as CUDA C: {cause}")))?;
        Ok(Self { text: with_includes(&text, FILES), entry, threads })
    }
}

#[cfg(test)]
mod tests {
    use tokmill_shaders::HandWritten::*;

    use super::*;

    #[test]
    fn parameters_are_in_the_order_of_the_bindings() {
        for kernel in [Matvec, Gemm, Attention] {
            let text = Source::hand_written(&NativeKernel { kernel, threads: 128, macros: Vec::new() }).text;
            let (_, rest) = text.split_once(&format!(" {}(const Arguments arguments,", kernel.name())).unwrap();
            let (parameters, _) = rest.split_once(')').unwrap();
            let declared: Vec<_> = parameters.split(',').filter_map(|parameter| parameter.rsplit(' ').next()).collect();
            let expected: Vec<_> = kernel.bindings().iter().map(|(name, _)| *name).collect();
            assert_eq!(declared, expected, "{kernel:?}");
        }
    }
}
