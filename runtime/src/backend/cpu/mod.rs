//! The CPU back end: threads, and SIMD chosen at run time.
#![allow(clippy::needless_range_loop, reason = "counted loops over arrays are what unrolls into registers")]

mod attention;
pub(super) mod available;
mod cache;
mod convert;
mod executor;
mod frame;
mod hadamard;
mod math;
mod matmul;
mod memory;
mod pack;
mod pieces;
mod pool;
mod recurrent;
mod rope;
mod rows;
mod sample;
mod select;
mod simd;
mod softmax;
mod state;
pub(super) mod threads;
#[cfg(target_family = "wasm")]
mod wasm_memory;

use std::{
    num::NonZero,
    sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard},
};

pub(crate) use sample::sample_on_host;
use simd::Simd;

use super::{Backend, Capabilities, Device, Room, StateShape, StateStore};
use crate::{
    Result,
    error::error,
    plan::{Graph, Preferences},
    wait::BoxFuture,
    weights::{BAND, FormatSet, Stack},
};

/// A multiple of the columns that the wide kernels of every instruction set take.
const PREFILL_COLUMNS: usize = 144;
const MAX_VALUE_BYTES: u64 = 256 << 20;

/// The memory that weights take here. For base-3 codes that is more than their own bytes.
pub(crate) fn bytes_on_cpu(stacks: &[Stack]) -> u64 {
    stacks.iter().map(matmul::stored_bytes).sum()
}

type Open = Box<dyn Fn(usize, &[Stack]) -> Result<Arc<dyn Device>>>;

/// An instruction set that this processor has.
pub(super) struct Isa {
    /// What `TOKMILL_SIMD` calls it.
    pub name: &'static str,
    open: Open,
}

impl Isa {
    /// The fastest comes first.
    // This keeps the whole back end fast in the npm package: see the profile `web`.
    #[cfg_attr(not(tokmill_without_cpu), inline(never))]
    pub fn available() -> Vec<Self> {
        fn isa<S: Simd>(name: &'static str, simd: Option<S>) -> Option<Isa> {
            simd.map(|simd| Isa { name, open: Box::new(move |threads, stacks| Cpu::open(simd, threads, stacks)) })
        }
        let all = [
            #[cfg(target_arch = "x86_64")]
            isa("avx512", simd::Avx512::detect()),
            #[cfg(target_arch = "x86_64")]
            isa("avxvnni", simd::Avx2::<true>::detect()),
            #[cfg(target_arch = "x86_64")]
            isa("avx2", simd::Avx2::<false>::detect()),
            #[cfg(target_arch = "aarch64")]
            isa("i8mm", simd::Neon::<true, true>::detect()),
            #[cfg(target_arch = "aarch64")]
            isa("dotprod", simd::Neon::<true, false>::detect()),
            #[cfg(target_arch = "aarch64")]
            isa("neon", simd::Neon::<false, false>::detect()),
            #[cfg(all(target_feature = "simd128", any(target_feature = "relaxed-simd", tokmill_both_simd)))]
            isa("relaxed", simd::Simd128::<true>::detect()),
            #[cfg(all(test, tokmill_both_simd))]
            isa(
                "relaxed, by the other dot product",
                simd::Simd128::<true>::detect().map(simd::Simd128::with_other_dot),
            ),
            #[cfg(all(target_feature = "simd128", not(target_feature = "relaxed-simd")))]
            isa("simd128", simd::Simd128::<false>::detect()),
            // A module with simd128 starts only where that is present.
            #[cfg(not(target_feature = "simd128"))]
            isa("portable", Some(simd::Portable)),
        ];
        all.into_iter().flatten().collect()
    }

    /// The one that `TOKMILL_SIMD` names, or else the fastest.
    pub fn chosen() -> Result<Self> {
        let asked = std::env::var("TOKMILL_SIMD").unwrap_or_default();
        let available = Self::available();
        let names: Vec<_> = available.iter().map(|isa| isa.name).collect();
        let found = available.into_iter().find(|isa| asked.is_empty() || isa.name == asked);
        found.ok_or_else(|| error!(Unavailable, "TOKMILL_SIMD is {asked}, but this processor has {}", names.join(", ")))
    }

