//! Reads a model from memory as far as it goes. Any error is fine; a panic, a hang or a large allocation is not.

mod files;

use std::{
    alloc::{GlobalAlloc, Layout, System},
    hash::{DefaultHasher, Hash, Hasher},
    num::NonZero,
};

use files::{MINIATURES, with_file};
use tokmill::{Backend, GenerateOptions, ModelBuilder, ModelFiles, Result, Wait};

/// Running takes far longer than reading, so only one input in this many is run.
const RUN_ONE_IN: u64 = 16;
/// A file here has about 1 MiB, each byte of which can be a value of 72 bytes in a list that doubles as it grows.
/// A larger request follows a size that was not checked.
const MAX_ALLOCATION: usize = 160 << 20;

struct Bounded;

// SAFETY: it is the system's allocator, which may refuse any request.
unsafe impl GlobalAlloc for Bounded {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as the caller promises.
        if layout.size() > MAX_ALLOCATION { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as the caller promises.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Bounded = Bounded;

/// A GGUF file that starts with `header`.
pub fn gguf(header: &[u8]) {
    _ = read(with_file(ModelFiles::new("the folder"), "model.gguf", header), header);
}

/// A miniature in which `file` starts with `bytes`.
pub fn folder(miniature: u8, file: &str, bytes: &[u8]) {
    let original = MINIATURES[usize::from(miniature) % MINIATURES.len()].clone();
    _ = read(with_file(original, file, bytes), bytes);
}

fn read(files: ModelFiles, input: &[u8]) -> Result<()> {
    let builder = ModelBuilder::from_files(files).backend(Backend::Cpu).threads(NonZero::<usize>::MIN).context(16);
    builder.estimate().wait()?;
    builder.inspect().wait()?;
    let tokenizer = builder.load_tokenizer().wait()?;
    tokenizer.decode(&tokenizer.encode("the lamp, 12 é<|im_end|>", true)?);
    if is_chosen_to_run(input) {
        let mut session = builder.load().wait()?.session().wait()?;
        session.complete("a", &GenerateOptions::new().max_tokens(2).seed(1))?.text().wait()?;
    }
    Ok(())
}

/// The choice depends only on the input, so that a failure can be repeated.
fn is_chosen_to_run(input: &[u8]) -> bool {
    let mut hash = DefaultHasher::new();
    input.hash(&mut hash);
    hash.finish().is_multiple_of(RUN_ONE_IN)
}
