//! How much memory the system can still give.
//!
//! Linux grants an allocation that it cannot back, and kills the process when that is filled. So it is asked first.

use std::{fs, path::Path};

/// In bytes, with swap, and within this process's control groups. `None` where the system does not tell.
pub(super) fn available_memory() -> Option<u64> {
    under(Path::new("/"))
}

fn under(root: &Path) -> Option<u64> {
    let read = |path: &Path| fs::read_to_string(root.join(path)).ok();
    let info = read("proc/meminfo".as_ref())?;
    let number = |text: &str, name| {
        text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse::<u64>().ok()
    };
    let (mut memory, mut swap) = (number(&info, "MemAvailable:")? << 10, number(&info, "SwapFree:").unwrap_or(0) << 10);
    let groups = read("proc/self/cgroup".as_ref()).unwrap_or_default();
    let own = Path::new(groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default());
    // The last is a container's own in version 1.
    for group in own.ancestors().chain([Path::new("memory")]) {
        let setting = |file, name| number(&read(&Path::new("sys/fs/cgroup").join(group).join(file))?, name);
        let limit = setting("memory.max", "").or(setting("memory.limit_in_bytes", "")).unwrap_or(u64::MAX);
        memory = memory.min(limit.saturating_sub(setting("memory.stat", "anon ").unwrap_or(0)));
        swap = swap.min(setting("memory.swap.max", "").unwrap_or(u64::MAX));
    }
    Some(memory + swap)
}

#[cfg(test)]
mod tests {
    use super::*;
    #[cfg(target_os = "linux")]
    use crate::{ErrorKind, Wait, api::Need, checkpoint::Reading, weights::PartRows};

    #[test]
    #[cfg(target_os = "linux")]
    fn weights_beyond_it_are_refused_with_both_sizes() {
        let builder = crate::tests::builder("qwen3/model.gguf", crate::Backend::Cpu);
        let files = builder.files(Need::Headers).wait().unwrap();
        let mut stack = builder.network(&files, Reading::ToMeasure).wait().unwrap().optimize(&[]).remove(0);
        let (PartRows::Plain(matrix) | PartRows::Paired(matrix, _)) = &mut stack.parts[0];
        matrix.rows = 1 << 42;
        let error = super::super::Isa::chosen().unwrap().open(None, std::slice::from_ref(&stack)).err().unwrap();
        let sizes = format!("need {} bytes of memory, and ", stack.bytes());
        assert!(error.kind() == ErrorKind::OutOfMemory && error.to_string().contains(&sizes), "{error}");
    }

    #[test]
    fn the_tightest_limit_counts() {
        let root = tempfile::TempDir::new().unwrap();
        assert_eq!(under(root.path()), None);
        for (file, text, expected) in [
            ("proc/meminfo", "MemFree: 1 kB\nMemAvailable:    9 kB\nSwapFree:  1 kB\n", 10_240),
            ("proc/self/cgroup", "0::/a/b\n", 10_240),
            ("sys/fs/cgroup/a/b/memory.max", "max\n", 10_240),
            ("sys/fs/cgroup/a/memory.max", "5000\n", 6024),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "4000\n", 5024),
            ("sys/fs/cgroup/a/memory.stat", "anon 3000\nfile 9\n", 3024),
            ("sys/fs/cgroup/a/b/memory.swap.max", "0\n", 2000),
        ] {
            fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            fs::write(root.path().join(file), text).unwrap();
            assert_eq!(under(root.path()), Some(expected), "{file}");
        }
    }
}
