//! What the npm package leaves in the cache when it runs in Node.js, which cannot take the system's file locks.
//!
//! The other side is web/src/node/lock.ts.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{RepoCache, modified_time};

const PARTIAL: &str = "node.incomplete";
const LOCK_END: &str = ".node.lock";
/// The holder of a lock keeps touching it. One that has been left alone for this long counts as released.
const STALE: Duration = Duration::from_secs(3);

pub(super) fn partial_of(blob: &Path) -> PathBuf {
    blob.with_extension(PARTIAL)
}

pub(super) fn is_held_lock(path: &Path) -> bool {
    let is_lock = path.as_os_str().as_encoded_bytes().ends_with(LOCK_END.as_bytes());
    // The holder's clock may be ahead of ours.
    let age = modified_time(path).map(|touched| touched.elapsed().unwrap_or_else(|ahead| ahead.duration()));
    is_lock && age.is_some_and(|age| age < STALE)
}

impl RepoCache {
    /// Frees the room that Node.js's start of a blob takes, once the blob is whole. A running download keeps its file.
    pub fn discard_node_partial(&self, hash: &str) {
        if !is_held_lock(&self.locks.join(format!("{hash}{LOCK_END}"))) {
            // There seldom is one, and one that stays does no harm to the model.
            let _ = fs::remove_file(partial_of(&self.blob_path(hash)));
        }
    }
}
