//! Checks every op, on every device, against plain formulas in f64.
//!
//! A test builds a small graph and gives it to a `Bench`, which runs each step both on a device and through the
//! `oracle`. The oracle computes with `approx` numbers, which carry their own tolerance, and rounds where `rounding`
//! says that a device may.

mod approx;
mod attention;
pub(crate) mod bench;
pub(crate) mod devices;
#[cfg(feature = "encoders")]
mod encoders;
mod formulas;
mod gates;
mod graphs;
mod matmul;
mod oracle;
mod overlays;
mod pages;
mod recurrent;
mod rounding;
mod rows;
mod sampling;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub(crate) mod shards;
mod state;
mod steps;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub(crate) mod variants;
