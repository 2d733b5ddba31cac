//! How memory grows. It counts the whole process, so this binary has a single test.
#![cfg(target_os = "linux")]

use std::{
    alloc::{GlobalAlloc, Layout, System},
    fs,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokmill::{Backend, GenerateOptions, Message, Model, Wait};

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it is the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: as the caller promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as the caller promises.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Caches and activations are mapped, so the allocator does not see them.
fn resident() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

fn load(name: &str, context: usize) -> Model {
    let path = format!("{}/../tests/fixtures/models/{name}/model.gguf", env!("CARGO_MANIFEST_DIR"));
    Model::builder(path).backend(Backend::Cpu).context(context).load().wait().unwrap()
}

/// The most heap that a prompt takes, and the resident memory that stays with its session.
fn cost_of_prompt(model: &Model, tokens: usize) -> [usize; 2] {
    let before = [LIVE.load(Relaxed), resident()];
    PEAK.store(before[0], Relaxed);
    let mut session = model.session().wait().unwrap();
    let mut reply = session.complete(&"\u{1}".repeat(tokens), &GenerateOptions::new().max_tokens(1)).unwrap();
    reply.text().wait().unwrap();
    assert_eq!(reply.usage().prompt, tokens);
    [PEAK.load(Relaxed) - before[0], resident() - before[1]]
}

#[test]
fn memory_is_linear_in_a_prompt_and_flat_over_requests() {
    let model = load("qwen3", 20_001);
    let [usual, long] = [2000, 20_000].map(|tokens| cost_of_prompt(&model, tokens));
    assert!(long[0] <= 10 * usual[0] && long[1] <= 10 * usual[1], "{usual:?} and then {long:?}");

    let model = load("qwen35", 256);
    let mut session = model.session().wait().unwrap();
    let mut serve = |requests: std::ops::Range<usize>| {
        for number in requests {
            if number % 50 == 0 {
                session = model.session().wait().unwrap();
            }
            let mut options = GenerateOptions::new().max_tokens(4).temperature(1.0).seed(number as u64);
            if number % 5 == 0 && cfg!(feature = "grammar") {
                options = options.regex(format!("{number}[a-z]+")).logprobs(2);
            }
            let mut reply = session.respond(&[Message::user(format!("{number} lamps"))], &options).unwrap();
            // Every third is dropped early.
            while reply.next().wait().unwrap().is_some() && number % 3 > 0 {}
        }
        [LIVE.load(Relaxed), resident()]
    };
    let (warm, later) = (serve(0..100), serve(100..1100));
    assert!(later[0] < warm[0] + 16_000 && later[1] < warm[1] + 2_000_000, "{warm:?} and then {later:?}");
}
