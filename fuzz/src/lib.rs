//! Reads a model from memory as far as it goes. Any error is fine; a panic, a hang or a large allocation is not.

mod files;

use std::{
    alloc::{GlobalAlloc, Layout, System},
    hash::{DefaultHasher, Hash, Hasher},
    num::NonZero,
    sync::Arc,
};

use files::{Files, MINIATURES};
use tokmill::{
    Backend, GenerateOptions, Result, Wait,
    unstable::{self, web},
};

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
    _ = read(Files::default().with("model.gguf", header), header);
}

/// A miniature in which `file` starts with `bytes`.
pub fn folder(miniature: u8, file: &str, bytes: &[u8]) {
    _ = read(MINIATURES[usize::from(miniature) % MINIATURES.len()].clone().with(file, bytes), bytes);
}

fn read(files: Files, input: &[u8]) -> Result<()> {
    let builder = web::builder(web::Location { folder: Arc::new(files), file: None }, None);
    let builder = builder.backend(Backend::Cpu).threads(NonZero::<usize>::MIN).context(16);
    builder.estimate().wait()?;
    unstable::inspect(&builder).wait()?;
    unstable::tokenize(&builder, "the lamp, 12 é<|im_end|>", true).wait()?;
    // Running takes far longer than reading, so few inputs go on.
    let mut hash = DefaultHasher::new();
    input.hash(&mut hash);
    if hash.finish().is_multiple_of(16) {
        let mut session = builder.load().wait()?.session().wait()?;
        session.complete("a", &GenerateOptions::new().max_tokens(2).seed(1))?.text().wait()?;
    }
    Ok(())
}
