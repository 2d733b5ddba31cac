//! A model that shares its memory with others, and one whose files change under it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::UNIX_EPOCH,
};

use super::{sharing::text, *};
use crate::{Allowance, Error, ErrorKind, GenerateOptions, Result, Task, backend::Piece, plan::PAGE};

const DENSE: &str = "llama/model.gguf";
/// These read rows of a table from their file at each step.
const WITH_TABLES: [&str; 2] = ["gemma4/model.gguf", "qwen38-flash-next/model.gguf"];
const WITH_TOWER: &str = "../vision/qwen3-vl/hf";

/// It grants only what is needed, up to a limit.
#[derive(Debug)]
struct Miser {
    limit: AtomicU64,
    granted: AtomicU64,
}

impl Allowance for Miser {
    fn claim(&self, bytes: u64, is_needed: bool) -> bool {
        let is_granted = is_needed && self.granted.load(Relaxed) + bytes <= self.limit.load(Relaxed);
        self.granted.fetch_add(if is_granted { bytes } else { 0 }, Relaxed);
        is_granted
    }

    fn release(&self, bytes: u64) {
        self.granted.fetch_sub(bytes, Relaxed);
    }
}

fn under_a_miser(path: &str, limit: u64) -> (Model, Arc<Miser>) {
    let miser = Arc::new(Miser { limit: limit.into(), granted: 0.into() });
    (load(builder(path, Backend::Cpu).allowance(miser.clone())), miser)
}

/// The log-probabilities of a short reply.
fn reply(model: &Model, prompt: &[u32]) -> Result<Vec<f32>> {
    let mut session = model.session().wait()?;
    let mut reply =
        session.complete_tokens(prompt, &GenerateOptions::new().temperature(0.0).max_tokens(3).logprobs(0))?;
    reply.text().wait()?;
    Ok(reply.logprobs().iter().map(|token| token.logprob).collect())
}

fn assert_says_changed(error: &Error) {
    assert!(error.kind() == ErrorKind::Io && error.to_string().contains("has changed"), "{error}");
}

#[test]
fn a_pool_evicts_old_prefixes_where_it_may_not_grow() {
    let free = load(builder(DENSE, Backend::Cpu));
    let whole_context = builder(DENSE, Backend::Cpu).footprint(Task::Generate).wait().unwrap().assured_state;
    let page_bytes = whole_context / (free.context() / PAGE) as u64;
    let (model, miser) = under_a_miser(DENSE, 3 * page_bytes);
    for seed in 0..5 {
        let prompt = text(seed, PAGE + 9);
        assert_eq!(reply(&model, &prompt).unwrap(), reply(&free, &prompt).unwrap());
    }
    let pages = model.engine.state.usage(Piece::Page).capacity as u64;
    assert!(pages <= 3);
    assert_eq!(miser.granted.load(Relaxed), pages * page_bytes);

    let long = text(9, 3 * PAGE + 9);
    assert_eq!(reply(&model, &long).unwrap_err().kind(), ErrorKind::OutOfMemory);
    miser.limit.store(u64::MAX, Relaxed);
    assert_eq!(reply(&model, &long).unwrap(), reply(&free, &long).unwrap());
}

#[test]
fn a_pool_that_has_to_grow_takes_more_than_a_page_if_it_may() {
    let (model, _) = under_a_miser(DENSE, u64::MAX);
    for (needed, capacity) in [(2, 2), (3, 4)] {
        reply(&model, &text(0, (needed - 1) * PAGE + 9)).unwrap();
        assert_eq!(model.engine.state.usage(Piece::Page).capacity, capacity);
    }
}

#[test]
fn a_tower_asks_for_its_memory() {
    let (model, miser) = under_a_miser(WITH_TOWER, 0);
    assert_eq!(model.load_vision().wait().unwrap_err().kind(), ErrorKind::OutOfMemory);
    miser.limit.store(u64::MAX, Relaxed);
    model.load_vision().wait().unwrap();
    assert!(miser.granted.load(Relaxed) > 0);
}

/// A copy whose time is long past, so that even a coarse clock shows a write.
fn old_copy(from: &Path, to: &Path) {
    fs::write(to, fs::read(from).unwrap()).unwrap();
    fs::File::options().write(true).open(to).unwrap().set_modified(UNIX_EPOCH).unwrap();
}

fn zero_in_place(path: &Path) {
    let zeros = vec![0; fs::metadata(path).unwrap().len() as usize];
    fs::File::options().write(true).open(path).unwrap().write_all(&zeros).unwrap();
}

#[test]
fn a_table_that_is_overwritten_is_an_error_and_one_that_is_replaced_stays() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("model.gguf");
    let prompt = text(1, 5);
    for name in WITH_TABLES {
        old_copy(&fixture(name), &path);
        let model = load(builder(&path, Backend::Cpu));
        let expected = reply(&model, &prompt).unwrap();
        zero_in_place(&path);
        assert_says_changed(&reply(&model, &prompt).unwrap_err());

        old_copy(&fixture(name), &path);
        let model = load(builder(&path, Backend::Cpu));
        let other = folder.path().join("other");
        fs::write(&other, "no model").unwrap();
        fs::rename(other, &path).unwrap();
        assert_eq!(reply(&model, &prompt).unwrap(), expected);
    }
}

#[test]
fn a_tower_is_not_loaded_from_a_file_that_has_changed() {
    let folder = TempDir::new().unwrap();
    for file in fs::read_dir(fixture(WITH_TOWER)).unwrap().map(Result::unwrap) {
        old_copy(&file.path(), &folder.path().join(file.file_name()));
    }
    let model = load(builder(folder.path(), Backend::Cpu));
    zero_in_place(&folder.path().join("model.safetensors"));
    assert_says_changed(&model.load_vision().wait().unwrap_err());
}
