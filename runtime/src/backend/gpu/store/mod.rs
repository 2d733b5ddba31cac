//! The cache of compiled kernels, and of what tuning has found. An entry that is missing or damaged is made again.

#[cfg(target_family = "wasm")]
pub(crate) mod browser;
#[cfg(not(target_family = "wasm"))]
mod disk;

#[cfg(target_family = "wasm")]
pub(in crate::backend) use browser::Store;
#[cfg(not(target_family = "wasm"))]
pub(in crate::backend) use disk::Store;
use xxhash_rust::xxh3::Xxh3;

fn entry_name(key: &[&str]) -> String {
    let mut hash = Xxh3::new();
    for part in key {
        hash.update(&(part.len() as u64).to_le_bytes());
        hash.update(part.as_bytes());
    }
    format!("{:032x}", hash.digest128())
}
