//! The self-check: a variant runs a probe on the device, and must agree with the plain formula.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use web_time::Instant;

use super::{
    super::{
        Gpu,
        store::Store,
        variants::{Choices, Role},
    },
    choose::{Measurement, Trials, Verdict},
    probe::SelfCheck,
    timing,
};
use crate::{
    ErrorKind, Result,
    backend::{Device, Effort, NamedRows, Runner, Step},
    error::ensure,
    plan::{Graph, Op},
};

/// How far a result may be off, as a share of its own size plus its row's RMS. Rounding to f16 on the other side of a tie moves one by far less.
const TOLERANCE: f32 = 0.01;
/// A copy of this size tells whether a device still works.
const SMALL_COPY_BYTES: u64 = 256;

/// Identifies this build, since a verdict also depends on the kernels, on the check, and on how arguments are packed.
static BUILD: LazyLock<String> = LazyLock::new(|| {
    let program = std::env::current_exe().and_then(std::fs::metadata).ok();
    let file = program.map(|file| (file.len(), file.modified().ok()));
    format!("{} {file:?} {:x}", env!("CARGO_PKG_VERSION"), tokmill_shaders::fingerprint())
});

pub(super) struct DeviceTrials<'a> {
    pub gpu: &'a dyn Gpu,
    pub graphs: &'a [&'a Graph],
    pub store: &'a Store,
    pub effort: Effort,
}

impl Trials for DeviceTrials<'_> {
    async fn check(&self, choices: &Choices, role: Role) -> Result<Verdict> {
        let is_routed = self.has_experts(role);
        let subject = format!("{role} {} {:?} {is_routed}", choices.of(role), choices.features);
        let key = ["verdict", &BUILD, &choices.profile.identity, &subject];
        if self.effort == Effort::Load
            && let Some(stored) = self.store.get(&key)
        {
            return Ok(Verdict::from_stored(&stored));
        }
        let probe = SelfCheck::new(role, is_routed);
        let expected = probe.expected().await?;
        let outcome = async { run(&probe, self.gpu.with_stacks(&probe.stacks, choices.clone()).await?).await };
        let error = match outcome.await {
            Ok(results) => {
                let verdict = judge(&results, &expected, expected.len() / probe.step.columns.len());
                self.store.put(&key, verdict.to_stored().as_bytes());
                return Ok(verdict);
            }
            Err(error) => error,
        };
        // A lack of memory says nothing about the kernel.
        if error.kind() == ErrorKind::OutOfMemory {
            return Err(error);
        }
        let verdict = Verdict::Wrong(error.to_string());
        self.store.put(&key, verdict.to_stored().as_bytes());
        // A kernel that faults takes the device with it, and the other variants must not be blamed for that.
        let is_alive = self.gpu.time_copies(SMALL_COPY_BYTES, 1).await.is_ok();
        ensure!(is_alive, Device, "the {role} kernel ({}) failed its self-check: {error}", choices.of(role));
        Ok(verdict)
    }

    async fn time(&self, choices: &Choices, role: Role) -> Result<Measurement> {
        timing::time_role(self.gpu.with_choices(choices.clone()), self.graphs, role, self.effort).await
    }

    fn now(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }
}

impl DeviceTrials<'_> {
    fn has_experts(&self, role: Role) -> bool {
        let (Role::Matvec(format) | Role::Gemm(format)) = role else { return false };
        let mut ops = self.graphs.iter().flat_map(|graph| &graph.nodes).map(|node| &node.op);
        ops.any(|op| matches!(op, Op::Matmul(op) if op.format() == format && op.experts.is_some()))
    }
}

impl Verdict {
    fn to_stored(&self) -> String {
        match self {
            Self::Sound => "sound".into(),
            Self::Inexact => "inexact".into(),
            Self::Wrong(fault) => fault.clone(),
        }
    }

    fn from_stored(stored: &[u8]) -> Self {
        match stored {
            b"sound" => Self::Sound,
            b"inexact" => Self::Inexact,
            fault => Self::Wrong(String::from_utf8_lossy(fault).into_owned()),
        }
    }
}

/// `results` has the same rows of `width` several times, from steps of different sizes.
fn judge(results: &[Vec<f32>], expected: &[f32], width: usize) -> Verdict {
    for result in results {
        for (actual, expected) in result.chunks(width).zip(expected.chunks(width)) {
            let size = (expected.iter().map(|x| x * x).sum::<f32>() / width as f32).sqrt();
            let agrees = |actual: f32, expected: f32| (actual - expected).abs() <= TOLERANCE * (expected.abs() + size);
            if let Some((actual, expected)) = actual.iter().zip(expected).find(|&(&a, &e)| !agrees(a, e)) {
                return Verdict::Wrong(format!("it gives {actual} where the formula gives {expected}"));
            }
        }
    }
    let has_same_bits = |other: &Vec<f32>| other.iter().zip(&results[0]).all(|(a, b)| a.to_bits() == b.to_bits());
    if results.iter().all(has_same_bits) { Verdict::Sound } else { Verdict::Inexact }
}

/// The results of the probe's step, taken so many columns at a time, for each of its sizes.
pub(super) async fn run(probe: &SelfCheck, device: Arc<dyn Device>) -> Result<Vec<Vec<f32>>> {
    for (index, stack) in probe.stacks.iter().enumerate() {
        for chunk in stack.load_chunks() {
            device.upload(index, chunk.first_band, &stack.read(&chunk).await?).await?;
        }
    }
    let mut runner = Runner::with_own_state(&device, probe.graph.clone().into(), SelfCheck::SLOTS, 0).await?;
    if let Some(earlier) = &probe.earlier {
        runner.run(earlier, &[]).await?;
    }
    let width = probe.step.inputs.floats(SelfCheck::INPUT).len() / probe.step.columns.len();
    let mut results = Vec::new();
    for &size in &probe.sizes {
        let mut rows = Vec::new();
        for (columns, input) in
            probe.step.columns.chunks(size).zip(probe.step.inputs.floats(SelfCheck::INPUT).chunks(size * width))
        {
            let step = Step {
                columns: columns.to_vec(),
                inputs: NamedRows::of(SelfCheck::INPUT, input.to_vec()),
                ..Step::default()
            };
            rows.extend_from_slice(runner.run(&step, &[SelfCheck::OUTPUT]).await?.floats(SelfCheck::OUTPUT));
        }
        results.push(rows);
    }
    Ok(results)
}
