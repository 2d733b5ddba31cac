//! Prints the bytes a second that some threads read from memory, which bounds how fast a CPU can decode.
//!
//! `scripts/bench` compiles it alone, for this processor, and gives it the number of threads.

use std::{hint::black_box, thread, time::Instant};

/// This is several times the largest cache that a processor has.
const BYTES: usize = 1 << 30;
/// The numbers of streams to try. A core keeps more loads in flight when it follows several.
const STREAMS: [usize; 3] = [1, 2, 4];
const PASSES: usize = 3;

/// A cache line.
type Line = [u64; 8];

fn main() {
    let threads: usize = std::env::args().nth(1).and_then(|count| count.parse().ok()).unwrap_or(1);
    let count = BYTES / size_of::<Line>();
    let mut lines: Vec<Line> = Vec::with_capacity(count);
    // The advice must come before the pages are touched.
    ask_for_huge_pages(lines.as_mut_ptr().cast());
    lines.resize(count, [1; 8]);

    let mut fastest = f64::INFINITY;
    for _ in 0..PASSES {
        for streams in STREAMS {
            fastest = fastest.min(seconds_to_read(&lines, threads, streams));
        }
    }
    println!("{:.0}", BYTES as f64 / fastest);
}

fn seconds_to_read(lines: &[Line], threads: usize, streams: usize) -> f64 {
    let start = Instant::now();
    thread::scope(|scope| {
        for share in lines.chunks(lines.len().div_ceil(threads)) {
            scope.spawn(move || black_box(read(black_box(share), streams)));
        }
    });
    start.elapsed().as_secs_f64()
}

/// Reads `lines` as `streams` equal parts side by side. The result depends on all of them, so no load can be dropped.
fn read(lines: &[Line], streams: usize) -> Line {
    let stream_length = lines.len() / streams;
    let mut checksum = [0; 8];
    for index in 0..stream_length {
        for stream in 0..streams {
            let line = &lines[stream * stream_length + index];
            prefetch_ahead_of(line);
            checksum = std::array::from_fn(|lane| checksum[lane] ^ line[lane]);
        }
    }
    checksum
}

/// Prefetches as far ahead as the CPU back end's kernels do.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn prefetch_ahead_of(line: &Line) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    const PREFETCH_BYTES: usize = 8192;
    // SAFETY: a prefetch may have any address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().cast::<i8>().wrapping_add(PREFETCH_BYTES)) };
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch_ahead_of(_: &Line) {}

/// Asks for huge pages, as the CPU back end does for its weights.
#[cfg(target_os = "linux")]
fn ask_for_huge_pages(start: *mut u8) {
    const MADV_HUGEPAGE: i32 = 14;
    const PAGE_BYTES: usize = 4096;
    unsafe extern "C" {
        fn madvise(address: *mut u8, bytes: usize, advice: i32) -> i32;
    }
    let first_page = start.wrapping_add(start.align_offset(PAGE_BYTES));
    // SAFETY: this advice changes no contents, and a range that it does not suit is only refused.
    unsafe { madvise(first_page, BYTES - PAGE_BYTES, MADV_HUGEPAGE) };
}

#[cfg(not(target_os = "linux"))]
fn ask_for_huge_pages(_: *mut u8) {}
