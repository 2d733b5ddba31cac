//! Every op, on every device, against plain formulas in f64.

mod approx;
mod attention;
pub(crate) mod bench;
pub(crate) mod devices;
mod graphs;
mod matmul;
mod oracle;
mod recurrent;
mod rounding;
mod rows;
mod sampling;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub(crate) mod shards;
mod steps;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub(crate) mod variants;
