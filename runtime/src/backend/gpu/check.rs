//! The self-check. Before a hand-written kernel first runs on a device, it has to agree there with its WGSL twin.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex, PoisonError},
};

use tokmill_shaders::Variant;

use super::{
    launch::{Launch, Native},
    probe::Probe,
    store::Store,
};
use crate::{
    ErrorKind, Result,
    backend::{Device, Dispatch, Step, is_strict},
    error::{bail, ensure, error},
    plan::{NARROW, Plan, Shape, Wanted},
    source::BoxFuture,
    weights::Stack,
};

/// Of a result plus the size of its row. Rounding to f16 or int8 on the other side of a tie moves one by far less.
const TOLERANCE: f32 = 0.01;

/// Stands for what else a verdict depends on: the twin, the probe, and how arguments are packed.
static BUILD: LazyLock<String> = LazyLock::new(|| {
    let program = std::env::current_exe().and_then(std::fs::metadata).ok();
    format!("{} {:?}", env!("CARGO_PKG_VERSION"), program.map(|file| (file.len(), file.modified().ok())))
});

/// Which hand-written kernels a device runs.
#[derive(Clone, Debug)]
pub(in crate::backend) enum Choice {
    /// Those that pass the check.
    Checked,
    /// Just this family, which is being checked, or none.
    Only(Option<String>),
    /// All, for tests that judge them by the oracle.
    #[cfg(test)]
    Unchecked,
}

/// A device that has hand-written kernels.
pub(in crate::backend) trait Host: Sync {
    /// The device, its driver and its compiler.
    fn identity(&self) -> &str;
    fn source(&self, variant: &Variant) -> String;
    /// The same device, with other weights.
    fn sibling<'a>(&'a self, stacks: &'a [Stack], choice: Choice) -> BoxFuture<'a, Result<Arc<dyn Device>>>;
}

/// Whether each family of kernels has passed on one device.
#[derive(Default)]
pub(in crate::backend) struct Verdicts(Mutex<HashMap<String, bool>>);

impl Verdicts {
    /// Leaves the hand-written kernels that may run, and so makes the others' twins run.
    pub async fn vet(&self, launches: &mut [(Launch, Dispatch)], host: &dyn Host, choice: &Choice) -> Result<()> {
        for (launch, dispatch) in launches {
            let Some(native) = &launch.native else { continue };
            dispatch.hand_written = match choice {
                Choice::Checked => self.passes(native, host).await?,
                Choice::Only(family) => family.as_ref() == Some(&native.family()),
                #[cfg(test)]
                Choice::Unchecked => true,
            };
            launch.native.take_if(|_| !dispatch.hand_written);
        }
        Ok(())
    }

    async fn passes(&self, native: &Native, host: &dyn Host) -> Result<bool> {
        let (family, known) = (native.family(), || self.0.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(&passed) = known().get(&family) {
            return Ok(passed);
        }
        let (store, source) = (Store::open(), host.source(&native.first_of_family()));
        let key = ["verdict", &BUILD, host.identity(), &family, &source];
        // Empty for a kernel that passed.
        let fault = match store.get(&key) {
            Some(fault) => String::from_utf8_lossy(&fault).into_owned(),
            None => {
                let fault = find_fault(&Probe::new(&native.subject), &family, host).await?.unwrap_or_default();
                store.put(&key, fault.as_bytes());
                fault
            }
        };
        if !fault.is_empty() {
            let again = store.path(&key).map(|path| format!(" (to check it again, delete {})", path.display()));
            let (name, subject, again) = (native.variant.kernel.name(), &native.subject, again.unwrap_or_default());
            let message = format!("the hand-written {name} kernel for {subject} failed its self-check: {fault}{again}");
            ensure!(!is_strict(), Device, "{message}");
            log::warn!("{message}; a slower kernel runs in its place");
        }
        known().insert(family, fault.is_empty());
        Ok(fault.is_empty())
    }
}

/// An error says nothing about the kernel: the twin failed, or memory ran out.
async fn find_fault(probe: &Probe, family: &str, host: &dyn Host) -> Result<Option<String>> {
    let whole = probe.step.columns.len();
    // A twin's bits do not depend on the columns either, and it compiles fastest for one.
    let expected = run(probe, host, None, &[if whole == NARROW { 1 } else { whole }]).await?.concat();
    let sizes = if whole == NARROW { (1..=NARROW).rev().collect() } else { vec![whole] };
    let outcome = run(probe, host, Some(family), &sizes).await.and_then(|results| {
        compare(&results[0], &expected, expected.len() / whole)?;
        let same = |other: &Vec<f32>| other.iter().zip(&results[0]).all(|(a, b)| a.to_bits() == b.to_bits());
        ensure!(results.iter().all(same), Device, "a column's bits depend on the number of columns");
        Ok(())
    });
    match outcome {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => Err(error),
        outcome => Ok(outcome.err().map(|error| error.to_string())),
    }
}

fn compare(actual: &[f32], expected: &[f32], width: usize) -> Result<()> {
    for (actual, expected) in actual.chunks(width).zip(expected.chunks(width)) {
        let size = (expected.iter().map(|x| x * x).sum::<f32>() / width as f32).sqrt();
        for (actual, expected) in actual.iter().zip(expected) {
            let agrees = (actual - expected).abs() <= TOLERANCE * (expected.abs() + size);
            ensure!(agrees, Device, "it gives {actual} where its twin gives {expected}");
        }
    }
    Ok(())
}

/// The results of the probe's step, taken so many columns at a time, for each of `sizes`.
async fn run(probe: &Probe, host: &dyn Host, family: Option<&str>, sizes: &[usize]) -> Result<Vec<Vec<f32>>> {
    let device = host.sibling(&probe.stacks, Choice::Only(family.map(str::to_owned))).await?;
    for (index, stack) in probe.stacks.iter().enumerate() {
        for piece in stack.pieces() {
            device.upload(index, piece.first_band, &stack.read(&piece).await?).await?;
        }
    }
    let (mut executor, mut shapes) = (device.executor(&probe.graph, Probe::SLOTS, 0).await?, Vec::new());
    let mut run_step = async |step: &Step, hidden| {
        let shape =
            Shape { columns: step.columns.len(), wanted: Wanted { hidden, ..Wanted::default() }, ..Shape::default() };
        if !shapes.contains(&shape) {
            let dispatches = executor.prepare(Plan::new(&probe.graph, shape)?).await?;
            if hidden && family.is_some() && !dispatches.iter().any(|dispatch| dispatch.hand_written) {
                bail!(Device, "the check does not reach it");
            }
            shapes.push(shape);
        }
        let program = shapes.iter().position(|&known| known == shape).ok_or_else(|| error!(Device, "no program"))?;
        executor.submit(program, step)?;
        Ok(executor.receive().await?.hidden)
    };
    if let Some(earlier) = &probe.earlier {
        run_step(earlier, false).await?;
    }
    let (mut results, width) = (Vec::new(), probe.step.input.len() / probe.step.columns.len());
    for &size in sizes {
        let mut rows = Vec::new();
        for (columns, input) in probe.step.columns.chunks(size).zip(probe.step.input.chunks(size * width)) {
            let step = Step { columns: columns.to_vec(), outputs: Vec::new(), input: input.to_vec() };
            rows.extend(run_step(&step, true).await?);
        }
        results.push(rows);
    }
    Ok(results)
}
