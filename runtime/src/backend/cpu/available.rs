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
    let bytes = |name| {
        let kilobytes = info.lines().find_map(|line| line.strip_prefix(name))?.trim_end_matches("kB");
        kilobytes.trim().parse::<u64>().ok().map(|kilobytes| kilobytes << 10)
    };
    let groups = read("proc/self/cgroup".as_ref()).unwrap_or_default();
    let own = Path::new(groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default());
    let files = own.ancestors().map(|group| group.join("memory.max")).chain(["memory/memory.limit_in_bytes".into()]);
    let limits = files.filter_map(|file| read(&Path::new("sys/fs/cgroup").join(file))?.trim().parse().ok());
    Some(limits.fold(bytes("MemAvailable:")?, u64::min) + bytes("SwapFree:").unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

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
        ] {
            fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            fs::write(root.path().join(file), text).unwrap();
            assert_eq!(under(root.path()), Some(expected), "{file}");
        }
    }
}
