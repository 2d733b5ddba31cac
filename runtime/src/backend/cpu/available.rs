//! How much memory the system can still give.
//!
//! Linux grants an allocation that it cannot back, and kills the process when the pages are filled. So the back end
//! asks before it allocates weights, state or the activations of a long sequence.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{Result, error::ensure};

/// Sequence state leaves so many bytes for activations, requests and the rest of the process.
const MARGIN_BYTES: u64 = 64 << 20;

/// The bytes that sequence state may still take of the system's memory, if the system tells.
pub(in crate::backend) fn available_for_state() -> Option<u64> {
    #[cfg(target_family = "wasm")]
    let available = Some(super::wasm_memory::unused_bytes());
    #[cfg(not(target_family = "wasm"))]
    let available = available_memory();
    available.map(|bytes| bytes.saturating_sub(MARGIN_BYTES))
}

/// Fails if the system tells that it has less than the `needed` bytes for these `things`.
pub(super) fn ensure_available(needed: u64, things: &str) -> Result<()> {
    let available = available_memory().unwrap_or(u64::MAX);
    ensure!(
        needed <= available,
        OutOfMemory,
        "the {things} need {needed} bytes of memory, and {available} are available"
    );
    Ok(())
}

/// The bytes that are available, with swap, within the limits of this process's control groups. It is `None` where the
/// system does not tell.
fn available_memory() -> Option<u64> {
    #[cfg(windows)]
    if let Some(bytes) = available_on_windows() {
        return Some(bytes);
    }
    available_under(Path::new("/"))
}

#[cfg(windows)]
fn available_on_windows() -> Option<u64> {
    use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};

    let mut status = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: the structure is ours, and has its own size in it.
    let has_answered = unsafe { GlobalMemoryStatusEx(&mut status) } != 0;
    // The second is what can still be committed, in memory and the page file together. It is the smaller where programs
    // have committed what they do not touch, and then the page file grows.
    has_answered.then_some(status.ullAvailPhys.max(status.ullAvailPageFile))
}

/// Reads the files of `/proc` and `/sys` from under `root`.
fn available_under(root: &Path) -> Option<u64> {
    const KIB: u64 = 1024;
    let info = fs::read_to_string(root.join("proc/meminfo")).ok()?;
    let mut memory = KIB * number_after(&info, "MemAvailable:")?;
    let mut swap = KIB * number_after(&info, "SwapFree:").unwrap_or(0);
    for group in control_groups(root) {
        // A setting of "max" is no number, and so no limit.
        let setting = |file: &str, label: &str| number_after(&fs::read_to_string(group.join(file)).ok()?, label);
        let limit = setting("memory.max", "").or_else(|| setting("memory.limit_in_bytes", ""));
        if let Some(limit) = limit {
            let used = setting("memory.stat", "anon ").or_else(|| setting("memory.stat", "total_rss ")).unwrap_or(0);
            memory = memory.min(limit.saturating_sub(used));
        }
        if let Some(swap_limit) = setting("memory.swap.max", "") {
            swap = swap.min(swap_limit);
        }
    }
    Some(memory + swap)
}

/// The folders of the control groups that can limit this process: in version 2 its own group and all above it, and in
/// version 1 a container's own.
fn control_groups(root: &Path) -> Vec<PathBuf> {
    let memberships = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let own = memberships.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let mount = root.join("sys/fs/cgroup");
    let mut groups: Vec<_> = Path::new(own).ancestors().map(|group| mount.join(group)).collect();
    groups.push(mount.join("memory"));
    groups
}

/// The number that follows `label` on the first line that starts with it.
fn number_after(text: &str, label: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
    rest.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    #[cfg(any(target_os = "linux", windows))]
    use crate::{ErrorKind, Wait, api::Need, checkpoint::Reading, weights::PartRows};

    #[test]
    #[cfg(any(target_os = "linux", windows))]
    fn weights_beyond_the_available_memory_are_refused_with_both_sizes() {
        let builder = crate::tests::builder("qwen3/model.gguf", crate::Backend::Cpu);
        let files = builder.files(Need::Headers).wait().unwrap();
        let mut stack = builder.network(&files, Reading::ToMeasure).wait().unwrap().optimize(&[]).remove(0);
        let (PartRows::Plain(matrix) | PartRows::Paired(matrix, _)) = &mut stack.parts[0];
        matrix.rows = 1 << 42;
        let error = super::super::Isa::chosen().unwrap().open(None, std::slice::from_ref(&stack)).err().unwrap();
        let sizes = format!("need {} bytes of memory, and ", stack.bytes());
        assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
        assert!(error.to_string().contains(&sizes), "{error}");
    }

    #[test]
    fn the_tightest_limit_counts() {
        let root = tempfile::TempDir::new().unwrap();
        assert_eq!(available_under(root.path()), None);
        // Each file is added to those before it.
        for (file, text, expected) in [
            ("proc/meminfo", "MemFree: 1 kB\nMemAvailable:    9 kB\nSwapFree:  1 kB\n", 10_240),
            ("proc/self/cgroup", "0::/a/b\n", 10_240),
            ("sys/fs/cgroup/a/b/memory.max", "max\n", 10_240),
            ("sys/fs/cgroup/a/memory.max", "5000\n", 6024),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "4000\n", 5024),
            ("sys/fs/cgroup/memory/memory.stat", "rss 1\ntotal_rss 500\n", 4524),
            ("sys/fs/cgroup/a/memory.stat", "anon 3000\nfile 9\n", 3024),
            ("sys/fs/cgroup/a/b/memory.swap.max", "0\n", 2000),
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
            assert_eq!(available_under(root.path()), Some(expected), "{file}");
        }
    }
}