    pub fn open(&self, threads: Option<NonZero<usize>>, stacks: &[Stack]) -> Result<Arc<dyn Device>> {
        (self.open)(threads.map_or_else(super::default_threads, NonZero::get), stacks)
    }
}

struct Cpu<S> {
    simd: S,
    capabilities: Capabilities,
    pool: Mutex<pool::Pool>,
    stacks: Vec<Stack>,
    /// They are written only while the model loads.
    weights: Vec<RwLock<memory::Region>>,
}

impl<S: Simd> Cpu<S> {
    fn open(simd: S, threads: usize, stacks: &[Stack]) -> Result<Arc<dyn Device>> {
        let sizes: Vec<_> = stacks.iter().map(matmul::stored_bytes).collect();
        let needed: u64 = sizes.iter().sum();
        available::ensure_available(needed, "weights")?;
        let purpose = &format!("weights, of {needed} in all");
        let weights = memory::allocate_regions(&sizes, memory::Backing::Huge, purpose)?;
        let quantised = FormatSet::of(|format| !format.is_float());
        let capabilities = Capabilities {
            backend: Backend::Cpu,
            name: format!("{}, {threads} thread{}", S::NAME, if threads == 1 { "" } else { "s" }),
            steps_in_flight: 1,
            prefill_columns: prefill_columns(stacks, threads),
            preferences: Preferences { batch_invariant: true, decode_int8: quantised, prompt_int8: quantised },
            max_op_work: u64::MAX,
            max_value_bytes: MAX_VALUE_BYTES,
        };
        let weights = weights.into_iter().map(RwLock::new).collect();
        let pool = pool::Pool::new(threads)?.into();
        Ok(Arc::new(Self { simd, capabilities, pool, stacks: stacks.to_vec(), weights }))
    }

    fn weights(&self, stack: usize) -> RwLockReadGuard<'_, memory::Region> {
        self.weights[stack].read().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Nothing can interrupt a step, and wasm is slow. So there each thread does about this much in a step, if it can.
const WASM_PRODUCTS_PER_STEP: u64 = 6_000_000_000;
/// There the columns of a step are a multiple of this, up to the most for each thread.
const WASM_COLUMN_STEP: u64 = 8;
const WASM_MAX_COLUMNS: u64 = 64;

fn prefill_columns(stacks: &[Stack], threads: usize) -> usize {
    if !cfg!(target_family = "wasm") {
        return PREFILL_COLUMNS;
    }
    let weights: u64 = stacks.iter().map(|stack| (stack.bands_per_expert() * BAND) as u64 * stack.width() as u64).sum();
    let affordable = WASM_PRODUCTS_PER_STEP / weights.max(1);
    let columns = affordable.min(WASM_MAX_COLUMNS) as usize * threads;
    columns.max(1).next_multiple_of(WASM_COLUMN_STEP as usize).min(PREFILL_COLUMNS)
}

impl<S: Simd> Device for Cpu<S> {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn upload<'a>(&'a self, index: usize, first_band: usize, bands: &'a [u8]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let mut weights = self.weights[index].write().unwrap_or_else(PoisonError::into_inner);
            matmul::store(self.simd, &self.stacks[index], first_band, bands, &mut weights);
            Ok(())
        })
    }

    fn rooms(&self, graphs: &[&Graph]) -> Vec<Room> {
        vec![state::room(graphs)]
    }

    fn allocate_state(self: Arc<Self>, graph: &Graph) -> BoxFuture<'static, Result<Arc<dyn StateStore>>> {
        let shape = StateShape::of(graph);
        Box::pin(async move { Ok(Arc::new(state::CpuState::new(self, shape)) as Arc<dyn StateStore>) })
    }

    fn check_room(&self, bytes: u64) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            available::ensure_available(bytes, "activations")?;
            memory::allocate(bytes, "activations").map(drop)
        })
    }
}
