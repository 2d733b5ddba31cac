//! Prints the bytes a second that some threads read from memory, which bounds how fast a CPU can decode.
//!
//! `scripts/bench` compiles it alone, for this processor, and gives it the number of threads.

use std::{hint::black_box, thread, time::Instant};

/// Several times the largest cache that a processor has.
const BYTES: usize = 1 << 30;
/// A core keeps more loads in flight when it follows several streams.
const STREAMS: [usize; 3] = [1, 2, 4];

type Line = [u64; 8];

fn main() {
    let threads: usize = std::env::args().nth(1).and_then(|count| count.parse().ok()).unwrap_or(1);
    let mut lines: Vec<Line> = Vec::with_capacity(BYTES / size_of::<Line>());
    ask_for_huge_pages(lines.as_mut_ptr().cast());
    lines.resize(BYTES / size_of::<Line>(), [1; 8]);
    let pass = |streams| {
        let start = Instant::now();
        thread::scope(|scope| {
            for share in lines.chunks(lines.len().div_ceil(threads)) {
                scope.spawn(move || black_box(read(black_box(share), streams)));
            }
        });
        start.elapsed().as_secs_f64()
    };
    let fastest = STREAMS.repeat(3).into_iter().map(pass).fold(f64::INFINITY, f64::min);
    println!("{:.0}", BYTES as f64 / fastest);
}

fn read(lines: &[Line], streams: usize) -> Line {
    let (length, mut sums) = (lines.len() / streams, [0; 8]);
    for index in 0..length {
        for stream in 0..streams {
            let line = &lines[stream * length + index];
            #[cfg(target_arch = "x86_64")]
            // SAFETY: a prefetch may have any address.
            unsafe {
                use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
                _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().cast::<i8>().wrapping_add(2048));
            }
            sums = std::array::from_fn(|lane| sums[lane] ^ line[lane]);
        }
    }
    sums
}

/// As the CPU back end does for its weights.
#[cfg(target_os = "linux")]
fn ask_for_huge_pages(start: *mut u8) {
    const MADV_HUGEPAGE: i32 = 14;
    unsafe extern "C" {
        fn madvise(address: *mut u8, bytes: usize, advice: i32) -> i32;
    }
    // SAFETY: this advice changes no contents, and a range that it does not suit is only refused.
    unsafe { madvise(start.wrapping_add(start.align_offset(4096)), BYTES - 4096, MADV_HUGEPAGE) };
}

#[cfg(not(target_os = "linux"))]
fn ask_for_huge_pages(_: *mut u8) {}
