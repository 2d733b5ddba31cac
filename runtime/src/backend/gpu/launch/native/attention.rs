//! The hand-written attention of a prompt.

use bytemuck::{Pod, Zeroable};
use tokmill_shaders::{HandWritten, NativeKernel};

use super::{
    super::{Launch, Lowering, attention::Layer},
    launch, macros,
};
use crate::backend::gpu::profile::Dialect;

const WARPS: usize = 4;
const THREADS: u32 = 32 * WARPS as u32;
/// Each warp has as many queries as a matrix has rows.
const CUDA_MATRIX_ROWS: usize = 16;
const METAL_MATRIX_ROWS: usize = 8;
/// The most dimensions of the output that a workgroup has.
const MAX_SLICE: usize = 128;

/// It must match the struct of this name in `simt/attention.h`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Arguments {
    heads: u32,
    kv_heads: u32,
    width: u32,
    pages: u32,
    query_stride: u32,
    output_stride: u32,
    output_kind: u32,
    scale: f32,
    window: u32,
    mask_block: u32,
    mask_stride: u32,
    has_sinks: u32,
}

impl Lowering<'_> {
    pub(in super::super) fn native_attention(&self, layer: Layer) -> Launch {
        let mask = layer.mask.unwrap_or_default();
        let arguments = Arguments {
            heads: layer.heads as u32,
            kv_heads: layer.keys.heads as u32,
            width: layer.width as u32,
            pages: layer.pages as u32,
            query_stride: layer.queries.stride as u32,
            output_stride: layer.output.stride as u32,
            output_kind: layer.output.kind,
            scale: layer.scale.0,
            window: layer.window as u32,
            mask_block: mask.block as u32,
            mask_stride: mask.stride as u32,
            has_sinks: layer.has_sinks.into(),
        };
        let is_cuda = self.choices.profile.dialect == Some(Dialect::Cuda);
        let queries = WARPS * if is_cuda { CUDA_MATRIX_ROWS } else { METAL_MATRIX_ROWS };
        let slice = layer.keys.width.min(MAX_SLICE);
        let macros = macros![
            WIDTH: layer.keys.width, BITS: layer.keys.bits, QUERIES: queries, SLICE: slice,
            HAS_MASK: u8::from(layer.mask.is_some()),
        ];
        let kernel = NativeKernel { kernel: HandWritten::Attention, threads: THREADS, macros };
        launch(kernel, &arguments, layer.prompt_groups(queries, slice))
    }
}
