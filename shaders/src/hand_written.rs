//! The hand-written kernels. CUDA and Metal share their bodies in `simt`, and each adds a prelude and entry points.
//!
//! Only types and the sizes of teams and tiles are fixed when one is compiled. Shapes are arguments, so a model needs
//! few.

use crate::{
    Access::{self, Read, ReadWrite, Uniform},
    file_named,
};

/// Pairs each name with the text of that file in `$folder`.
macro_rules! files {
    ($folder:literal: [$($name:literal),+ $(,)?]) => {
        [$(($name, include_str!(concat!("../", $folder, "/", $name)))),+]
    };
}

const BODIES: &[(&str, &str)] = &files!("simt": [
    "attention.h",
    "base3.h",
    "codebook.h",
    "copies.h",
    "dense_weights.h",
    "functions.h",
    "int8.h",
    "matmul.h",
    "matvec.h",
    "matvec_dense.h",
    "matvec_float.h",
    "matvec_int8.h",
    "quantized_weights.h",
    "tiles.h",
    "values.h",
]);
const METAL: &[(&str, &str)] = &files!("metal": ["attention.metal", "gemm.metal", "matvec.metal", "prelude.h"]);

/// A kernel that can stand in for a WGSL one, its twin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HandWritten {
    /// Weights times 1 to 4 columns.
    Matvec,
    /// Weights times a prompt.
    Gemm,
    /// The attention of a prompt.
    Attention,
}

/// A hand-written kernel with the macros that specialise it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NativeKernel {
    /// Which kernel it is.
    pub kernel: HandWritten,
    /// The number of threads in a group.
    pub threads: u32,
    /// The name and value of each macro.
    pub macros: Vec<(&'static str, String)>,
}

impl HandWritten {
    /// The name of its file and of its entry point.
    pub fn name(self) -> &'static str {
        match self {
            Self::Matvec => "matvec",
            Self::Gemm => "gemm",
            Self::Attention => "attention",
        }
    }

    /// The buffers that follow its first parameter, which is its struct of arguments. Activations are bound
    /// writable, since they share one buffer with the outputs.
    pub fn bindings(self) -> &'static [(&'static str, Access)] {
        match self {
            Self::Matvec => &[
                ("current", Uniform),
                ("weights", Read),
                ("codebook", Read),
                ("input", ReadWrite),
                ("norm_weight", Read),
                ("experts", ReadWrite),
                ("affine", Read),
                ("residual", ReadWrite),
                ("output", ReadWrite),
            ],
            Self::Gemm => &[
                ("current", Uniform),
                ("weights", Read),
                ("codebook", Read),
                ("input", ReadWrite),
                ("tiles", Read),
                ("affine", Read),
                ("residual", ReadWrite),
                ("output", ReadWrite),
                ("split_sums", ReadWrite),
                ("arrivals", ReadWrite),
            ],
            Self::Attention => &[
                ("current", Uniform),
                ("queries", ReadWrite),
                ("pages", Read),
                ("keys", Read),
                ("values", Read),
                ("mask", ReadWrite),
                ("sinks", Read),
                ("output", ReadWrite),
            ],
        }
    }
}

impl NativeKernel {
    /// Its source in the Metal Shading Language.
    pub fn metal(&self) -> String {
        // Metal's library comes first, so that our macros cannot change it.
        format!("#include <metal_stdlib>\n{}", self.source("metal", METAL))
    }

    /// Its source as one text. `files` are a dialect's, and the kernel's own among them has a name that ends in
    /// `extension`.
    pub fn source(&self, extension: &str, files: &[(&str, &str)]) -> String {
        let mut text = format!("#define THREADS {}\n", self.threads);
        for (name, value) in &self.macros {
            text += &format!("#define {name} {value}\n");
        }
        let include_kernel = format!("#include \"{}.{extension}\"", self.kernel.name());
        let all_files = [files, BODIES].concat();
        text + &with_includes(&include_kernel, &all_files)
    }
}

/// Replaces each `#include "name"` with that one of `files`. A line that names none stays, for the compiler to report.
pub fn with_includes(source: &str, files: &[(&str, &str)]) -> String {
    let mut text = String::new();
    for line in source.lines() {
        match included_file(line, files) {
            Some(included) => text += &with_includes(included, files),
            None => {
                text += line;
                text.push('\n');
            }
        }
    }
    text
}

/// The text of the file that `line` includes, if it includes one of `files`.
fn included_file<'a>(line: &str, files: &[(&str, &'a str)]) -> Option<&'a str> {
    let name = line.strip_prefix("#include \"")?.strip_suffix('"')?;
    file_named(name, files)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// wgpu promises nothing about the bindings of MSL. `create_pipeline_layout` in wgpu-hal's Metal device gives the
    /// first slot to immediates, of which we have none, and the next to the layout's buffers in order.
    #[test]
    fn metal_slots_count_up_in_layout_order() {
        let lock = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../Cargo.lock")).unwrap();
        // The desktop app's egui lists an older one, which comes first.
        let (_, entry) = lock.rsplit_once("name = \"wgpu-hal\"").unwrap();
        let version = entry.lines().nth(1).unwrap();
        assert_eq!(version, "version = \"31.0.1\"", "read wgpu-hal's Metal source for the order again");

        for kernel in [HandWritten::Matvec, HandWritten::Gemm, HandWritten::Attention] {
            let source = NativeKernel { kernel, threads: 128, macros: Vec::new() }.metal();
            let declared: Vec<_> = source.lines().filter(|line| line.contains("[[buffer(")).collect();
            let layout = [&[("arguments", Uniform)], kernel.bindings()].concat();
            assert_eq!(declared.len(), layout.len(), "{kernel:?}");
            for (slot, (line, (name, access))) in declared.into_iter().zip(layout).enumerate() {
                assert!(line.ends_with(&format!(" {name} [[buffer({slot})]],")), "{line}");
                assert_eq!(line.contains("constant "), access == Uniform, "{line}");
                if access == Read {
                    assert!(line.contains("device const "), "{line}");
                }
            }
        }
    }
}
