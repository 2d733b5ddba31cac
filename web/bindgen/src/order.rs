//! Puts similar functions next to each other, which makes a module about 6% smaller when it is gzipped.
//!
//! Gzip finds a repeat only within the last 32 kB, and neither the linker's order nor walrus's brings repeats together.

use std::collections::{HashMap, VecDeque};

use anyhow::Result;
use wasm_encoder::{NameMap, NameSection, Section};
use wasmparser::{Parser, Payload, TypeRef};

/// Functions are compared by their runs of so many bytes.
const RUN_BYTES: usize = 4;
/// A run that more functions have says little about any of them.
const MAX_OWNERS: usize = 64;
/// The next function should resemble so many bytes before it.
const WINDOW_BYTES: usize = 16_000;
/// A long function shares many runs by chance, so its likeness is divided by its length to this power.
const LENGTH_POWER: f32 = 0.7;

/// Names each function of a module that has no names by its place in the new order, for `wasm-opt` to sort by.
pub fn name_by_place(module: &mut Vec<u8>) -> Result<()> {
    let mut imported = 0;
    let mut bodies = Vec::new();
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::ImportSection(section) => {
                for import in section.into_imports() {
                    imported += u32::from(matches!(import?.ty, TypeRef::Func(_)));
                }
            }
            Payload::CodeSectionEntry(body) => bodies.push(body.as_bytes()),
            _ => {}
        }
    }
    let mut names = NameMap::new();
    for (index, place) in (imported..).zip(places(&bodies)) {
        names.append(index, &format!("{place:08}"));
    }
    let mut section = NameSection::new();
    section.functions(&names);
    section.append_to(module);
    Ok(())
}

/// The place of each function. Each place goes to the one that is most like those just before it.
fn places(bodies: &[&[u8]]) -> Vec<usize> {
    let weights: Vec<_> = bodies.iter().map(|body| (body.len() as f32).powf(-LENGTH_POWER)).collect();
    let mut window = Window::new(bodies);
    let mut waiting: Vec<_> = (0..bodies.len()).collect();
    let mut places = vec![0; bodies.len()];
    for place in 0..bodies.len() {
        let score = |at: usize| window.likeness[waiting[at]] * weights[waiting[at]];
        let best = (0..waiting.len()).max_by(|&left, &right| score(left).total_cmp(&score(right))).unwrap_or(0);
        let function = waiting.swap_remove(best);
        places[function] = place;
        window.push(function);
    }
    places
}

/// The functions that were placed last.
struct Window<'a> {
    bodies: &'a [&'a [u8]],
    functions: VecDeque<usize>,
    bytes: usize,
    runs: Vec<SharedRun>,
    /// For each function of the module, its indices in `runs`.
    runs_of: Vec<Vec<usize>>,
    /// For each function of the module, how many of its runs the window has. A rare run counts for more.
    likeness: Vec<f32>,
}

struct SharedRun {
    owners: Vec<usize>,
    owners_in_window: usize,
}

impl<'a> Window<'a> {
    fn new(bodies: &'a [&'a [u8]]) -> Self {
        let mut runs = Vec::new();
        let mut indices = HashMap::new();
        for (function, body) in bodies.iter().enumerate() {
            for bytes in body.windows(RUN_BYTES) {
                let index = *indices.entry(bytes).or_insert(runs.len());
                if index == runs.len() {
                    runs.push(SharedRun { owners: vec![function], owners_in_window: 0 });
                } else if runs[index].owners.last() != Some(&function) {
                    runs[index].owners.push(function);
                }
            }
        }
        runs.retain(|run| (2..=MAX_OWNERS).contains(&run.owners.len()));
        let mut runs_of = vec![Vec::new(); bodies.len()];
        for (index, run) in runs.iter().enumerate() {
            run.owners.iter().for_each(|&owner| runs_of[owner].push(index));
        }
        Self { bodies, functions: VecDeque::new(), bytes: 0, runs, runs_of, likeness: vec![0.0; bodies.len()] }
    }

    fn push(&mut self, function: usize) {
        while self.bytes + self.bodies[function].len() > WINDOW_BYTES
            && let Some(oldest) = self.functions.pop_front()
        {
            self.bytes -= self.bodies[oldest].len();
            for &index in &self.runs_of[oldest] {
                let run = &mut self.runs[index];
                run.owners_in_window -= 1;
                if run.owners_in_window == 0 {
                    run.credit(&mut self.likeness, -1.0);
                }
            }
        }
        self.functions.push_back(function);
        self.bytes += self.bodies[function].len();
        for &index in &self.runs_of[function] {
            let run = &mut self.runs[index];
            if run.owners_in_window == 0 {
                run.credit(&mut self.likeness, 1.0);
            }
            run.owners_in_window += 1;
        }
    }
}

impl SharedRun {
    fn credit(&self, likeness: &mut [f32], sign: f32) {
        let amount = sign / (self.owners.len() as f32).sqrt();
        self.owners.iter().for_each(|&owner| likeness[owner] += amount);
    }
}
